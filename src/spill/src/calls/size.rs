//! `ftruncate` and `fallocate`. Shared memory stays where it is for as long as it fits, and then moves.
//! A file that may be one to keep moves only when its allocation would fail.

use super::bytes;
use crate::backing::{Growth, Medium};
use crate::format::Usage;
use crate::moving::{self, Need, Refusal};
use crate::policy::placement;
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
    match pass(fd, || shm::locate_file(fd)).filter(|file| end > file.stat.st_size as u64) {
        // `ftruncate` reserves nothing. For a program that uses every page, allocating at once turns a later
        // SIGBUS into an error now, and lets the segment have huge pages.
        Some(file) if file.is_empty() && file.usage.contains(Usage::FILLED) || is_on_hugetlbfs(&file) => {
            match allocate_or_move(file, Growth { start: 0, end }, native) {
                // NCCL and PyTorch size before they share, so this is another program, which asked for a sparse size.
                Err((Errno::NOSPC, Some(Refusal::Shared | Refusal::Locked))) => pass(fd, native),
                sized => sized.map_err(|(errno, _)| errno),
            }
        }
        // The size is set before it is weighed. Of two processes that do this at once, one then sees the other's.
        Some(file) if is_memory(&file) && !file.facts.contains(Facts::MEMFD) => {
            pass(fd, native).inspect(|()| pass(fd, || shm::locate_file(fd)).iter().for_each(find_room_for_holes))
        }
        _ => pass(fd, native),
    }
}

/// `fallocate`, and with a `mode` of 0, `posix_fallocate`.
#[inline(never)]
pub fn allocate(fd: Descriptor, mode: i32, offset: i64, len: i64, native: Native) -> Result<()> {
    let end = offset.checked_add(len).filter(|_| mode == 0 && offset >= 0 && len > 0);
    let growth = end.map(|end| Growth { start: offset as u64, end: end as u64 });
    let is_worth_a_look = growth.is_some_and(|growth| growth.end >= LARGE || descriptors::get(fd).is_some());
    match is_worth_a_look.then(|| pass(fd, || shm::locate_file(fd))).flatten().zip(growth) {
        Some((file, growth)) if growth.missing(&file.stat) > 0 && (is_memory(&file) || sys::is_read_write(fd)) => {
            allocate_or_move(file, growth, native).map_err(|(errno, _)| errno)
        }
        _ => pass(fd, native).inspect_err(|&errno| {
            if errno == Errno::NOSPC {
                bytes::explain(fd)
            }
        }),
    }
}

/// Whether the program has shown that it uses the file as memory, and not as storage.
fn is_memory(file: &ShmFile) -> bool {
    file.facts.intersects(Facts::BY_SHM_OPEN | Facts::LISTED | Facts::MAPPED_WRITABLE | Facts::SPILLED)
        || file.stat.st_nlink == 0
}

fn medium(file: &ShmFile) -> Option<Medium> {
    if file.facts.contains(Facts::SPILL_FILE) { Medium::of(&fs::fstatfs(file.fd).ok()?) } else { Some(Medium::Memfd) }
}

/// There, a sparse page that the pool lacks would be a SIGBUS.
fn is_on_hugetlbfs(file: &ShmFile) -> bool {
    matches!(medium(file), Some(Medium::Hugetlbfs { .. }))
}

/// Whether a native file should stay where it is, to take `needed` more bytes and have the size `end`.
fn weigh(file: &ShmFile, needed: u64, end: u64) -> Fit {
    let settings = settings::get();
    let Some(room) = fs::fstatfs(file.fd).ok().filter(|_| settings.mode != Switch::Off).map(|space| room::of(&space))
    else {
        return Fit::Yes;
    };
    match () {
        () if !is_memory(file) && needed <= room.free => Fit::Yes,
        () if needed <= room.free
            && file.facts.contains(Facts::MAYBE_SMALL)
            && placement::prefers_to_move(settings, room, end) =>
        {
            Fit::Barely
        }
        () => sparse::weigh(file, needed, room),
    }
}

