//! The calls that announce a file's size: `ftruncate`, `fallocate`, and a seek far past the end.
//!
//! A file stays where it is for as long as it fits. When it does not, `relocate` tries to move it.

use super::advice;
use super::opened::{self, Opened};
use super::relocate::{self, Move, Refusal};
use crate::backing::{Growth, Medium};
use crate::format::{Spilled, Usage};
use crate::policy::placement;
use crate::policy::settings::Switch;
use crate::process::settings;
use crate::shm::promises::{self, Claim, Fit};
use crate::shm::{self, room};
use crate::{Errno, Result, sys};
use rustix::fd::BorrowedFd;
use rustix::fs::{self, Stat};

/// A seek this far past the end announces a size, as `numpy.memmap` and Intel MPI do before they write one byte.
pub const FAR: u64 = 16 << 10;
/// In a memfd, this is too little to check against the memory limit or to gather into huge pages.
const SMALL: u64 = 64 << 10;

/// What became of a call that sizes a file.
pub enum Sizing {
    /// The library has not sized the file, and the call should go on.
    LeaveToLibc,
    /// The file has its size.
    Done,
    /// The call fails with this error.
    Failed(Errno),
}

/// How the program announced the size.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Truncate,
    Allocate,
    Seek,
}

/// `ftruncate`.
pub fn truncate(fd: BorrowedFd, len: i64) -> Sizing {
    u64::try_from(len).map_or(Sizing::LeaveToLibc, |end| announce(fd, Growth { start: 0, end }, Way::Truncate))
}

/// `fallocate` with no flags, and `posix_fallocate`.
pub fn allocate(fd: BorrowedFd, offset: i64, len: i64) -> Sizing {
    match offset.checked_add(len) {
        Some(end) if offset >= 0 && len > 0 => {
            announce(fd, Growth { start: offset as u64, end: end as u64 }, Way::Allocate)
        }
        _ => Sizing::LeaveToLibc,
    }
}

/// To be called once `lseek` has moved to `offset`.
pub fn after_seek(fd: BorrowedFd, offset: u64) {
    announce(fd, Growth { start: 0, end: offset + 1 }, Way::Seek);
}

fn announce(fd: BorrowedFd, growth: Growth, way: Way) -> Sizing {
    relocate::wait_for_move(fd);
    let Ok(file) = fs::fstat(fd) else { return Sizing::LeaveToLibc };
    let opened = opened::find(fd, &file);
    let grows = match way {
        Way::Truncate => growth.end > file.st_size as u64,
        Way::Allocate => growth.missing(&file) > 0,
        Way::Seek if opened.is_none() => {
            opened::forget(fd);
            false
        }
        Way::Seek => growth.end >= file.st_size as u64 + FAR,
    };
    if !grows || !shm::may_be_segment(&file) {
        return Sizing::LeaveToLibc;
    }
    let call = Call { fd, file: &file, growth, way };
    let sized = if opened.is_some() || shm::holds(&file) {
        call.size_native(opened.unwrap_or_default())
    } else {
        call.size_spilled()
    };
    match sized {
        Ok(sizing) => sizing,
        // Repeating the call would raise SIGXFSZ a second time.
        Err(Errno::FBIG) => Sizing::Failed(Errno::FBIG),
        Err(_) => Sizing::LeaveToLibc,
    }
}

/// One call that makes a file larger. An error from its methods leaves the call to glibc.
struct Call<'a> {
    fd: BorrowedFd<'a>,
    /// The file before the call.
    file: &'a Stat,
    growth: Growth,
    way: Way,
}

