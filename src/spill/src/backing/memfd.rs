//! memfd: the only large memory that CUDA can pin in a stock container. A keeper holds the named ones.

use super::Medium;
use super::request::{Attach, Failure, Request, access_flags};
use crate::format::{KeeperId, MemfdId, MemfdName, Spilled, Usage};
use crate::keeper::KeeperDir;
use crate::keeper::client::{self, Handover};
use crate::shm::{self, Anchor, InShm, Link, Permissions};
use crate::{Errno, Result, sys};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, MemfdFlags, Mode, OFlags};

const ATTEMPTS: usize = 4;

/// A memfd that got its name late does not say which keeper has it. This is the last that was seen to have one.
static LATE_KEEPER: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Makes a memfd, has a keeper hold it, and names it.
pub fn create(request: &Request) -> Result<OwnedFd, Failure> {
    with_retries(|| create_once(request))
}

/// Has a keeper hold a memfd that was made without one, and names it.
pub fn name_memfd(memfd: BorrowedFd, id: u64, name: InShm) -> Result<(), Failure> {
    with_retries(|| {
        let handover = Handover::begin()?;
        if handover.dir.has_dropped(id) {
            handover.offer(id, memfd, false)?;
            handover.confirm()?;
        }
        note_late_keeper(handover.dir.0);
        handover.dir.anchor(id).publish(name).map_err(Failure::Name)
    })
}

fn note_late_keeper(keeper: KeeperId) {
    LATE_KEEPER[0].store(keeper.scope, Relaxed);
    LATE_KEEPER[1].store(keeper.token, Relaxed);
}

fn with_retries<T>(attempt: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
    let mut attempts = 1;
    loop {
        match attempt() {
            // The keeper was leaving, dead, stopped or full. The next attempt finds or starts another.
            Err(Failure::Backing(
                Errno::CONNRESET | Errno::CONNREFUSED | Errno::PIPE | Errno::TIMEDOUT | Errno::NFILE,
            )) if attempts < ATTEMPTS => {
                attempts += 1;
            }
            made => return made,
        }
    }
}

#[inline(never)]
fn create_once(request: &Request) -> Result<OwnedFd, Failure> {
    let handover = Handover::begin()?;
    let (dir, id) = (handover.dir, sys::random());
    let own_name = MemfdName { usage: request.usage, memfd: MemfdId { keeper: dir.0, id } };
    let mut memfd = fs::memfd_create(own_name.with_name(request.name.path.to_bytes()).c_str(), MemfdFlags::CLOEXEC)?;
    handover.offer(id, memfd.as_fd(), request.usage.contains(Usage::DIES_WITH_CREATOR))?;

    // This is done while the keeper works. Reopening comes first, since the mode may forbid it.
    let flags = access_flags(request.flags) - OFlags::TRUNC - OFlags::LARGEFILE;
    if flags != OFlags::RDWR | OFlags::CLOEXEC {
        memfd = sys::reopen(memfd, flags)?;
    }
    request.permissions.apply(&memfd)?;

    handover.confirm()?;
    match request.finish(memfd.as_fd(), Medium::Memfd, &dir.anchor(id)) {
        Err(Failure::Name(Errno::NOENT)) if dir.has_dropped(id) => Err(Errno::CONNRESET.into()),
        finished => finished.map(|()| memfd),
    }
}

/// Makes a memfd for a file that has no name, and so needs no keeper. `shown` is for people who read `/proc`.
pub fn create_nameless(usage: Usage, permissions: Permissions, shown: &[u8]) -> Result<OwnedFd> {
    let own_name = MemfdName { usage, memfd: MemfdId { keeper: KeeperId::NONE, id: sys::random() } };
    let memfd = fs::memfd_create(own_name.with_name(shown).c_str(), MemfdFlags::CLOEXEC)?;
    permissions.apply(&memfd).map(|()| memfd)
}

/// Opens the memfd that `link` points to.
#[inline(never)]
pub fn attach(link: &Link, memfd: MemfdId, flags: OFlags) -> Result<Attach> {
    // Closing a descriptor would drop the program's record locks on the file, so the only one that is
    // ever opened for access is the one returned. It also gets the lowest free number.
    // Through /proc the keeper need not wake, or even run. Other users and containers have to ask it.
    if link.owner == sys::user() {
        // Nothing is truncated until the file is known to be the right one.
        let truncates = flags.contains(OFlags::TRUNC);
        let first_flags = if truncates { OFlags::PATH | OFlags::CLOEXEC } else { access_flags(flags) };
        if let Some(file) = fs::open(link.text.c_str(), first_flags, Mode::empty())
            .ok()
            .filter(|file| is_behind(link, memfd, file, None))
        {
            return if truncates { open_by_reference(file, flags) } else { Ok(Attach::Opened(file)) };
        }
    }
    match client::get(KeeperDir(memfd.keeper), memfd.id) {
        Ok((reference, user)) if is_behind(link, memfd, &reference, Some(user)) => open_by_reference(reference, flags),
        Ok((reference, _)) => sys::path_of(reference).and(Err(Errno::ACCESS)),
        Err(Errno::NOENT) => Ok(Attach::Gone),
        Err(errno) => Err(errno),
    }
}

/// Whether `reference` is the memfd that `link` stands for. `keepers_user` is given if the link's own keeper sent it.
fn is_behind(link: &Link, memfd: MemfdId, reference: &OwnedFd, keepers_user: Option<u32>) -> bool {
    // Descriptor numbers and pids are reused, so only the memfd's own name says which one it is.
    let Ok(file) = fs::fstat(reference) else { return false };
    let Some(Spilled::Memfd(MemfdName { memfd: found, .. })) = shm::spilled(reference.as_fd(), &file) else {
        return false;
    };
    if found == (MemfdId { keeper: KeeperId::NONE, ..memfd }) && file.st_uid == link.owner {
        note_late_keeper(memfd.keeper);
        return true;
    }
    // Anybody can give a memfd that name. So the link's owner must have the file, or else the keeper, as after a
    // `chown` that did not pass the hooks.
    found == memfd && (file.st_uid == link.owner || keepers_user == Some(link.owner))
}

fn open_by_reference(reference: OwnedFd, flags: OFlags) -> Result<Attach> {
    sys::reopen(sys::out_of_the_way(reference)?, access_flags(flags)).map(Attach::Opened)
}

/// The anchor of a memfd.
pub fn anchor(memfd: MemfdId) -> Anchor {
    let [scope, token] = LATE_KEEPER.each_ref().map(|part| part.load(Relaxed));
    KeeperDir(if memfd.keeper == KeeperId::NONE { KeeperId { scope, token } } else { memfd.keeper }).anchor(memfd.id)
}

/// Whether its keeper has dropped it, or is dead.
pub fn is_gone(memfd: MemfdId) -> bool {
    let dir = KeeperDir(memfd.keeper);
    dir.has_dropped(memfd.id) || dir.is_dead()
}
