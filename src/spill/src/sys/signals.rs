//! Holding signals back.

use super::kernel::system_call;
use core::ffi::c_int;
use core::hint::black_box;

const fn set_of(signals: &[c_int]) -> u64 {
    match signals {
        [] => 0,
        [first, rest @ ..] => 1 << (*first - 1) | set_of(rest),
    }
}

/// The signals that a thread's own call can raise. If such a fault is blocked, the kernel kills the process.
const RAISED_BY_CALLS: u64 = {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP, SIGXFSZ};
    set_of(&[SIGSYS, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGXFSZ, SIGPIPE])
};

/// Runs `work` with the signals that come from outside held back, glibc's own included.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    blocking(!RAISED_BY_CALLS, || {
        // ThreadSanitizer delays a signal handler until its next call into glibc, whatever the mask. Make such a call
        // now, so that the handler does not run in the middle of the work.
        let (from, mut to) = (0u8, 0u8);
        // SAFETY: each has room for one byte.
        unsafe { libc::memcpy(black_box(&raw mut to).cast(), (&raw const from).cast(), black_box(1)) };
        work()
    })
}

/// Runs `work` with all signals held back. It is for starting a child that shares our memory, where no handler may run.
pub(super) fn without_any_signal<T>(work: impl FnOnce() -> T) -> T {
    blocking(u64::MAX, work)
}

fn blocking<T>(signals: u64, work: impl FnOnce() -> T) -> T {
    let change_mask = |how: c_int, mask: u64| {
        let mut old = 0u64;
        // SAFETY: both sets have the 8 bytes that the kernel uses.
        let _ = unsafe { system_call!(SYS_rt_sigprocmask, how, &raw const mask, &raw mut old, 8) };
        old
    };
    let old = change_mask(libc::SIG_BLOCK, signals);
    let result = work();
    change_mask(libc::SIG_SETMASK, old);
    result
}
