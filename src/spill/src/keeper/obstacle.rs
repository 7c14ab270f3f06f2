//! Why no memfd can be had.

use super::NoAnswer;
use crate::sys::text::Why;
use crate::{Errno, sys};
use core::fmt::{self, Display, Formatter};
use rustix::fs;

/// What stands in the way of a memfd, or of the keeper that would hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The keeper was leaving, dead, stopped or full. The next attempt finds or starts another.
    KeeperLost,
    /// A new keeper ended, or never reported that it was ready.
    KeeperDidNotStart,
    /// `/proc` is missing or covered.
    NoProc,
    /// proot follows the links in `/proc` itself, and fails on those that lead to no path.
    Proot,
    /// The process is between `unshare(CLONE_NEWPID)` and its first `fork`.
    NotForkedYet,
    /// The process is at its limit of descriptors.
    NoDescriptors,
    /// A system call failed.
    System(Errno),
}

impl From<Errno> for Obstacle {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::MFILE | Errno::NFILE => Self::NoDescriptors,
            _ => Self::System(errno),
        }
    }
}

impl From<NoAnswer> for Obstacle {
    fn from(why: NoAnswer) -> Self {
        match why {
            NoAnswer::NotListening | NoAnswer::HungUp | NoAnswer::Silent => Self::KeeperLost,
            NoAnswer::Swamped => Self::System(Errno::AGAIN),
            NoAnswer::System(errno) => errno.into(),
        }
    }
}

/// The cause and its remedy, as the end of a sentence.
impl Display for Obstacle {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut is_refused = |why: &dyn Display| {
            write!(f, "memfd needs /proc, memfd_create and a keeper process ({why}). Allow those, or enlarge /dev/shm")
        };
        match *self {
            Self::KeeperLost => is_refused(&"no keeper would take the segment"),
            Self::KeeperDidNotStart => is_refused(&"the keeper did not start"),
            Self::System(errno) => is_refused(&Why(errno)),
            Self::NoProc => f.write_str("/proc is not mounted, and memfd needs /proc. Mount it, or enlarge /dev/shm"),
            Self::Proot => {
                f.write_str("under proot, the links in /proc that memfd needs lead nowhere. Enlarge /dev/shm")
            }
            Self::NotForkedYet => f.write_str(
                "this process has a new pid namespace and has not forked yet, so it cannot start a keeper process. \
                 Fork first",
            ),
            Self::NoDescriptors => f.write_str("the process has too many open files. Raise the limit (ulimit -n)"),
        }
    }
}

impl Obstacle {
    /// What rules every memfd out on this system, if anything.
    pub fn of_system() -> Option<Self> {
        // The links in `/proc/self` lead nowhere either, once the main thread has exited.
        let namespace = c"/proc/thread-self/ns/mnt";
        if !sys::has_proc() {
            Some(Self::NoProc)
        } else {
            (fs::stat(namespace).err() == Some(Errno::NOENT) && fs::lstat(namespace).is_ok()).then_some(Self::Proot)
        }
    }

    /// Whether a `SHMSPILL_DIR` folder would work in spite of this obstacle.
    pub fn spares_folders(self) -> bool {
        !matches!(self, Self::NotForkedYet | Self::NoDescriptors)
    }
}
