//! Each spilled segment has an *anchor*, a hidden symbolic link to its memory.
//!
//! The segment's name is a hard link to the anchor. So publishing a name is one atomic step, and
//! however the name is later renamed or removed, the anchor's link count says whether it still exists.

use super::locate::InShm;
use crate::format::Target;
use crate::sys::text::Path;
use crate::{Errno, Result, sys};
use core::ffi::CStr;
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, RenameFlags, Stat};

/// The parts of a segment's `stat` that come from its anchor, and not from the file that has its bytes.
#[derive(Clone, Copy)]
pub struct Naming {
    /// How many names the segment has.
    pub names: u64,
    /// The device of `/dev/shm`.
    pub device: u64,
    /// When a name last came, changed or went, in seconds and nanoseconds.
    pub changed: (i64, u32),
}

impl Naming {
    /// From the `lstat` of an anchor, or of one of its names.
    pub fn of(link: &Stat) -> Self {
        Self {
            names: sys::links(link).saturating_sub(1),
            device: link.st_dev,
            changed: (link.st_ctime, link.st_ctime_nsec as u32),
        }
    }
}

/// The result of [`Anchor::publish_over`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exchange {
    /// The name now belongs to the segment.
    Done,
    /// The name was gone, or did not stand for the expected file. It has been left as it was.
    NameChanged,
}

/// An anchor's path.
pub struct Anchor(Path);

impl Anchor {
    /// The anchor at this path. It need not exist.
    pub fn at(path: Path) -> Self {
        Self(path)
    }

    /// Its path.
    pub fn path(&self) -> &CStr {
        self.0.c_str()
    }

    /// Makes the anchor, with no name yet.
    pub fn create(&self, target: &Target) -> Result<()> {
        fs::symlink(target.text().c_str(), self.0.c_str())
    }

    /// Gives the segment a name. Fails with EEXIST if that is taken.
    pub fn publish(&self, name: InShm) -> Result<()> {
        name.on_main_mount(|name| fs::linkat(CWD, self.0.c_str(), name.at, name.path, AtFlags::empty()))
    }

    /// Gives the segment a name that another file or link has, in one atomic exchange. `is_expected` is then called
    /// with the `lstat` of what was replaced. If it returns false, the exchange is undone.
    pub fn publish_over(&self, name: InShm, is_expected: &dyn Fn(&Stat) -> bool) -> Result<Exchange> {
        let staged = self.staged();
        fs::link(self.0.c_str(), staged.c_str())?;
        let exchange = || {
            name.on_main_mount(|name| fs::renameat_with(CWD, staged.c_str(), name.at, name.path, RenameFlags::EXCHANGE))
        };
        let outcome = match exchange() {
            Ok(()) if fs::lstat(staged.c_str()).is_ok_and(|taken| is_expected(&taken)) => Ok(Exchange::Done),
            Ok(()) => exchange().map(|()| Exchange::NameChanged),
            Err(Errno::NOENT) => Ok(Exchange::NameChanged),
            // gVisor cannot exchange.
            Err(Errno::INVAL | Errno::NOSYS) => {
                fs::renameat(CWD, staged.c_str(), name.at, name.path).map(|()| Exchange::Done)
            }
            Err(errno) => Err(errno),
        };
        self.unstage();
        outcome
    }

    /// Removes what a process killed inside [`Self::publish_over`] leaves.
    pub fn unstage(&self) {
        let _ = fs::unlink(self.staged().c_str());
    }

    /// How many names the segment has, or ENOENT if the anchor itself is gone.
    pub fn names(&self) -> Result<u64> {
        self.naming().map(|naming| naming.names)
    }

    /// The segment's count of names, its device and its change time.
    pub fn naming(&self) -> Result<Naming> {
        fs::lstat(self.0.c_str()).map(|anchor| Naming::of(&anchor))
    }

    /// Whether the segment has no name left.
    pub fn is_nameless(&self) -> bool {
        matches!(self.names(), Ok(0) | Err(Errno::NOENT))
    }

    /// Whether [`Self::publish_over`] is at work, or was killed.
    pub fn is_staged(&self) -> bool {
        fs::lstat(self.staged().c_str()).is_ok()
    }

    /// Changes the owner of the anchor, and so of all its names.
    pub fn give_to(&self, user: u32) -> Result<()> {
        // Check and change through one descriptor, since root is acting in a folder that another user can change.
        let anchor = fs::open(self.0.c_str(), OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        Target::parse(sys::read_link(&anchor, c"")?.bytes()).ok_or(Errno::INVAL)?;
        if fs::fstat(&anchor)?.st_uid == user {
            return Ok(());
        }
        fs::chownat(&anchor, c"", Some(fs::Uid::from_raw(user)), None, AtFlags::EMPTY_PATH)
    }

    /// Removes the anchor, and leaves its names.
    pub fn remove(&self) {
        let _ = fs::unlink(self.0.c_str());
    }

    /// The temporary name of [`Self::publish_over`].
    pub fn staged(&self) -> Path {
        let mut path = self.0.clone();
        path.push(b".new");
        path
    }
}
