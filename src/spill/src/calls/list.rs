//! Listing a folder of `/dev/shm`: spilled names are regular files, and our own entries are left out.

use super::resolving;
use crate::Errno;
use crate::format::{Target, inode_number};
use crate::shm::{self, PathAt, ShmFolder};
use crate::sys::{self, Descriptor, DirEntry};
use rustix::fd::AsFd;

/// To be called after `opendir`, since the program may go on to use paths from that folder.
pub fn note_opened(folder: Descriptor) {
    shm::locate_folder(folder.as_fd()).map(resolving::note_opened_folder);
}

/// Corrects an entry that `readdir` has given. Returns false if it is to be left out.
#[inline(never)]
pub fn show(folder: Descriptor, entry: &mut DirEntry) -> bool {
    shm::locate_folder(folder.as_fd()).is_none_or(|folder| {
        resolving::note_opened_folder(folder);
        correct(folder, entry)
    })
}

/// `scandir`. In `/dev/shm`, glibc only reads the entries, so that the program's functions see corrected ones.
/// `work` then gets a function that corrects an entry, as [`show`] does. Elsewhere it is not called.
pub fn scan<T>(folder: PathAt, work: impl FnOnce(&dyn Fn(&mut DirEntry) -> bool) -> T) -> Option<T> {
    let open = || sys::open_reference(folder.at, folder.path).ok();
    shm::locate_folder(open()?.as_fd())?;
    // No descriptor stays open, since the program's functions need not return.
    let correct = |entry: &mut DirEntry| {
        let is_plain = !entry.is_link() && !shm::is_hidden(entry.name().to_bytes());
        is_plain || open().is_none_or(|fd| shm::locate_folder(fd.as_fd()).is_none_or(|folder| correct(folder, entry)))
    };
    Some(work(&correct))
}

#[inline(never)]
fn correct(folder: ShmFolder, entry: &mut DirEntry) -> bool {
    let Some(name) = folder.entry(entry.name()).filter(|name| !shm::is_hidden(name.path.to_bytes())) else {
        return false;
    };
    let text = sys::read_link(name.at, name.path);
    if let Some(target) = text.as_ref().ok().and_then(|text| Target::parse(text.bytes())) {
        entry.show_as_file(inode_number(target.id()));
    }
    // Leave out a name that has been removed since the kernel returned it, since it may have been one of our links.
    text.err() != Some(Errno::NOENT)
}
