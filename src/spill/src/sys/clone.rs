//! The `clone` system call.
//!
//! glibc's wrapper will not do. Before 2.25 its child overwrites the cached pid and thread id in the
//! memory that it shares with the caller, after which the caller's `pthread_cancel` and `raise` fail.

use crate::{Errno, Result};
use core::arch::asm;
use core::ffi::{c_int, c_void};

/// What a new task runs.
pub type Start = extern "C" fn(*mut c_void) -> c_int;

/// Runs `start(argument)` in a new task, which exits with its result. Returns the task's id.
///
/// # Safety
/// `stack` is the 16-byte-aligned top of memory that only the new task uses, for as long as it runs.
/// The task has the caller's thread-local storage.
pub unsafe fn clone(flags: c_int, stack: *mut c_void, start: Start, argument: *mut c_void) -> Result<c_int> {
    let result: i64;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the new task never leaves the block, and the caller's side is a plain system call.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r13",
            "call r12",
            "mov edi, eax",
            "mov eax, {exit}",
            "syscall",
            "2:",
            exit = const libc::SYS_exit,
            inout("rax") libc::SYS_clone => result,
            in("rdi") i64::from(flags),
            in("rsi") stack,
            in("r12") start,
            in("r13") argument,
            out("rcx") _,
            out("r11") _,
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        asm!(
            "svc 0",
            "cbnz x0, 2f",
            "mov x0, x10",
            "blr x9",
            "mov x8, {exit}",
            "svc 0",
            "2:",
            exit = const libc::SYS_exit,
            in("x8") libc::SYS_clone,
            inout("x0") i64::from(flags) => result,
            in("x1") stack,
            in("x9") start,
            in("x10") argument,
        );
    }
    if result < 0 { Err(Errno::from_raw_os_error(-result as i32)) } else { Ok(result as c_int) }
}
