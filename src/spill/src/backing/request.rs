//! What every backing is asked for, and how that can fail.

use super::Medium;
use crate::Errno;
use crate::format::Usage;
use crate::shm::{Anchor, InShm, Permissions};
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::fs::OFlags;

/// Fills a new segment from an old file, and gives it that file's name.
pub type TakeOver<'a> = &'a dyn Fn(BorrowedFd, Medium, &Anchor) -> Result<(), Failure>;

/// A segment to be made.
pub struct Request<'a> {
    /// The name that it gets.
    pub name: InShm<'a>,
    /// What may be assumed of it.
    pub usage: Usage,
    /// The access mode and status flags.
    pub flags: OFlags,
    /// Its mode and group.
    pub permissions: Permissions,
    /// Set if it takes the place of an existing file.
    pub take_over: Option<TakeOver<'a>>,
}

/// What came of asking for a segment's memory.
pub enum Attach {
    /// A descriptor of it.
    Opened(OwnedFd),
    /// There is proof that it no longer exists.
    Gone,
}

/// Why a segment was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The name cannot be made, whatever the backing: most often it is taken.
    Name(Errno),
    /// The bytes would exceed the memory limit.
    Memory,
    /// The backing does not work here.
    Backing(Errno),
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::Backing(errno)
    }
}

impl Request<'_> {
    /// Gives the new segment its name.
    pub(super) fn finish(&self, fd: BorrowedFd, medium: Medium, anchor: &Anchor) -> Result<(), Failure> {
        match self.take_over {
            Some(take_over) => take_over(fd, medium, anchor),
            None => anchor.publish(self.name).map_err(Failure::Name),
        }
    }
}

/// The flags that say how to open a file, without those that say how to find or make it.
pub fn access_flags(flags: OFlags) -> OFlags {
    flags.difference(OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW) | OFlags::CLOEXEC
}
