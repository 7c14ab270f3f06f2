//! Talking to keepers from inside the program. No wait here is unbounded.

use super::folder::SOCKET;
use super::protocol::{Message, Received, Verb};
use super::wait::wait_readable;
use super::{KeeperDir, NoAnswer, Obstacle, choice};
use crate::{Errno, Result, shm, sys};
use core::time::Duration;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::CWD;

/// A keeper that is slower than this to take a segment is replaced.
const PUT_TIMEOUT: Duration = Duration::from_secs(1);
const GET_TIMEOUT: Duration = Duration::from_secs(3);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection on which one memfd is given to a keeper. At hang-up, the keeper drops the memfd unless it has a name.
pub struct Handover {
    /// The keeper's folder.
    pub dir: KeeperDir,
    socket: OwnedFd,
}

impl Handover {
    /// Connects to the keeper for this user, pid namespace and cgroup, starting one if need be.
    pub fn begin() -> Result<Self, Obstacle> {
        choice::choose().map(|(dir, socket)| Self { dir, socket })
    }

    /// Offers the memfd. The caller can do other work before [`Self::confirm`].
    pub fn offer(&self, verb: Verb, id: u64, fd: BorrowedFd) -> Result<(), Obstacle> {
        Message { verb, id }.send(&self.socket, Some(fd)).map_err(|errno| NoAnswer::from(errno).into())
    }

    /// Waits until the anchor exists. A keeper that is stopped or full gets no more segments.
    pub fn confirm(&self) -> Result<(), Obstacle> {
        match reply(&self.socket, PUT_TIMEOUT) {
            Ok((Verb::Done, _)) => Ok(()),
            Ok(_) | Err(NoAnswer::Silent) => {
                self.dir.retire();
                Err(Obstacle::KeeperLost)
            }
            Err(why) => Err(why.into()),
        }
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        // Closing is not enough if another thread has forked meanwhile.
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
    }
}

/// Asks a keeper for an `O_PATH` descriptor of a memfd, and also returns the keeper's user. `None` is proof
/// that this keeper does not have it. An error is what the program is to be told.
pub fn get(keeper: KeeperDir, id: u64) -> Result<Option<(OwnedFd, u32)>> {
    let ask = || {
        let (socket, user) = keeper.connect()?;
        Message { verb: Verb::Get, id }.send(&socket, None)?;
        reply(&socket, GET_TIMEOUT).map(|(verb, fd)| (verb, fd, user))
    };
    let mut answer = Err(NoAnswer::Silent);
    sys::wait_until(GET_TIMEOUT, || {
        answer = ask();
        !matches!(answer, Err(NoAnswer::Swamped | NoAnswer::HungUp))
    });
    match answer {
        // The kernel drops a descriptor that does not fit in our table.
        Ok((Verb::Done, fd, user)) => Ok(Some((fd.ok_or(Errno::MFILE)?, user))),
        Ok(_) | Err(NoAnswer::NotListening) => Ok(None),
        Err(NoAnswer::Swamped | NoAnswer::HungUp | NoAnswer::Silent) => Err(Errno::TIMEDOUT),
        Err(NoAnswer::System(errno)) => Err(errno),
    }
}

/// Waits until the keepers of this `/dev/shm` have freed the memory of names that are gone.
///
/// It reads the whole of `/dev/shm`, so it is called only when an allocation is about to be refused.
#[inline(never)]
pub fn settle() {
    let deadline = sys::now() + SETTLE_TIMEOUT;
    let _ = sys::list(CWD, shm::PATH, &mut |_, entry, _| {
        if let Some(dir) = KeeperDir::named(entry.to_bytes())
            && let Ok(socket) = dir.dial(SOCKET)
            && (Message { verb: Verb::Settle, id: 0 }).send(&socket, None).is_ok()
        {
            let _ = wait_readable(socket.as_fd(), deadline.saturating_sub(sys::now()));
        }
    });
}

/// Waits for a keeper's answer: its verb, and the descriptor that came with it.
pub(super) fn reply(socket: &OwnedFd, timeout: Duration) -> Result<(Verb, Option<OwnedFd>), NoAnswer> {
    wait_readable(socket.as_fd(), timeout)?;
    let Received { message, fd, .. } = Message::receive(socket)?.ok_or(NoAnswer::HungUp)?;
    Ok((message.verb, fd))
}
