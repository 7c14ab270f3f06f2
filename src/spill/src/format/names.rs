//! The names of keepers, memfds and spill files.

use super::Usage;
use crate::sys::text::{Text, number, split_once, split_path, text, without_deleted};
use core::fmt::{self, Display, Formatter};

pub(super) const VERSION: &str = "1-";
const FILE: &str = "shmspill-1-";

/// One run of a keeper: `SCOPE-TOKEN`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeeperId {
    /// A hash of the user, pid namespace, cgroup and hard limits of the processes that it serves.
    pub scope: u64,
    /// Random, since pids and namespace numbers repeat after a restart.
    pub token: u64,
}

/// A memfd that a keeper holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemfdId {
    /// The keeper that holds it.
    pub keeper: KeeperId,
    /// Random.
    pub id: u64,
}

/// A spill file's name: `shmspill-1-USAGE-SHM-FOLDER-PID_OR_USER-STAMP-ID`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpillFileName {
    /// What is known of its use.
    pub usage: Usage,
    /// The identity of the `/dev/shm` that names it.
    pub shm: u32,
    /// The identity of the folder that holds it.
    pub folder: u32,
    /// Its creator's pid if it is [`Usage::DIES_WITH_CREATOR`], its creator's user if it is
    /// [`Usage::IN_PRIVATE_DIR`], and otherwise 0. No file is both.
    pub pid_or_user: u32,
    /// A hash that tells the creator from a later process with the same pid.
    pub stamp: u32,
    /// Random.
    pub id: u64,
}

/// A memfd's name: `shmspill-1-USAGE-SCOPE-TOKEN-ID`, then a colon and anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemfdName {
    /// What is known of its use.
    pub usage: Usage,
    /// Which memfd it is.
    pub memfd: MemfdId,
}

fn fields<const N: usize>(text: &[u8]) -> Option<[u64; N]> {
    let mut parts = text.split(|&byte| byte == b'-');
    let mut fields = [0; N];
    for field in &mut fields {
        *field = number(parts.next()?, 16)?;
    }
    parts.next().is_none().then_some(fields)
}

impl KeeperId {
    /// The id in the name of a memfd that was made without a keeper.
    pub const NONE: Self = Self { scope: 0, token: 0 };

    /// Reads `SCOPE-TOKEN`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        fields(text).map(|[scope, token]| Self { scope, token })
    }

    /// The folder, inside the keeper's working directory, that links point into.
    pub fn entries(self) -> Text<40> {
        text!("{VERSION}{self}")
    }
}

impl Display for KeeperId {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{:x}-{:x}", self.scope, self.token)
    }
}

impl SpillFileName {
    /// Reads such a name.
    pub fn parse(name: &[u8]) -> Option<Self> {
        let [usage, shm, folder, pid_or_user, stamp, id] = fields(name.strip_prefix(FILE.as_bytes())?)?;
        let [shm, folder, pid_or_user, stamp] = [shm, folder, pid_or_user, stamp].map(|field| field.try_into().ok());
        Some(Self {
            usage: Usage::from_bits_retain(usage.try_into().ok()?),
            shm: shm?,
            folder: folder?,
            pid_or_user: pid_or_user?,
            stamp: stamp?,
            id,
        })
    }
}

impl Display for SpillFileName {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { usage, shm, folder, pid_or_user, stamp, id } = self;
        write!(f, "{FILE}{:x}-{shm:x}-{folder:x}-{pid_or_user:x}-{stamp:x}-{id:x}", usage.bits())
    }
}

impl MemfdName {
    /// Reads such a name.
    pub fn parse(name: &[u8]) -> Option<Self> {
        let [usage, scope, token, id] = fields(split_once(name.strip_prefix(FILE.as_bytes())?, b':')?.0)?;
        Some(Self {
            usage: Usage::from_bits_retain(usage.try_into().ok()?),
            memfd: MemfdId { keeper: KeeperId { scope, token }, id },
        })
    }

    /// The memfd's full name. The segment's path is added for people who read `/proc/PID/maps`, and for the keeper,
    /// which uses it to find the link.
    pub fn with_name(self, name: &[u8]) -> Text<200> {
        let mut full: Text<200> = text!("{FILE}{:x}-{}-{:x}:", self.usage.bits(), self.memfd.keeper, self.memfd.id);
        full.push(&name[..name.len().min(128)]);
        full
    }
}

/// A spilled segment's file, recognised by the kernel's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spilled {
    /// A memfd that the library has made.
    Memfd(MemfdName),
    /// A file in a `SHMSPILL_DIR` folder.
    File(SpillFileName),
}

impl Spilled {
    /// What is known of its use.
    pub fn usage(self) -> Usage {
        match self {
            Self::Memfd(name) => name.usage,
            Self::File(name) => name.usage,
        }
    }

    /// The segment's random number.
    pub fn id(self) -> u64 {
        match self {
            Self::Memfd(name) => name.memfd.id,
            Self::File(name) => name.id,
        }
    }

    /// Reads a path as `/proc/PID/fd` and `/proc/PID/maps` show it.
    pub fn parse(path: &[u8]) -> Option<Self> {
        match path.strip_prefix(b"/memfd:") {
            Some(name) => MemfdName::parse(name).map(Self::Memfd),
            None => SpillFileName::parse(split_path(without_deleted(path)).1).map(Self::File),
        }
    }
}

/// The inode number that programs are shown for the segment with this id. It is too high to collide with a real one.
pub fn inode_number(id: u64) -> u64 {
    1 << 62 | id >> 2
}
