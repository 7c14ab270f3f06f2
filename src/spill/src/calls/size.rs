//! `ftruncate` and `fallocate`. Shared memory stays where it is for as long as it fits, and then moves.
//! A file that may be one to keep moves only when its allocation would fail.

use super::bytes;
use crate::backing::{Growth, Medium};
use crate::format::Usage;
use crate::moving::{self, Need, Refusal};
use crate::policy::placement::{self, Room};
use crate::policy::settings::Switch;
use crate::process::settings;
use crate::report::advice;
use crate::shm::descriptors::{self, Facts, pass};
use crate::shm::sparse::{self, Fit};
use crate::shm::{self, ShmFile, room};
use crate::sys::Descriptor;
use crate::{Errno, Result, sys};
use rustix::fd::AsFd;
use rustix::fs;
use rustix::process::{Resource, getrlimit};

/// The native call.
pub type Native<'a> = &'a dyn Fn() -> Result<()>;

/// From this size on, a descriptor with no record is looked at too: it may be a segment that was inherited.
const LARGE: u64 = 8 << 20;
/// In a memfd, this is too little to check against the memory limit or to gather into huge pages.
const SMALL: u64 = 64 << 10;
/// A file can move to each `SHMSPILL_DIR` folder in turn, and then to a memfd.
const MAX_MOVES: usize = 10;

/// `ftruncate`.
#[inline]
pub fn truncate(fd: Descriptor, len: i64, native: Native) -> Result<()> {
    match u64::try_from(len) {
        Ok(end) if end >= LARGE || descriptors::get(fd).is_some() => truncate_if_ours(fd, end, native),
        _ => pass(fd, native),
    }
}

#[inline(never)]
fn truncate_if_ours(fd: Descriptor, end: u64, native: Native) -> Result<()> {
    let Some(file) = look(fd).filter(|file| end > file.stat.st_size as u64) else { return pass(fd, native) };
    // `ftruncate` reserves nothing. For a program that uses every page, allocating at once turns a later SIGBUS
    // into an error now, and lets the segment have huge pages. On hugetlbfs, no page may be left for later.
    if file.is_about_to_be_filled() || matches!(medium(&file), Some(Medium::Hugetlbfs { .. })) {
        return Allocation { growth: Growth { start: 0, end }, is_required: false, native }.run(&file);
    }
    if !is_memory(&file) || file.facts.contains(Facts::MEMFD) {
        return pass(fd, native);
    }
    let growth = Growth { start: 0, end };
    let needed = growth.missing(&file.stat);
    match file.is_native().then(|| weigh_alone(&file, needed, end)) {
        // A size that is too much by itself is set after the move, since without leases only an empty file can move.
        Some(Err(fit @ (Fit::Barely | Fit::No)))
            if !is_forbidden(fd, end) && (move_for_holes(&file, growth, fit) || fit == Fit::No) =>
        {
            pass(fd, native)
        }
        // Any other is set before it is weighed. Of two processes that do this at once, one then sees the other's.
        Some(Ok(room)) => pass(fd, native).inspect(|()| {
            let holes = end.saturating_sub(sys::allocated(&file.stat));
            stay_or_move(&file, growth, sparse::weigh(&file, holes, room));
        }),
        _ => pass(fd, native).inspect(|()| look(fd).iter().for_each(find_room_for_holes)),
    }
}

/// `fallocate`, and with a `mode` of 0, `posix_fallocate`.
#[inline(never)]
pub fn allocate(fd: Descriptor, mode: i32, offset: i64, len: i64, native: Native) -> Result<()> {
    if let Some(end) = offset.checked_add(len).filter(|_| mode == 0 && offset >= 0 && len > 0)
        && let growth = (Growth { start: offset as u64, end: end as u64 })
        && (growth.end >= LARGE || descriptors::get(fd).is_some())
        && let Some(file) = &look(fd)
        && growth.missing(&file.stat) > 0
        && (is_memory(file) || sys::is_read_write(fd))
    {
        return Allocation { growth, is_required: true, native }.run(file);
    }
    let allocated = pass(fd, native);
    if allocated == Err(Errno::NOSPC) {
        bytes::explain(fd);
    }
    allocated
}

/// Looks at a descriptor while no other thread is moving it.
pub(super) fn look(fd: Descriptor) -> Option<ShmFile> {
    pass(fd, || shm::locate_file(fd))
}

/// Whether the program has shown that it uses the file as memory, and not as storage.
fn is_memory(file: &ShmFile) -> bool {
    let signs = Facts::BY_SHM_OPEN | Facts::LISTED | Facts::MAPPED_WRITABLE | Facts::SPILLED;
    file.facts.intersects(signs) || file.stat.st_nlink == 0
}

/// Where a spilled file is.
fn medium(file: &ShmFile) -> Option<Medium> {
    match file.facts & Facts::SPILLED {
        Facts::SPILL_FILE => Medium::of(&fs::fstatfs(file.fd).ok()?),
        Facts::MEMFD => Some(Medium::Memfd),
        _ => None,
    }
}

/// Whether the native call would fail whatever the room. It then gives the right error, and raises SIGXFSZ.
fn is_forbidden(fd: Descriptor, end: u64) -> bool {
    !sys::is_writable(fd) || getrlimit(Resource::Fsize).current.is_some_and(|limit| end > limit)
}

