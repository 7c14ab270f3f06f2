//! memfd: the only large memory that CUDA can pin in a stock container. A keeper holds the named ones.

use super::Medium;
use super::new_file::{NewFile, Pending};
use super::request::{Failure, Request, access_flags};
use crate::format::{KeeperId, MemfdId, MemfdName, Usage};
use crate::keeper::client::Handover;
use crate::keeper::{KeeperDir, Obstacle, Verb};
use crate::shm::{Anchor, InShm, Permissions};
use crate::{Result, sys};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, MemfdFlags, OFlags};

/// How many keepers are tried.
pub const ATTEMPTS: usize = 4;

/// The scope and the token of the last keeper that was seen to hold a memfd which got its name late, by `linkat`. Such
/// a memfd was made without a keeper, so its own name does not say which keeper has it.
static LATE_KEEPER: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Gives a keeper a memfd that was made without one, and gives the memfd a name in `/dev/shm`.
pub fn name_memfd(memfd: BorrowedFd, id: u64, name: InShm) -> Result<(), Failure> {
    let hand_to_keeper = || {
        let handover = Handover::begin()?;
        if handover.dir.has_dropped(id) {
            handover.offer(Verb::Put, id, memfd)?;
            handover.confirm()?;
        }
        Ok(handover)
    };
    let handover = with_retries(hand_to_keeper).map_err(Failure::Backing)?;
    note_late_keeper(handover.dir.0);
    handover.dir.anchor(id).publish(name).map_err(Failure::Name)
}

/// Remembers which keeper has a memfd that got its name late.
pub fn note_late_keeper(keeper: KeeperId) {
    LATE_KEEPER[0].store(keeper.scope, Relaxed);
    LATE_KEEPER[1].store(keeper.token, Relaxed);
}

/// Runs `attempt` again, a few times at most, for as long as it fails because its keeper was lost.
pub fn with_retries<T>(attempt: impl Fn() -> Result<T, Obstacle>) -> Result<T, Obstacle> {
    let mut attempts = (0..ATTEMPTS).map(|_| attempt());
    attempts.find(|made| !matches!(made, Err(Obstacle::KeeperLost))).unwrap_or(Err(Obstacle::KeeperLost))
}

/// Makes a memfd, and has a keeper hold it.
#[inline(never)]
pub fn reserve(request: &Request) -> Result<NewFile, Obstacle> {
    let handover = Handover::begin()?;
    let (dir, id) = (handover.dir, sys::random());
    let own_name = MemfdName { usage: request.usage, memfd: MemfdId { keeper: dir.0, id } };
    let mut memfd = fs::memfd_create(own_name.with_name(request.name.path.to_bytes()).c_str(), MemfdFlags::CLOEXEC)?;
    let verb = if request.usage.contains(Usage::DIES_WITH_CREATOR) { Verb::PutUntilExit } else { Verb::Put };
    handover.offer(verb, id, memfd.as_fd())?;

    // The next steps overlap with the keeper's work. Reopening comes first, since the new mode may forbid it.
    let flags = access_flags(request.flags) - OFlags::TRUNC - OFlags::LARGEFILE;
    if flags != OFlags::RDWR | OFlags::CLOEXEC {
        memfd = sys::reopen(memfd, flags)?;
    }
    request.permissions.apply(&memfd)?;

    handover.confirm()?;
    Ok(NewFile { fd: memfd, medium: Medium::Memfd, pending: Pending::Memfd(handover, id) })
}

/// Makes a memfd for a file that has no name, and so needs no keeper. `shown` is for people who read `/proc`.
pub fn create_nameless(usage: Usage, permissions: Permissions, shown: &[u8]) -> Result<OwnedFd> {
    let own_name = MemfdName { usage, memfd: MemfdId { keeper: KeeperId::NONE, id: sys::random() } };
    let memfd = fs::memfd_create(own_name.with_name(shown).c_str(), MemfdFlags::CLOEXEC)?;
    permissions.apply(&memfd).map(|()| memfd)
}

/// The anchor of a memfd.
pub fn anchor(memfd: MemfdId) -> Anchor {
    let [scope, token] = LATE_KEEPER.each_ref().map(|part| part.load(Relaxed));
    KeeperDir(if memfd.keeper == KeeperId::NONE { KeeperId { scope, token } } else { memfd.keeper }).anchor(memfd.id)
}
