//! The `stat` family. A spilled name is shown as the file that it stands for, with its own link count.

use super::{links, spelling};
use crate::backing::{self, Attach};
use crate::shm::descriptors::{self, Facts};
use crate::shm::{self, InShm, Link, Name};
use crate::sys::Descriptor;
use crate::{Errno, Result};
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat, Statx, StatxFlags};

/// A name can be replaced between any two looks, but hardly this often in a row.
const MAX_LOOKS: usize = 16;

/// `struct stat` or `struct statx`.
pub trait Answer: Copy {
    /// Asks the kernel.
    fn ask(name: Name, flags: AtFlags) -> Result<Self>;
    /// The file's type and link count, if it is on a file system with no disk.
    fn diskless(&self) -> Option<(FileType, u64)>;
    /// The same answer with another link count.
    fn with_links(self, links: u64) -> Self;
}

impl Answer for Stat {
    fn ask(name: Name, flags: AtFlags) -> Result<Self> {
        fs::statat(name.at, name.path, flags)
    }

    #[inline]
    fn diskless(&self) -> Option<(FileType, u64)> {
        crate::sys::is_diskless(self).then(|| (FileType::from_raw_mode(self.st_mode), crate::sys::links(self)))
    }

    fn with_links(mut self, links: u64) -> Self {
        self.st_nlink = links as _;
        self
    }
}

impl Answer for Statx {
    fn ask(name: Name, flags: AtFlags) -> Result<Self> {
        fs::statx(name.at, name.path, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)
    }

    #[inline]
    fn diskless(&self) -> Option<(FileType, u64)> {
        (self.stx_dev_major == 0).then(|| (FileType::from_raw_mode(self.stx_mode.into()), self.stx_nlink.into()))
    }

    fn with_links(mut self, links: u64) -> Self {
        self.stx_nlink = links as _;
        self
    }
}

/// Corrects what `fstat` has said. The kernel gives a memfd no link, which programs take for deleted, and a spill file one.
#[inline]
pub fn correct_open(fd: Descriptor, answer: &mut impl Answer) {
    let is_spilled = || descriptors::get(fd).is_some_and(|record| record.facts().intersects(Facts::SPILLED));
    if matches!(answer.diskless(), Some((FileType::RegularFile, links)) if links == 0 || links == 1 && is_spilled()) {
        names(fd.as_fd()).inspect(|&names| *answer = answer.with_links(names));
    }
}

/// What to say in place of the kernel's answer about a path, if anything.
#[inline]
pub fn correct<A: Answer>(name: Name, follows: bool, answer: Result<&A>) -> Option<Result<A>> {
    match answer.map(A::diskless) {
        // A symbolic link with a second name, as ours have; or a file with no name, as a memfd is.
        Ok(Some((FileType::Symlink, 2..) | (FileType::RegularFile, 0))) => look_again(name, follows, answer),
        // The kernel may have followed one of our links to a spill file, or failed to follow one.
        Ok(Some((FileType::RegularFile, 1))) | Err(Errno::NOENT) if follows && spelling::may_lead_to_shm(name) => {
            look_again(name, follows, answer)
        }
        Err(Errno::ACCESS) if follows => look_again(name, follows, answer),
        _ => None,
    }
}

#[inline(never)]
fn look_again<A: Answer>(name: Name, follows: bool, answer: Result<&A>) -> Option<Result<A>> {
    let flags = if follows { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
    match (spelling::locate_link(name), answer.map(A::diskless)) {
        (Some(name), _) => Some(of_spilled(name).map_or_else(|| A::ask(*name, flags), Ok)),
        // The link or file has just lost this name, and the program must not be left with its description.
        (None, Ok(Some((FileType::Symlink, _) | (FileType::RegularFile, 0)))) => Some(of_unnamed(name, flags)),
        (None, Err(_)) => links::follow(name, &mut of_spilled).map(Ok),
        _ => None,
    }
}

/// The path may lead to a memfd by way of a user's link or of `/proc`.
#[inline(never)]
fn of_unnamed<A: Answer>(name: Name, flags: AtFlags) -> Result<A> {
    let answer = A::ask(name, flags)?;
    let is_unnamed = answer.diskless() == Some((FileType::RegularFile, 0));
    let file = is_unnamed
        .then(|| fs::openat(name.at, name.path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok())
        .flatten();
    Ok(file.and_then(|file| names(file.as_fd())).map_or(answer, |names| answer.with_links(names)))
}

/// Describes the file behind one of our links. A link whose memory is out of reach has no answer.
#[inline(never)]
pub(super) fn of_spilled<A: Answer>(name: InShm) -> Option<A> {
    for _ in 0..MAX_LOOKS {
        let link = Link::read(name)?;
        // The kernel cannot follow a link into the `/proc` of another user or container.
        let ask_keeper = |_| match backing::attach(&link, OFlags::PATH)? {
            Attach::Opened(reference) => A::ask(Name { at: reference.as_fd(), path: c"" }, AtFlags::EMPTY_PATH),
            Attach::Gone => Err(Errno::NOENT),
        };
        match A::ask(*name, AtFlags::empty()).or_else(ask_keeper) {
            Ok(answer) if link.names > 0 => return Some(answer.with_links(link.names)),
            _ if link.is_at(name) => break,
            _ => {}
        }
    }
    None
}

/// How many names an open file has, if it has spilled.
#[inline(never)]
fn names(fd: BorrowedFd) -> Option<u64> {
    backing::names(shm::spilled(fd, &fs::fstat(fd).ok()?)?)
}
