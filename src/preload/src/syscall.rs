//! `syscall`, through which libuv, and so Node, calls `statx`. Every other number jumps straight on to the C library,
//! since a call such as `clone` could not return through a stack frame of this library's.

use crate::next::Next;
use core::ffi::{c_char, c_int, c_long, c_void};
use rustix::fs::Statx;

static NEXT: Next = Next::new();

#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscall() {
    // The first call saves the registers that hold arguments, looks the next definition up, and starts again.
    #[cfg(target_arch = "x86_64")]
    core::arch::naked_asm!(
        "2: mov r11, [rip + {next}]; test r11, r11; jz 3f; cmp edi, {number}; je {statx}; jmp r11",
        "3: push rax; push rdi; push rsi; push rdx; push rcx; push r8; push r9; call {look_up}",
        "pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rax; jmp 2b",
        next = sym NEXT, look_up = sym next_syscall, number = const libc::SYS_statx, statx = sym statx
    );
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!(
        "2: adrp x16, {next}; ldr x16, [x16, :lo12:{next}]; cbz x16, 4f; cmp w0, {number}; b.ne 3f; b {statx}",
        "3: br x16",
        "4: stp x29, x30, [sp, -80]!; stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]",
        "stp x6, x7, [sp, 64]; bl {look_up}; ldp x6, x7, [sp, 64]",
        "ldp x4, x5, [sp, 48]; ldp x2, x3, [sp, 32]; ldp x0, x1, [sp, 16]; ldp x29, x30, [sp], 80; b 2b",
        next = sym NEXT, look_up = sym next_syscall, number = const libc::SYS_statx, statx = sym statx
    );
}

/// Every C library has `syscall`, so this is never null.
extern "C" fn next_syscall() -> *mut c_void {
    NEXT.address("syscall")
}

unsafe extern "C" fn statx(
    number: c_long,
    at: c_int,
    path: *const c_char,
    flags: c_int,
    mask: usize,
    out: *mut Statx,
) -> c_long {
    // SAFETY: the next definition has this signature, and the caller keeps the contract of `statx`.
    unsafe {
        let next = core::mem::transmute::<*mut c_void, unsafe extern "C" fn(c_long, ...) -> c_long>(next_syscall());
        crate::stat::of_path(at, path, flags, out, &|| next(number, at, path, flags, mask, out) as c_int).into()
    }
}
