//! Paths as programs give them, and where they lead.

use crate::sys::text::split_path;
use crate::{Result, sys};
use core::ffi::CStr;
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::fs::{self, AtFlags, CWD, Stat};

/// The path of `/dev/shm`.
pub const PATH: &CStr = c"/dev/shm";
/// How the paths in `/dev/shm` start.
pub const PREFIX: &[u8] = b"/dev/shm/";
/// How the names of the library's own entries in `/dev/shm` start. The number is the format version.
pub const HIDDEN: &str = ".shmspill-1-";

/// A path as the program gave it. It may lead anywhere.
#[derive(Clone, Copy)]
pub struct PathAt<'a> {
    /// The folder that a relative path starts from.
    pub at: BorrowedFd<'a>,
    /// The path.
    pub path: &'a CStr,
}

impl<'a> PathAt<'a> {
    /// A path that is absolute, or relative to the working directory.
    pub fn new(path: &'a CStr) -> Self {
        Self { at: CWD, path }
    }

    /// Its folder, with the last slash, and its last part. Slashes at the end are dropped.
    pub fn split(self) -> (&'a [u8], &'a [u8]) {
        let path = self.path.to_bytes();
        split_path(&path[..path.len() - path.iter().rev().take_while(|&&byte| byte == b'/').count()])
    }

    /// The `stat` of the folder that holds the path's last part.
    pub fn folder_stat(self) -> Result<Stat> {
        sys::with_path(&[self.split().0, b"."], |folder| fs::statat(self.at, folder, AtFlags::empty()))
    }

    /// The descriptor that a path such as `/proc/self/fd/3` stands for, or that an empty path does.
    pub fn descriptor_number(self) -> Option<i32> {
        match self.split() {
            _ if self.path.is_empty() => Some(self.at.as_raw_fd()),
            (b"/proc/self/fd/" | b"/proc/thread-self/fd/" | b"/dev/fd/", digits) => sys::text::number(digits, 10),
            _ => None,
        }
    }

    /// The `stat` of the path's last part, without following a link.
    pub fn lstat(self) -> Result<Stat> {
        fs::statat(self.at, self.path, AtFlags::SYMLINK_NOFOLLOW)
    }
}

/// Whether this is the name of one of the library's own entries.
#[inline]
pub fn is_hidden(entry: &[u8]) -> bool {
    entry.starts_with(HIDDEN.as_bytes())
}

/// What lies deeper below `/dev/shm` is left to glibc.
const MAX_DEPTH: usize = 256;
static UPWARDS: [[u8; 3]; MAX_DEPTH] = [*b"/.."; MAX_DEPTH];

/// How many `..` steps lead from `folder` to `top`, or `None` if it is not below. `folder` is empty or ends in a slash.
///
/// The same `st_dev` would be no proof that it lies below `top`: in a chroot, other files have that too.
#[inline(never)]
pub fn depth(at: BorrowedFd, folder: &[u8], top: &CStr) -> Option<usize> {
    let above = |steps: usize| {
        sys::with_path(&[folder, b".", UPWARDS[..steps].as_flattened()], |path| sys::device_and_inode(at, path)).ok()
    };
    let mut here = above(0).filter(|&(device, _)| fs::major(device) == 0)?;
    let top = sys::device_and_inode(CWD, top).ok()?;
    for steps in 0..MAX_DEPTH {
        if here == top || here.0 != top.0 {
            return (here == top).then_some(steps);
        }
        // The root is its own parent.
        here = above(steps + 1).filter(|&parent| parent != here)?;
    }
    None
}
