//! How much room a file system has, and what that means for a size.

use super::settings::Settings;

/// With less than this free, `/dev/shm` is small, unless `SHMSPILL_MIN_FREE` says otherwise.
const MIN_FREE: u64 = 1 << 30;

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

/// Whether there is room for some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// The bytes fit, and the reserve for semaphores stays free.
    Yes,
    /// The bytes fit only by taking some of that reserve.
    Barely,
    /// The bytes do not fit.
    No,
}

impl Room {
    /// What segments leave free, so that the job can still make semaphores.
    pub fn reserve(self) -> u64 {
        (self.total / 16).min(16 << 20)
    }

    /// The space in use.
    pub fn used(self) -> u64 {
        self.total.saturating_sub(self.free)
    }

    /// The free space less the reserve.
    pub fn usable(self) -> u64 {
        self.free.saturating_sub(self.reserve())
    }

    /// Whether it has room for this many more bytes.
    pub fn fit(self, bytes: u64) -> Fit {
        match bytes {
            _ if bytes <= self.usable() => Fit::Yes,
            _ if bytes <= self.free => Fit::Barely,
            _ => Fit::No,
        }
    }

    /// Whether so little is free that a few sparse files could overflow it together.
    pub fn is_easily_overflowed(self) -> bool {
        self.free < MIN_FREE
    }

    /// Whether it is so large that a segment of unknown size may be left in it.
    pub fn is_large_enough(self, settings: &Settings) -> bool {
        match settings.min_free {
            Some(min_free) => self.free >= min_free,
            None => self.is_host_sized && self.free >= MIN_FREE,
        }
    }

    /// Whether the user has set `SHMSPILL_MIN_FREE`, and less than that is free.
    pub fn is_below_min_free(self, settings: &Settings) -> bool {
        settings.min_free.is_some_and(|min_free| self.free < min_free)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{MIB, room};

    #[test]
    fn the_reserve_is_a_sixteenth_and_at_most_16_mib() {
        let usable = [room(64, 64), room(64, 3), room(1024, 100)].map(|room| room.usable() / MIB);
        assert_eq!(usable, [60, 0, 84]);
    }
}
