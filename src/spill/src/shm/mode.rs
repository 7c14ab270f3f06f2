//! The mode and group that a new file would get.
//!
//! Reading the umask means changing it, which would affect other threads. Instead, a real file is made in the name's
//! folder. That also accounts for default ACLs and setgid folders, and checks that this process may create files there.

use super::locate::InShm;
use super::name::HIDDEN;
use crate::sys::text::{Text, text};
use crate::{Errno, Result, sys};
use core::ffi::CStr;
use rustix::fd::AsFd;
use rustix::fs::{self, AtFlags, Mode, OFlags, Stat, XattrFlags};

/// The attribute that holds a file's ACL.
const ACL: &CStr = c"system.posix_acl_access";
/// A header and 12 entries. A file with more stays in `/dev/shm`.
const MAX_ACL: usize = 4 + 12 * 8;

/// Who may use a file.
#[derive(Clone, Copy)]
pub struct Permissions {
    /// Its permission bits.
    pub mode: Mode,
    /// Its group.
    pub group: u32,
    /// With an ACL, the mode's group bits are only a mask, and on their own could allow too much.
    acl: [u8; MAX_ACL],
    acl_len: usize,
}

impl Permissions {
    /// The permissions of an existing file that has no ACL.
    pub fn of(file: &Stat) -> Self {
        Self { mode: Mode::from_raw_mode(file.st_mode), group: file.st_gid, acl: [0; MAX_ACL], acl_len: 0 }
    }

    /// The permissions of an open file, with its ACL.
    pub fn of_open(file: impl AsFd) -> Result<Self> {
        let mut permissions = Self::of(&fs::fstat(&file)?);
        permissions.acl_len = match fs::fgetxattr(&file, ACL, &mut permissions.acl[..]) {
            Err(Errno::RANGE) => return Err(Errno::RANGE),
            found => found.unwrap_or(0),
        };
        Ok(permissions)
    }

    /// The permissions that `open` would give `name`, were it created with `mode`.
    #[inline(never)]
    pub fn for_new(name: InShm, mode: Mode) -> Result<Self> {
        let (folder, flags) = (name.split().0, OFlags::WRONLY | OFlags::CLOEXEC);
        let probe =
            match sys::with_path(&[folder, b"."], |path| fs::openat(name.at, path, flags | OFlags::TMPFILE, mode)) {
                // gVisor has no nameless files.
                Err(Errno::OPNOTSUPP | Errno::ISDIR | Errno::INVAL) => {
                    let hidden: Text<40> = text!("{HIDDEN}probe-{:x}", sys::random());
                    sys::with_path(&[folder, hidden.bytes()], |path| {
                        let named = fs::openat(name.at, path, flags | OFlags::CREATE | OFlags::EXCL, mode);
                        named.inspect(|_| _ = fs::unlinkat(name.at, path, AtFlags::empty()))
                    })
                }
                nameless => nameless,
            };
        Self::of_open(probe?)
    }

    /// Takes away the ACL that a new spill file may have inherited from `SHMSPILL_DIR`.
    pub fn drop_inherited(file: impl AsFd) {
        let _ = fs::fremovexattr(file, ACL);
    }

    /// Gives these permissions to a file that this process has just made.
    pub fn apply(&self, file: impl AsFd) -> Result<()> {
        let mut mode = self.mode;
        // A setgid `SHMSPILL_DIR` gives the file a group other than ours.
        if self.group != fs::fstat(&file)?.st_gid
            && fs::fchown(&file, None, Some(fs::Gid::from_raw(self.group))).is_err()
        {
            // Our own group must not get what was meant for another.
            mode -= Mode::RWXG;
        } else if self.acl_len > 0 {
            fs::fsetxattr(&file, ACL, &self.acl[..self.acl_len], XattrFlags::empty())?;
        }
        // Under `vm.memfd_noexec`, execute bits are refused.
        fs::fchmod(&file, mode).or_else(|_| fs::fchmod(&file, mode - Mode::from_raw_mode(0o111)))
    }
}
