//! Looking at what a native call has opened by a path that did not show where it leads.

use super::spelling;
use crate::shm::descriptors::Opened;
use crate::shm::{self, InShm, KernelPath, Name};
use crate::sys::{self, Descriptor};
use rustix::fd::BorrowedFd;
use rustix::fs::{self, OFlags, Stat};

/// An open file that may be in `/dev/shm`.
pub struct Landing {
    /// Where the kernel says that it is.
    pub path: KernelPath,
    /// Its `stat`.
    pub file: Stat,
}

/// Whether a file that is opened in this way is looked at afterwards. Any that can be written is, since
/// its writes have to be kept apart from a move. So is a descriptor that is opened again, as `/dev/fd/3`.
#[inline]
pub fn is_worth_a_look(name: Name, flags: OFlags) -> bool {
    flags.intersects(OFlags::ACCMODE) || spelling::may_lead_to_shm(name) || sys::mentions(name.path, c"/fd/")
}

/// Takes that look. Of a folder in `/dev/shm` it only makes a note.
#[inline(never)]
pub fn look(fd: BorrowedFd) -> Option<Landing> {
    let file = fs::fstat(fd).ok()?;
    if sys::is_folder(&file) && sys::is_diskless(&file) {
        shm::locate_folder(fd).map(spelling::note_opened_folder);
    }
    KernelPath::of(fd, &file).map(|path| Landing { path, file })
}

impl Landing {
    /// Whether a move may have left this file behind while it was being opened as `spelt`.
    pub fn is_left_behind(&self, spelt: Name, flags: OFlags) -> bool {
        let is_new = flags.contains(OFlags::TMPFILE) || flags.contains(OFlags::CREATE | OFlags::EXCL);
        // A mover that was killed may have left the old file a hidden name.
        let has_no_name = |name: InShm| self.file.st_nlink == 0 || shm::is_hidden(name.split().1);
        let is_still_there = || sys::device_and_inode(spelt.at, spelt.path) == Ok((self.file.st_dev, self.file.st_ino));
        !is_new && self.path.locate(&self.file).is_some_and(has_no_name) && !is_still_there()
    }

    /// Makes the descriptor's record, if the file is in `/dev/shm`.
    pub fn record(&self, spelt: Name, fd: Descriptor, opened: Opened) {
        if let Some(name) = self.path.locate(&self.file) {
            name.record(fd, &self.file, opened);
            if spelling::descriptor_number(spelt).is_none() {
                spelling::note_found(spelt, name);
            }
        }
    }
}