/// Whether a native file should stay where it is, to take `needed` more bytes and have the size `end`.
fn weigh(file: &ShmFile, needed: u64, end: u64) -> Fit {
    weigh_alone(file, needed, end).map_or_else(|fit| fit, |room| sparse::weigh(file, needed, room))
}

/// Ends with the answer if other files make no difference to it. Otherwise it returns the room.
fn weigh_alone(file: &ShmFile, needed: u64, end: u64) -> Result<Room, Fit> {
    let (settings, room) = (settings::get(), room::of(&fs::fstatfs(file.fd).or(Err(Fit::Yes))?));
    if settings.mode == Switch::Off {
        Err(Fit::Yes)
    } else if needed > room.free {
        Err(Fit::No)
    } else if !is_memory(file) {
        Err(Fit::Yes)
    } else if file.facts.contains(Facts::MAYBE_SMALL) && placement::prefers_to_move(settings, room, end) {
        Err(Fit::Barely)
    } else {
        Ok(room)
    }
}

/// Moves a file that is used as memory, if its holes could not be filled where it is.
#[inline(never)]
pub(super) fn find_room_for_holes(file: &ShmFile) {
    let growth = Growth { start: 0, end: file.stat.st_size as u64 };
    let fit = match medium(file) {
        None => weigh(file, sys::holes(&file.stat), growth.end),
        Some(medium) if growth.fits(file.fd.as_fd(), &file.stat, medium) == Ok(false) => Fit::No,
        Some(_) => Fit::Yes,
    };
    stay_or_move(file, growth, fit);
}

fn stay_or_move(file: &ShmFile, growth: Growth, fit: Fit) {
    if (fit == Fit::Yes || !move_for_holes(file, growth, fit)) && file.is_native() {
        sparse::add(file, growth.end);
    }
}

/// Returns whether it has moved. If not, the call goes on: a hole takes no room yet, and may never be filled.
fn move_for_holes(file: &ShmFile, growth: Growth, fit: Fit) -> bool {
    let refusal = moving::relocate(file, Need { growth, allocates: false }).err().filter(|&why| why != Refusal::Gone);
    if let (Some(refusal), Fit::No) = (refusal, fit) {
        advice::could_not_move(file, growth.end, refusal);
    }
    refusal.is_none()
}

/// A range to be allocated, wherever there is room.
struct Allocation<'a> {
    growth: Growth,
    /// False if the program has asked only for a size.
    is_required: bool,
    native: Native<'a>,
}

impl Allocation<'_> {
    #[inline(never)]
    fn run(&self, file: &ShmFile) -> Result<()> {
        let (fd, growth, mut file) = (file.fd, self.growth, file.clone());
        for _ in 0..MAX_MOVES {
            let stays = !file.is_native() || weigh(&file, growth.missing(&file.stat), growth.end) == Fit::Yes;
            let moved = match if stays { self.in_place(&file) } else { Err(Errno::NOSPC) } {
                Err(Errno::NOSPC | Errno::NOMEM) if is_forbidden(fd, growth.end) => break,
                Err(Errno::NOSPC) if !file.facts.contains(Facts::MEMFD) => {
                    moving::relocate(&file, Need { growth, allocates: true })
                }
                Err(Errno::NOSPC | Errno::NOMEM) => Err(Refusal::NoMemory),
                outcome => return outcome,
            };
            match (moved, look(fd)) {
                (Ok(()) | Err(Refusal::Gone), Some(new)) => file = new,
                (Err(refusal), Some(_)) => return self.after_refusal(&file, refusal, stays),
                (_, None) => break,
            }
        }
        pass(fd, self.native)
    }

    fn after_refusal(&self, file: &ShmFile, refusal: Refusal, has_tried_in_place: bool) -> Result<()> {
        // NCCL's pages need the same memory in /dev/shm, and it pins them, so swap would not help.
        let would_be_killed = refusal == Refusal::NoMemory && file.usage.contains(Usage::DIES_WITH_CREATOR);
        match if has_tried_in_place || would_be_killed { Err(Errno::NOSPC) } else { self.in_place(file) } {
            Err(Errno::NOSPC | Errno::NOMEM) => advice::could_not_move(file, self.growth.end, refusal),
            outcome => return outcome,
        }
        // NCCL and PyTorch size before they share, so this is another program, and a sparse size may do.
        let may_stay_sparse =
            !self.is_required && file.is_native() && matches!(refusal, Refusal::Shared | Refusal::Locked);
        if may_stay_sparse { pass(file.fd, self.native) } else { Err(Errno::NOSPC) }
    }

    /// ENOSPC if its file system is too small, and ENOMEM if the memory is.
    fn in_place(&self, file: &ShmFile) -> Result<()> {
        pass(file.fd, || {
            let allocated = match medium(file) {
                None if is_memory(file) => sys::allocate(file.fd.as_fd(), self.growth.start, self.growth.end),
                Some(medium) if medium != Medium::Memfd || self.growth.end > SMALL => {
                    self.growth.allocate(file.fd.as_fd(), &file.stat, medium)
                }
                _ => return (self.native)(),
            };
            match allocated {
                // Repeating the call after EFBIG would raise SIGXFSZ a second time.
                Ok(()) | Err(Errno::NOSPC | Errno::NOMEM | Errno::FBIG) => allocated,
                Err(_) => (self.native)(),
            }
        })
    }
}
