//! Removing the spill files that killed jobs leave behind.

use super::{anchor, remove, stamp, unlisted, with_slash};
use crate::format::{SpillFileName, Usage};
use crate::keeper::dead_names::{self, Confirm};
use crate::process::settings;
use crate::shm::{self, Name};
use crate::sys::BackOff;
use crate::sys::text::{Path, number, split_path};
use crate::{Result, sys};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use rustix::fd::OwnedFd;
use rustix::fs::{self, CWD, FileType, FlockOperation, Mode, OFlags};

/// A spill looks at no more entries of a folder than this, so that its cost does not grow with them.
const STEP: usize = 256;
/// `/dev/shm` is swept too only while it has fewer inodes than this.
const FEW_INODES: u64 = 4096;
/// A sweep that takes longer was held up by something else, which is no reason to put the next one off.
const LONGEST_SWEEP: Duration = Duration::from_millis(50);

static SWEEPING: BackOff = BackOff::new();
static HAS_SWEPT: AtomicBool = AtomicBool::new(false);
/// Whether the last sweep had to leave entries out.
static IS_CROWDED: AtomicBool = AtomicBool::new(false);
/// Where the next step starts, for each configured folder and for the unlisted folder in it.
static POSITIONS: [[AtomicU64; 2]; 8] = [const { [const { AtomicU64::new(0) }; 2] }; 8];

/// Removes all the files in a spill folder that nobody can ask for any more.
pub fn folder(path: &[u8], confirm: Confirm) -> Result<()> {
    // An unlisted folder comes and goes, and is swept with the one above it.
    let (above, last) = split_path(path);
    let is_unlisted =
        last.strip_prefix(unlisted::PREFIX.as_bytes()).is_some_and(|user| number::<u32>(user, 16).is_some());
    let path = if is_unlisted { Path::of(above) } else { with_slash(path) };
    step(&path, &AtomicU64::new(0), usize::MAX, confirm)?;
    sys::list(CWD, path.c_str(), &mut |_, entry, kind| {
        if kind == FileType::Directory && entry.to_bytes().starts_with(unlisted::PREFIX.as_bytes()) {
            let mut inner = path.clone();
            inner.push(entry.to_bytes());
            let _ = step(&with_slash(inner.bytes()), &AtomicU64::new(0), usize::MAX, confirm);
        }
    })
}

/// Sweeps up to `limit` entries, from `position` on. Returns whether it removed any.
#[inline(never)]
fn step(path: &Path, position: &AtomicU64, limit: usize, confirm: Confirm) -> Result<bool> {
    let (this_shm, mut found) = (shm::identity(&shm::stat()?), false);
    let start = position.load(Relaxed);
    let next = sys::list_part(path.c_str(), start, limit, &mut |folder, entry| {
        if let Some(file_name) = SpillFileName::parse(entry.to_bytes())
            && let Some(_claim) = claim_if_garbage(Name { at: folder, path: entry }, &file_name, this_shm)
            && confirm(path.bytes(), entry.to_bytes())
        {
            anchor(&file_name).unstage();
            remove(path.bytes(), file_name);
            found = true;
        }
    })?;
    position.store(next, Relaxed);
    IS_CROWDED.fetch_or(start != 0 || next != 0, Relaxed);
    Ok(found)
}

/// Sweeps part of each configured folder, unless this process did so a moment ago.
pub fn before_spill() {
    if SWEEPING.is_over() {
        configured_folders();
    }
}

/// The same for a folder that is full, but at once if that is cheap. Returns whether it freed anything.
pub fn to_make_room() -> bool {
    (!IS_CROWDED.load(Relaxed) || SWEEPING.is_over()) && configured_folders()
}

#[inline(never)]
fn configured_folders() -> bool {
    let (start, is_first) = (sys::now(), !HAS_SWEPT.swap(true, Relaxed));
    IS_CROWDED.store(false, Relaxed);
    let mut found = false;
    for (path, [outer, inner]) in settings::get().folders.items().zip(&POSITIONS) {
        let path = with_slash(path);
        found |= step(&path, outer, STEP, &mut |_, _| true) == Ok(true);
        found |= step(&unlisted::for_files(path.bytes(), sys::user()), inner, STEP, &mut |_, _| true) == Ok(true);
    }
    let has_few_names = || fs::statfs(shm::PATH).is_ok_and(|shm| shm.f_files.saturating_sub(shm.f_ffree) < FEW_INODES);
    if (found || is_first)
        && !IS_CROWDED.load(Relaxed)
        && has_few_names()
        && let Ok(lock) = shm::Lock::take()
    {
        let _ = dead_names::remove(&lock, &mut |_, _| true);
    }
    SWEEPING.after_losing(sys::now().saturating_sub(start).min(LONGEST_SWEEP));
    found
}

/// Locks a spill file if nobody can ask for it any more.
///
/// Only the `/dev/shm` that names a file can tell that its name is gone.
#[inline(never)]
fn claim_if_garbage(name: Name, file_name: &SpillFileName, this_shm: u32) -> Option<OwnedFd> {
    let anchor = anchor(file_name);
    let is_garbage = || {
        file_name.usage.has(Usage::DIES_WITH_CREATOR) && stamp(file_name.pid) != Some(file_name.stamp)
            || file_name.shm == this_shm && (anchor.is_nameless() || anchor.is_only_staged())
    };
    if !is_garbage() {
        return None;
    }
    let file =
        fs::openat(name.at, name.path, OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let is_ours = fs::fstat(&file).is_ok_and(|file| sys::is_regular(&file) && sys::may_remove(file.st_uid));
    (is_ours && fs::flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok() && is_garbage()).then_some(file)
}