impl Call<'_> {
    /// `ftruncate` reserves nothing. For a program that uses every page, allocating at once turns a
    /// later SIGBUS into an error now, and lets the segment have huge pages.
    fn allocates(&self, usage: Usage) -> bool {
        let is_empty = self.file.st_size == 0 && self.file.st_blocks == 0;
        self.way == Way::Allocate || self.way == Way::Truncate && is_empty && usage.has(Usage::FILLED)
    }

    #[inline(never)]
    fn size_native(&self, opened: Opened) -> Result<Sizing> {
        let (settings, allocates) = (settings::get(), self.allocates(opened.usage()));
        if settings.mode == Switch::Off {
            return Ok(Sizing::LeaveToLibc);
        }
        // The size is set before it is weighed. Of two processes that do this at once, one then sees the other's.
        if !allocates && self.way == Way::Truncate {
            fs::ftruncate(self.fd, self.growth.end)?;
        }
        let room = room::of(&fs::fstatfs(self.fd)?);
        let needed = self.growth.missing(self.file);
        let added = if allocates { needed } else { self.growth.end - self.file.st_size as u64 };
        let claim =
            Claim { file: self.file, needed: needed.next_multiple_of(4096), added: added.next_multiple_of(4096) };
        let prefers_to_move =
            opened.listing.is_some_and(|it| placement::prefers_to_move(settings, it, room, self.growth.end));
        let mut fit =
            if prefers_to_move { Fit::Barely } else { promises::weigh(&claim, room, room.is_small(settings)) };
        if fit == Fit::Yes {
            match self.stay(allocates, &claim) {
                Err(Errno::NOSPC) => fit = Fit::No,
                outcome => return outcome,
            }
        }
        let Err(refusal) = self.relocate(opened, opened.usage(), allocates) else { return Ok(Sizing::Done) };
        if refusal == Refusal::AlreadyMoved {
            return Ok(announce(self.fd, self.growth, self.way));
        }
        let outcome = self.stay(allocates, &claim);
        if matches!(outcome, Err(Errno::NOSPC)) || !allocates && fit == Fit::No {
            advice::could_not_move(self.fd, self.growth.end, opened, room, refusal);
        }
        match outcome {
            // NCCL and PyTorch size before they share, so this is another program, which asked for a sparse size.
            Err(Errno::NOSPC) if self.way == Way::Truncate && refusal.is_shared() => Ok(Sizing::LeaveToLibc),
            Err(Errno::NOSPC) => Ok(Sizing::Failed(Errno::NOSPC)),
            outcome => outcome,
        }
    }

    /// Gives a native file its size where it is.
    fn stay(&self, allocates: bool, claim: &Claim) -> Result<Sizing> {
        if allocates {
            return sys::allocate(self.fd, self.growth.start, self.growth.end).map(|()| Sizing::Done);
        }
        promises::add(self.fd, claim);
        Ok(Sizing::Done)
    }

    #[inline(never)]
    fn size_spilled(&self) -> Result<Sizing> {
        if self.file.st_nlink == 0 && self.growth.end <= SMALL {
            return Ok(Sizing::LeaveToLibc);
        }
        let (usage, medium) = match shm::spilled(self.fd, self.file) {
            Some(Spilled::Memfd(name)) => (name.usage, Medium::Memfd),
            Some(Spilled::File(name)) => (name.usage, Medium::of(&fs::fstatfs(self.fd)?).ok_or(Errno::INVAL)?),
            None => return Ok(Sizing::LeaveToLibc),
        };
        if !sys::is_writable(self.fd) {
            return Ok(Sizing::LeaveToLibc);
        }
        // On hugetlbfs, a sparse page that the pool lacks would be a SIGBUS.
        let allocates = self.allocates(usage) || matches!(medium, Medium::Hugetlbfs { .. });
        let outcome = if allocates {
            self.growth.allocate(self.fd, self.file, medium)
        } else {
            fs::ftruncate(self.fd, self.growth.end)?;
            if self.growth.fits(self.fd, self.file, medium)? { Ok(()) } else { Err(Errno::NOSPC) }
        };
        let refusal = match outcome {
            Err(Errno::NOMEM) => Refusal::NoMemory,
            Err(Errno::NOSPC) => match self.relocate(Opened::default(), usage, allocates) {
                Ok(()) => return Ok(Sizing::Done),
                Err(Refusal::AlreadyMoved) => return Ok(announce(self.fd, self.growth, self.way)),
                Err(refusal) => refusal,
            },
            other => return other.map(|()| Sizing::Done),
        };
        advice::could_not_grow(self.growth.end, refusal);
        // A sparse size takes no room yet, and the program may never need it all.
        Ok(if allocates { Sizing::Failed(Errno::NOSPC) } else { Sizing::Done })
    }

    fn relocate(&self, opened: Opened, usage: Usage, allocates: bool) -> core::result::Result<(), Refusal> {
        relocate::relocate(&Move { fd: self.fd, before: self.file, opened, usage, growth: self.growth, allocates })
    }
}
