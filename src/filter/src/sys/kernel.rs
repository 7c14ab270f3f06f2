//! The system calls that rustix lacks. glibc's `syscall` will not do: it changes errno, and other
//! preloaded libraries replace it, as libfaketime does.

use crate::{Errno, Result};
use core::arch::asm;
use core::ffi::c_long;

/// Makes the system call with this number.
///
/// # Safety
/// As for that call.
pub unsafe fn call<const N: usize>(number: c_long, arguments: [usize; N]) -> Result<usize> {
    let [a, b, c, d, e, f] = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    let result: isize;
    // SAFETY: the registers that the kernel changes are named.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inout("rax") number as isize => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, out("rcx") _, out("r11") _);
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            in("x4") e, in("x5") f);
    }
    if (-4095..0).contains(&result) { Err(Errno::from_raw_os_error(-result as i32)) } else { Ok(result as usize) }
}

/// Like [`call`], with each argument cast to a word.
#[macro_export]
macro_rules! system_call {
    ($number:ident $(, $argument:expr)*) => { $crate::sys::kernel::call(libc::$number, [$($argument as usize),*]) };
}
pub use system_call;
