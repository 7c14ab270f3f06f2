//! Whether a file spills as it is made. One that does not may still move later: see `relocation.rs`.

use super::families::{self, CreatedBy};
use super::glob;
use super::room::Room;
use super::settings::{Settings, Switch};
use crate::format::Usage;
use core::fmt::{self, Display, Formatter};

/// Why a file stays in `/dev/shm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    /// `SHMSPILL_MODE` is off.
    Off,
    /// The name is not listed: it is neither a known program's nor in `SHMSPILL_NAMES`.
    Unlisted,
    /// `SHMSPILL_NAMES` excludes the name.
    Excluded,
    /// It is a semaphore, or one of the library's own entries.
    Reserved,
    /// `/dev/shm` has enough room.
    LargeEnough,
    /// Its program sizes it before sharing it, so it can still move then.
    CanMoveLater,
    /// Its size fits.
    Fits,
    /// It is not shared memory.
    Ordinary,
    /// It had contents before this process opened it.
    NotFoundEmpty,
}

impl Display for Stay {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Off => "SHMSPILL_MODE is off",
            Self::Unlisted => {
                "no known program uses this name, so it spills only if it is shared memory that does not fit"
            }
            Self::Excluded => "SHMSPILL_NAMES excludes it",
            Self::Reserved => "semaphores never spill",
            Self::LargeEnough => "/dev/shm is large enough (see SHMSPILL_MIN_FREE)",
            Self::CanMoveLater => "it spills only if it gets a size that does not fit",
            Self::Fits => "it fits",
            Self::Ordinary => "it is an ordinary file",
            Self::NotFoundEmpty => "it was not empty when this process opened it",
        })
    }
}

/// What is known of a *listed* name: one that is a known program's (see `families.rs`), or is in `SHMSPILL_NAMES`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NameMatch {
    /// What may be assumed of it.
    pub usage: Usage,
    /// It can move when it is sized, so it need not spill before.
    pub can_move_later: bool,
}

/// Whether the settings let a file with this name, relative to `/dev/shm`, spill at all.
pub fn may_spill(settings: &Settings, name: &[u8]) -> Result<(), Stay> {
    let excludes = |item: &[u8]| item.strip_prefix(b"!").is_some_and(|glob| glob::matches(glob, name));
    if settings.mode == Switch::Off {
        Err(Stay::Off)
    } else if name.starts_with(b"sem.") && !name.contains(&b'/') || name.starts_with(b".shmspill-") {
        Err(Stay::Reserved)
    } else if settings.names.items().any(excludes) {
        Err(Stay::Excluded)
    } else {
        Ok(())
    }
}

/// Looks a new name up among the known programs and in `SHMSPILL_NAMES`. `is_exclusive` means `O_EXCL`.
pub fn match_name(
    settings: &Settings,
    name: &[u8],
    created_by: CreatedBy,
    is_exclusive: bool,
) -> Result<NameMatch, Stay> {
    may_spill(settings, name)?;
    let is_listed = settings.names.items().any(|item| match item {
        [b'!', ..] => false,
        b"*" => created_by == CreatedBy::ShmOpen,
        glob => glob::matches(glob, name),
    });
    match families::find(name, created_by) {
        Some(family) => {
            // If several processes make one name, some have it open before it is sized.
            let has_one_creator = is_exclusive || family.has_unique_names;
            let usage = if has_one_creator { family.usage } else { family.usage - Usage::OF_ONE_CREATOR };
            Ok(NameMatch { usage, can_move_later: family.can_move_later() && !is_listed })
        }
        None if is_listed => Ok(NameMatch::default()),
        None => Err(Stay::Unlisted),
    }
}

