//! memfd: the only large memory that CUDA can pin in a stock container. A keeper holds the named ones.

use super::Medium;
use super::request::{Attach, Failure, Request, access_flags};
use crate::format::{KeeperId, MemfdId, MemfdName, Spilled, Usage};
use crate::keeper::client::{self, Handover};
use crate::keeper::{self, KeeperDir, Verb};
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
            handover.offer(Verb::Put, id, memfd)?;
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
    let verb = if request.usage.contains(Usage::DIES_WITH_CREATOR) { Verb::PutUntilExit } else { Verb::Put };
    handover.offer(verb, id, memfd.as_fd())?;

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

/// Opens the memfd that `link` points to. From then on it lasts as long as this container does, too.
#[inline(never)]
pub fn attach(link: &Link, memfd: MemfdId, flags: OFlags) -> Result<Attach> {
    let Some(found) = find(link, memfd, flags)? else { return Ok(Attach::Gone) };
    let file =
        if found.is_reference { sys::reopen(sys::out_of_the_way(found.fd)?, access_flags(flags))? } else { found.fd };
    let is_kept_here = found.keepers_user.is_some_and(|user| keeper::is_in_this_container(memfd.keeper, user));
    if !is_kept_here && !flags.contains(OFlags::PATH) && !found.usage.contains(Usage::DIES_WITH_CREATOR) {
        let _ = with_retries(|| share(memfd, file.as_fd()).map_err(Failure::Backing));
    }
    Ok(Attach::Opened(file))
}

/// Has this container's keeper hold another's memfd too.
#[inline(never)]
fn share(memfd: MemfdId, file: BorrowedFd) -> Result<()> {
    let handover = Handover::begin()?;
    if handover.dir.has(memfd.id) {
        return Ok(());
    }
    KeeperDir(memfd.keeper).add_sharer(handover.dir)?;
    handover.offer(Verb::Share(memfd.keeper), memfd.id, file)?;
    handover.confirm()
}

/// A descriptor that is known to be of the right memfd.
struct Verified {
    fd: OwnedFd,
    /// It has yet to be opened for access.
    is_reference: bool,
    usage: Usage,
    /// Set if it came from the link's own keeper.
    keepers_user: Option<u32>,
}

/// `None` is proof that no keeper has the memfd.
fn find(link: &Link, memfd: MemfdId, flags: OFlags) -> Result<Option<Verified>> {
    // Closing a descriptor would drop the program's record locks on the file, so the only one that is
    // ever opened for access is the one returned. It also gets the lowest free number.
    // Through /proc the keeper need not wake, or even run. Other users and containers have to ask it.
    if link.owner == sys::user() {
        // Nothing is truncated until the file is known to be the right one.
        let is_reference = flags.contains(OFlags::TRUNC);
        let first_flags = if is_reference { OFlags::PATH | OFlags::CLOEXEC } else { access_flags(flags) };
        if let Ok(fd) = fs::open(link.text.c_str(), first_flags, Mode::empty())
            && let Some(usage) = verify(link, memfd, &fd, None)
        {
            return Ok(Some(Verified { fd, is_reference, usage, keepers_user: Some(link.owner) }));
        }
    }
    let home = KeeperDir(memfd.keeper);
    let ask = |keeper: KeeperDir| match client::get(keeper, memfd.id) {
        Err(Errno::NOENT) => Ok(None),
        got => got.and_then(|(fd, user)| {
            let keepers_user = (keeper == home).then_some(user);
            // Without /proc, no memfd can be verified.
            let usage = verify(link, memfd, &fd, keepers_user)
                .ok_or_else(|| sys::path_of(&fd).err().unwrap_or(Errno::ACCESS))?;
            Ok(Some(Verified { fd, is_reference: true, usage, keepers_user }))
        }),
    };
    let mut found = ask(home);
    if matches!(found, Ok(None)) && !home.has_dropped(memfd.id) {
        let has_stopped = home.any_sharer(&mut |sharer| {
            if sharer.has(memfd.id)
                && let answer @ (Ok(Some(_)) | Err(_)) = ask(sharer)
            {
                found = answer;
            }
            matches!(found, Ok(Some(_)))
        });
        if has_stopped && matches!(found, Ok(None)) {
            return Err(Errno::MFILE);
        }
    }
    found
}

/// The memfd's usage, if it is the one that `link` stands for. `keepers_user` is given if the
/// link's own keeper sent it.
fn verify(link: &Link, memfd: MemfdId, reference: &OwnedFd, keepers_user: Option<u32>) -> Option<Usage> {
    // Descriptor numbers and pids are reused, so only the memfd's own name says which one it is.
    let file = fs::fstat(reference).ok()?;
    let Spilled::Memfd(MemfdName { memfd: found, usage }) = shm::spilled(reference.as_fd())? else {
        return None;
    };
    if found == (MemfdId { keeper: KeeperId::NONE, ..memfd }) && file.st_uid == link.owner {
        note_late_keeper(memfd.keeper);
        return Some(usage);
    }
    // Anybody can give a memfd that name. So the link's owner must have the file, or else the keeper, as after a
    // `chown` that did not pass the hooks.
    (found == memfd && (file.st_uid == link.owner || keepers_user == Some(link.owner))).then_some(usage)
}

/// The anchor of a memfd.
pub fn anchor(memfd: MemfdId) -> Anchor {
    let [scope, token] = LATE_KEEPER.each_ref().map(|part| part.load(Relaxed));
    KeeperDir(if memfd.keeper == KeeperId::NONE { KeeperId { scope, token } } else { memfd.keeper }).anchor(memfd.id)
}

/// Whether its keeper has dropped it, or is dead and no other has it.
pub fn is_gone(memfd: MemfdId) -> bool {
    let dir = KeeperDir(memfd.keeper);
    dir.has_dropped(memfd.id) || dir.is_dead() && !dir.is_kept_elsewhere(memfd.id)
}
