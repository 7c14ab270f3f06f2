//! Listing a folder of `/dev/shm`: spilled names are regular files, and our own entries are left out.

use super::spelling;
use crate::Errno;
use crate::format::{Target, inode_number};
use crate::shm::{self, Name, ShmFolder};
use crate::sys::{self, Descriptor};
use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rustix::fd::AsFd;
use rustix::fs::{self, AtFlags};

/// The last stream that turned out to be elsewhere. With it, such a folder costs one look and not one for each link.
static LAST_ELSEWHERE: AtomicUsize = AtomicUsize::new(0);

/// `struct dirent`.
pub trait Entry {
    /// Its name.
    fn name(&self) -> &CStr;
    /// Whether it is a symbolic link.
    fn is_link(&self) -> bool;
    /// Makes it a regular file. `find -samefile` compares the inode number with that from `stat`.
    fn show_as_file(&mut self, inode: u64);
}

/// To be called after `opendir`, since the program may go on to use paths from that folder.
#[inline]
pub fn note_opened(path: &CStr, folder: Descriptor) {
    if spelling::may_lead_to_shm(Name::new(path)) {
        shm::locate_folder(folder.as_fd()).map(spelling::note_opened_folder);
    }
}

/// To be called before `closedir`. The next stream may get this address.
#[inline]
pub fn note_closing(stream: usize) {
    let _ = LAST_ELSEWHERE.compare_exchange(stream, 0, Relaxed, Relaxed);
}

/// Corrects an entry that `readdir` has given. Returns false if it is to be left out.
#[inline]
pub fn show(stream: usize, folder: impl FnOnce() -> Descriptor, entry: &mut impl Entry) -> bool {
    if LAST_ELSEWHERE.load(Relaxed) == stream || !entry.is_link() && !shm::is_hidden(entry.name().to_bytes()) {
        return true;
    }
    let folder = folder();
    let Some(folder) = shm::locate_folder(folder.as_fd()) else {
        LAST_ELSEWHERE.store(stream, Relaxed);
        return true;
    };
    spelling::note_opened_folder(folder);
    correct(folder, entry)
}

/// `scandir`. In `/dev/shm`, glibc only reads the entries, so that the program's functions see corrected ones.
/// `work` then gets a function that corrects an entry, as [`show`] does. Elsewhere it is not called.
pub fn scan<E: Entry, T>(folder: Name, work: impl FnOnce(&dyn Fn(&mut E) -> bool) -> T) -> Option<T> {
    fs::statat(folder.at, folder.path, AtFlags::empty()).ok().filter(sys::is_diskless)?;
    let open = || sys::open_reference(folder.at, folder.path).ok();
    shm::locate_folder(open()?.as_fd())?;
    // No descriptor stays open, since the program's functions need not return.
    let correct = |entry: &mut E| {
        let is_plain = !entry.is_link() && !shm::is_hidden(entry.name().to_bytes());
        is_plain || open().is_none_or(|fd| shm::locate_folder(fd.as_fd()).is_none_or(|folder| correct(folder, entry)))
    };
    Some(work(&correct))
}

#[inline(never)]
fn correct(folder: ShmFolder, entry: &mut dyn Entry) -> bool {
    let Some(name) = folder.entry(entry.name()).filter(|name| !shm::is_hidden(name.path.to_bytes())) else {
        return false;
    };
    let text = sys::read_link(name.at, name.path);
    if let Some(target) = text.as_ref().ok().and_then(|text| Target::parse(text.bytes())) {
        entry.show_as_file(inode_number(target.id()));
    }
    // A name that has been removed since the kernel listed it may have been one of ours.
    text.err() != Some(Errno::NOENT)
}
