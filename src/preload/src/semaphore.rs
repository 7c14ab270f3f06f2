//! `sem_open`, `sem_close` and `sem_unlink`. `sem_open` is variadic, as `open` is.

use crate::convert::{answer, check, status, string};
use core::ffi::{c_char, c_int, c_uint, c_void};
use filter::{Errno, Result};
use libc::mode_t;
use rustix::fs::{Mode, OFlags};
use spill::calls::semaphore::{self as logic, Semaphore};

hooks! {
    fn [sem_open](given: *const c_char, flags: c_int, mode: mode_t, value: c_uint) -> *mut c_void
        => |same, with| answer(|| {
            let exists = || check(with(given, 0, 0, 0)).inspect(|&found| _ = sem_close(found)) != Err(Errno::NOENT);
            let (flags, mode) = (OFlags::from_bits_retain(flags as u32), Mode::from_bits_retain(mode & 0o777));
            let native = check(same()).map(<*mut c_void>::expose_provenance);
            logic::open(string(given).unwrap_or_default(), flags, mode, native, &exists, &|| new_semaphore(value))
                .map(core::ptr::with_exposed_provenance_mut)
        });
    fn [sem_close](semaphore: *mut c_void) -> c_int
        => |same, _| status(|| logic::close(semaphore.addr(), || check(same()).map(drop)));
    fn [sem_unlink](given: *const c_char) -> c_int
        => |same, _| status(|| logic::unlink(string(given).unwrap_or_default(), check(same()).map(drop)));
}

fn new_semaphore(value: c_uint) -> Result<Semaphore> {
    let mut semaphore = [0u64; 4];
    let (place, is_shared) = (&raw mut semaphore, 1);
    // SAFETY: that is its signature, and the array is as large and as aligned as a `sem_t`.
    unsafe {
        check(call_next!(sem_init(place: *mut [u64; 4], is_shared: c_int, value: c_uint) -> c_int))?;
        Ok(core::mem::transmute::<[u64; 4], Semaphore>(semaphore))
    }
}
