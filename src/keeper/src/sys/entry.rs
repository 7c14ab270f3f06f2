//! The library's entry point as a program. The linker is told of it in `src/preload/build.rs`.

/// Where the library starts when it is run as a program, which is how a keeper starts.
extern "C" fn run_as_program() -> ! {
    // SAFETY: nothing else runs in this process.
    unsafe {
        crate::take_over_if_asked();
        libc::_exit(1)
    }
}

#[cfg(target_arch = "x86_64")]
core::arch::global_asm!(".globl _start", ".hidden _start", "_start: and rsp, -16", "call {}", sym run_as_program);
#[cfg(target_arch = "aarch64")]
core::arch::global_asm!(".globl _start", ".hidden _start", "_start: b {}", sym run_as_program);
