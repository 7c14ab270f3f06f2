//! `ftruncate` and `fallocate`. Shared memory stays where it is for as long as it fits, and then moves.

use super::bytes;
use super::fitting::{self, Placed, examine, is_forbidden};
use crate::backing::{Growth, Medium, NotAllocated};
use crate::format::Usage;
use crate::moving::{Need, Refusal, SizingCall};
use crate::policy::relocation::Kind;
use crate::policy::room::Fit;
use crate::report::no_room;
use crate::shm::ShmFile;
use crate::shm::descriptors::{self, Facts, pass};
use crate::sys::Descriptor;
use crate::{Errno, Result, sys};
use core::cell::Cell;
use filter::concerns::LARGE_SIZE;
use rustix::fd::AsFd;
use rustix::fs;

/// The native call.
pub type Native<'a> = &'a dyn Fn() -> Result<()>;

/// Up to this size, a memfd is neither checked against the memory limit nor given huge pages.
const SMALL: u64 = 64 << 10;
/// A file can move to each `SHMSPILL_DIR` folder in turn, and then to a memfd.
const MAX_MOVES: usize = 10;

/// `ftruncate`.
#[inline]
pub fn truncate(fd: Descriptor, len: i64, native: Native) -> Result<()> {
    match u64::try_from(len) {
        Ok(end) if end >= LARGE_SIZE || descriptors::get(fd).is_some() => truncate_if_in_shm(fd, end, native),
        _ => pass(fd, native),
    }
}

#[inline(never)]
fn truncate_if_in_shm(fd: Descriptor, end: u64, native: Native) -> Result<()> {
    let Some(file) = examine(fd).filter(|file| end > file.stat.st_size as u64) else { return pass(fd, native) };
    let growth = Growth::new(0, end);
    // `ftruncate` reserves nothing. For a program that uses every page, allocating at once turns a later SIGBUS
    // into an error now, and lets the segment have huge pages. On hugetlbfs, no page may be left for later.
    if file.is_about_to_be_filled() || matches!(medium(&file), Some(Medium::Hugetlbfs { .. })) {
        return Allocation { growth, is_required: false, native }.run(file);
    }
    // Make the native call only once. A second call could undo a size that another thread has set meanwhile.
    let is_set = Cell::new(false);
    let set_size = || if is_set.replace(true) { Ok(()) } else { pass(fd, native) };
    if file.kind() == Kind::Ordinary || file.facts.contains(Facts::MEMFD) {
        return set_size();
    }
    match fitting::find_room_for_holes(&file, Need { growth, call: SizingCall::SetsSize }, &set_size)? {
        // The move has set the size, and by now another thread may have given the number to another file.
        Placed::Moved => Ok(()),
        Placed::Stayed(..) => set_size(),
    }
}

/// `fallocate`, and with a `mode` of 0, `posix_fallocate`.
#[inline(never)]
pub fn allocate(fd: Descriptor, mode: i32, offset: i64, len: i64, native: Native) -> Result<()> {
    if let Some(end) = offset.checked_add(len).filter(|_| mode & !libc::FALLOC_FL_KEEP_SIZE == 0 && offset >= 0 && len > 0)
        && let growth = Growth::new(offset as u64, end as u64)
        && (growth.end() >= LARGE_SIZE || descriptors::get(fd).is_some())
        && let Some(file) = examine(fd)
        // FALLOC_FL_KEEP_SIZE makes no difference to a range that lies within the file's size.
        && (mode == 0 || end <= file.stat.st_size)
        && growth.missing(&file.stat) > 0
        && file.kind() != Kind::Ordinary
    {
        return Allocation { growth, is_required: true, native }.run(file);
    }
    let allocated = pass(fd, native);
    if allocated == Err(Errno::NOSPC) {
        bytes::explain(fd, len as u64);
    }
    allocated
}

/// Where a spilled file is.
fn medium(file: &ShmFile) -> Option<Medium> {
    match file.facts & Facts::SPILLED {
        Facts::SPILL_FILE => Medium::of(&fs::fstatfs(file.fd).ok()?),
        Facts::MEMFD => Some(Medium::Memfd),
        _ => None,
    }
}

/// A range of a segment to be allocated, wherever there is room.
struct Allocation<'a> {
    growth: Growth,
    /// False if the program has asked only for a size.
    is_required: bool,
    native: Native<'a>,
}

