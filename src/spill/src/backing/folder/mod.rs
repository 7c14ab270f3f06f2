//! The backing for `SHMSPILL_DIR`: a *spill file* in a folder on a tmpfs or hugetlbfs. It needs no keeper.
//!
//! The creator holds a shared `flock` on a spill file until the segment has its name in `/dev/shm`. If the segment is
//! to die with its creator, the lock stays for as long as the creator's descriptor or mapping does. That is how other
//! containers, which cannot see the creator's pid, know that the creator is alive.

mod private_dir;
pub mod sweep;

use super::request::access_flags;
use super::{Medium, NotAllocated, Request};
use crate::format::{Hash, SpillFileName, Target, Usage};
use crate::process::settings;
use crate::shm::{self, Anchor, Link, Permissions, room};
use crate::sys::text::{Path, Why, text};
use crate::{Errno, Result, sys};
use core::fmt::{self, Display, Formatter};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, FlockOperation, Mode, OFlags, Stat};

/// Why a folder is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    /// It is missing or cannot be written.
    Unusable(Errno),
    /// It is not in memory.
    OnDisk,
    /// It is on `/dev/shm` itself.
    IsShm,
    /// It has no room.
    Full,
    /// It is a hugetlbfs, and the segment needs `write` or an exact size.
    Hugetlbfs,
    /// It is a hugetlbfs, and there is no `/proc`.
    NoProc,
    /// Other processes have removed each new file in it before it could be locked.
    Swept,
}

impl From<Errno> for Unfit {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::NOSPC => Self::Full,
            _ => Self::Unusable(errno),
        }
    }
}

impl From<NotAllocated> for Unfit {
    fn from(why: NotAllocated) -> Self {
        match why {
            NotAllocated::NoRoom | NotAllocated::NoMemory => Self::Full,
            NotAllocated::System(errno) => Self::Unusable(errno),
        }
    }
}

impl Display for Unfit {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Unusable(Errno::NOENT) => f.write_str("is missing: create it, or mount a tmpfs there"),
            Self::Unusable(errno) => write!(f, "is not writable ({}): check its mode and mount", Why(*errno)),
            Self::OnDisk => f.write_str("is on disk, which CUDA cannot pin: name a tmpfs or hugetlbfs folder"),
            Self::IsShm => f.write_str("is on /dev/shm itself: name a folder on another tmpfs"),
            Self::Full => f.write_str("is full: enlarge it, or its pool of huge pages"),
            Self::Hugetlbfs => f.write_str("is a hugetlbfs, which cannot hold this program's segments"),
            Self::NoProc => f.write_str("is a hugetlbfs, which needs /proc: mount that"),
            Self::Swept => f.write_str("loses each new file at once: stop whatever removes them"),
        }
    }
}

/// The medium and the `stat` of a folder, or the reason why it cannot take segments.
pub fn examine(path: &[u8]) -> Result<(Medium, Stat), Unfit> {
    let path = with_slash(path);
    let (folder, space) = (fs::stat(path.c_str())?, fs::statfs(path.c_str())?);
    match Medium::of(&space) {
        None => Err(Unfit::OnDisk),
        Some(_) if shm::stat().is_ok_and(|shm| shm.st_dev == folder.st_dev) => Err(Unfit::IsShm),
        Some(_) if room::of(&space).free == 0 => Err(Unfit::Full),
        Some(Medium::Hugetlbfs { .. }) if sys::pid_namespace() == 0 => Err(Unfit::NoProc),
        Some(medium) => Ok((medium, folder)),
    }
}

/// A spill file that has no name in `/dev/shm` yet. It is removed when this is dropped.
pub struct Unnamed {
    folder: &'static [u8],
    file_name: SpillFileName,
}

impl Unnamed {
    /// The `SHMSPILL_DIR` folder that it is in, or below.
    pub fn folder(&self) -> &'static [u8] {
        self.folder
    }

    /// Its anchor: the hidden link that its name will be a hard link to. See `shm/anchor.rs`.
    pub fn anchor(&self) -> Anchor {
        anchor(&self.file_name)
    }

    /// Leaves the file in place, now that it has a name.
    pub fn keep(self, file: BorrowedFd) {
        if !self.file_name.usage.contains(Usage::DIES_WITH_CREATOR) {
            let _ = fs::flock(file, FlockOperation::Unlock);
        }
        core::mem::forget(self);
    }

    /// The folder that holds it, with the last slash.
    fn parent(&self) -> Path {
        match self.file_name.usage.contains(Usage::IN_PRIVATE_DIR) {
            true => private_dir::for_files(with_slash(self.folder).bytes(), self.file_name.pid_or_user),
            false => with_slash(self.folder),
        }
    }
}

impl Drop for Unnamed {
    fn drop(&mut self) {
        remove(self.parent().bytes(), self.file_name);
    }
}

