//! The symbolic links that stand for spilled segments in `/dev/shm`.

use super::anchor::Naming;
use super::locate::{InShm, locate};
use super::lock::Lock;
use super::name::{PathAt, identity};
use crate::format::{SpillFileName, Target, Usage};
use crate::sys::text::{Path, split_path};
use crate::{Errno, Result, sys};
use rustix::fd::AsFd;
use rustix::fs::{self, AtFlags, Mode, OFlags};

/// One of our links, as it was when it was read.
#[derive(Clone)]
pub struct Link {
    /// It always parses as a [`Target`].
    text: Path,
    /// The user who made it.
    pub owner: u32,
    /// The segment's names, by the link count. It counts one too few if the anchor is gone.
    pub naming: Naming,
}

/// What kind of file a name in `/dev/shm` is.
#[allow(clippy::large_enum_variant, reason = "there is no heap to box it on")]
pub enum Found {
    /// One of our links.
    Ours(Link),
    /// Somebody else's symbolic link.
    OtherLink,
    /// Anything else.
    OtherFile,
}

/// Finds out what kind of file a name is, without following it.
#[inline(never)]
pub fn classify(name: InShm) -> Result<Found> {
    // Through one descriptor, the owner and the text are sure to be those of the same link.
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let entry = fs::openat(name.at, name.path, flags, Mode::empty())?;
    let stat = fs::fstat(&entry)?;
    if !sys::is_link(&stat) {
        return Ok(Found::OtherFile);
    }
    Ok(sys::with_link_text(entry.as_fd(), c"", |text| Link::new(text, &stat).map(Found::Ours))
        .unwrap_or(Found::OtherLink))
}

impl Link {
    fn new(text: &[u8], link: &fs::Stat) -> Option<Self> {
        let is_ours = Target::parse(text).is_some() && sys::is_link(link);
        is_ours.then(|| Self { text: Path::of(text), owner: link.st_uid, naming: Naming::of(link) })
    }

    /// The link at `name`, if it is one of ours.
    pub fn at(name: InShm) -> Option<Self> {
        match classify(name) {
            Ok(Found::Ours(link)) => Some(link),
            _ => None,
        }
    }

    /// Like [`Self::at`], but with no descriptor, and one system call for any other file. If the name is
    /// replaced meanwhile, the owner may be that of the next link.
    #[inline(never)]
    pub fn read(name: InShm) -> Option<Self> {
        sys::with_link_text(name.at, name.path, |text| Self::new(text, &name.lstat().ok()?))
    }

    /// Resolves a path, however it is spelt, if it ends in one of our links. Any other path costs one system call.
    #[inline(never)]
    pub fn locate(given: PathAt) -> Option<InShm> {
        sys::with_link_text(given.at, given.path, |text| Target::parse(text).map(drop)).and_then(|()| locate(given))
    }

    /// Where it points.
    pub fn text(&self) -> &Path {
        &self.text
    }

    /// Its text, parsed.
    pub fn target(&self) -> Target<'_> {
        Target::parse(self.text.bytes()).expect("checked when the link was read")
    }

    /// Whether the link may be followed to `file`. It must not open a file that its owner could not have put in
    /// `/dev/shm` directly.
    pub fn may_lead_to(&self, file: &fs::Stat) -> bool {
        sys::is_regular(file) && (file.st_uid == self.owner || self.owner == 0)
    }

    /// Whether `name` is still this link.
    pub fn is_at(&self, name: InShm) -> bool {
        sys::with_link_text(name.at, name.path, |text| Some(text == self.text.bytes())) == Some(true)
    }

    /// Removes a link that leads nowhere. It needs the lock: of two processes that found the link dead, the second
    /// could otherwise remove a new segment that the first has made since.
    pub fn remove_dead(&self, name: InShm, _lock: &Lock) -> Result<()> {
        if !self.is_at(name) {
            return Ok(());
        }
        match fs::unlinkat(name.at, name.path, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(errno),
        }
    }

    /// Whether the spill file that it points to is gone. A missing file proves that only if this is
    /// the same folder, since another container may have its own at that path.
    pub fn has_lost_file(&self, folder: &[u8], file_name: &SpillFileName) -> bool {
        // The private folder comes and goes, so the identity is that of the one above it.
        let above = || split_path(&folder[..folder.len() - 1]).0;
        let folder = if file_name.usage.contains(Usage::IN_PRIVATE_DIR) { above() } else { folder };
        fs::lstat(self.text.c_str()).err() == Some(Errno::NOENT)
            && fs::stat(Path::of(folder).c_str()).is_ok_and(|folder| identity(&folder).short() == file_name.folder)
    }
}
