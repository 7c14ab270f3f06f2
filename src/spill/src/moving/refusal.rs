//! What a move is asked for, and why it may be refused.

use crate::Errno;
use crate::backing::Growth;
use crate::keeper::Obstacle;
use crate::policy::placement::Stay;
use core::fmt::{self, Display, Formatter};

/// What a file needs room for.
#[derive(Clone, Copy)]
pub struct Need {
    /// The range.
    pub growth: Growth,
    /// What the program's call does with it.
    pub call: SizingCall,
}

/// The kinds of call that can make a file move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SizingCall {
    /// It allocates the range, as `fallocate` does.
    Allocates,
    /// It sets the size to the end of the range and allocates nothing, as `ftruncate` does.
    SetsSize,
    /// It maps the range, and changes nothing about the file.
    Maps,
}

/// Why a file did not move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Another process has it open, or it is mapped.
    Shared,
    /// Its descriptor was inherited, received or sent, so nothing can show that its offset is not shared.
    NotOwn,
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
    /// The rules keep it where it is.
    Stays(Stay),
    /// The memory limit would be passed.
    NoMemory,
    /// Neither a `SHMSPILL_DIR` folder nor a memfd was available.
    NoBacking(Obstacle),
    /// Another thread has just moved it, or closed the descriptor.
    Outdated,
    /// The program's call is about to fail for another reason, so room is not what it lacks.
    CallWillFail,
}

impl Refusal {
    /// The refusal for a failed system call: a lack of descriptors if `errno` says so, and else `otherwise`.
    pub(super) fn of(errno: Errno, otherwise: Self) -> Self {
        if matches!(errno, Errno::MFILE | Errno::NFILE) { errno.into() } else { otherwise }
    }
}

impl From<Obstacle> for Refusal {
    fn from(obstacle: Obstacle) -> Self {
        if obstacle == Obstacle::System(Errno::NOMEM) { Self::NoMemory } else { Self::NoBacking(obstacle) }
    }
}

/// For a system call that failed on the new file.
impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Obstacle::from(errno).into()
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Shared | Self::Outdated => "it is already shared or mapped",
            Self::NotOwn => "its descriptor was inherited, received or sent",
            Self::CallWillFail => "the call may not make it that large",
            Self::Locked => "it is locked",
            Self::Busy | Self::Changed => "it is in use",
            Self::NoProof => "this system cannot tell who has it open",
            Self::Special => "its links, owner, mode or attributes would be lost",
            Self::Stays(why) => return why.fmt(f),
            Self::NoMemory => "there is not enough memory",
            Self::NoBacking(_) => "there is nowhere to put it",
        })
    }
}
