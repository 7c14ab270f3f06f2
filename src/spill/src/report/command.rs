//! Everything that the `shmspill` command uses.
//!
//! None of it passes through the hooks, so it sees the truth even when the command is preloaded.

pub use super::clean::{Cleaning, Problem, clean};
pub use super::inventory::{Keeper, NamedSegment, State, keepers, named_segments};
pub use crate::backing::Medium;
pub use crate::backing::folder::Unfit;
pub use crate::format::Spilled;
pub use crate::keeper::step_end;
pub use crate::policy::name_pattern::glob_for;
pub use crate::policy::placement::Stay;
pub use crate::policy::settings::values::trim;
pub use crate::policy::settings::{Mistake, Settings, Switch, VARIABLES, Variable};
pub use crate::process::settings::{TRIAL, get as settings};
pub use crate::sys::Memory;
pub use crate::sys::text::{Escaped, Size};

use crate::backing::folder;
use crate::policy::families::{self, CreatedBy};
use crate::policy::placement;
use crate::shm::room;

/// The real figures of `/dev/shm`.
pub struct Shm {
    /// Its size in bytes, unless it has no limit.
    pub total: Option<u64>,
    /// The bytes in use.
    pub used: u64,
    /// Why a known program's new segment would stay there, if it would.
    pub stays: Option<Stay>,
}

/// Fails if no name can be made in `/dev/shm`.
pub fn examine_shm() -> crate::Result<Shm> {
    let room = room::in_shm()?;
    Ok(Shm {
        total: (room.total != u64::MAX).then_some(room.total),
        used: room.total.saturating_sub(room.free),
        stays: placement::at_creation(settings(), placement::Listing::default(), room).err(),
    })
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
