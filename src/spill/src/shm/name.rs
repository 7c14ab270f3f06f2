//! Paths, as programs spell them.

use crate::format::Hash;
use crate::sys::text::{Path, split_path};
use crate::{Result, sys};
use core::ffi::CStr;
use rustix::fd::BorrowedFd;
use rustix::fs::{self, AtFlags, CWD, Stat};

/// The folder.
pub const PATH: &CStr = c"/dev/shm";
/// How the paths in it start.
pub const PREFIX: &[u8] = b"/dev/shm/";
/// How the names of the library's own entries in `/dev/shm` start. The number is the format version.
pub const HIDDEN: &str = ".shmspill-1-";

/// A path as the program gave it. It may lead anywhere.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    /// The folder that a relative path starts from.
    pub at: BorrowedFd<'a>,
    /// The path.
    pub path: &'a CStr,
}

impl<'a> Name<'a> {
    /// A path that is absolute, or relative to the working directory.
    pub fn new(path: &'a CStr) -> Self {
        Self { at: CWD, path }
    }

    /// Its folder, with the last slash, and its last part. Slashes at the end are dropped.
    pub fn split(self) -> (&'a [u8], &'a [u8]) {
        let path = self.path.to_bytes();
        split_path(&path[..path.len() - path.iter().rev().take_while(|&&byte| byte == b'/').count()])
    }

    /// The `stat` of the folder that holds it.
    pub fn folder_stat(self) -> Result<Stat> {
        sys::with_path(&[self.split().0, b"."], |folder| fs::statat(self.at, folder, AtFlags::empty()))
    }

    /// Its own `stat`, even if it is a link.
    pub fn lstat(self) -> Result<Stat> {
        fs::statat(self.at, self.path, AtFlags::SYMLINK_NOFOLLOW)
    }
}

/// The `stat` of `/dev/shm` itself.
pub fn stat() -> Result<Stat> {
    fs::stat(PATH)
}

/// Tells a file or folder from any other, such as one that another container has at the same path.
pub fn identity(file: &Stat) -> Hash {
    Hash::START.number(file.st_dev).number(file.st_ino)
}

/// Whether this is the name of one of the library's own entries.
#[inline]
pub fn is_hidden(entry: &[u8]) -> bool {
    entry.starts_with(HIDDEN.as_bytes())
}

/// The path that `shm_open` gives a name, unless it would refuse the name.
pub fn path_of_shm_open(name: &CStr) -> Option<Path> {
    let name = name.to_bytes();
    let name = &name[name.iter().take_while(|&&byte| byte == b'/').count()..];
    let mut path = Path::of(PREFIX);
    path.push(name);
    (!matches!(name, b"" | b"." | b"..") && name.len() <= 255 && !name.contains(&b'/')).then_some(path)
}