/// Moves a file that is used as memory, if its holes could not be filled where it is.
#[inline(never)]
pub(super) fn find_room_for_holes(file: &ShmFile) {
    let growth = Growth { start: 0, end: file.stat.st_size as u64 };
    let fit = match medium(file) {
        _ if file.is_native() => weigh(file, sys::holes(&file.stat), growth.end),
        Some(medium) if growth.fits(file.fd.as_fd(), &file.stat, medium) == Ok(false) => Fit::No,
        _ => return,
    };
    match if fit == Fit::Yes {
        Err(None)
    } else {
        moving::relocate(file, Need { growth, allocates: false }).map_err(Some)
    } {
        Ok(()) | Err(Some(Refusal::Gone)) => {}
        // A hole takes no room yet, and the program may never need it all.
        Err(refusal) => {
            refusal.filter(|_| fit == Fit::No).inspect(|&refusal| advice::could_not_move(file, growth.end, refusal));
            if file.is_native() {
                sparse::add(file);
            }
        }
    }
}

/// Allocates a range, wherever there is room. An error comes with the reason that the file did not move.
#[inline(never)]
fn allocate_or_move(
    mut file: ShmFile,
    growth: Growth,
    native: Native,
) -> core::result::Result<(), (Errno, Option<Refusal>)> {
    let fd = file.fd;
    // The native call then gives the right error, and raises SIGXFSZ once.
    let would_be_refused =
        || !sys::is_writable(fd) || getrlimit(Resource::Fsize).current.is_some_and(|limit| growth.end > limit);
    for _ in 0..MAX_MOVES {
        let stays = !file.is_native() || weigh(&file, growth.missing(&file.stat), growth.end) == Fit::Yes;
        let mut outcome = if stays { allocate_in_place(&file, growth, native) } else { Err(Errno::NOSPC) };
        let refusal = match outcome {
            Err(Errno::NOSPC | Errno::NOMEM) if would_be_refused() => break,
            Err(Errno::NOMEM) => Refusal::NoMemory,
            Err(Errno::NOSPC) if file.facts.contains(Facts::MEMFD) => Refusal::NoMemory,
            Err(Errno::NOSPC) => {
                moving::relocate(&file, Need { growth, allocates: true }).err().unwrap_or(Refusal::Gone)
            }
            _ => return outcome.map_err(|errno| (errno, None)),
        };
        if refusal == Refusal::Gone {
            let Some(moved) = pass(fd, || shm::locate_file(fd)) else { break };
            file = moved;
            continue;
        }
        if !stays {
            outcome = allocate_in_place(&file, growth, native);
        }
        if matches!(outcome, Err(Errno::NOSPC | Errno::NOMEM)) {
            advice::could_not_move(&file, growth.end, refusal);
            return Err((Errno::NOSPC, file.is_native().then_some(refusal)));
        }
        return outcome.map_err(|errno| (errno, None));
    }
    pass(fd, native).map_err(|errno| (errno, None))
}

/// ENOSPC if its file system is too small, and ENOMEM if the memory is.
fn allocate_in_place(file: &ShmFile, growth: Growth, native: Native) -> Result<()> {
    pass(file.fd, || {
        let allocated = match medium(file) {
            _ if file.is_native() && is_memory(file) => sys::allocate(file.fd.as_fd(), growth.start, growth.end),
            Some(Medium::Memfd) if file.is_native() || growth.end <= SMALL => return native(),
            Some(medium) => growth.allocate(file.fd.as_fd(), &file.stat, medium),
            None => return native(),
        };
        // Repeating the call after EFBIG would raise SIGXFSZ a second time.
        allocated.or_else(|errno| {
            if matches!(errno, Errno::NOSPC | Errno::NOMEM | Errno::FBIG) { Err(errno) } else { native() }
        })
    })
}
