//! Keeps a mover's exchange apart from other processes' changes of names and metadata.
//!
//! Each side raises its own flag, and then looks at the other's. A flag is a read lock on one byte of
//! `/dev/shm` itself, so it falls when its holder dies. A holder may be stopped, so nobody waits long.

use crate::shm::{self, InShm, ShmFile};
use crate::{Result, sys};
use core::time::Duration;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::CWD;

const PATIENCE: Duration = Duration::from_secs(1);

/// Each is the byte that is locked.
#[derive(Clone, Copy)]
enum Flag {
    Changing,
    Exchanging,
    /// A lease that is held may be a mover's.
    Moving,
}

/// The open folder. Its flags fall when it is dropped.
pub(super) struct Flags(OwnedFd);

impl Flags {
    fn open() -> Result<Self> {
        sys::open_folder(CWD, shm::PATH).map(Self)
    }

    fn set(&self, flag: Flag, is_raised: bool) {
        sys::set_read_lock(self.0.as_fd(), flag as i64, 1, is_raised);
    }

    fn is_raised_by_another(&self, flag: Flag) -> bool {
        sys::is_range_locked(self.0.as_fd(), flag as i64, 1)
    }

    /// Says that a move has begun.
    pub(super) fn for_moving(_: &ShmFile) -> Result<Self> {
        Self::open().inspect(|flags| flags.set(Flag::Moving, true))
    }

    /// Runs `exchange` while no change is in progress, unless that takes too long or `gives_up` says so.
    pub(super) fn exchanging<T>(&self, gives_up: impl Fn() -> bool, exchange: impl FnOnce() -> T) -> Option<T> {
        self.set(Flag::Exchanging, true);
        let mut is_quiet = false;
        sys::wait_until(PATIENCE, || {
            is_quiet = !self.is_raised_by_another(Flag::Changing);
            is_quiet || gives_up()
        });
        let result = is_quiet.then(exchange);
        self.set(Flag::Exchanging, false);
        result
    }
}

impl Drop for Flags {
    fn drop(&mut self) {
        // Closing is not enough if another thread has forked meanwhile.
        sys::set_read_lock(self.0.as_fd(), 0, 0, false);
    }
}

/// Makes a call that changes a name or its metadata. It goes ahead even if a mover is stuck, which is
/// why a mover checks what it has exchanged.
///
/// Signals are held back: a handler that moved a file would wait for its own thread, and `longjmp`
/// would leave the flag up.
pub fn changing<T>(name: InShm, change: impl FnOnce() -> T) -> T {
    sys::without_signals(|| changing_interruptibly(name, change))
}

/// The same for `truncate`, which may wait long for a lease. A mover that holds that lease gives up.
pub fn changing_interruptibly<T>(_: InShm, change: impl FnOnce() -> T) -> T {
    let flags = Flags::open();
    if let Ok(flags) = &flags {
        sys::wait_until(PATIENCE, || {
            flags.set(Flag::Changing, true);
            let must_yield = flags.is_raised_by_another(Flag::Exchanging);
            if must_yield {
                flags.set(Flag::Changing, false);
            }
            !must_yield
        });
    }
    change()
}

/// Whether some file is moving now.
pub fn is_any_moving(_: InShm) -> bool {
    Flags::open().is_ok_and(|flags| flags.is_raised_by_another(Flag::Moving))
}
