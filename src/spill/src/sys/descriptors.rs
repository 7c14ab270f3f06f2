//! This process's descriptors.

use super::read_link;
use super::text::{Path, Text, text};
use crate::Result;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use filter::path::PathAt;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use rustix::fs::{self, CWD, Mode, OFlags};
use rustix::io::{self, DupFlags, FdFlags};

/// Standard error.
// SAFETY: if the program has closed it, calls on it fail with EBADF.
pub const STDERR: BorrowedFd = unsafe { BorrowedFd::borrow_raw(2) };

/// A descriptor of the program's. The library uses it as the program would, and never closes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor(RawFd);

impl Descriptor {
    /// Takes a number from the program. One that is not open makes calls fail with EBADF.
    ///
    /// # Safety
    /// The program has passed the number to a hook, and so lets the library act on it.
    #[inline]
    pub unsafe fn new(number: RawFd) -> Self {
        Self(number)
    }

    /// The descriptor that the program has given as a path such as `/proc/self/fd/3`, or as an empty path.
    pub fn given_as(path: PathAt) -> Option<Self> {
        path.descriptor_number().map(Self)
    }

    /// Its number.
    #[inline]
    pub fn number(self) -> RawFd {
        self.0
    }

    /// Puts another open file description behind the number. Its close-on-exec flag stays as it is.
    pub fn replace(self, new: impl AsFd) -> Result<()> {
        let flags =
            if io::fcntl_getfd(self)?.contains(FdFlags::CLOEXEC) { DupFlags::CLOEXEC } else { DupFlags::empty() };
        // SAFETY: the number is open, and it is never closed through this handle.
        let mut old = core::mem::ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(self.0) });
        io::dup3(new, &mut old, flags)
    }
}

/// Gives a descriptor to the program.
impl From<OwnedFd> for Descriptor {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into_raw_fd())
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: see `new`.
        if self.0 < 0 { fs::ABS } else { unsafe { BorrowedFd::borrow_raw(self.0) } }
    }
}

/// Whether it is open for both reading and writing.
pub fn is_read_write(fd: impl AsFd) -> bool {
    fs::fcntl_getfl(fd).is_ok_and(|flags| flags & OFlags::ACCMODE == OFlags::RDWR)
}

/// Whether it is open for writing.
pub fn is_writable(fd: impl AsFd) -> bool {
    fs::fcntl_getfl(fd).is_ok_and(|flags| flags.intersects(OFlags::ACCMODE))
}

/// Opens the same file anew: the kernel checks its mode, and offsets and locks are not shared.
pub fn reopen(fd: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
    fs::open(proc_path(fd.as_fd()).c_str(), flags, Mode::empty())
}

/// The kernel's name for a descriptor's file.
pub fn path_of(fd: impl AsFd) -> Result<Path> {
    read_link(CWD, proc_path(fd.as_fd()).c_str())
}

/// The path that leads to a descriptor's file.
pub fn proc_path(fd: BorrowedFd) -> Text<48> {
    text!("{}/fd/{}", own_proc(), fd.as_raw_fd())
}

/// This thread's folder in `/proc`: `/proc/self` has no descriptors once the main thread has exited.
pub fn own_proc() -> &'static str {
    if has_proc() { "/proc/thread-self" } else { "/proc/self" }
}

/// Whether `/proc` is mounted, and is that of Linux 3.17 or later.
pub fn has_proc() -> bool {
    static HAS_PROC: AtomicU8 = AtomicU8::new(0);
    if HAS_PROC.load(Relaxed) == 0 {
        HAS_PROC.store(if fs::lstat(c"/proc/thread-self").is_ok() { 1 } else { 2 }, Relaxed);
    }
    HAS_PROC.load(Relaxed) == 1
}

/// Gives a descriptor the lowest free number, as `open` would have. Closing the old number ends the process's `fcntl`
/// locks on the file, so this is only for a file that has just been made.
pub fn with_lowest_number(fd: OwnedFd) -> OwnedFd {
    match io::fcntl_dupfd_cloexec(&fd, 0) {
        Ok(lower) if lower.as_raw_fd() < fd.as_raw_fd() => lower,
        _ => fd,
    }
}

/// Gives a descriptor a higher number, so that the next `open` can have this one.
pub fn with_higher_number(fd: OwnedFd) -> Result<OwnedFd> {
    io::fcntl_dupfd_cloexec(&fd, fd.as_raw_fd())
}
