//! `ftruncate`, `fallocate` and `posix_fallocate`.

use crate::convert::{check, fd, keeping_errno, status};
use core::ffi::c_int;
use libc::off_t;
use spill::Errno;
use spill::calls::size as logic;

hooks! {
    fn [ftruncate, ftruncate64](file: c_int, len: off_t) -> c_int
        => |same, _| status(|| logic::truncate(fd(file), len, &|| check(same()).map(drop)));
    fn [fallocate, fallocate64](file: c_int, mode: c_int, offset: off_t, len: off_t) -> c_int
        => |same, _| status(|| logic::allocate(fd(file), mode, offset, len, &|| check(same()).map(drop)));
    // This one returns its error instead of setting errno.
    fn [posix_fallocate, posix_fallocate64](file: c_int, offset: off_t, len: off_t) -> c_int => |same, _| {
        let native = || match same() { 0 => Ok(()), error => Err(Errno::from_raw_os_error(error)) };
        keeping_errno(|| logic::allocate(fd(file), 0, offset, len, &native)).map_or_else(Errno::raw_os_error, |()| 0)
    };
}
