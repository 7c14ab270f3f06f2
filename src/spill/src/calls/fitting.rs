//! Finding room for a file: gathers the facts, asks [`relocation::decide`], and moves the file if that says so.

use crate::Result;
use crate::moving::{self, Need, Refusal, SizingCall};
use crate::policy::relocation::{self, Case, Kind, Verdict};
use crate::policy::room::{Fit, Room};
use crate::process::settings;
use crate::report::no_room;
use crate::shm::descriptors::{Facts, pass};
use crate::shm::sparse::{self, FitCheck};
use crate::shm::{self, ShmFile, room};
use crate::sys::{self, Descriptor};
use rustix::fs;
use rustix::process::{Resource, getrlimit};

/// Where a file is after the search for room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placed {
    /// It has moved.
    Moved,
    /// It has stayed: the reason, and whether it fits where it is.
    Stayed(Refusal, Fit),
}

/// Examines a descriptor while no other thread is moving its file.
pub fn examine(fd: Descriptor) -> Option<ShmFile> {
    pass(fd, || shm::identify_file(fd))
}

/// Whether the native call would fail however much room there is. It is then left to give the right error, or to raise
/// SIGXFSZ.
pub fn is_forbidden(fd: Descriptor, end: u64) -> bool {
    !sys::is_writable(fd) || getrlimit(Resource::Fsize).current.is_some_and(|limit| end > limit)
}

/// Moves a file if it does not fit where it is. If it only just fits, `set_size` is called, and its error is
/// returned. Other processes can then see the size, so they do not count on the same room.
#[inline(never)]
pub fn find_room(file: &ShmFile, need: Need, set_size: &dyn Fn() -> Result<()>) -> Result<Placed> {
    let (room, needed) = (room_of(file), need.growth.missing(&file.stat));
    let checked = match file.is_in_dev_shm() {
        true => sparse::check_fit(file, needed, room),
        // No room is kept back for semaphores in a `SHMSPILL_DIR` folder.
        false => FitCheck { fit: if needed <= room.free { Fit::Yes } else { Fit::No }, is_close: false },
    };
    let placed = move_if_due(file, need, checked.fit, room);
    // If a file that is being mapped seems to need nothing, only a count can find the holes that gVisor hides.
    let must_count = checked.is_close || need.call == SizingCall::Maps && needed == 0 && file.is_in_dev_shm();
    if must_count && placed != Placed::Moved && set_size().map(|()| file.kind() != Kind::Ordinary)? {
        // Setting the size may have allocated the last page.
        let needed = fs::fstat(file.fd).map_or(needed, |stat| need.growth.missing(&stat));
        let fit = sparse::recheck_fit(file, needed, room);
        return Ok(if fit == Fit::Yes { placed } else { move_if_due(file, need, fit, room) });
    }
    Ok(placed)
}

/// Tries to move a file whose allocation has just failed with ENOSPC.
pub fn find_room_elsewhere(file: &ShmFile, need: Need) -> Placed {
    move_if_due(file, need, Fit::No, room_of(file))
}

/// [`find_room`] for a size that stays sparse. If there is no room, this only warns and the call goes on: a hole takes
/// no room yet, and may never be filled.
pub fn find_room_for_holes(file: &ShmFile, need: Need, set_size: &dyn Fn() -> Result<()>) -> Result<Placed> {
    let placed = find_room(file, need, set_size)?;
    if let Placed::Stayed(refusal, fit) = placed {
        if file.is_in_dev_shm() {
            sparse::add(file, need.growth.end());
        }
        if fit == Fit::No && !matches!(refusal, Refusal::Outdated | Refusal::CallWillFail) {
            no_room::could_not_move(file, need.growth.end(), refusal);
        }
    }
    Ok(placed)
}

fn room_of(file: &ShmFile) -> Room {
    let unlimited = Room { total: u64::MAX, free: u64::MAX, is_host_sized: true };
    fs::fstatfs(file.fd).map_or(unlimited, |space| room::of(&space))
}

fn move_if_due(file: &ShmFile, need: Need, fit: Fit, room: Room) -> Placed {
    let case = Case {
        kind: file.kind(),
        was_found_empty: file.was_found_empty(),
        is_excluded: file.facts.contains(Facts::EXCLUDED),
        holes: if need.call == SizingCall::Allocates { 0 } else { need.growth.missing(&file.stat) },
        fit,
        room,
    };
    let moved = match relocation::decide(settings::get(), case) {
        Verdict::Stay(why) => Err(Refusal::Stays(why)),
        Verdict::Move if is_forbidden(file.fd, need.growth.end()) => Err(Refusal::CallWillFail),
        Verdict::Move => moving::relocate(file, need, fit == Fit::No),
    };
    moved.map_or_else(|refusal| Placed::Stayed(refusal, fit), |()| Placed::Moved)
}
