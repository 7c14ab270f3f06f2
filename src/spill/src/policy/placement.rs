//! Whether a file spills as it is made, and whether it moves when it is given a size.

use super::families::{self, CreatedBy};
use super::glob;
use super::settings::{Settings, Switch};
use crate::format::Usage;
use core::fmt::{self, Display, Formatter};

/// From this size on, a segment gains more from huge pages than spilling costs.
const WORTH_SPILLING: u64 = 2 << 20;
/// With less than this free, `/dev/shm` is small, unless `SHMSPILL_MIN_FREE` says otherwise.
const MIN_FREE: u64 = 1 << 30;

/// Why a file stays in `/dev/shm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    /// `SHMSPILL_MODE` is off.
    Off,
    /// Neither the table nor `SHMSPILL_NAMES` has the name.
    Unlisted,
    /// `SHMSPILL_NAMES` excludes the name.
    Excluded,
    /// It is a semaphore, or one of the library's own entries.
    Reserved,
    /// `/dev/shm` has enough room.
    Ample,
    /// It is faster where it is, if it turns out to be small.
    MaybeSmall,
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
            Self::Ample => "/dev/shm is large enough (see SHMSPILL_MIN_FREE)",
            Self::MaybeSmall => "it spills only if it turns out to be large",
        })
    }
}

/// A file system's size and free space, in bytes. Both are `u64::MAX` if it has no limit.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// Its size.
    pub total: u64,
    /// What is not allocated.
    pub free: u64,
    /// Whether it is about half of the machine's memory or more, as a host's `/dev/shm` is.
    pub is_host_sized: bool,
}

impl Room {
    /// What files may take. The rest is a reserve, which keeps semaphores working.
    pub fn usable(self) -> u64 {
        self.free.saturating_sub((self.total / 16).min(16 << 20))
    }

    /// Whether so little is free that a few sparse files could overflow it together.
    pub fn is_easily_overflowed(self) -> bool {
        self.free < MIN_FREE
    }

    /// Whether a segment that can never move may be left to it. Its size is unknown, so that takes a lot.
    pub fn is_ample(self, settings: &Settings) -> bool {
        !self.is_small(settings) && (self.is_host_sized || settings.min_free.is_some())
    }

    fn is_small(self, settings: &Settings) -> bool {
        self.free < settings.min_free.unwrap_or(MIN_FREE)
    }

    fn is_quarter_full(self) -> bool {
        self.total.saturating_sub(self.free) >= self.total / 4
    }
}

/// What is known of a name that the table or `SHMSPILL_NAMES` has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// What may be assumed of it.
    pub usage: Usage,
    /// It can move when it is sized, so it need not spill before.
    pub small_may_stay: bool,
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

/// Looks a new name up in the table and in `SHMSPILL_NAMES`. `is_exclusive` means `O_EXCL`.
pub fn listing(settings: &Settings, name: &[u8], created_by: CreatedBy, is_exclusive: bool) -> Result<Listing, Stay> {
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
            let usage = if has_one_creator { family.usage } else { family.usage - Usage::SIZED_FIRST - Usage::FILLED };
            Ok(Listing { usage, small_may_stay: usage.contains(Usage::SIZED_FIRST) && !is_listed })
        }
        None if is_listed => Ok(Listing::default()),
        None => Err(Stay::Unlisted),
    }
}

/// Whether a listed name spills as it is made.
pub fn at_creation(settings: &Settings, listing: Listing, room: Room) -> Result<(), Stay> {
    match settings.mode {
        Switch::Off => Err(Stay::Off),
        Switch::On => Ok(()),
        Switch::Auto if settings.spills_everything() => Ok(()),
        Switch::Auto if room.is_ample(settings) => Err(Stay::Ample),
        Switch::Auto if listing.small_may_stay && !(room.is_small(settings) && room.is_quarter_full()) => {
            Err(Stay::MaybeSmall)
        }
        Switch::Auto => Ok(()),
    }
}

/// Whether a segment that stayed as [`Stay::MaybeSmall`] should move at this size, even though it fits.
pub fn prefers_to_move(settings: &Settings, room: Room, size: u64) -> bool {
    room.is_small(settings) && (size >= WORTH_SPILLING || room.is_quarter_full())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::settings::DEFAULTS;
    use crate::testing::settings;

    const MIB: u64 = 1 << 20;

    fn room(total: u64, free: u64) -> Room {
        Room { total: total * MIB, free: free * MIB, is_host_sized: total >= 8192 }
    }

    fn new_segment(settings: &Settings, name: &str, room: Room) -> Result<(), Stay> {
        at_creation(settings, listing(settings, name.as_bytes(), CreatedBy::ShmOpen, true)?, room)
    }

    #[test]
    fn a_segment_that_cannot_move_spills_unless_shm_is_a_hosts_or_the_settings_say_otherwise() {
        assert_eq!(new_segment(&DEFAULTS, "vllm_a", room(4096, 4096)), Ok(()));
        assert_eq!(new_segment(&DEFAULTS, "vllm_a", room(8192, 1023)), Ok(()));
        assert_eq!(new_segment(&DEFAULTS, "vllm_a", room(8192, 1024)), Err(Stay::Ample));
        assert_eq!(
            new_segment(&settings(&[("SHMSPILL_MIN_FREE", b"1g")]), "vllm_a", room(2048, 1024)),
            Err(Stay::Ample)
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
        assert!(listing(&star, b"mine", CreatedBy::ShmOpen, true).is_ok());
        assert_eq!(listing(&star, b"mine", CreatedBy::OpenReadWrite, true), Err(Stay::Unlisted));
    }

    #[test]
    fn a_small_segment_that_is_sized_first_stays_until_a_quarter_is_used() {
        assert_eq!(new_segment(&DEFAULTS, "psm_a", room(64, 49)), Err(Stay::MaybeSmall));
        assert_eq!(new_segment(&DEFAULTS, "torch_1_2_3", room(64, 48)), Ok(()));
        assert!(!prefers_to_move(&DEFAULTS, room(64, 64), 2 * MIB - 1));
        assert!(prefers_to_move(&DEFAULTS, room(64, 64), 2 * MIB));
        assert!(!prefers_to_move(&DEFAULTS, room(2048, 2048), 500 * MIB));
    }

    #[test]
    fn a_name_that_several_processes_may_make_is_not_trusted_to_be_sized_first() {
        let may_stay = |name: &[u8]| listing(&DEFAULTS, name, CreatedBy::ShmOpen, false).map(|it| it.small_may_stay);
        assert_eq!((may_stay(b"torch_cache"), may_stay(b"nccl-shm-send-a")), (Ok(false), Ok(true)));
    }

    #[test]
    fn the_reserve_is_a_sixteenth_and_at_most_16_mib() {
        let usable = [room(64, 64), room(64, 3), room(1024, 100)].map(|room| room.usable() / MIB);
        assert_eq!(usable, [60, 0, 84]);
    }
}
