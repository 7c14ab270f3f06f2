//! What a path must be like to be preloaded, and how our library is told from others.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Only our library exports this, whatever its file is called.
pub const SYMBOL: &str = "shmspill_copy";

/// Whether the file name of `path` starts as our library's does.
pub fn has_our_name(path: &OsStr) -> bool {
    Path::new(path).file_name().is_some_and(|name| name.as_bytes().starts_with(b"libshmspill"))
}

/// Whether `path` works in `LD_PRELOAD` from any folder. The loader splits at spaces and colons, and expands `$`.
pub fn can_be_preloaded(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}
