//! Getting a named memfd from whichever keeper has it.
//!
//! The keeper that a link points to is the memfd's *home*. A *sharer* is another container's keeper that holds the
//! memfd too.

use super::memfd::{note_late_keeper, with_retries};
use super::request::{Attach, access_flags};
use crate::format::{KeeperId, MemfdId, MemfdName, Spilled, Usage};
use crate::keeper::client::{self, Handover};
use crate::keeper::{self, KeeperDir, Obstacle, Verb};
use crate::shm::{self, Link, room};
use crate::{Errno, Result, sys};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, Mode, OFlags};

/// Opens the memfd that `link` points to. If it is another container's, this container's keeper holds it too from then
/// on, so that the name outlives the other container.
#[inline(never)]
pub fn attach(link: &Link, memfd: MemfdId, flags: OFlags) -> Result<Attach> {
    let Some(found) = find(link, memfd, flags)? else { return Ok(Attach::MemoryLost) };
    let file = if found.is_reference {
        sys::reopen(sys::with_higher_number(found.fd)?, access_flags(flags))?
    } else {
        found.fd
    };
    let is_kept_here = found.keepers_user.is_some_and(|user| keeper::is_in_this_container(memfd.keeper, user));
    if !is_kept_here
        && !flags.contains(OFlags::PATH)
        && !found.usage.contains(Usage::DIES_WITH_CREATOR)
        && let Err(obstacle) = with_retries(|| give_to_own_keeper(memfd, file.as_fd()))
    {
        return Ok(Attach::Borrowed(file, obstacle));
    }
    Ok(Attach::Opened(file))
}

/// Has this container's keeper hold a memfd whose home is another container's keeper.
#[inline(never)]
fn give_to_own_keeper(memfd: MemfdId, file: BorrowedFd) -> Result<(), Obstacle> {
    let home = KeeperDir(memfd.keeper);
    // An earlier keeper of this container, which takes no new segments, may hold it already.
    let mut is_held = false;
    home.any_sharer(&mut |sharer| {
        is_held = keeper::is_in_this_container(sharer.0, sys::user()) && sharer.has(memfd.id) && !sharer.is_dead();
        is_held
    });
    if is_held {
        return Ok(());
    }
    // A keeper needs a folder in /dev/shm.
    room::in_shm()?;
    let handover = Handover::begin()?;
    if handover.dir.has(memfd.id) {
        return Ok(());
    }
    match home.add_sharer(handover.dir) {
        // In format 1, a keeper's folder need not have a list of sharers.
        Err(Errno::NOENT) => return Ok(()),
        added => added?,
    }
    handover.offer(Verb::HoldToo(memfd.keeper), memfd.id, file)?;
    handover.confirm()
}

/// A descriptor that is known to be of the right memfd.
struct Verified {
    fd: OwnedFd,
    /// Whether `fd` is only an `O_PATH` descriptor, which still has to be reopened for reading or writing.
    is_reference: bool,
    usage: Usage,
    /// The keeper's uid, if the descriptor came from the keeper that the link points to.
    keepers_user: Option<u32>,
}

/// Gets the memfd from its home keeper or from a sharer. `None` is proof that no keeper has it.
fn find(link: &Link, memfd: MemfdId, flags: OFlags) -> Result<Option<Verified>> {
    // Closing a descriptor would drop the program's record locks on the file, so the only one that is
    // ever opened for access is the one returned. It also gets the lowest free number.
    // Through /proc the keeper need not wake, or even run. Other users and containers have to ask it.
    if link.owner == sys::user() {
        // Nothing is truncated until the file is known to be the right one.
        let is_reference = flags.contains(OFlags::TRUNC);
        let first_flags = if is_reference { OFlags::PATH | OFlags::CLOEXEC } else { access_flags(flags) };
        if let Ok(fd) = fs::open(link.text().c_str(), first_flags, Mode::empty())
            && let Some(usage) = verify(link, memfd, &fd, None)
        {
            return Ok(Some(Verified { fd, is_reference, usage, keepers_user: Some(link.owner) }));
        }
    }
    let home = KeeperDir(memfd.keeper);
    let ask = |keeper: KeeperDir| {
        let Some((fd, user)) = client::get(keeper, memfd.id)? else { return Ok(None) };
        let keepers_user = (keeper == home).then_some(user);
        // Without /proc, no memfd can be verified.
        let usage =
            verify(link, memfd, &fd, keepers_user).ok_or_else(|| sys::path_of(&fd).err().unwrap_or(Errno::ACCESS))?;
        Ok(Some(Verified { fd, is_reference: true, usage, keepers_user }))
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
    let file = fs::fstat(reference).ok().filter(|file| sys::is_regular(file) && sys::is_diskless(file))?;
    let Spilled::Memfd(MemfdName { memfd: found, usage }) = shm::spilled_by_name(reference.as_fd())? else {
        return None;
    };
    if found == (MemfdId { keeper: KeeperId::NONE, ..memfd }) && file.st_uid == link.owner {
        note_late_keeper(memfd.keeper);
        return Some(usage);
    }
    // Anybody can give a memfd that name. So the link's owner must own the file. After a `chown` that bypassed the
    // hooks, it is enough that the keeper runs as the link's owner.
    (found == memfd && (file.st_uid == link.owner || keepers_user == Some(link.owner))).then_some(usage)
}

/// Whether the memfd is gone: its keeper has dropped it, or that keeper is dead and no sharer has it.
pub fn has_lost_memory(memfd: MemfdId) -> bool {
    let dir = KeeperDir(memfd.keeper);
    dir.has_dropped(memfd.id) || dir.is_dead() && !dir.is_kept_elsewhere(memfd.id)
}
