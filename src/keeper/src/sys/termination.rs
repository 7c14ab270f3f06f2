//! SIGTERM, for a process that keeps all signals blocked.

use core::ffi::c_int;
use core::mem::offset_of;
use libc::signalfd_siginfo;
use rustix::fd::{FromRawFd, OwnedFd};
use spill::Result;
use spill::sys::Peer;
use spill::sys::kernel::system_call;

/// A descriptor that can be read when a SIGTERM has come.
pub struct Termination(OwnedFd);

impl Termination {
    /// Opens it. A SIGTERM that is already pending counts.
    pub fn open() -> Result<Self> {
        let (mask, flags) = (1u64 << (libc::SIGTERM - 1), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
        // SAFETY: the set has the 8 bytes that the kernel uses.
        let fd = unsafe { system_call!(SYS_signalfd4, -1isize, &raw const mask, 8, flags) }? as c_int;
        // SAFETY: it is new, and ours.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// The descriptor to wait on.
    pub fn fd(&self) -> &OwnedFd {
        &self.0
    }

    /// Takes one signal, and says who sent it.
    pub fn sender(&self) -> Result<Peer> {
        let mut record = [0; size_of::<signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record)?;
        let field = |at: usize| u32::from_ne_bytes(core::array::from_fn(|byte| record[at + byte]));
        Ok(Peer {
            pid: field(offset_of!(signalfd_siginfo, ssi_pid)),
            user: field(offset_of!(signalfd_siginfo, ssi_uid)),
        })
    }
}
