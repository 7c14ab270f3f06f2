//! Local sockets.

use super::kernel::system_call;
use crate::Result;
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
/// The answer is `None` on gVisor, which describes the asker instead.
pub fn peer(socket: &OwnedFd) -> Result<Option<Peer>> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let socket = socket.as_raw_fd();
    // SAFETY: `peer` is writable for `size` bytes. rustix's version cannot represent pid 0.
    unsafe { system_call!(SYS_getsockopt, socket, libc::SOL_SOCKET, libc::SO_PEERCRED, &raw mut peer, &raw mut size) }?;
    Ok(Some(Peer { pid: peer.pid as u32, user: peer.uid }).filter(|peer| peer.pid != super::pid()))
}
