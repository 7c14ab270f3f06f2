//! Examining a file that a native call has opened, when the path's text did not show whether it leads into `/dev/shm`.

use super::creation::{self, CreationPlan};
use super::resolving;
use crate::backing;
use crate::format::Usage;
use crate::policy::families::CreatedBy;
use crate::process::log::info;
use crate::report::advice;
use crate::shm::descriptors::{Facts, Opened};
use crate::shm::{self, InShm, KernelPath, PathAt, Permissions};
use crate::sys::text::number;
use crate::sys::{self, Descriptor};
use filter::{concerns, path_filter};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, OFlags, Stat};
use rustix::io::{self, DupFlags};

/// An open file that may be in `/dev/shm`.
pub struct OpenedFile {
    /// Where the kernel says that it is.
    pub path: KernelPath,
    /// Its `stat`.
    pub file: Stat,
}

/// Whether a file that is opened in this way is examined afterwards.
#[inline]
pub(super) fn is_worth_examining(given: PathAt, flags: OFlags) -> bool {
    concerns::is_examined_after_open(given, flags) || path_filter::may_lead_to_shm(given)
}

/// Examines a file that has just been opened. For a folder in `/dev/shm`, it only tells the path filter.
#[inline(never)]
pub fn examine(fd: BorrowedFd) -> Option<OpenedFile> {
    let file = fs::fstat(fd).ok()?;
    if sys::is_folder(&file) && sys::is_diskless(&file) {
        shm::locate_folder(fd).map(resolving::note_opened_folder);
    }
    KernelPath::of(fd, &file).map(|path| OpenedFile { path, file })
}

impl OpenedFile {
    /// Whether this may be the old file of a move that overlapped the open. The caller must then open `given` again.
    pub fn is_left_behind(&self, given: PathAt, fd: BorrowedFd, flags: OFlags) -> bool {
        let is_new = flags.contains(OFlags::TMPFILE) || flags.contains(OFlags::CREATE | OFlags::EXCL);
        // A process that was killed during a move may have left the old file under a hidden name.
        let has_no_name = |name: InShm| self.file.st_nlink == 0 || shm::is_hidden(name.split().1);
        let is_still_there = || sys::device_and_inode(given.at, given.path) == Ok((self.file.st_dev, self.file.st_ino));
        !is_new
            && self.path.locate(&self.file).is_some_and(has_no_name)
            && !is_still_there()
            && sys::can_close_unnoticed(fd)
    }

    /// Makes the descriptor's record, if the file is in `/dev/shm`.
    pub fn record(&self, given: PathAt, fd: Descriptor, flags: OFlags, mut opened: Opened) {
        if let Some(name) = self.path.locate(&self.file) {
            // The kernel calls a file that `O_TMPFILE` has made `#` and its inode number.
            let is_tmpfile = flags.contains(OFlags::TMPFILE)
                || name.split().1.strip_prefix(b"#").and_then(|digits| number(digits, 10)) == Some(self.file.st_ino);
            opened.facts.set(Facts::LINKABLE, is_tmpfile && !flags.contains(OFlags::TMPFILE | OFlags::EXCL));
            creation::record(name, fd, &self.file, opened);
            if given.descriptor_number().is_none() {
                path_filter::note_found(given);
            }
        }
    }
}

/// Replaces a file that `O_TMPFILE` has just made by a memfd, if files in its folder are listed.
/// Returns whether it did.
#[inline(never)]
pub fn spill_nameless(fd: &mut OwnedFd, examined: &OpenedFile, flags: OFlags) -> bool {
    let Some(name) = examined.path.locate(&examined.file).filter(|_| filter::lists_names()) else { return false };
    let plan = CreationPlan::for_new(name, CreatedBy::OpenReadWrite, true);
    // An ACL that is too long to copy keeps the file where it is.
    let Some(permissions) = Permissions::of_open(fd.as_fd()).ok().filter(|_| plan.spills) else { return false };
    let dup_flags = if flags.contains(OFlags::CLOEXEC) { DupFlags::CLOEXEC } else { DupFlags::empty() };
    let usage = if flags.contains(OFlags::EXCL) { plan.opened.usage | Usage::NEVER_NAMED } else { plan.opened.usage };
    let flags = (flags - OFlags::TMPFILE - OFlags::EXCL - OFlags::NOFOLLOW) | OFlags::CLOEXEC;
    let replaced = backing::create_nameless(usage, permissions, name.path.to_bytes())
        .and_then(|memfd| if flags == OFlags::RDWR | OFlags::CLOEXEC { Ok(memfd) } else { sys::reopen(memfd, flags) })
        .and_then(|memfd| io::dup3(memfd, fd, dup_flags));
    replaced
        .inspect(|()| info!("a file with no name spilled to memfd"))
        .map_err(|errno| advice::no_backing(name, errno.into()))
        .is_ok()
}