/// How an attempt to allocate has ended.
enum Attempt {
    /// With the call's result.
    Done(Result<()>),
    /// The file has moved, or another thread has moved it.
    Moved,
    /// There is no room, and this is why the file did not move.
    NoRoom(Refusal),
}

impl Allocation<'_> {
    #[inline(never)]
    fn run(&self, mut file: ShmFile) -> Result<()> {
        let fd = file.fd;
        for _ in 0..MAX_MOVES {
            match self.attempt(&file) {
                Attempt::Done(result) => return result,
                _ if is_forbidden(fd, self.growth.end()) => break,
                Attempt::NoRoom(refusal) => return self.fail(&file, refusal),
                Attempt::Moved => {}
            }
            let Some(moved) = examine(fd) else { break };
            file = moved;
        }
        pass(fd, self.native)
    }

    fn attempt(&self, file: &ShmFile) -> Attempt {
        let (fd, end, need) = (file.fd, self.growth.end(), Need { growth: self.growth, call: SizingCall::Allocates });
        // Unlike `ftruncate`, this cannot shrink a file that another process has grown meanwhile.
        let set_size = || pass(fd, || sys::allocate(fd.as_fd(), end - 1, end));
        let mut refusal = None;
        match file.is_in_dev_shm().then(|| fitting::find_room(file, need, &set_size)) {
            Some(Ok(Placed::Moved | Placed::Stayed(Refusal::Outdated, _))) => return Attempt::Moved,
            Some(Ok(Placed::Stayed(Refusal::CallWillFail, _))) => return Attempt::NoRoom(Refusal::CallWillFail),
            Some(Err(Errno::FBIG)) => return Attempt::Done(Err(Errno::FBIG)),
            // NCCL's pages need the same memory in /dev/shm, and it pins them, so swap would not help.
            Some(Ok(Placed::Stayed(Refusal::NoMemory, _))) if file.usage.contains(Usage::DIES_WITH_CREATOR) => {
                return Attempt::NoRoom(Refusal::NoMemory);
            }
            Some(Ok(Placed::Stayed(why, Fit::No))) => refusal = Some(why),
            _ => {}
        }
        match (self.in_place(file), refusal) {
            (Err(NotAllocated::NoRoom), Some(refusal)) => Attempt::NoRoom(refusal),
            (Err(NotAllocated::NoRoom), None) if !file.facts.contains(Facts::MEMFD) => {
                match fitting::find_room_elsewhere(file, need) {
                    Placed::Moved | Placed::Stayed(Refusal::Outdated, _) => Attempt::Moved,
                    Placed::Stayed(refusal, _) => Attempt::NoRoom(refusal),
                }
            }
            (Err(NotAllocated::NoRoom | NotAllocated::NoMemory), _) => Attempt::NoRoom(Refusal::NoMemory),
            (Err(NotAllocated::System(errno)), _) => Attempt::Done(Err(errno)),
            (Ok(()), _) => Attempt::Done(Ok(())),
        }
    }

    fn fail(&self, file: &ShmFile, refusal: Refusal) -> Result<()> {
        no_room::could_not_move(file, self.growth.end(), refusal);
        // NCCL and PyTorch size a segment before they share it. So a file that is shared or locked is another
        // program's, which may be content with a sparse size.
        let may_stay_sparse = !self.is_required
            && file.is_in_dev_shm()
            && matches!(refusal, Refusal::Shared | Refusal::NotOwn | Refusal::Locked | Refusal::Stays(_));
        if may_stay_sparse { pass(file.fd, self.native) } else { Err(Errno::NOSPC) }
    }

    /// Allocates the range where the file is now.
    fn in_place(&self, file: &ShmFile) -> Result<(), NotAllocated> {
        pass(file.fd, || {
            let allocated = match medium(file) {
                None => self.growth.allocate_unchecked(file.fd.as_fd(), &file.stat),
                Some(medium) if medium != Medium::Memfd || self.growth.end() > SMALL => {
                    self.growth.allocate(file.fd.as_fd(), &file.stat, medium)
                }
                _ => return Ok((self.native)()?),
            };
            match allocated {
                // Repeating the call after EFBIG would raise SIGXFSZ a second time.
                Err(NotAllocated::System(errno)) if errno != Errno::FBIG => Ok((self.native)()?),
                _ => allocated,
            }
        })
    }
}
