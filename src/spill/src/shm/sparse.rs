//! Whether a size fits beside the holes of the sparse files in `/dev/shm`.
//!
//! A hole takes no room, so files that each fit can overflow together, and the program then dies of
//! SIGBUS. No system call gives the sum. Counting it takes a `stat` for each file, so each process keeps
//! an estimate, and counts again only when it has itself added a good deal.

use super::descriptors::{self, Facts};
use super::locate::any_in_shm;
use super::open_file::ShmFile;
use super::room;
use crate::policy::room::{Fit, Room};
use crate::sys;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use rustix::fd::AsFd;
use rustix::fs::{self, FileType, Stat};

/// A routine count stops after this many entries that have no holes, so its cost has a bound.
const QUICK_SCAN: u64 = 128;
/// How many levels of subfolders are counted.
const LEVELS: u32 = 3;

static HOLES: Estimate = Estimate::new();

/// How often a count is made while other processes' allocations leave its answer in doubt.
const MAX_COUNTS: usize = 8;

/// Whether a file fits, and how that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FitCheck {
    /// The answer.
    pub fit: Fit,
    /// True if it fits, but not so easily that other processes could take as much at the same time.
    pub is_close: bool,
}

/// Whether `file` can have `needed` more bytes than it has allocated.
pub fn check_fit(file: &ShmFile, needed: u64, room: Room) -> FitCheck {
    let needed = needed.next_multiple_of(4096);
    HOLES.check_fit(needed, room, |limit| count_with_room(file, needed, room, limit))
}

/// Counts again, after a check with `is_close` set and once other processes can see the file's size. If two processes
/// do this at the same time, at least one of them sees the other's file.
pub fn recheck_fit(file: &ShmFile, needed: u64, room: Room) -> Fit {
    let needed = needed.next_multiple_of(4096);
    let Count { bytes, room, .. } = count_with_room(file, needed, room, QUICK_SCAN);
    room.fit(bytes.saturating_add(needed))
}

/// Counts the holes, and reads the free space to go with them. While another process allocates, both shrink, and they
/// cannot be read at one instant. So the count is repeated until the free space from before it and from after it give
/// the same answer.
fn count_with_room(file: &ShmFile, needed: u64, mut before: Room, limit: u64) -> Count {
    let mut counts = 0;
    loop {
        let count = count(file, before, limit);
        counts += 1;
        let total = count.bytes.saturating_add(needed);
        if before.fit(total) == count.room.fit(total) || counts == MAX_COUNTS {
            return count;
        }
        before = count.room;
    }
}

/// Notes that a file stays in `/dev/shm` with a sparse `size`.
pub fn add(file: &ShmFile, size: u64) {
    HOLES.bytes.fetch_add(size.saturating_sub(sys::allocated(&file.stat)).next_multiple_of(4096), Relaxed);
    file.record().inspect(|record| record.add(Facts::SPARSE));
}

fn holes(file: &Stat) -> u64 {
    sys::holes(file).next_multiple_of(4096)
}

struct Estimate {
    /// The last count, and what this process has added since. Files that were filled or removed are still in it.
    bytes: AtomicU64,
    /// How many more bytes this process may add before it counts again.
    allowance: AtomicU64,
    /// How many more files may be refused on the strength of the last count, if that found no room.
    refusals: AtomicU64,
}

/// The bytes in other files' holes, and how many entries without holes (`dense`) were visited to find them.
struct Count {
    bytes: u64,
    dense: u64,
    /// The room when the count ended.
    room: Room,
}

impl Estimate {
    const fn new() -> Self {
        Self { bytes: AtomicU64::new(0), allowance: AtomicU64::new(0), refusals: AtomicU64::new(0) }
    }

