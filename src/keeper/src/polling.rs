//! How often the keeper polls the names that have no inotify watch.
//!
//! It checks a few names at each step, in turn. The steps are brisk after the number of files in `/dev/shm` has
//! changed. Otherwise they go on slowly, since a new file may have made up for a removed name.

use core::time::Duration;

const BRISK: Duration = Duration::from_millis(250);
const SLOW: Duration = Duration::from_secs(1);
/// A brisk round over all names takes this many steps, unless that would make a step too small or too large.
const STEPS: usize = 64;
const SMALLEST_STEP: usize = 16;
const LARGEST_STEP: usize = 1024;

#[derive(Default)]
pub(crate) struct Pace {
    pub due: Duration,
    free_inodes: u64,
    /// Names not looked at since `free_inodes` last changed.
    owed: usize,
}

impl Pace {
    /// How many of `names` to look at now.
    pub(crate) fn step(&mut self, names: usize, free_inodes: u64) -> usize {
        if core::mem::replace(&mut self.free_inodes, free_inodes) != free_inodes {
            self.owed = names;
        }
        let step = if self.owed > 0 { (names / STEPS).clamp(SMALLEST_STEP, LARGEST_STEP) } else { SMALLEST_STEP };
        self.owed = self.owed.saturating_sub(step);
        step
    }

    /// Sets the time of the next step. If many of the names were gone, more are likely to be, so there is no pause.
    pub(crate) fn rest(&mut self, now: Duration, looked_at: usize, gone: usize) {
        self.due = match gone {
            1.. if 16 * gone >= looked_at => now,
            _ if self.owed > 0 => now + BRISK,
            _ => now + SLOW,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many names are looked at in a minute, if none goes.
    fn in_a_minute(names: usize, mut free_inodes: impl FnMut() -> u64) -> usize {
        let (mut pace, mut total) = (Pace::default(), 0);
        while pace.due < Duration::from_secs(60) {
            let step = pace.step(names, free_inodes());
            pace.rest(pace.due, step, 0);
            total += step;
        }
        total
    }

    #[test]
    fn a_change_is_followed_by_one_round() {
        assert!((50_000..52_000).contains(&in_a_minute(50_000, || 7)));
    }

    #[test]
    fn the_cost_has_a_ceiling_however_many_names_and_changes_there_are() {
        let mut changing = 1..;
        assert_eq!(in_a_minute(10_000_000, || changing.next().unwrap()), 240 * LARGEST_STEP);
    }
}
