//! Whether a path may lead into `/dev/shm`, judged by its text alone.
//!
//! Asking the kernel about each path would slow every program down. Few ever `chdir` to `/dev/shm`, open a folder there
//! or reach it through a link, so only a process that has done so has more of its paths resolved.

use crate::path::{self, PathAt};
use crate::sys;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use rustix::fs::CWD;

const DIRECTORY_UNKNOWN: u8 = 1;
const DIRECTORY_INSIDE: u8 = 2;
const HAS_OPENED_FOLDER: u8 = 4;
const USES_OTHER_PATHS: u8 = 8;

static FILTER_STATE: AtomicU8 = AtomicU8::new(DIRECTORY_UNKNOWN);

/// To be called after `chdir`.
#[inline]
pub fn note_new_directory() {
    FILTER_STATE.fetch_or(DIRECTORY_UNKNOWN, Relaxed);
}

/// Notes that the process has opened a folder of `/dev/shm`, from which relative paths may start.
pub fn note_opened_folder() {
    FILTER_STATE.fetch_or(HAS_OPENED_FOLDER, Relaxed);
}

/// Notes that a path has led into `/dev/shm`. If its text did not show that, all later paths are resolved.
pub fn note_found(given: PathAt) {
    if !may_lead_to_shm(given) {
        FILTER_STATE.fetch_or(USES_OTHER_PATHS, Relaxed);
    }
}

/// False, without a system call, for nearly every path outside `/dev/shm`.
#[inline(never)]
pub fn may_lead_to_shm(given: PathAt) -> bool {
    let state = FILTER_STATE.load(Relaxed);
    state & USES_OTHER_PATHS != 0
        || sys::mentions(given.path, c"shm") && given.path.to_bytes().split(|&byte| byte == b'/').any(|it| it == b"shm")
        || state != 0 && !given.path.to_bytes().starts_with(b"/") && relative_paths_matter()
}

#[inline(never)]
fn relative_paths_matter() -> bool {
    if FILTER_STATE.fetch_and(!DIRECTORY_UNKNOWN, Relaxed) & DIRECTORY_UNKNOWN != 0 {
        match path::depth(CWD, b"", path::PATH) {
            Some(_) => FILTER_STATE.fetch_or(DIRECTORY_INSIDE, Relaxed),
            None => FILTER_STATE.fetch_and(!DIRECTORY_INSIDE, Relaxed),
        };
    }
    FILTER_STATE.load(Relaxed) != 0
}
