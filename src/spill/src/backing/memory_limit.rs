//! Keeping allocations within the memory limit.

use crate::keeper::client;
use crate::sys::{self, Memory};
use crate::{Result, shm};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

/// The memory limit is read once per this many bytes allocated.
const CHECK_EVERY: u64 = 4 << 20;
/// While waiting for memory to be freed, the wait goes on as long as each pause of this length frees `CHECK_EVERY`
/// bytes.
const PAUSE: Duration = Duration::from_millis(25);

/// An allocation would pass the memory limit.
pub struct OverLimit;

/// Refuses an allocation that would wake the OOM killer. Near the limit it returns a lock, which the caller must hold
/// while it allocates. Otherwise several processes would all count on the same free memory.
pub(super) fn admit(bytes: u64) -> Result<Option<shm::Lock>, OverLimit> {
    static UNCHECKED: AtomicU64 = AtomicU64::new(0);
    if UNCHECKED.fetch_add(bytes.min(CHECK_EVERY), Relaxed) + bytes < CHECK_EVERY {
        return Ok(None);
    }
    let has = |enough| Memory::read_until(enough).is_none_or(|memory| memory.available >= enough);
    let mut lock = None;
    if !has(bytes.saturating_mul(8).saturating_add(256 << 20)) {
        lock = shm::Lock::take().ok();
        if !has(bytes) && !comes_free(bytes) {
            return Err(OverLimit);
        }
    }
    UNCHECKED.store(0, Relaxed);
    Ok(lock)
}

/// Fails if `bytes` could not be allocated now.
pub fn allows(bytes: u64) -> Result<(), OverLimit> {
    if bytes < CHECK_EVERY { Ok(()) } else { admit(bytes).map(drop) }
}

/// Waits for the memory of segments that have just been removed, and returns whether `bytes` are then available. In
/// `/dev/shm`, `unlink` frees the memory before it returns, but a keeper frees it slightly later.
#[inline(never)]
fn comes_free(bytes: u64) -> bool {
    if Memory::read().is_some_and(|memory| bytes > memory.limit.unwrap_or(memory.total)) {
        return false;
    }
    client::settle();
    // A keeper may still be freeing memory, which can take seconds.
    let mut expected = 0;
    while let Some(memory) = Memory::read().filter(|memory| memory.available >= expected) {
        if memory.available >= bytes {
            return true;
        }
        expected = bytes.min(memory.available + CHECK_EVERY);
        sys::sleep(PAUSE);
    }
    false
}
