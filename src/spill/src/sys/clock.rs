//! The clocks, and a back-off that limits how often costly work is tried.

use super::kernel::system_call;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

/// Monotonic time. It comes from the kernel itself, since libfaketime can stop glibc's clock.
pub fn now() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// The processor time that this thread has used.
pub fn processor_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    let _ = unsafe { system_call!(SYS_clock_gettime, clock, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Keeps work that may be wasted to 5% of the time.
#[derive(Default)]
pub struct BackOff(AtomicU64);

impl BackOff {
    const LONGEST: Duration = Duration::from_secs(10);

    /// No time has been lost yet.
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Whether the work may be tried now.
    pub fn is_over(&self) -> bool {
        now() >= Duration::from_nanos(self.0.load(Relaxed))
    }

    /// Holds the work back for 20 times as long as was `lost`.
    pub fn after_losing(&self, lost: Duration) {
        self.0.fetch_max((now() + (20 * lost).min(Self::LONGEST)).as_nanos() as u64, Relaxed);
    }
}
