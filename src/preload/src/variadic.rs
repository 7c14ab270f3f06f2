//! `dprintf`, which writes through a stream of glibc's own.

use crate::convert::gated;
use crate::descriptor::note_use_by_libc;
use core::ffi::{c_char, c_int, c_void};

/// Takes the place of `__dprintf_chk`, which musl lacks.
extern "C" fn absent() -> c_int {
    crate::convert::missing()
}

// On both processors a `va_list` is passed as a pointer.
hooks! {
    fn [vdprintf](to: c_int, format: *const c_char, values: *mut c_void) -> c_int => |same, _| gated(to, same);
    fn [__vdprintf_chk](to: c_int, level: c_int, format: *const c_char, values: *mut c_void) -> c_int
        => |same, _| gated(to, same);
}

/// Rust cannot pass variadic arguments on. So these save the registers that hold them, make a note of the
/// descriptor, and jump to the next definition.
macro_rules! printing_hooks {
    ($($name:ident)+) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!(
                "push rax; push rdi; push rsi; push rdx; push rcx; push r8; push r9; sub rsp, 128",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; movaps [rsp + 16 * \\n], xmm\\n; .endr",
                "call {}; mov r11, rax",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; movaps xmm\\n, [rsp + 16 * \\n]; .endr",
                "add rsp, 128; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rax; jmp r11",
                sym $name::prepare
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!(
                "stp x29, x30, [sp, -208]!; stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]",
                "stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]",
                "stp q0, q1, [sp, 80]; stp q2, q3, [sp, 112]; stp q4, q5, [sp, 144]; stp q6, q7, [sp, 176]",
                "bl {}; mov x16, x0",
                "ldp q0, q1, [sp, 80]; ldp q2, q3, [sp, 112]; ldp q4, q5, [sp, 144]; ldp q6, q7, [sp, 176]",
                "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]",
                "ldp x29, x30, [sp], 208; br x16",
                sym $name::prepare
            );
        }

        mod $name {
            pub unsafe extern "C" fn prepare(to: super::c_int) -> *mut super::c_void {
                // SAFETY: the caller passed a descriptor.
                unsafe { super::note_use_by_libc(to) };
                Some(next!($name)).filter(|next| !next.is_null()).unwrap_or(super::absent as *mut super::c_void)
            }
        }
    )+    };
}

printing_hooks!(dprintf __dprintf_chk);
