//! Sleeping, and the polling loop with which the library waits for other threads and processes.

use core::time::Duration;
use rustix::thread::Timespec;

/// A duration as system calls take it.
pub fn timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: duration.as_secs() as _, tv_nsec: duration.subsec_nanos().into() }
}

/// Sleeps for all of `duration`, whatever signals arrive.
pub fn sleep(duration: Duration) {
    let mut left = timespec(duration);
    while let rustix::thread::NanosleepRelativeResult::Interrupted(rest) = rustix::thread::nanosleep(&left) {
        left = rest;
    }
}

/// Asks `is_done` at growing intervals, and returns false once `timeout` is used up.
///
/// Only the pauses count, so that a container that was frozen as a whole does not give up on waking.
pub fn wait_until(mut timeout: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let mut pause = Duration::from_micros(20);
    while !is_done() {
        if timeout.is_zero() {
            return false;
        }
        sleep(pause);
        timeout = timeout.saturating_sub(pause);
        pause = (pause * 2).min(Duration::from_millis(4));
    }
    true
}