    fn check_fit(&self, needed: u64, room: Room, count: impl FnOnce(u64) -> Count) -> FitCheck {
        let spend =
            |budget: &AtomicU64, cost| budget.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(cost)).is_ok();
        let estimate = self.bytes.load(Relaxed);
        let estimated_fit = room.fit(estimate.saturating_add(needed));
        // Other processes take room too, so each takes at most a sixteenth of what is left without counting.
        let is_small = needed <= room.usable().saturating_sub(estimate) / 16;
        let is_trusted = match estimated_fit {
            _ if needed > room.free => true,
            Fit::Yes => is_small && (!room.is_easily_overflowed() || spend(&self.allowance, needed)),
            _ => spend(&self.refusals, 1),
        };
        if is_trusted {
            return FitCheck { fit: estimated_fit, is_close: false };
        }
        // Scan the whole directory before deciding to move.
        let limit = if estimated_fit == Fit::Yes { QUICK_SCAN } else { u64::MAX };
        let Count { bytes, dense, room } = count(limit);
        let others = if dense < limit { bytes } else { bytes.max(estimate) };
        let (fit, left) = (room.fit(others.saturating_add(needed)), room.usable().saturating_sub(others));
        self.bytes.store(others, Relaxed);
        self.allowance.store(left.saturating_sub(needed) / 16, Relaxed);
        // The longer a count took, the more refusals may reuse it. So each file costs only a few `stat` calls on
        // average.
        self.refusals.store(if fit == Fit::Yes || dense < QUICK_SCAN { 0 } else { dense / 64 }, Relaxed);
        FitCheck { fit, is_close: fit == Fit::Yes && needed > left / 16 }
    }
}

#[inline(never)]
fn count(own: &ShmFile, room: Room, limit: u64) -> Count {
    let is_own = |file: &Stat| sys::is_same_file(file, &own.stat);
    // A file that could never fit will not be filled, so it takes nothing from the others. Neither does one that is
    // mounted here from elsewhere.
    let matters = |file: &Stat| is_own(file) || file.st_dev == own.stat.st_dev && file.st_size as u64 <= room.total;
    let holes_of = |file: &Stat| if matters(file) && !is_own(file) { holes(file) } else { 0 };
    let (mut count, mut allocated) = (Count { bytes: 0, dense: 0, room }, 0u64);
    any_in_shm(LEVELS, &mut |entry, kind| {
        let file = (kind == FileType::RegularFile).then(|| entry.lstat().ok()).flatten().filter(matters);
        let bytes = file.as_ref().map_or(0, holes_of);
        // A file is visited once for each of its names.
        allocated = allocated.saturating_add(file.map_or(0, |file| sys::allocated(&file) / sys::links(&file).max(1)));
        count.bytes = count.bytes.saturating_add(bytes);
        count.dense += u64::from(bytes == 0);
        count.dense >= limit
    });
    // A file with no name can be found only through a descriptor.
    for (fd, record) in descriptors::select(|record| record.facts().contains(Facts::SPARSE)) {
        match fs::fstat(fd).ok().filter(|file| record.is_of(file) && holes(file) > 0) {
            Some(file) if file.st_nlink == 0 => count.bytes = count.bytes.saturating_add(holes_of(&file)),
            Some(_) => {}
            None => record.remove(Facts::SPARSE),
        }
    }
    count.room = fs::fstatfs(own.fd).map_or(room, |space| room::of(&space));
    if allocated > count.room.used() && sys::is_on_gvisor(own.fd.as_fd()) {
        // What the files claim beyond the space in use, `own` among them, must be holes.
        count.bytes = count.bytes.saturating_add(allocated - count.room.used());
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const ROOM: Room = Room { total: 64 * MIB, free: 64 * MIB, is_host_sized: false };

    /// Checks the fit of a file of 1 MiB many times. Returns the last answer, and how many counts were made.
    fn check_often(times: u32, others: u64, dense: u64) -> (Fit, u32) {
        let (estimate, mut counts) = (Estimate::new(), 0);
        let mut count = |limit: u64| {
            counts += 1;
            Count { bytes: others, dense: dense.min(limit), room: ROOM }
        };
        ((0..times).map(|_| estimate.check_fit(MIB, ROOM, &mut count).fit).fold(Fit::Yes, |_, last| last), counts)
    }

    #[test]
    fn the_less_is_left_the_more_often_it_counts() {
        assert_eq!(
            [0, 59, 60, 64].map(|others| check_often(8, others * MIB, 0)),
            [(Fit::Yes, 2), (Fit::Yes, 8), (Fit::Barely, 8), (Fit::No, 8)]
        );
    }

    #[test]
    fn a_crowded_folder_is_not_counted_for_each_file_that_it_turns_away() {
        assert_eq!(check_often(1000, 64 * MIB, 10_000), (Fit::No, 8));
    }
}
