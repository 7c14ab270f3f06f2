//! Locks that keep other processes from changing a name, or its file's metadata, while a move replaces the name with a
//! link. The process that moves the file is the *mover*.
//!
//! Each side takes a read lock on one byte of the folder `/dev/shm` itself, and then tests the other side's byte.
//! The name's hash chooses the bytes. A lock ends when its holder dies. A holder may be stopped, so nobody waits long.

use super::refusal::Refusal;
use crate::shm::{self, InShm};
use crate::{Result, sys};
use core::time::Duration;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::CWD;

const TIMEOUT: Duration = Duration::from_secs(1);
/// How many bytes each purpose has.
const SPAN: i64 = 1 << 32;

/// What a lock says of a name.
#[derive(Clone, Copy)]
enum Purpose {
    /// Somebody is changing it.
    Changing,
    /// A mover is exchanging it for a link.
    Exchanging,
    /// Its file is moving, so a lease on the file may be the mover's.
    Moving,
}

/// The bytes that stand for one name, or for all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NameKey {
    start: i64,
    len: i64,
}

impl NameKey {
    /// For a call that follows a user's link, and so may reach any name.
    pub const ANY: Self = Self { start: 0, len: SPAN };

    /// The key of one name.
    pub fn of(name: InShm) -> Self {
        Self::of_hash(name.short_hash())
    }

    /// The key of the name that has this hash.
    pub(super) fn of_hash(hash: u32) -> Self {
        Self { start: hash.into(), len: 1 }
    }
}

/// The open folder. Its locks end when it is dropped.
struct Folder(OwnedFd);

impl Folder {
    fn open() -> Result<Self> {
        sys::open_folder(CWD, shm::PATH).map(Self)
    }

    fn set(&self, purpose: Purpose, key: NameKey, is_held: bool) {
        sys::set_read_lock(self.0.as_fd(), purpose as i64 * SPAN + key.start, key.len, is_held);
    }

    fn is_held_by_another(&self, purpose: Purpose, key: NameKey) -> bool {
        sys::is_range_locked(self.0.as_fd(), purpose as i64 * SPAN + key.start, key.len)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough if another thread has forked meanwhile.
        sys::set_read_lock(self.0.as_fd(), 0, 0, false);
    }
}

/// While this exists, others can see that a name's file is moving.
pub(super) struct MoverLocks {
    folder: Folder,
    key: NameKey,
}

/// While this exists, no preloaded process changes the name.
pub(super) struct Exchanging<'a>(&'a MoverLocks);

impl MoverLocks {
    pub(super) fn announce(key: NameKey) -> Result<Self, Refusal> {
        let folder = Folder::open().map_err(|errno| Refusal::of(errno, Refusal::NoProof))?;
        folder.set(Purpose::Moving, key, true);
        Ok(Self { folder, key })
    }

    /// Whether another process is trying to move the file with this name too.
    pub(super) fn has_rival(&self) -> bool {
        self.folder.is_held_by_another(Purpose::Moving, self.key)
    }

    pub(super) fn key(&self) -> NameKey {
        self.key
    }

    /// Waits for the changes in progress, unless that takes too long or `gives_up` says so.
    pub(super) fn exclude_changes(&self, gives_up: impl Fn() -> bool) -> Option<Exchanging<'_>> {
        self.folder.set(Purpose::Exchanging, self.key, true);
        let (exchanging, mut is_quiet) = (Exchanging(self), false);
        sys::wait_until(TIMEOUT, || {
            is_quiet = !self.folder.is_held_by_another(Purpose::Changing, self.key);
            is_quiet || gives_up()
        });
        is_quiet.then_some(exchanging)
    }
}

impl Drop for Exchanging<'_> {
    fn drop(&mut self) {
        self.0.folder.set(Purpose::Exchanging, self.0.key, false);
    }
}

/// Makes a call that changes these names or their metadata. It goes ahead even if a mover is stuck, which is
/// why a mover checks what it has exchanged.
///
/// Signals from outside are held back: a handler that moved the file would wait for its own thread, and `longjmp`
/// would leave the lock held.
pub fn changing<T>(keys: &[NameKey], change: impl FnOnce() -> T) -> T {
    sys::without_signals(|| changing_interruptibly(keys, change))
}

/// Like [`changing`], but signals stay unblocked. It is for `truncate`, which may wait long for a lease. A mover that
/// holds that lease gives up.
pub fn changing_interruptibly<T>(keys: &[NameKey], change: impl FnOnce() -> T) -> T {
    let folder = Folder::open();
    if let Ok(folder) = &folder {
        let set_all = |is_held| keys.iter().for_each(|&key| folder.set(Purpose::Changing, key, is_held));
        sys::wait_until(TIMEOUT, || {
            set_all(true);
            let must_yield = keys.iter().any(|&key| folder.is_held_by_another(Purpose::Exchanging, key));
            if must_yield {
                set_all(false);
            }
            !must_yield
        });
    }
    change()
}

/// Whether the file with this name is moving now.
pub fn is_moving(name: InShm) -> bool {
    sys::open_folder(CWD, shm::PATH).is_ok_and(|folder| {
        sys::is_range_locked(folder.as_fd(), Purpose::Moving as i64 * SPAN + NameKey::of(name).start, 1)
    })
}
