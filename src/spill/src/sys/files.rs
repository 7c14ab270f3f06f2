//! Looking at files and opening them.

use super::text::Path;
use crate::{Errno, Result};
use core::ffi::CStr;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, FallocateFlags, FileType, Mode, OFlags, Stat};

/// Whether it is a regular file.
pub fn is_regular(file: &Stat) -> bool {
    FileType::from_raw_mode(file.st_mode) == FileType::RegularFile
}

/// Whether it is a symbolic link.
pub fn is_link(file: &Stat) -> bool {
    FileType::from_raw_mode(file.st_mode) == FileType::Symlink
}

/// Whether it is a folder.
pub fn is_folder(file: &Stat) -> bool {
    FileType::from_raw_mode(file.st_mode) == FileType::Directory
}

/// Whether its file system has no disk, as is true of a tmpfs and of overlayfs.
pub fn is_diskless(file: &Stat) -> bool {
    fs::major(file.st_dev) == 0
}

/// Whether both describe one inode.
pub fn is_same_file(one: &Stat, other: &Stat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

/// What a path leads to. An empty one means `at` itself. It keeps the whole `stat` out of its caller's frame.
#[inline(never)]
pub fn device_and_inode(at: BorrowedFd, path: &CStr) -> Result<(u64, u64)> {
    fs::statat(at, path, fs::AtFlags::EMPTY_PATH).map(|file| (file.st_dev, file.st_ino))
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

/// A file's link count.
#[allow(clippy::useless_conversion, reason = "it has 32 bits on aarch64")]
pub fn links(file: &Stat) -> u64 {
    file.st_nlink.into()
}

/// Opens a folder for listing or locking.
pub fn open_folder(at: impl AsFd, path: &CStr) -> Result<OwnedFd> {
    fs::openat(at, path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

/// A reference to a file that allows no access by itself.
pub fn open_reference(at: impl AsFd, path: &CStr) -> Result<OwnedFd> {
    fs::openat(at, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

/// Shows `read` a symbolic link's text, unless that is too long to be one of ours. It takes less
/// stack than [`read_link`].
#[inline(never)]
pub fn with_link_text<T>(at: BorrowedFd, path: &CStr, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let mut text = [0; 288];
    let len = fs::readlinkat_raw(at, path, &mut text[..]).ok()?;
    read(text.get(..len).filter(|_| len < text.len())?)
}

/// A symbolic link's text. A long one is marked as cut.
pub fn read_link(at: impl AsFd, path: &CStr) -> Result<Path> {
    Path::filled_by(|bytes| fs::readlinkat_raw(at, path, bytes))
}
