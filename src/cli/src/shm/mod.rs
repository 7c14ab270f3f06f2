//! What is in `/dev/shm`, by the engine's own system calls.
//!
//! None of it passes through the hooks, so it sees the truth even when the command is preloaded.

mod clean;
mod inventory;

pub use clean::{CleaningFailure, clean};
pub use inventory::{KeeperFolder, Liveness, NamedSegment, keepers, named_segments};

use spill::backing::Medium;
use spill::backing::folder::{self, Unfit};
use spill::policy::families::{self, CreatedBy};

/// The real figures of `/dev/shm`.
pub struct Shm {
    /// Its size in bytes, unless it has no limit.
    pub total: Option<u64>,
    /// The bytes in use.
    pub used: u64,
}

/// Fails if no name can be made in `/dev/shm`.
pub fn examine_shm() -> spill::Result<Shm> {
    let room = spill::shm::room::in_shm()?;
    Ok(Shm { total: (room.total != u64::MAX).then_some(room.total), used: room.used() })
}

/// Whether a known program gives this name to `shm_open`.
pub fn is_known_segment(name: &[u8]) -> bool {
    families::find(name, CreatedBy::ShmOpen).is_some()
}

/// Whether a known program opens this path from `/dev/shm`.
pub fn is_known_file(path: &[u8]) -> bool {
    families::find(path, CreatedBy::OpenReadWrite).is_some()
}

/// What a `SHMSPILL_DIR` folder is, if it can take segments.
pub fn examine_folder(path: &[u8]) -> Result<Medium, Unfit> {
    folder::examine(path).map(|(medium, _)| medium)
}
