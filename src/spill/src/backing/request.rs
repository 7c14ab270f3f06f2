//! What every backing is asked for, and how that can fail.

use super::Growth;
use crate::Errno;
use crate::format::Usage;
use crate::keeper::Obstacle;
use crate::shm::{InShm, Permissions};
use rustix::fd::OwnedFd;
use rustix::fs::OFlags;

/// A segment to be made.
pub struct Request<'a> {
    /// The name that it is going to get.
    pub name: InShm<'a>,
    /// What may be assumed of it.
    pub usage: Usage,
    /// The access mode and status flags.
    pub flags: OFlags,
    /// Its mode and group.
    pub permissions: Permissions,
    /// The range that it needs room for, if that is known already.
    pub need: Option<Growth>,
}

/// The result of opening the memory behind a link.
pub enum Attach {
    /// A descriptor of the memory.
    Opened(OwnedFd),
    /// A descriptor of another container's segment. This container cannot keep its name alive, for this reason.
    Borrowed(OwnedFd, Obstacle),
    /// There is proof that the memory no longer exists.
    MemoryLost,
}

/// Why a segment was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The name cannot be made, whatever the backing: most often it is taken.
    Name(Errno),
    /// No folder would have it, and there is no memfd either.
    Backing(Obstacle),
}

/// The flags that say how to open a file, without those that say how to find or make it.
pub fn access_flags(flags: OFlags) -> OFlags {
    flags.difference(OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW) | OFlags::CLOEXEC
}
