//! Files' sizes and pages.

use crate::{Errno, Result};
use core::ffi::CStr;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, FallocateFlags, Mode, OFlags, SeekFrom, Stat};

/// Whether both describe one inode.
pub fn is_same_file(one: &Stat, other: &Stat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

/// Whether a file has neither a size nor a page.
pub fn is_empty(file: &Stat) -> bool {
    file.st_size == 0 && file.st_blocks == 0
}

/// The bytes that a file really takes.
pub fn allocated(file: &Stat) -> u64 {
    file.st_blocks as u64 * 512
}

/// The bytes of a file's size that are not allocated.
pub fn holes(file: &Stat) -> u64 {
    (file.st_size as u64).saturating_sub(allocated(file))
}

/// Whether a file is on gVisor's tmpfs, which reports holes as allocated and ignores `O_NOATIME`.
pub fn is_on_gvisor(fd: BorrowedFd) -> bool {
    // gVisor refuses to search a file for data. Linux finds none this far out, and leaves the file offset as it is.
    fs::seek(fd, SeekFrom::Data(i64::MAX as u64)) == Err(Errno::INVAL)
}

/// `fallocate`, but never EINTR. tmpfs undoes the whole allocation if a signal arrives.
pub fn allocate(fd: BorrowedFd, start: u64, end: u64) -> Result<()> {
    let allocate = || fs::fallocate(fd, FallocateFlags::empty(), start, end - start);
    match allocate() {
        // With signals held back, only stopping the process interrupts it.
        Err(Errno::INTR) => super::without_signals(|| {
            (0..100).map(|_| allocate()).find(|result| *result != Err(Errno::INTR)).unwrap_or(Err(Errno::INTR))
        }),
        other => other,
    }
}

/// Empties a file whose descriptor is read-only. Opening it again and closing that would end the program's locks.
pub fn truncate_by_path(fd: BorrowedFd) -> Result<()> {
    let path = super::proc_path(fd);
    // SAFETY: the path is a C string.
    unsafe { super::kernel::system_call!(SYS_truncate, path.c_str().as_ptr(), 0) }.map(drop)
}

/// Opens a file with `O_PATH`. Such a descriptor is called a *reference* here, and allows no reading or writing.
pub fn open_reference(at: impl AsFd, path: &CStr) -> Result<OwnedFd> {
    fs::openat(at, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

/// Whether a mount is read-only.
pub fn is_read_only(mount: &fs::StatFs) -> bool {
    mount.f_flags as u64 & libc::ST_RDONLY != 0
}
