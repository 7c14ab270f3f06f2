//! Examining files and opening them.

use super::text::Path;
use crate::Result;
use core::ffi::CStr;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, FileType, Mode, OFlags, Stat};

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

/// Identifies the file at a path. An empty path means `at` itself. The `stat` stays out of the caller's frame.
#[inline(never)]
pub fn device_and_inode(at: BorrowedFd, path: &CStr) -> Result<(u64, u64)> {
    fs::statat(at, path, fs::AtFlags::EMPTY_PATH).map(|file| (file.st_dev, file.st_ino))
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

/// Calls `read` with a symbolic link's text, unless that is too long for one of our links. It takes less stack than
/// [`read_link`].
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
