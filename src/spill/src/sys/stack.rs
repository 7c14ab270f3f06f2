//! A stack of our own, for work that the calling thread's may be too small for.

use super::Mapping;
use crate::Result;
use core::arch::asm;
use rustix::mm::{self, MprotectFlags};

const SIZE: usize = 64 << 10;
/// Nothing may be read or written in this many bytes below the stack, so an overflow is a crash and changes no other
/// memory. It is the largest page size of either processor.
const GUARD: usize = 64 << 10;

/// Runs `work` on a new stack. Signals from outside are held back, so that their handlers do not run there.
pub fn on_own_stack<T>(work: impl FnOnce() -> T) -> Result<T> {
    extern "C" fn start(run: &mut &mut dyn FnMut()) {
        run();
    }
    let (stack, mut work, mut result) = (guarded_stack()?, Some(work), None);
    let mut run: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    // SAFETY: the stack is ours and aligned, `start` cannot unwind, and it preserves the register with the old stack.
    super::without_signals(|| unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov r12, rsp", "mov rsp, {}", "call {}", "mov rsp, r12",
            in(reg) stack.at(GUARD + SIZE), sym start, in("rdi") &raw mut run, out("r12") _, clobber_abi("C"));
        #[cfg(target_arch = "aarch64")]
        asm!("mov x20, sp", "mov sp, {}", "bl {}", "mov sp, x20",
            in(reg) stack.at(GUARD + SIZE), sym start, in("x0") &raw mut run, out("x20") _, clobber_abi("C"));
    });
    Ok(result.expect("the work has run"))
}

fn guarded_stack() -> Result<Mapping> {
    let stack = Mapping::scratch(GUARD + SIZE)?;
    // SAFETY: the range is the start of our own mapping, and nothing points into it.
    unsafe { mm::mprotect(stack.at(0), GUARD, MprotectFlags::empty()) }.map(|()| stack)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_below_the_stack_allows_no_access() {
        let (address, maps) = on_own_stack(|| {
            let local = 0;
            ((&raw const local).addr(), std::fs::read_to_string("/proc/self/maps").unwrap())
        })
        .unwrap();
        let end_of = |line: &str| usize::from_str_radix(line.split(['-', ' ']).nth(1).unwrap(), 16).unwrap();
        let below = maps.lines().take_while(|line| end_of(line) <= address).last().unwrap();
        assert!(below.contains(" ---p ") && address - end_of(below) < SIZE, "{below}");
    }
}
