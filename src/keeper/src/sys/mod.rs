//! The system calls that only the keeper makes.

mod closer;
#[cfg(not(test))]
mod entry;
mod termination;

pub use closer::Closer;
pub use termination::Termination;

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::c_int;
use rustix::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use rustix::fs::CWD;
use spill::sys::kernel::system_call;
use spill::sys::list;
use spill::sys::text::number;

/// The C library's heap. Nothing but the keeper uses it.
pub struct Malloc;

// SAFETY: `memalign` and `free` keep the same promises.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the alignment is a power of two.
        unsafe { libc::memalign(layout.align(), layout.size()).cast() }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: it came from `alloc`.
        unsafe { libc::free(block.cast()) }
    }
}

/// Closes every descriptor but `keep`, gives that one to `run`, and then exits.
///
/// # Safety
/// Nothing that owns a descriptor may run again: the process has one thread, and was started to be a keeper.
pub unsafe fn start_afresh<T: Copy>(keep: RawFd, argument: T, run: fn(OwnedFd, T)) -> ! {
    let mut kept = None;
    let was_read = list(CWD, c"/proc/self/fd", &mut |folder, name, _| {
        if let Some(number) = number(name.to_bytes(), 10).filter(|&number| number != folder.as_raw_fd()) {
            // SAFETY: it is open, and whatever owned it before does not run again.
            let fd = unsafe { OwnedFd::from_raw_fd(number) };
            if number == keep {
                kept = Some(fd);
            }
        }
    });
    if let (Ok(()), Some(kept)) = (was_read, kept) {
        run(kept, argument);
    }
    // SAFETY: always allowed.
    unsafe { libc::_exit(0) }
}

/// Leaves a real-time, batch or idle scheduling policy, where that is allowed.
pub fn use_normal_scheduling() {
    let priority: c_int = 0;
    // SAFETY: the kernel's `sched_param` is one int.
    let _ = unsafe { system_call!(SYS_sched_setscheduler, 0, libc::SCHED_OTHER, &raw const priority) };
}
