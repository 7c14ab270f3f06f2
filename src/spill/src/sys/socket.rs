//! Local sockets.

use super::Descriptor;
use super::kernel::system_call;
use crate::Result;
use core::ffi::c_int;
use libc::cmsghdr;
use rustix::fd::{AsRawFd, OwnedFd};

/// The process at the other end of a socket, or the sender of a signal.
pub struct Peer {
    /// 0 if it is in another pid namespace.
    pub pid: u32,
    /// Its effective user.
    pub user: u32,
}

/// Asks the kernel who is at the other end, which must not be this process.
///
/// The answer is `None` on gVisor, which describes the calling process instead.
pub fn peer(socket: &OwnedFd) -> Result<Option<Peer>> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let socket = socket.as_raw_fd();
    // SAFETY: `peer` is writable for `size` bytes. rustix's version cannot represent pid 0.
    unsafe { system_call!(SYS_getsockopt, socket, libc::SOL_SOCKET, libc::SO_PEERCRED, &raw mut peer, &raw mut size) }?;
    Ok(Some(Peer { pid: peer.pid as u32, user: peer.uid }).filter(|peer| peer.pid != super::pid()))
}

/// Calls `visit` with each descriptor that a message would send.
///
/// # Safety
/// The program has passed the message to a hook, and its control data is not null.
pub unsafe fn descriptors_in(message: &libc::msghdr, visit: fn(Descriptor)) {
    // SAFETY: as above. Nothing is read past the end of the control data.
    unsafe {
        // musl has 32 bits for each length, and may leave the rest of the word unset.
        let length = |word: usize| word as u32 as usize;
        let mut rest = core::slice::from_raw_parts(message.msg_control.cast::<u8>(), length(message.msg_controllen));
        while let Some((header, _)) = rest.split_first_chunk::<{ size_of::<cmsghdr>() }>() {
            let header: cmsghdr = core::mem::transmute(*header);
            let Some(data) = rest.get(size_of::<cmsghdr>()..length(header.cmsg_len)) else { return };
            if (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                data.as_chunks().0.iter().for_each(|&number| visit(Descriptor::new(c_int::from_ne_bytes(number))));
            }
            rest = rest.get(length(header.cmsg_len).next_multiple_of(8)..).unwrap_or_default();
        }
    }
}
