//! What is known of how a program uses a segment.

bitflags::bitflags! {
    /// What may be assumed of a segment. The bits are stored in names, so they cannot change.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Usage: u8 {
        /// It is sized before its name is shared, so it may move then even where there are no leases.
        const SIZED_FIRST = 1;
        /// Every page gets used, so `ftruncate` may as well allocate.
        const FILLED = 2;
        /// Its name is useless once the creator is gone, and goes with it.
        const DIES_WITH_CREATOR = 4;
        /// It is only ever mapped whole, and nobody checks its size, so hugetlbfs can hold it.
        const MAPPED_ONLY = 8;
        /// It is filled through a write-only descriptor, as ordinary files are.
        const WRITTEN = 16;
        /// Its name is in a subfolder, which may be closed to others, so its spill file must be hard to find.
        const IN_PRIVATE_DIR = 32;
        /// It had no name when it spilled, and the kernel would have refused to give it one.
        const NEVER_NAMED = 64;
        /// It is mapped before its name is shared, so it may move then even where there are no leases.
        const MAPPED_FIRST = 128;
    }
}

impl Usage {
    /// What holds only if no other process makes the same name at the same time.
    pub const OF_ONE_CREATOR: Self = Self::SIZED_FIRST.union(Self::MAPPED_FIRST).union(Self::FILLED);
}