/// Makes a spill file and its anchor, in the folder at `path`.
#[inline(never)]
pub fn reserve(path: &'static [u8], request: &Request) -> Result<(OwnedFd, Medium, Unnamed), Unfit> {
    let (medium, folder) = examine(path)?;
    if medium != Medium::Tmpfs && !request.usage.contains(Usage::MAPPED_ONLY) {
        return Err(Unfit::Hugetlbfs);
    }
    let (usage, pid_or_user, stamp) = match request.name.depth() {
        0 if request.usage.contains(Usage::DIES_WITH_CREATOR) => {
            (request.usage, sys::pid(), stamp(sys::pid()).unwrap_or(0))
        }
        // Where ordinary files spill, one may later be moved into a private subfolder.
        0 if !settings::get().spills_everything() => (request.usage.difference(Usage::IN_PRIVATE_DIR), 0, 0),
        _ => (request.usage.difference(Usage::DIES_WITH_CREATOR).union(Usage::IN_PRIVATE_DIR), sys::user(), 0),
    };
    let (shm, folder) = (shm::identity(&shm::stat()?).short(), shm::identity(&folder).short());
    for _ in 0..8 {
        let file_name = SpillFileName { usage, shm, folder, pid_or_user, stamp, id: sys::random() };
        let unnamed = Unnamed { folder: path, file_name };
        let path = unnamed.parent();
        let file = make_file(&path, file_name, request.flags)?;
        // Another process's sweep may have locked or removed the file between its creation and this `flock`.
        if fs::flock(&file, FlockOperation::NonBlockingLockShared).is_err() || fs::fstat(&file)?.st_nlink == 0 {
            continue;
        }
        Permissions::drop_inherited(&file);
        request.permissions.apply(&file)?;
        match (request.need, medium) {
            // Only allocating shows whether the pool has the pages.
            (Some(need), Medium::Hugetlbfs { .. }) => need.allocate(file.as_fd(), &fs::fstat(&file)?, medium)?,
            (Some(need), _) if !need.fits(file.as_fd(), &fs::fstat(&file)?, medium)? => return Err(Unfit::Full),
            _ => {}
        }
        make_anchor(&path, file_name)?;
        return Ok((file, medium, unnamed));
    }
    Err(Unfit::Swept)
}

#[inline(never)]
fn make_file(folder: &Path, file_name: SpillFileName, flags: OFlags) -> Result<OwnedFd> {
    let path = Target::File { folder: folder.bytes(), file_name }.text();
    let make = || fs::open(path.c_str(), access_flags(flags) | OFlags::CREATE | OFlags::EXCL, Mode::RUSR | Mode::WUSR);
    if file_name.usage.contains(Usage::IN_PRIVATE_DIR) { private_dir::make_in(folder, make) } else { make() }
}

#[inline(never)]
fn make_anchor(folder: &Path, file_name: SpillFileName) -> Result<()> {
    let anchor = anchor(&file_name);
    let make = || anchor.create(&Target::File { folder: folder.bytes(), file_name });
    if file_name.usage.contains(Usage::IN_PRIVATE_DIR) {
        private_dir::make_in(&private_dir::for_anchors(file_name.pid_or_user), make)
    } else {
        make()
    }
}

/// Opens the spill file that `link` points to.
pub fn attach(link: &Link, flags: OFlags) -> Result<OwnedFd> {
    // Nothing is truncated until the file is known to be the link owner's.
    let file = fs::open(link.text().c_str(), (access_flags(flags) - OFlags::TRUNC) | OFlags::NOFOLLOW, Mode::empty())?;
    match fs::fstat(&file)? {
        // It was removed, or moved to another backing, while we opened it.
        about if about.st_nlink == 0 => return Err(Errno::NOENT),
        about if !link.may_lead_to(&about) => return Err(Errno::ACCESS),
        _ => {}
    }
    if flags & (OFlags::TRUNC | OFlags::PATH) == OFlags::TRUNC {
        fs::ftruncate(&file, 0).or_else(|_| sys::truncate_by_path(file.as_fd()))?;
    }
    Ok(file)
}

/// Removes the spill file if its last name has gone.
pub fn release(link: &Link, folder: &[u8], file_name: SpillFileName) {
    let anchor = anchor(&file_name);
    if anchor.is_staged() && lock_exclusively(link.text()).is_some() {
        anchor.unstage();
    }
    if anchor.names() == Ok(0) {
        match fs::lstat(link.text().c_str()) {
            Ok(file) if !link.may_lead_to(&file) => anchor.remove(),
            _ => remove(folder, file_name),
        }
    }
}

/// Takes an exclusive `flock` on a spill file. Success proves that its creator has finished with it, or was killed.
fn lock_exclusively(path: &Path) -> Option<OwnedFd> {
    // Closing our descriptor would end the program's record locks on a file that it still has open.
    fs::lstat(path.c_str()).ok().filter(|file| !shm::is_open_with_locks(file))?;
    let file = fs::open(path.c_str(), OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let is_ours = fs::fstat(&file).is_ok_and(|file| sys::is_regular(&file) && sys::may_remove(file.st_uid));
    (is_ours && fs::flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok()).then_some(file)
}

/// Removes a spill file and its anchor.
#[inline(never)]
fn remove(folder: &[u8], file_name: SpillFileName) {
    let _ = fs::unlink(Target::File { folder, file_name }.text().c_str());
    anchor(&file_name).remove();
    if file_name.usage.contains(Usage::IN_PRIVATE_DIR) {
        private_dir::tidy(folder, file_name.pid_or_user);
    }
}

/// The anchor of a spill file.
pub fn anchor(file_name: &SpillFileName) -> Anchor {
    match file_name.usage.contains(Usage::IN_PRIVATE_DIR) {
        true => Anchor::at(text!("{}{:x}", private_dir::for_anchors(file_name.pid_or_user), file_name.id)),
        false => Anchor::at(text!("/dev/shm/{}{:x}", shm::HIDDEN, file_name.id)),
    }
}

/// Identifies a running process by its namespace and start time.
fn stamp(pid: u32) -> Option<u32> {
    sys::name_and_start(pid).map(|(_, start)| Hash::START.number(sys::pid_namespace()).bytes(start.bytes()).short())
}

fn with_slash(folder: &[u8]) -> Path {
    let mut path = Path::of(folder);
    path.push(b"/");
    path
}
