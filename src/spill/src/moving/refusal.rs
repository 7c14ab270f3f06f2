//! What a move is asked for, and why it may be refused.

use crate::Errno;
use crate::backing::{Failure, Growth};
use crate::policy::placement::Stay;
use core::fmt::{self, Display, Formatter};

/// What a file needs room for.
#[derive(Clone, Copy)]
pub struct Need {
    /// The range.
    pub growth: Growth,
    /// Whether the caller goes on to allocate it. If not, it stays sparse.
    pub allocates: bool,
}

/// Why a file did not move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Another process may have it, or it is mapped.
    Shared,
    /// Somebody has a lock on it.
    Locked,
    /// Another call on it did not end, or could not be held back.
    Busy,
    /// It was opened, renamed or changed during the move.
    Changed,
    /// This system cannot prove who holds a file.
    NoProof,
    /// It has something that would be lost: a second name, another owner, extended attributes.
    Special,
    /// The settings keep it in `/dev/shm`.
    Stays(Stay),
    /// The process is at its limit of descriptors.
    NoDescriptors,
    /// The memory limit would be passed.
    NoMemory,
    /// Neither a folder nor a memfd could be had.
    NoBacking(Errno),
    /// Another thread has just moved it, or closed the descriptor.
    Gone,
}

impl Refusal {
    /// For a system call that failed on the way.
    pub(super) fn of(errno: Errno, otherwise: Self) -> Self {
        if matches!(errno, Errno::MFILE | Errno::NFILE) { Self::NoDescriptors } else { otherwise }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Memory => Self::NoMemory,
            Failure::Backing(errno) => Self::of(errno, Self::NoBacking(errno)),
            Failure::Name(Errno::NOENT) => Self::Changed,
            Failure::Name(Errno::BUSY) => Self::Busy,
            Failure::Name(errno) => Self::of(errno, Self::Special),
        }
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Shared | Self::Gone => "it is already shared or mapped",
            Self::Locked => "it is locked",
            Self::Busy | Self::Changed => "it is in use",
            Self::NoProof => "this system cannot tell who has it open",
            Self::Special => "its links, owner, mode or attributes would be lost",
            Self::Stays(why) => return why.fmt(f),
            Self::NoDescriptors => "the process has too many open files",
            Self::NoMemory => "there is not enough memory",
            Self::NoBacking(_) => "there is nowhere to put it",
        })
    }
}
