//! Whether an open file moves. [`decide`] is the only place that says so.

use super::placement::Stay;
use super::room::{Fit, Room};
use super::settings::{Settings, Switch};

/// A file with no name counts as large from this fraction of `/dev/shm` on.
const LARGE_FRACTION: u64 = 64;

/// What an open file is to its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It is not shared memory, and somebody may mean to keep it. That holds however it is sized or mapped.
    Ordinary,
    /// It was opened by `shm_open`.
    Segment,
    /// It was made under a known program's name, or one in `SHMSPILL_NAMES`.
    KnownSegment,
    /// It has no name, and cannot get one.
    Nameless,
    /// It has spilled to a `SHMSPILL_DIR` folder.
    SpillFile,
}

/// A file that is being sized, allocated or mapped.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// What it is.
    pub kind: Kind,
    /// Whether it was empty when this process opened it.
    pub was_found_empty: bool,
    /// Whether `SHMSPILL_NAMES` excludes it, or it is a semaphore.
    pub is_excluded: bool,
    /// The bytes of its size that the call leaves unallocated.
    pub holes: u64,
    /// Whether it fits where it is, beside the holes of other files.
    pub fit: Fit,
    /// The room where it is.
    pub room: Room,
}

/// What is to become of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It moves, if no other process has it.
    Move,
    /// It stays, for this reason.
    Stay(Stay),
}

/// Decides whether a file moves.
pub fn decide(settings: &Settings, case: Case) -> Verdict {
    let Case { kind, was_found_empty, is_excluded, holes, fit, room } = case;
    let is_better_moved = match kind {
        Kind::KnownSegment => room.is_below_min_free(settings),
        // Other processes cannot see its holes, and so would count on the same room. Moving it takes no link or keeper.
        Kind::Nameless => holes >= room.total / LARGE_FRACTION && !room.is_large_enough(settings),
        Kind::Ordinary | Kind::Segment | Kind::SpillFile => false,
    };
    match kind {
        _ if settings.mode == Switch::Off => Verdict::Stay(Stay::Off),
        _ if fit == Fit::Yes && !is_better_moved => Verdict::Stay(Stay::Fits),
        _ if is_excluded => Verdict::Stay(Stay::Excluded),
        Kind::Ordinary => Verdict::Stay(Stay::Ordinary),
        // Its bytes may be another container's, and would be lost when this one ends.
        Kind::Segment | Kind::KnownSegment | Kind::SpillFile if !was_found_empty => Verdict::Stay(Stay::NotFoundEmpty),
        _ => Verdict::Move,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{MIB, room, settings};
    use {Fit::*, Kind::*};

    #[test]
    fn the_table_of_cases() {
        let (moves, stays) = (Verdict::Move, Verdict::Stay);
        let case =
            |kind, fit| Case { kind, was_found_empty: true, is_excluded: false, holes: 0, fit, room: room(64, 64) };
        let sparse = |kind, holes, room| Case { holes, room, ..case(kind, Yes) };
        let visited = |kind| Case { was_found_empty: false, ..case(kind, No) };
        let table = [
            ("", case(Segment, Yes), stays(Stay::Fits)),
            ("", case(Segment, Barely), moves),
            ("", case(Segment, No), moves),
            ("", sparse(KnownSegment, 50 * MIB, room(64, 64)), stays(Stay::Fits)),
            ("", case(KnownSegment, No), moves),
            ("", case(SpillFile, No), moves),
            ("", case(Ordinary, Yes), stays(Stay::Fits)),
            ("", case(Ordinary, No), stays(Stay::Ordinary)),
            ("", visited(Segment), stays(Stay::NotFoundEmpty)),
            ("", visited(KnownSegment), stays(Stay::NotFoundEmpty)),
            ("", visited(SpillFile), stays(Stay::NotFoundEmpty)),
            ("", visited(Nameless), moves),
            ("", Case { is_excluded: true, ..case(Segment, No) }, stays(Stay::Excluded)),
            ("", sparse(Nameless, MIB - 1, room(64, 64)), stays(Stay::Fits)),
            ("", sparse(Nameless, MIB, room(64, 64)), moves),
            ("", sparse(Nameless, 600 * MIB, room(1024, 1024)), moves),
            ("", sparse(Nameless, 600 * MIB, room(8192, 8192)), stays(Stay::Fits)),
            ("SHMSPILL_MIN_FREE=65M", case(KnownSegment, Yes), moves),
            ("SHMSPILL_MIN_FREE=64M", case(KnownSegment, Yes), stays(Stay::Fits)),
            ("SHMSPILL_MIN_FREE=65M", case(Segment, Yes), stays(Stay::Fits)),
            ("SHMSPILL_MODE=always", case(Ordinary, No), stays(Stay::Ordinary)),
            ("SHMSPILL_MODE=off", case(Segment, No), stays(Stay::Off)),
        ];
        for (setting, case, expected) in table {
            let pairs = setting.split_once('=').map(|(name, value)| (name, value.as_bytes()));
            assert_eq!(decide(&settings(pairs.as_slice()), case), expected, "{setting} {case:?}");
        }
    }
}
