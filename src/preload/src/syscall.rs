//! `syscall`, through which libuv, and so Node, asks for `statx`. Any other call jumps straight on, since
//! one such as `clone` could not return through a frame of ours.

use crate::convert::ask_kernel;
use crate::next::Next;
use core::ffi::{c_char, c_int, c_long, c_void};
use rustix::fs::Statx;

static NEXT: Next = Next::new("syscall\0", false);
pub static JUMPS: &[&Next] = &[&NEXT];

#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscall() {
    #[cfg(target_arch = "x86_64")]
    core::arch::naked_asm!(
        "mov r11, [rip + {next}]; test r11, r11; jz {early}; cmp edi, {number}; je {statx}; jmp r11",
        next = sym NEXT, early = sym before_load, number = const libc::SYS_statx, statx = sym statx
    );
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!(
        "adrp x16, {next}; ldr x16, [x16, :lo12:{next}]; cbnz x16, 2f; b {early}",
        "2: cmp w0, {number}; b.ne 3f; b {statx}",
        "3: br x16",
        next = sym NEXT, early = sym before_load, number = const libc::SYS_statx, statx = sym statx
    );
}

unsafe extern "C" fn before_load(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> isize {
    // SAFETY: the caller keeps the contract of the call.
    unsafe { ask_kernel(number, [a, b, c, d, e, f]) }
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
        let next = core::mem::transmute::<*mut c_void, unsafe extern "C" fn(c_long, ...) -> c_long>(NEXT.address());
        crate::stat::of_path(at, path, flags, out, || next(number, at, path, flags, mask, out) as c_int).into()
    }
}
