//! Whether a descriptor is of a file in `/dev/shm`, or of one that has spilled.

use super::descriptors::{self, Facts, Opened, Record};
use super::locate::{InShm, locate};
use super::name::{self, PathAt};
use crate::format::{Spilled, Usage, without_deleted};
use crate::policy::relocation::Kind;
use crate::sys::{self, Descriptor, LongPath};
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, CWD, Stat};

/// An open file that is in `/dev/shm` or has spilled from it. Only [`identify_file`] can make one.
#[derive(Clone)]
pub struct ShmFile {
    findings: Findings,
    record: Option<&'static Record>,
}

/// What was found out about a [`ShmFile`]. Callers can read these fields through it, but cannot change them.
#[derive(Clone, Copy)]
pub struct Findings {
    /// The program's descriptor.
    pub fd: Descriptor,
    /// The file's `stat` at the time when it was examined.
    pub stat: Stat,
    /// What is known of the descriptor.
    pub facts: Facts,
    /// What may be assumed of the file.
    pub usage: Usage,
}

impl core::ops::Deref for ShmFile {
    type Target = Findings;

    fn deref(&self) -> &Findings {
        &self.findings
    }
}

/// Examines a descriptor, and returns `None` unless its file is in `/dev/shm` or has spilled. A record is proof of
/// that, since only an [`InShm`] can make one.
#[inline(never)]
pub fn identify_file(fd: Descriptor) -> Option<ShmFile> {
    let stat = fs::fstat(fd).ok()?;
    let record = descriptors::get(fd).filter(|record| record.is_of(&stat));
    let (facts, usage) = match record {
        Some(record) => (record.facts(), record.usage()),
        None if KernelPath::of(fd.as_fd(), &stat).is_some_and(|path| path.locate(&stat).is_some()) => {
            Default::default()
        }
        None if !may_be_segment(&stat) => return None,
        None => spilled_by_name(fd.as_fd()).map(|spilled| (Facts::of(spilled), spilled.usage()))?,
    };
    Some(ShmFile { findings: Findings { fd, stat, facts, usage }, record })
}

impl ShmFile {
    /// Its record, if it was opened through the library.
    pub fn record(&self) -> Option<&'static Record> {
        self.record
    }

    /// Whether its bytes are in `/dev/shm`.
    pub fn is_in_dev_shm(&self) -> bool {
        !self.facts.intersects(Facts::SPILLED)
    }

    /// What it is to its program.
    pub fn kind(&self) -> Kind {
        match self.facts {
            facts if facts.intersects(Facts::SPILLED) => Kind::SpillFile,
            facts if self.stat.st_nlink == 0 && !facts.contains(Facts::LINKABLE) => Kind::Nameless,
            facts if facts.contains(Facts::LISTED) => Kind::KnownSegment,
            facts if facts.contains(Facts::BY_SHM_OPEN) => Kind::Segment,
            _ => Kind::Ordinary,
        }
    }

    /// Whether it was empty when this process opened it, through this descriptor or another that is still open.
    pub fn was_found_empty(&self) -> bool {
        self.facts.contains(Facts::FOUND_EMPTY)
            || sys::is_empty(&self.stat)
            || descriptors::all_of(&self.stat).any(|(_, record)| record.facts().contains(Facts::FOUND_EMPTY))
    }

    /// Whether it has neither a size nor a page yet, and is of a program that uses every page.
    pub fn is_about_to_be_filled(&self) -> bool {
        sys::is_empty(&self.stat) && self.usage.contains(Usage::FILLED)
    }
}

impl InShm<'_> {
    /// Records that this name has just been opened as `fd`.
    pub fn record(self, fd: Descriptor, file: &Stat, opened: Opened) {
        descriptors::insert(fd, name::identity(file).0, Opened { name_hash: self.short_hash(), ..opened });
    }
}

/// Whether this process has the file open, and some process has an `fcntl` lock on it.
pub fn is_open_with_locks(file: &Stat) -> bool {
    descriptors::all_of(file).any(|(fd, _)| !sys::can_close_unnoticed(fd.as_fd()))
}

/// The kernel's path for an open file. For a file with no name, it is the last path that it had.
pub struct KernelPath(LongPath);

impl KernelPath {
    /// `None`, at little cost, for anything but a regular file on the file system of `/dev/shm`.
    #[inline(never)]
    pub fn of(fd: BorrowedFd, file: &Stat) -> Option<Self> {
        let is_near = may_be_segment(file)
            && sys::device_and_inode(CWD, name::PATH).is_ok_and(|(device, _)| device == file.st_dev);
        is_near.then(|| Self::read(fd, file))?
    }

    /// Like [`Self::of`], for a file on any file system.
    pub fn read(fd: BorrowedFd, file: &Stat) -> Option<Self> {
        let path = LongPath::read_link(CWD, sys::proc_path(fd).c_str()).ok()?;
        if file.st_nlink > 0 { Some(path) } else { LongPath::of(&[without_deleted(path.bytes())]).ok() }.map(Self)
    }

    /// The name that it stands for, if that is in `/dev/shm` and has not gone to another file.
    pub fn locate(&self, file: &Stat) -> Option<InShm<'_>> {
        let is_the_file = || sys::device_and_inode(CWD, self.0.c_str()) == Ok((file.st_dev, file.st_ino));
        locate(PathAt::new(self.0.c_str())).filter(|_| file.st_nlink == 0 || is_the_file())
    }
}

impl From<KernelPath> for LongPath {
    fn from(path: KernelPath) -> Self {
        path.0
    }
}

/// False for every file on a disk.
fn may_be_segment(file: &Stat) -> bool {
    sys::is_regular(file) && sys::is_diskless(file) && !sys::is_inert()
}

/// Which spill file or memfd of the library's `fd` is, if it is one.
#[inline(never)]
pub fn spilled(fd: BorrowedFd) -> Option<Spilled> {
    fs::fstat(fd).is_ok_and(|file| may_be_segment(&file)).then(|| spilled_by_name(fd))?
}

/// Like [`spilled`], for a regular file that is known to have no disk. It only reads the file's name from `/proc`.
#[inline(never)]
pub fn spilled_by_name(fd: BorrowedFd) -> Option<Spilled> {
    (!sys::is_inert()).then(|| sys::with_link_text(CWD, sys::proc_path(fd).c_str(), Spilled::parse))?
}
