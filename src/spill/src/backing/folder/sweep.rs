//! Removing the spill files that killed jobs leave behind.

use super::{anchor, lock_exclusively, private_dir, remove, stamp, with_slash};
use crate::format::{SpillFileName, Target, Usage};
use crate::keeper::dead_names::{self, Confirm};
use crate::process::settings;
use crate::shm;
use crate::sys::BackOff;
use crate::sys::text::{Path, number, split_path};
use crate::{Result, sys};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use rustix::fs::{self, CWD, FileType};

/// Each spill examines at most this many entries of a folder, so that its cost does not grow with the folder.
const STEP: usize = 256;
/// `/dev/shm` is swept too only while it has fewer inodes than this.
const FEW_INODES: u64 = 4096;
/// A sweep that takes longer was held up by something else, which is no reason to put the next one off.
const LONGEST_SWEEP: Duration = Duration::from_millis(50);

static SWEEPING: BackOff = BackOff::new();
static HAS_SWEPT: AtomicBool = AtomicBool::new(false);
/// Whether the last sweep had to leave entries out.
static IS_CROWDED: AtomicBool = AtomicBool::new(false);
/// Where the next step starts, for each configured folder and for the private folder in it.
static POSITIONS: [[AtomicU64; 2]; 8] = [const { [const { AtomicU64::new(0) }; 2] }; 8];

/// Removes all the files in a spill folder that no process can open any more.
pub fn folder(path: &[u8], confirm: Confirm) -> Result<()> {
    // A private folder comes and goes, and is swept with the one above it.
    let (above, last) = split_path(path);
    let is_private_dir =
        last.strip_prefix(private_dir::PREFIX.as_bytes()).is_some_and(|user| number::<u32>(user, 16).is_some());
    let path = if is_private_dir { Path::of(above) } else { with_slash(path) };
    step(&path, &AtomicU64::new(0), usize::MAX, confirm)?;
    sys::list(CWD, path.c_str(), &mut |_, entry, kind| {
        if kind == FileType::Directory && entry.to_bytes().starts_with(private_dir::PREFIX.as_bytes()) {
            let mut inner = path.clone();
            inner.push(entry.to_bytes());
            let _ = step(&with_slash(inner.bytes()), &AtomicU64::new(0), usize::MAX, confirm);
        }
    })
}

/// Sweeps up to `limit` entries, from `position` on. Returns whether it removed any.
#[inline(never)]
fn step(path: &Path, position: &AtomicU64, limit: usize, confirm: Confirm) -> Result<bool> {
    let (this_shm, mut found) = (shm::identity(&shm::stat()?).short(), false);
    let start = position.load(Relaxed);
    let next = sys::list_part(path.c_str(), start, limit, &mut |entry| {
        let file_name = SpillFileName::parse(entry.to_bytes());
        found |= file_name.is_some_and(|file_name| remove_if_garbage(path.bytes(), file_name, this_shm, confirm));
    })?;
    position.store(next, Relaxed);
    IS_CROWDED.fetch_or(start != 0 || next != 0, Relaxed);
    Ok(found)
}

/// Sweeps part of each configured folder, unless this process has swept very recently.
pub fn before_spill() {
    if SWEEPING.is_over() {
        configured_folders();
    }
}

/// Sweeps because a folder is full. Unlike [`before_spill`], it ignores the pause between sweeps if the folders have
/// few entries. Returns whether it freed anything.
pub fn to_make_room() -> bool {
    (!IS_CROWDED.load(Relaxed) || SWEEPING.is_over()) && configured_folders()
}

#[inline(never)]
fn configured_folders() -> bool {
    if settings::is_trial() {
        return false;
    }
    let (start, is_first) = (sys::now(), !HAS_SWEPT.swap(true, Relaxed));
    IS_CROWDED.store(false, Relaxed);
    let mut found = false;
    for (path, [outer, inner]) in settings::get().folders.items().zip(&POSITIONS) {
        let path = with_slash(path);
        found |= step(&path, outer, STEP, &mut |_, _| true) == Ok(true);
        found |= step(&private_dir::for_files(path.bytes(), sys::user()), inner, STEP, &mut |_, _| true) == Ok(true);
    }
    let has_few_names = || fs::statfs(shm::PATH).is_ok_and(|shm| shm.f_files.saturating_sub(shm.f_ffree) < FEW_INODES);
    if (found || is_first)
        && !IS_CROWDED.load(Relaxed)
        && has_few_names()
        && let Ok(lock) = shm::Lock::take()
    {
        let _ = dead_names::remove(&lock, &mut dead_names::agree_and_report);
    }
    SWEEPING.after_losing(sys::now().saturating_sub(start).min(LONGEST_SWEEP));
    found
}

/// Removes a spill file that no process can open any more. It also removes the temporary link that a process leaves if
/// it is killed during a move. Returns whether it removed the spill file.
#[inline(never)]
fn remove_if_garbage(folder: &[u8], file_name: SpillFileName, this_shm: u32, confirm: Confirm) -> bool {
    let anchor = anchor(&file_name);
    // Only the /dev/shm that names a file can tell that its name is gone.
    let is_garbage = || {
        file_name.usage.contains(Usage::DIES_WITH_CREATOR) && stamp(file_name.pid_or_user) != Some(file_name.stamp)
            || file_name.shm == this_shm && anchor.is_nameless()
    };
    if !is_garbage() && !anchor.is_staged() {
        return false;
    }
    let path = Target::File { folder, file_name }.text();
    let Some(_lock) = lock_exclusively(&path) else { return false };
    let mut confirm = |path: &Path| confirm(split_path(path.bytes()).0, split_path(path.bytes()).1);
    if anchor.is_staged() && confirm(&anchor.staged()) {
        anchor.unstage();
    }
    let is_removed = is_garbage() && confirm(&path);
    if is_removed {
        remove(folder, file_name);
    }
    is_removed
}
