//! What sparse files in `/dev/shm` have been promised, and have yet to take.
//!
//! A sparse size takes no room, so files that each fit can overflow together, and the program then
//! dies of SIGBUS. No system call gives the sum. Counting it takes a `stat` for each file, so each
//! process keeps an estimate, and counts again only when that is old or has grown a good deal.

use super::{HIDDEN, PATH, identity};
use crate::policy::placement::Room;
use crate::sys;
use core::ffi::CStr;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::fs::{self, AtFlags, CWD, FileType, Stat};

/// A routine count stops after this many entries that promise nothing, so its cost has a bound.
const GLANCE: usize = 128;
/// How many levels of subfolders are counted.
const DEPTH: u32 = 3;

/// The last count, with what this process has announced and removed since.
static ESTIMATE: AtomicU64 = AtomicU64::new(0);
/// The result of the last count.
static COUNTED: AtomicU64 = AtomicU64::new(0);
/// When the last count is too old to go by.
static STALE_AT: AtomicU64 = AtomicU64::new(0);
/// Until when a slow count that found no room is not repeated.
static FULL_UNTIL: AtomicU64 = AtomicU64::new(0);

/// A promise that this process made. A file with no name can be found only through this.
struct Recent {
    /// The file's identity, then [`NAMELESS`], then its descriptor. 0 if the slot is free.
    key: AtomicU64,
    bytes: AtomicU64,
}

const NAMELESS: u64 = 1 << 31;
static RECENT: [Recent; 256] = [const { Recent { key: AtomicU64::new(0), bytes: AtomicU64::new(0) } }; 256];

/// Whether a file's new size fits beside the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// It leaves the reserve free.
    Yes,
    /// It would take some of the reserve.
    Barely,
    /// It does not.
    No,
}

/// A file that is growing.
pub struct Claim<'a> {
    /// The file before the call.
    pub file: &'a Stat,
    /// What it will have yet to take, in all.
    pub needed: u64,
    /// How much of that is new.
    pub added: u64,
}

/// Weighs a claim. `is_small` is whether `/dev/shm` is small enough to count for every file.
pub fn weigh(claim: &Claim, room: Room, is_small: bool) -> Fit {
    let usable = room.usable();
    let fit = |total: u64| match total {
        _ if total <= usable => Fit::Yes,
        _ if total <= room.free => Fit::Barely,
        _ => Fit::No,
    };
    if claim.needed > room.free {
        return Fit::No;
    }
    let (estimate, counted) = (ESTIMATE.load(Relaxed), COUNTED.load(Relaxed));
    let expected = estimate.saturating_add(claim.added).max(claim.needed);
    let began = sys::now().as_nanos() as u64;
    let can_trust_estimate = if expected > usable {
        estimate == counted && began < FULL_UNTIL.load(Relaxed)
    } else if is_small {
        // Other processes are announcing sizes too, so each takes only a sixteenth of what was left unseen.
        began < STALE_AT.load(Relaxed) && expected <= counted.saturating_add(usable.saturating_sub(counted) / 16)
    } else {
        claim.needed <= usable / 16
    };
    if can_trust_estimate {
        return fit(expected);
    }

    // No file is moved on an estimate, so then the count has to be whole.
    let mut count =
        Count { own: claim.file, bytes: 0, visited: 0, idle_left: if expected > usable { usize::MAX } else { GLANCE } };
    let is_whole = !count.add_folder(CWD, PATH, DEPTH);
    count.add_nameless();
    let own_before = sys::holes(claim.file);
    let others = if is_whole { count.bytes } else { count.bytes.max(estimate.saturating_sub(own_before)) };
    ESTIMATE.store(others.saturating_add(own_before), Relaxed);
    COUNTED.store(others.saturating_add(own_before), Relaxed);
    // Wait 20 times as long as this took, so that at most 5% of the time goes to counting.
    let stale_at = began + 20 * (sys::now().as_nanos() as u64).saturating_sub(began);
    STALE_AT.store(stale_at, Relaxed);
    let verdict = fit(others.saturating_add(claim.needed));
    FULL_UNTIL.store(if verdict != Fit::Yes && count.visited > GLANCE { stale_at } else { 0 }, Relaxed);
    verdict
}

/// Records that a file which stays in `/dev/shm` has been promised more.
pub fn add(fd: BorrowedFd, claim: &Claim) {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let _ = ESTIMATE.fetch_update(Relaxed, Relaxed, |estimate| Some(estimate.saturating_add(claim.added)));
    let recent = find(claim.file).unwrap_or_else(|| &RECENT[NEXT.fetch_add(1, Relaxed) % RECENT.len()]);
    let nameless = if claim.file.st_nlink == 0 { NAMELESS } else { 0 };
    recent.key.store(u64::from(identity(claim.file)) << 32 | nameless | fd.as_raw_fd() as u64, Relaxed);
    recent.bytes.store(claim.needed, Relaxed);
}

/// Records that a file has lost its last name. If it is still open, the next count finds it again.
pub fn withdraw(file: &Stat) {
    if let Some(recent) = find(file) {
        let bytes = recent.bytes.swap(0, Relaxed);
        let _ = ESTIMATE.fetch_update(Relaxed, Relaxed, |estimate| Some(estimate.saturating_sub(bytes)));
        recent.key.fetch_or(NAMELESS, Relaxed);
    }
}

fn find(file: &Stat) -> Option<&'static Recent> {
    let wanted = u64::from(identity(file));
    RECENT.iter().find(|recent| recent.key.load(Relaxed) >> 32 == wanted)
}

/// The sum of what files other than `own` have been promised.
struct Count<'a> {
    own: &'a Stat,
    bytes: u64,
    visited: usize,
    /// How many more entries that promise nothing may be visited.
    idle_left: usize,
}

impl Count<'_> {
    /// Returns whether it had to stop early.
    fn add_folder(&mut self, at: BorrowedFd, path: &CStr, depth: u32) -> bool {
        let stopped = sys::any_entry(at, path, &mut |folder, entry, kind| {
            self.visited += 1;
            let is_promised = match kind {
                FileType::RegularFile => {
                    fs::statat(folder, entry, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|file| self.add(&file))
                }
                FileType::Directory if depth > 0 && !entry.to_bytes().starts_with(HIDDEN.as_bytes()) => {
                    self.add_folder(folder, entry, depth - 1);
                    false
                }
                _ => false,
            };
            self.idle_left = self.idle_left.saturating_sub(usize::from(!is_promised));
            self.idle_left == 0
        });
        stopped == Ok(true)
    }

    fn add_nameless(&mut self) {
        for recent in &RECENT {
            let key = recent.key.load(Relaxed);
            if key & NAMELESS != 0 {
                match sys::with_descriptor((key % NAMELESS) as i32, |fd| fs::fstat(fd)) {
                    Ok(file) if u64::from(identity(&file)) == key >> 32 && file.st_nlink == 0 => drop(self.add(&file)),
                    _ => drop(recent.key.compare_exchange(key, 0, Relaxed, Relaxed)),
                }
            }
        }
    }

    /// Returns whether the file has been promised anything.
    fn add(&mut self, file: &Stat) -> bool {
        let is_other = file.st_dev == self.own.st_dev && file.st_ino != self.own.st_ino;
        let bytes = if is_other { sys::holes(file).next_multiple_of(4096) } else { 0 };
        self.bytes = self.bytes.saturating_add(bytes);
        bytes > 0
    }
}
