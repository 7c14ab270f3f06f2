//! `/dev/shm` itself, and the names in it.

pub use filter::path::{HIDDEN, PATH, PREFIX, PathAt, is_hidden};

use crate::format::Hash;
use crate::sys::text::Path;
use crate::{Errno, Result};
use core::ffi::CStr;
use rustix::fs::{self, AtFlags, Stat};

/// The `stat` of `/dev/shm` itself.
pub fn stat() -> Result<Stat> {
    fs::stat(PATH)
}

/// Tells a file or folder from any other, such as one that another container has at the same path.
pub fn identity(file: &Stat) -> Hash {
    Hash::START.number(file.st_dev).number(file.st_ino)
}

/// The path that `shm_open` gives a name, unless it would refuse the name.
pub fn path_of_shm_open(name: &CStr) -> Option<Path> {
    let name = name.to_bytes();
    let name = &name[name.iter().take_while(|&&byte| byte == b'/').count()..];
    let mut path = Path::of(PREFIX);
    path.push(name);
    (!matches!(name, b"" | b"." | b"..") && name.len() <= 255 && !name.contains(&b'/')).then_some(path)
}

/// Removes a segment's file, with the errors of `shm_unlink`. That says EACCES where the kernel says EPERM.
pub fn unlink_segment(file: PathAt) -> Result<()> {
    let removed = fs::unlinkat(file.at, file.path, AtFlags::empty());
    removed.map_err(|errno| if errno == Errno::PERM { Errno::ACCESS } else { errno })
}
