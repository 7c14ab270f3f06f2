//! Keeping signals away.

use super::kernel::system_call;

/// Runs `work` with all signals held back, glibc's own included.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let set_mask = |mask: u64| {
        let mut old = 0u64;
        // SAFETY: both sets have the 8 bytes that the kernel uses.
        let _ = unsafe { system_call!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, &raw mut old, 8) };
        old
    };
    let old = set_mask(u64::MAX);
    let result = work();
    set_mask(old);
    result
}
