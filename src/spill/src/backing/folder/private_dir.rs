//! Folders that nobody else can list, for the spill files and anchors of names that are, or may end up, in subfolders.
//!
//! A subfolder's mode may be all that keeps other users from a file. So its spill file must be reachable only through a
//! random file name, which appears nowhere but in the link inside that subfolder.

use crate::shm;
use crate::sys::text::{Path, text};
use crate::{Errno, Result, sys};
use rustix::fs::{self, Mode};

/// How the folders' names start, in a `SHMSPILL_DIR`. The user's number follows.
pub const PREFIX: &str = "shmspill-u";
/// Sticky and writable, so that whoever is given a file by `chown` can remove it.
const MODE: Mode = Mode::from_raw_mode(0o1733);

/// The folder for a user's spill files in `parent`. Both end with a slash.
pub fn for_files(parent: &[u8], user: u32) -> Path {
    let mut path = Path::of(parent);
    path.append(format_args!("{PREFIX}{user:x}/"));
    path
}

/// The folder for a user's anchors, with its slash.
pub fn for_anchors(user: u32) -> Path {
    text!("/dev/shm/{}u{user:x}/", shm::HIDDEN)
}

/// Makes an entry in one of these folders, and the folder too if need be.
pub fn make_in<T>(folder: &Path, make: impl Fn() -> Result<T>) -> Result<T> {
    let folder = Path::of(folder.bytes().strip_suffix(b"/").unwrap_or_default());
    // Another process may remove the folder whenever it is empty.
    for _ in 0..100 {
        match fs::lstat(folder.c_str()) {
            Err(Errno::NOENT) => match fs::mkdir(folder.c_str(), MODE) {
                // The umask may have taken some of the mode.
                Ok(()) => _ = fs::chmod(folder.c_str(), MODE),
                Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno),
            },
            Ok(before) if sys::is_folder(&before) && before.st_uid == sys::user() => match make() {
                Err(Errno::NOENT) => {}
                Ok(_) if !fs::lstat(folder.c_str()).is_ok_and(|after| after.st_uid == before.st_uid) => break,
                made => return made,
            },
            _ => break,
        }
    }
    Err(Errno::ACCESS)
}

/// Removes a user's two folders, if they are empty.
pub fn tidy(files: &[u8], user: u32) {
    let _ = fs::rmdir(Path::of(files).c_str());
    let _ = fs::rmdir(for_anchors(user).c_str());
}
