//! The `stat` family. A spilled file is shown as a file of `/dev/shm`, under its name and by its descriptors.

use super::{links, resolving};
use crate::backing::{self, Attach};
use crate::format::{Spilled, inode_number};
use crate::shm::descriptors::{self, Facts};
use crate::shm::{self, InShm, Link, Naming, PathAt};
use crate::sys::{self, Descriptor};
use crate::{Errno, Result};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use filter::concerns::FileInfo;
use filter::links::is_link;
use rustix::fd::AsFd;
use rustix::fs::{self, AtFlags, FileType, OFlags, Stat, Statx, StatxFlags};

/// `struct stat` or `struct statx`.
pub trait Answer: Copy + FileInfo {
    /// Asks the kernel.
    fn ask(given: PathAt, flags: AtFlags) -> Result<Self>;
    /// Its device and inode number.
    fn inode(&self) -> (u64, u64);
    /// Makes it describe a file of `/dev/shm`.
    fn show_in_shm(&mut self, id: u64, naming: Naming);
}

impl Answer for Stat {
    fn ask(given: PathAt, flags: AtFlags) -> Result<Self> {
        fs::statat(given.at, given.path, flags)
    }

    fn inode(&self) -> (u64, u64) {
        (self.st_dev, self.st_ino)
    }

    fn show_in_shm(&mut self, id: u64, naming: Naming) {
        let (seconds, nanoseconds) = naming.changed.max((self.st_ctime, self.st_ctime_nsec as u32));
        (self.st_dev, self.st_ino, self.st_nlink) = (naming.device, inode_number(id), naming.names as _);
        (self.st_ctime, self.st_ctime_nsec) = (seconds, nanoseconds.into());
    }
}

impl Answer for Statx {
    fn ask(given: PathAt, flags: AtFlags) -> Result<Self> {
        fs::statx(given.at, given.path, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)
    }

    fn inode(&self) -> (u64, u64) {
        (fs::makedev(self.stx_dev_major, self.stx_dev_minor), self.stx_ino)
    }

    fn show_in_shm(&mut self, id: u64, naming: Naming) {
        let changed = &mut self.stx_ctime;
        (changed.tv_sec, changed.tv_nsec) = naming.changed.max((changed.tv_sec, changed.tv_nsec));
        (self.stx_dev_major, self.stx_dev_minor) = (fs::major(naming.device), fs::minor(naming.device));
        (self.stx_ino, self.stx_nlink) = (inode_number(id), naming.names as _);
    }
}

/// Corrects the result of `fstat` for a spilled file. The kernel gives a memfd a link count of 0, and a spill file 1.
#[inline]
pub fn correct_open(fd: Descriptor, answer: &mut impl Answer) {
    let Some((FileType::RegularFile, links @ 0..=1)) = answer.diskless() else { return };
    let may_have_spilled = match descriptors::get(fd).filter(|record| record.is_of_inode(answer.inode())) {
        Some(record) => record.facts().intersects(Facts::SPILLED),
        None => filter::has_folders() || links == 0 && answer.inode().0 != first_device_of_shm(),
    };
    if may_have_spilled {
        shm::spilled_by_name(fd.as_fd()).inspect(|&spilled| show_in_shm(spilled, answer));
    }
}

/// The device that `/dev/shm` had when this was first called. No memfd is ever on it, even if `/dev/shm` is replaced.
/// That saves a `readlink` in `/proc` at each `fstat` of a small batch that a DataLoader has received.
#[inline(never)]
fn first_device_of_shm() -> u64 {
    static DEVICE: AtomicU64 = AtomicU64::new(0);
    if DEVICE.load(Relaxed) == 0 {
        DEVICE.store(shm::stat().map_or(u64::MAX, |shm| shm.st_dev), Relaxed);
    }
    DEVICE.load(Relaxed)
}

#[inline(never)]
fn show_in_shm(spilled: Spilled, answer: &mut impl Answer) {
    let nameless = |_| shm::stat().map(|shm| Naming { names: 0, device: shm.st_dev, changed: (0, 0) });
    if let Ok(naming) = backing::anchor(spilled).naming().or_else(nameless) {
        answer.show_in_shm(spilled.id(), naming);
    }
}

/// What to say in place of the kernel's answer about a path, if anything.
#[inline(never)]
pub fn correct<A: Answer>(given: PathAt, follows: bool, answer: Result<&A>) -> Option<Result<A>> {
    let flags = if follows { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
    let through_links = || {
        if follows { links::follow(given, &mut of_spilled) } else { resolving::locate_link(given).and_then(of_spilled) }
    };
    match answer.map(A::diskless) {
        Ok(Some((FileType::RegularFile, 1))) if !is_link(given) => None,
        Err(errno) => Some(follows.then(through_links).flatten().ok_or_else(|| links::true_error(given, errno))),
        _ => Some(through_links().map_or_else(|| ask_anew(given, flags), Ok)),
    }
}

/// Repeats the `stat`. The file may just have lost this name, or the path may lead to a spilled file by way of `/proc`.
#[inline(never)]
fn ask_anew<A: Answer>(given: PathAt, flags: AtFlags) -> Result<A> {
    let mut answer = A::ask(given, flags)?;
    if matches!(answer.diskless(), Some((FileType::RegularFile, 0..=1)))
        && let Ok(file) = sys::open_reference(given.at, given.path)
        && let Some(spilled) = shm::spilled(file.as_fd())
    {
        show_in_shm(spilled, &mut answer);
    }
    Ok(answer)
}

/// Describes the file behind one of our links. Returns `None` if its memory is out of reach.
#[inline(never)]
pub(super) fn of_spilled<A: Answer>(name: InShm) -> Option<A> {
    for _ in 0..links::MAX_REREADS {
        let link = Link::read(name)?;
        // The kernel cannot follow a link into the `/proc` of another user or container.
        let ask_keeper = |_| match backing::attach(&link, OFlags::PATH)? {
            Attach::Opened(reference) | Attach::Borrowed(reference, _) => {
                A::ask(PathAt { at: reference.as_fd(), path: c"" }, AtFlags::EMPTY_PATH)
            }
            Attach::MemoryLost => Err(Errno::NOENT),
        };
        match A::ask(PathAt::new(link.text().c_str()), AtFlags::empty()).or_else(ask_keeper) {
            Ok(mut answer) if link.naming.names > 0 => {
                answer.show_in_shm(link.target().id(), link.naming);
                return Some(answer);
            }
            _ if link.is_at(name) => break,
            _ => {}
        }
    }
    None
}
