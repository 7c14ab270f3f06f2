//! Leases, and asking about locks. See fcntl(2).

use super::kernel::system_call;
use super::text::{Text, contains, number, text};
use super::{lines, own_proc};
use crate::Result;
use core::ffi::c_int;
use rustix::fd::{AsRawFd, BorrowedFd};

const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;
/// Any signal would do that programs ignore by default, and that `take_lease` does not use.
const MARK: c_int = libc::SIGWINCH;

fn control(fd: BorrowedFd, command: c_int, argument: c_int) -> Result<c_int> {
    // SAFETY: every command used here takes a plain number.
    unsafe { system_call!(SYS_fcntl, fd.as_raw_fd(), command, argument) }.map(|result| result as c_int)
}

/// Takes a write lease. The kernel grants one only if the file has no other open description, and
/// then holds back whoever opens it. EAGAIN if there is another; EINVAL where there are no leases.
pub fn take_lease(fd: BorrowedFd) -> Result<()> {
    // An opener makes the kernel send SIGIO, which kills. The lease names us as the receiver, so for
    // the moment until that is undone, the signal is one that programs ignore by default.
    control(fd, F_SETSIG, libc::SIGURG)?;
    let taken = control(fd, libc::F_SETLEASE, libc::F_WRLCK);
    let _ = control(fd, if taken.is_ok() { libc::F_SETOWN } else { F_SETSIG }, 0);
    taken.map(drop)
}

/// Whether the descriptor has a write lease that no opener is waiting for.
pub fn has_intact_lease(fd: BorrowedFd) -> bool {
    control(fd, libc::F_GETLEASE, 0) == Ok(libc::F_WRLCK)
}

/// Ends the descriptor's lease.
pub fn end_lease(fd: BorrowedFd) {
    let _ = control(fd, libc::F_SETLEASE, libc::F_UNLCK);
}

/// Marks an open description, or clears the mark. It is the signal for events, which a plain file never has.
pub fn mark_description(fd: BorrowedFd, is_marked: bool) {
    let _ = control(fd, F_SETSIG, if is_marked { MARK } else { 0 });
}

/// Whether the descriptor's description has that mark.
pub fn has_marked_description(fd: BorrowedFd) -> bool {
    control(fd, F_GETSIG, 0) == Ok(MARK)
}

/// Before Linux 5.3, a write lease on a named tmpfs file is always refused, as if it were shared.
pub fn has_tmpfs_leases() -> bool {
    let mut is_recent = true;
    let _ = lines(c"/proc/sys/kernel/osrelease", &mut |release| {
        let mut parts = release.split(|byte| !byte.is_ascii_digit()).map(|part| number::<u32>(part, 10));
        is_recent = (parts.next().flatten(), parts.next().flatten()) >= (Some(5), Some(3));
    });
    is_recent
}

/// Whether any process, this one included, has a record lock on the file.
pub fn has_record_lock(fd: BorrowedFd) -> Result<bool> {
    let mut lock = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: the command takes a writable `flock`.
    unsafe { system_call!(SYS_fcntl, fd.as_raw_fd(), libc::F_OFD_GETLK, &raw mut lock) }?;
    Ok(c_int::from(lock.l_type) != libc::F_UNLCK)
}

/// The locks that are held through one open description.
#[derive(Default)]
pub struct HeldLocks {
    /// A shared `flock`.
    pub shared_flock: bool,
    /// A lease.
    pub lease: bool,
    /// An exclusive `flock`, or a record lock.
    pub other: bool,
}

/// Reads them from `/proc`, which has them from Linux 4.1 on.
pub fn held_locks(fd: BorrowedFd) -> Result<HeldLocks> {
    let path: Text<48> = text!("{}/fdinfo/{}", own_proc(), fd.as_raw_fd());
    let mut held = HeldLocks::default();
    lines(path.c_str(), &mut |line| match line.strip_prefix(b"lock:") {
        Some(lock) if contains(lock, b" LEASE ") => held.lease = true,
        Some(lock) if contains(lock, b" FLOCK ") && contains(lock, b" READ ") => held.shared_flock = true,
        Some(_) => held.other = true,
        None => {}
    })?;
    Ok(held)
}