/// Whether a listed name spills as it is made.
pub fn at_creation(settings: &Settings, matched: NameMatch, room: Room) -> Result<(), Stay> {
    match settings.mode {
        Switch::Off => Err(Stay::Off),
        Switch::On => Ok(()),
        Switch::Auto if settings.spills_everything() => Ok(()),
        Switch::Auto if room.is_large_enough(settings) => Err(Stay::LargeEnough),
        // It is about to be allocated, and not even one page fits. Spilling now costs half as much as moving then.
        Switch::Auto if matched.usage.contains(Usage::FILLED) && room.usable() == 0 => Ok(()),
        Switch::Auto if matched.can_move_later && !room.is_below_min_free(settings) => Err(Stay::CanMoveLater),
        Switch::Auto => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::settings::DEFAULTS;
    use crate::testing::{room, settings};

    fn new_segment(settings: &Settings, name: &str, room: Room) -> Result<(), Stay> {
        at_creation(settings, match_name(settings, name.as_bytes(), CreatedBy::ShmOpen, true)?, room)
    }

    #[test]
    fn a_segment_that_cannot_move_spills_unless_shm_is_a_hosts_or_the_settings_say_otherwise() {
        assert_eq!(new_segment(&DEFAULTS, "ucx_shm_posix_a", room(4096, 4096)), Ok(()));
        assert_eq!(new_segment(&DEFAULTS, "ucx_shm_posix_a", room(8192, 1023)), Ok(()));
        assert_eq!(new_segment(&DEFAULTS, "ucx_shm_posix_a", room(8192, 1024)), Err(Stay::LargeEnough));
        assert_eq!(
            new_segment(&settings(&[("SHMSPILL_MIN_FREE", b"1g")]), "ucx_shm_posix_a", room(2048, 1024)),
            Err(Stay::LargeEnough)
        );
        assert_eq!(new_segment(&settings(&[("SHMSPILL_MODE", b"always")]), "psm_a", room(2048, 2048)), Ok(()));
        assert_eq!(new_segment(&settings(&[("SHMSPILL_NAMES", b"**")]), "mine", room(2048, 2048)), Ok(()));
        assert_eq!(new_segment(&settings(&[("SHMSPILL_MODE", b"off")]), "psm_a", room(64, 0)), Err(Stay::Off));
    }

    #[test]
    fn exclusions_and_semaphores_win_over_any_listing() {
        let everything_but = settings(&[("SHMSPILL_NAMES", b"**,!psm_*")]);
        assert_eq!(new_segment(&everything_but, "psm_a", room(64, 64)), Err(Stay::Excluded));
        assert_eq!(new_segment(&everything_but, "sem.a", room(64, 64)), Err(Stay::Reserved));
    }

    #[test]
    fn a_lone_star_lists_segments_and_no_files() {
        let star = settings(&[("SHMSPILL_NAMES", b"*")]);
        assert!(match_name(&star, b"mine", CreatedBy::ShmOpen, true).is_ok());
        assert_eq!(match_name(&star, b"mine", CreatedBy::OpenReadWrite, true), Err(Stay::Unlisted));
    }

    #[test]
    fn a_segment_that_can_move_later_stays_unless_it_cannot_fit_or_the_user_set_a_minimum() {
        assert_eq!(new_segment(&DEFAULTS, "torch_1_2_3", room(64, 5)), Err(Stay::CanMoveLater));
        assert_eq!(new_segment(&DEFAULTS, "torch_1_2_3", room(64, 4)), Ok(()));
        assert_eq!(new_segment(&DEFAULTS, "psm_a", room(64, 0)), Err(Stay::CanMoveLater));
        assert_eq!(new_segment(&settings(&[("SHMSPILL_MIN_FREE", b"30M")]), "psm_a", room(64, 29)), Ok(()));
    }

    #[test]
    fn a_name_that_several_processes_may_make_is_not_trusted_to_be_sized_first() {
        let usage = |name: &[u8]| match_name(&DEFAULTS, name, CreatedBy::ShmOpen, false).unwrap().usage;
        assert!(usage(b"torch_1_cache").is_empty() && usage(b"nccl-shm-send-a").contains(Usage::SIZED_FIRST));
    }
}
