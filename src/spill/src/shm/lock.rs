//! The lock on `/dev/shm`.

use super::name::PATH;
use crate::{Errno, Result, sys};
use core::time::Duration;
use rustix::fd::OwnedFd;
use rustix::fs::{self, CWD, FlockOperation};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Lets one process at a time start a keeper, remove dead links, or allocate near the memory limit. The lock is held
/// for as long as this value exists.
pub struct Lock(OwnedFd);

/// Why the lock was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotLocked {
    /// Another process has held it for the whole wait.
    Busy,
    /// A system call has failed.
    System(Errno),
}

impl Lock {
    /// Waits for the lock. Anybody can lock `/dev/shm` and then stop, so this gives up after a while.
    pub fn take() -> Result<Self, NotLocked> {
        Self::take_within(TIMEOUT)
    }

    /// Takes the lock if it is free.
    pub fn take_if_free() -> Result<Self, NotLocked> {
        Self::take_within(Duration::ZERO)
    }

    /// Waits for the lock for this long.
    pub fn take_within(timeout: Duration) -> Result<Self, NotLocked> {
        let folder = sys::open_folder(CWD, PATH).map_err(NotLocked::System)?;
        let mut locked = Ok(());
        let is_answered = sys::wait_until(timeout, || {
            locked = fs::flock(&folder, FlockOperation::NonBlockingLockExclusive);
            locked != Err(Errno::WOULDBLOCK)
        });
        if is_answered { locked.map(|()| Self(folder)).map_err(NotLocked::System) } else { Err(NotLocked::Busy) }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough if another thread has forked meanwhile.
        let _ = fs::flock(&self.0, FlockOperation::Unlock);
    }
}
