//! Saying no quickly: which paths are worth asking [`shm::locate`] about.
//!
//! Asking the kernel about each path would slow every program down. Few ever work in `/dev/shm`, open a
//! folder there or reach it through a link, so only those that have been seen to do so pay.

use crate::shm::{self, InShm, Link, Name, descriptors};
use crate::sys;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use rustix::fs::CWD;

const DIRECTORY_UNKNOWN: u8 = 1;
const DIRECTORY_INSIDE: u8 = 2;
const HAS_OPENED_FOLDER: u8 = 4;
const USES_OTHER_SPELLINGS: u8 = 8;

static HABITS: AtomicU8 = AtomicU8::new(DIRECTORY_UNKNOWN);

/// `chdir`.
#[inline]
pub fn change_directory<T>(native: impl FnOnce() -> T) -> T {
    let result = native();
    HABITS.fetch_or(DIRECTORY_UNKNOWN, Relaxed);
    result
}

/// Records that the process has a folder of `/dev/shm` open, or has had.
pub(super) fn note_opened_folder(_: shm::ShmFolder) {
    HABITS.fetch_or(HAS_OPENED_FOLDER, Relaxed);
}

/// Records that `spelt` has turned out to lead into `/dev/shm`. If it did not look so, no path is trusted again.
pub(super) fn note_found(spelt: Name, _: InShm) {
    if !may_lead_to_shm(spelt) {
        HABITS.fetch_or(USES_OTHER_SPELLINGS, Relaxed);
    }
}

/// False for nearly every path that has nothing to do with us, without a system call.
#[inline]
pub(super) fn may_lead_to_shm(name: Name) -> bool {
    let seen = HABITS.load(Relaxed);
    seen & USES_OTHER_SPELLINGS != 0
        || sys::mentions(name.path, c"shm")
            && name.path.to_bytes().split(|&byte| byte == b'/').any(|part| part == b"shm")
        || seen != 0 && !name.path.to_bytes().starts_with(b"/") && relative_paths_matter()
}

#[inline(never)]
fn relative_paths_matter() -> bool {
    if HABITS.fetch_and(!DIRECTORY_UNKNOWN, Relaxed) & DIRECTORY_UNKNOWN != 0 {
        match shm::locate_folder(CWD) {
            Some(_) => HABITS.fetch_or(DIRECTORY_INSIDE, Relaxed),
            None => HABITS.fetch_and(!DIRECTORY_INSIDE, Relaxed),
        };
    }
    HABITS.load(Relaxed) != 0
}

/// Locates a name whose spelling is not against it.
#[inline]
pub(super) fn locate(name: Name) -> Option<InShm> {
    may_lead_to_shm(name).then(|| shm::locate(name))?
}

/// Locates a name whatever its spelling, if `is_worth_it`.
#[inline]
pub(super) fn locate_if(is_worth_it: bool, name: Name) -> Option<InShm> {
    if is_worth_it { shm::locate(name).inspect(|&found| note_found(name, found)) } else { locate(name) }
}

/// Locates a name that is one of our links, whatever its spelling.
pub(super) fn locate_link(name: Name) -> Option<InShm> {
    Link::locate(name).inspect(|&found| note_found(name, found))
}

/// Whether a path stands for a descriptor of a spilled file that was opened through a read-only mount.
pub(super) fn is_read_only_descriptor(name: Name) -> bool {
    descriptor_number(name).and_then(descriptors::find).is_some_and(descriptors::is_on_read_only_mount)
}

/// The descriptor that a path such as `/proc/self/fd/3` stands for, or that an empty path does.
pub(super) fn descriptor_number(name: Name) -> Option<i32> {
    match name.split() {
        _ if name.path.is_empty() => Some(rustix::fd::AsRawFd::as_raw_fd(&name.at)),
        (b"/proc/self/fd/" | b"/proc/thread-self/fd/" | b"/dev/fd/", digits) => sys::text::number(digits, 10),
        _ => None,
    }
}
