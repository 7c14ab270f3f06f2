//! The kinds of memory that a segment can be on.

use crate::shm::descriptors::Facts;
use rustix::fs::StatFs;

/// Where a spilled segment's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// A folder on another tmpfs.
    Tmpfs,
    /// A folder on hugetlbfs.
    Hugetlbfs {
        /// The size of its pages.
        page: u64,
    },
    /// A memfd.
    Memfd,
}

impl Medium {
    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tmpfs => "tmpfs",
            Self::Hugetlbfs { .. } => "hugetlbfs",
            Self::Memfd => "memfd",
        }
    }

    /// The fact that stands for this medium in a descriptor's record.
    pub(crate) fn fact(self) -> Facts {
        if self == Self::Memfd { Facts::MEMFD } else { Facts::SPILL_FILE }
    }

    /// A folder's medium, unless it is on a disk.
    pub fn of(space: &StatFs) -> Option<Self> {
        match space.f_type as u32 {
            0x0102_1994 => Some(Self::Tmpfs),
            0x9584_58f6 => Some(Self::Hugetlbfs { page: space.f_bsize as u64 }),
            _ => None,
        }
    }
}
