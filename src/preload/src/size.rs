//! `ftruncate`, `fallocate` and `posix_fallocate`.

use crate::convert::{check, fd, filtered, keeping_errno, status};
use core::ffi::c_int;
use filter::{Errno, Result, concerns, has_records};
use libc::off_t;
use spill::calls::size as logic;

hooks! {
    fn [ftruncate, ftruncate64](file: c_int, len: off_t) -> c_int
        => |same, _| match concerns_us(len) {
        true => status(|| logic::truncate(fd(file), len, &|| check(same()).map(drop))),
        false => same(),
    };
    fn [fallocate, fallocate64](file: c_int, mode: c_int, offset: off_t, len: off_t) -> c_int
        => |same, _| status(|| allocating(file, mode, offset, len, &|| check(same()).map(drop)));
    // This one returns its error instead of setting errno.
    fn [posix_fallocate, posix_fallocate64](file: c_int, offset: off_t, len: off_t) -> c_int => |same, _| {
        let native = || match same() { 0 => Ok(()), error => Err(Errno::from_raw_os_error(error)) };
        keeping_errno(|| allocating(file, 0, offset, len, &native)).map_or_else(Errno::raw_os_error, |()| 0)
    };
}

fn concerns_us(end: off_t) -> bool {
    has_records() || end as u64 >= concerns::LARGE_SIZE
}

#[inline(never)]
unsafe fn allocating(
    file: c_int,
    mode: c_int,
    offset: off_t,
    len: off_t,
    native: &dyn Fn() -> Result<()>,
) -> Result<()> {
    // SAFETY: the caller passed a descriptor.
    let engine = |native: &dyn Fn() -> _| logic::allocate(unsafe { fd(file) }, mode, offset, len, native);
    filtered(concerns_us(offset.wrapping_add(len)), |errno| errno == Errno::NOSPC, native, engine)
}
