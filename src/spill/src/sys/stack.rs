//! A stack of our own, for work that the calling thread's may be too small for.

use super::Mapping;
use crate::Result;
use core::arch::asm;

const SIZE: usize = 64 << 10;

/// Runs `work` on a new stack. Signals from outside are held back, so that their handlers do not run there.
pub fn on_own_stack<T>(work: impl FnOnce() -> T) -> Result<T> {
    extern "C" fn start(run: &mut &mut dyn FnMut()) {
        run();
    }
    let (stack, mut work, mut result) = (Mapping::scratch(SIZE)?, Some(work), None);
    let mut run: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    // SAFETY: the stack is ours and aligned, `start` cannot unwind, and it preserves the register with the old stack.
    super::without_signals(|| unsafe {
        // ThreadSanitizer puts a handler off until its next call into glibc, whatever the mask. So that call is now.
        libc::memcpy(stack.at(0), stack.at(1), core::hint::black_box(1));
        #[cfg(target_arch = "x86_64")]
        asm!("mov r12, rsp", "mov rsp, {}", "call {}", "mov rsp, r12",
            in(reg) stack.at(SIZE), sym start, in("rdi") &raw mut run, out("r12") _, clobber_abi("C"));
        #[cfg(target_arch = "aarch64")]
        asm!("mov x20, sp", "mov sp, {}", "bl {}", "mov sp, x20",
            in(reg) stack.at(SIZE), sym start, in("x0") &raw mut run, out("x20") _, clobber_abi("C"));
    });
    Ok(result.expect("the work has run"))
}
