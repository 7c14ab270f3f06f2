//! Replacing a file of `/etc` in one step, since a process may start at any time and read it.

use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{Result, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

/// A whole file under a hidden name. Dropping it removes that name.
pub struct Draft {
    path: PathBuf,
    file: File,
}

impl Draft {
    /// Writes `bytes` to a hidden file that every user can read, whatever the umask.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let path = PathBuf::from(format!("/etc/.shmspill-{:016x}", RandomState::new().hash_one(())));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let mut draft = Self { path, file };
        draft.file.write_all(bytes)?;
        draft.file.set_permissions(Permissions::from_mode(0o644))?;
        Ok(draft)
    }

    /// Its hidden name.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives it the mode of the file at `path`, if there is one, and its owner where that is allowed.
    pub fn imitate(&self, path: &str) -> Result<()> {
        let Ok(old) = fs::metadata(path) else { return Ok(()) };
        let _ = fchown(&self.file, Some(old.uid()), Some(old.gid()));
        self.file.set_permissions(old.permissions())
    }

    /// Puts it at `path`, once it is on disk: half a library would stop every program after a crash.
    pub fn publish(self, path: &str) -> Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
