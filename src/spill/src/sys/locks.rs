//! Leases, and asking about locks. See fcntl(2).

use super::kernel::system_call;
use super::text::{Text, contains, number, text};
use super::{lines, own_proc};
use crate::Result;
use core::ffi::c_int;
use rustix::fd::{AsRawFd, BorrowedFd};

const F_SETSIG: c_int = 10;

fn control(fd: BorrowedFd, command: c_int, argument: c_int) -> Result<c_int> {
    // SAFETY: every command used here takes a plain number.
    unsafe { system_call!(SYS_fcntl, fd.as_raw_fd(), command, argument) }.map(|result| result as c_int)
}

/// Takes a write lease. The kernel grants one only if the file has no other open file description, and then holds back
/// whoever opens the file. It fails with EAGAIN if there is another description, and with EINVAL where there are no
/// leases.
pub fn take_lease(fd: BorrowedFd) -> Result<()> {
    // When another process opens the file, the kernel sends the lease's owner SIGIO, which kills. Taking the lease
    // makes this process the owner until F_SETOWN undoes that, so for that short time the signal is changed to SIGURG,
    // which is ignored by default.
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

/// Before Linux 5.3, a write lease on a named tmpfs file is always refused, as if it were shared.
pub fn has_tmpfs_leases() -> bool {
    let mut is_recent = true;
    let _ = lines(c"/proc/sys/kernel/osrelease", &mut |release| {
        let mut parts = release.split(|byte| !byte.is_ascii_digit()).map(|part| number::<u32>(part, 10));
        is_recent = (parts.next().flatten(), parts.next().flatten()) >= (Some(5), Some(3));
    });
    is_recent
}

/// A record lock that belongs to an open description. A `len` of 0 reaches to the end.
fn record_lock(fd: BorrowedFd, command: c_int, kind: c_int, start: i64, len: i64) -> Result<c_int> {
    let mut lock = libc::flock { l_type: kind as _, l_whence: 0, l_start: start, l_len: len, l_pid: 0 };
    // SAFETY: both commands take a writable `flock`.
    unsafe { system_call!(SYS_fcntl, fd.as_raw_fd(), command, &raw mut lock) }.map(|_| lock.l_type.into())
}

/// Whether a process, this one included, or another description has a record lock in this range.
pub fn is_range_locked(fd: BorrowedFd, start: i64, len: i64) -> bool {
    record_lock(fd, libc::F_OFD_GETLK, libc::F_WRLCK, start, len).is_ok_and(|kind| kind != libc::F_UNLCK)
}

/// Whether closing `fd` can drop no lock. Closing any descriptor of a file ends the process's record locks on it. A
/// locked file never moves, so when this is false, the caller has no reason to open the file again either.
pub fn can_close_unnoticed(fd: BorrowedFd) -> bool {
    !is_range_locked(fd, 0, 0)
}

/// Takes a read lock on a range, or gives it up. It never waits. gVisor has no such locks, and nothing happens.
pub fn set_read_lock(fd: BorrowedFd, start: i64, len: i64, is_held: bool) {
    let _ = record_lock(fd, libc::F_OFD_SETLK, if is_held { libc::F_RDLCK } else { libc::F_UNLCK }, start, len);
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

/// Reads the locks of a descriptor from `/proc`, which shows them from Linux 4.1 on.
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
