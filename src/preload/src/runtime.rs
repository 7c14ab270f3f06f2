//! What Rust needs in place of std, which would cost every process libgcc_s and a slower start.

#[link(name = "c")]
unsafe extern "C" {}

#[global_allocator]
static HEAP: keeper::Malloc = keeper::Malloc;

#[panic_handler]
fn panic(panic: &core::panic::PanicInfo) -> ! {
    spill::report_bug(panic);
    // SAFETY: always allowed.
    unsafe { libc::abort() }
}

/// Rust's precompiled libraries refer to this symbol. Nothing in this library needs cleaning up during an unwind.
extern "C" fn personality() -> core::ffi::c_int {
    const CONTINUE_UNWIND: core::ffi::c_int = 8;
    CONTINUE_UNWIND
}

// `no_mangle` would export it, to every Rust library in the process.
core::arch::global_asm!(
    ".globl rust_eh_personality",
    ".hidden rust_eh_personality",
    ".set rust_eh_personality, {}",
    sym personality
);
