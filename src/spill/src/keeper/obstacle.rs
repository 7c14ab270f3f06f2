//! Why no memfd can be had.

use crate::Errno;
use crate::sys::text::Why;
use core::fmt::{self, Display, Formatter};

/// What stands in the way of a memfd, or of the keeper that would hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The keeper was leaving, dead, stopped or full. The next attempt finds or starts another.
    KeeperLost,
    /// A new keeper ended, or never reported that it was ready.
    KeeperDidNotStart,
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
            Errno::CONNRESET | Errno::CONNREFUSED | Errno::PIPE => Self::KeeperLost,
            _ => Self::System(errno),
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
            Self::NotForkedYet => f.write_str(
                "this process has a new pid namespace and has not forked yet, so it cannot start a keeper process. \
                 Fork first",
            ),
            Self::NoDescriptors => f.write_str("the process has too many open files. Raise the limit (ulimit -n)"),
        }
    }
}

impl Obstacle {
    /// Whether a `SHMSPILL_DIR` folder would get round it.
    pub fn spares_folders(self) -> bool {
        !matches!(self, Self::NotForkedYet | Self::NoDescriptors)
    }
}
