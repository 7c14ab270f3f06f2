//! The `stat` family.
//!
//! Programs built against glibc before 2.33 call the `__xstat` spellings. On 64-bit systems every
//! spelling fills the kernel's own structure.

use crate::convert::{check, fd, gated, path_at, status};
use core::ffi::{c_char, c_int, c_uint};
use filter::Errno;
use filter::concerns;
use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{Stat, Statx};
use spill::calls::stat::{self as logic, Answer};

type Path = *const c_char;

hooks! {
    fn [fstat, fstat64](file: c_int, out: *mut Stat) -> c_int, or raw!(SYS_fstat, file, out)
        => |same, _| of_descriptor(file, out, &same);
    fn [__fxstat, __fxstat64](_version: c_int, file: c_int, out: *mut Stat) -> c_int
        => |same, _| of_descriptor(file, out, &same);
    fn [stat, stat64](path: Path, out: *mut Stat) -> c_int, or raw!(SYS_newfstatat, AT_FDCWD, path, out, 0)
        => |same, _| of_path(AT_FDCWD, path, 0, out, &same);
    fn [__xstat, __xstat64](_version: c_int, path: Path, out: *mut Stat) -> c_int
        => |same, _| of_path(AT_FDCWD, path, 0, out, &same);
    fn [lstat, lstat64](path: Path, out: *mut Stat) -> c_int,
        or raw!(SYS_newfstatat, AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW)
        => |same, _| of_path(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, out, &same);
    fn [__lxstat, __lxstat64](_version: c_int, path: Path, out: *mut Stat) -> c_int
        => |same, _| of_path(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, out, &same);
    fn [fstatat, fstatat64](at: c_int, path: Path, out: *mut Stat, flags: c_int) -> c_int,
        or raw!(SYS_newfstatat, at, path, out, flags)
        => |same, _| of_path(at, path, flags, out, &same);
    fn [__fxstatat, __fxstatat64](_version: c_int, at: c_int, path: Path, out: *mut Stat, flags: c_int) -> c_int
        => |same, _| of_path(at, path, flags, out, &same);
    fn [statx](at: c_int, path: Path, flags: c_int, mask: c_uint, out: *mut Statx) -> c_int,
        or raw!(SYS_statx, at, path, flags, mask, out)
        => |same, _| of_path(at, path, flags, out, &same);
}

#[inline(never)]
unsafe fn of_descriptor(file: c_int, out: *mut impl Answer, native: &dyn Fn() -> c_int) -> c_int {
    // SAFETY: the caller passed a descriptor, and `out` is read only once the call has filled it.
    unsafe {
        gated(file, || {
            let result = native();
            if result == 0 && concerns::may_have_spilled(&*out) {
                logic::correct_open(fd(file), &mut *out);
            }
            result
        })
    }
}

#[inline(never)]
pub unsafe fn of_path<A: Answer>(
    at: c_int,
    path: Path,
    flags: c_int,
    out: *mut A,
    native: &dyn Fn() -> c_int,
) -> c_int {
    // SAFETY: as above. Without AT_EMPTY_PATH, `path` is read only once the kernel has accepted it.
    unsafe {
        if flags & AT_EMPTY_PATH != 0 && (path.is_null() || *path == 0) {
            return of_descriptor(at, out, native);
        }
        status(|| match check(native()).map(|_| &*out) {
            Err(Errno::FAULT) => Err(Errno::FAULT),
            answer => {
                let (given, follows) = (path_at(at, path), flags & AT_SYMLINK_NOFOLLOW == 0);
                match concerns::stat(given, follows, answer).then(|| logic::correct(given, follows, answer)).flatten() {
                    Some(corrected) => corrected.map(|corrected| out.write(corrected)),
                    None => answer.map(drop),
                }
            }
        })
    }
}
