//! Between C's conventions and Rust's.

use core::ffi::{CStr, c_char, c_int};
use filter::path::PathAt;
use filter::{Errno, Result, concerns};
use rustix::fd::{BorrowedFd, FromRawFd, OwnedFd};
use spill::calls::Descriptor;
use spill::calls::links::true_error_for_folder;

/// A type that C functions return, and that has a value for failure.
pub trait Returned: Copy + PartialEq {
    const FAILED: Self;
}

macro_rules! returned {
    ($($type:ty = $failed:expr),+) => { $(impl Returned for $type { const FAILED: Self = $failed; })+ };
}
returned!(c_int = -1, isize = -1, i64 = -1, () = ());

impl<T> Returned for *mut T {
    const FAILED: Self = core::ptr::null_mut();
}

#[inline]
fn errno_place() -> *mut c_int {
    // SAFETY: always allowed.
    unsafe { libc::__errno_location() }
}

/// Turns a C result and errno into a `Result`.
#[inline]
pub fn check<T: Returned>(result: T) -> Result<T> {
    // SAFETY: glibc gives each thread a valid errno.
    let errno = || unsafe { *errno_place() }.clamp(1, 4095);
    if result == T::FAILED { Err(Errno::from_raw_os_error(errno())) } else { Ok(result) }
}

/// Sets errno, and returns C's value for failure.
pub fn fail<T: Returned>(errno: Errno) -> T {
    // SAFETY: as above.
    unsafe { *errno_place() = errno.raw_os_error() };
    T::FAILED
}

/// The result of a function that the C library lacks.
pub fn missing<T: Returned>() -> T {
    fail(Errno::NOSYS)
}

/// Makes a system call in place of a function that the C library lacks.
///
/// # Safety
/// As for that call.
#[cold]
#[inline(never)]
pub unsafe fn ask_kernel<const N: usize>(number: libc::c_long, arguments: [usize; N]) -> isize {
    // SAFETY: as above.
    unsafe { filter::sys::kernel::call(number, arguments) }.map_or_else(fail, |result| result as isize)
}

/// Turns a `Result` into C's. Success leaves errno as it was, even if a C library call has failed on the way.
#[inline]
pub fn answer<T: Returned>(work: impl FnOnce() -> Result<T>) -> T {
    keeping_errno(work).unwrap_or_else(fail)
}

/// Makes a call whose path has to be a folder.
///
/// # Safety
/// As for [`path_at`].
#[inline]
pub unsafe fn on_folder<T: Returned>(at: c_int, path: *const c_char, call: impl FnOnce() -> T) -> T {
    // SAFETY: as above.
    let given = || unsafe { path_at(at, path) };
    match check(call()) {
        Err(errno) if errno != Errno::FAULT && concerns::failure(given(), errno) => {
            fail(true_error_for_folder(given(), errno))
        }
        result => result.unwrap_or(T::FAILED),
    }
}

/// Like [`answer`], for a function that returns 0 on success.
#[inline]
pub fn status(work: impl FnOnce() -> Result<()>) -> c_int {
    answer(|| work().map(|()| 0))
}

/// Runs `work`, and leaves errno as it was.
#[inline]
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let place = errno_place();
    // SAFETY: as above.
    unsafe {
        let before = *place;
        let result = work();
        *place = before;
        result
    }
}

/// # Safety
/// The program has passed this number to a hook.
#[inline]
pub unsafe fn fd(number: c_int) -> Descriptor {
    // SAFETY: as above.
    unsafe { Descriptor::new(number) }
}

/// # Safety
/// `result` is that of a call that opens a file, and the program has not seen it.
#[inline]
pub unsafe fn opened(result: c_int) -> Result<OwnedFd> {
    // SAFETY: as above.
    check(result).map(|number| unsafe { OwnedFd::from_raw_fd(number) })
}

/// A C string, unless it is null.
///
/// # Safety
/// `text` is null or a C string that outlives the result.
#[inline]
pub unsafe fn string<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: as above.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// A descriptor for the filter's own system calls. A negative one makes them fail, unless it is `AT_FDCWD`.
///
/// # Safety
/// As for [`fd`].
#[inline]
pub unsafe fn borrowed<'a>(number: c_int) -> BorrowedFd<'a> {
    // SAFETY: as above.
    if number < 0 && number != libc::AT_FDCWD { rustix::fs::ABS } else { unsafe { BorrowedFd::borrow_raw(number) } }
}

/// The path of an `*at` call. A null path counts as empty: both mean `at` itself, or else the C library's call fails.
///
/// # Safety
/// As for [`string`] and [`fd`].
#[inline]
pub unsafe fn path_at<'a>(at: c_int, path: *const c_char) -> PathAt<'a> {
    // SAFETY: as above.
    unsafe { PathAt { at: borrowed(at), path: string(path).unwrap_or_default() } }
}

/// Makes a call on a descriptor, after any move of its file has ended.
///
/// # Safety
/// As for [`fd`].
#[inline]
pub unsafe fn gated<T>(number: c_int, native: impl FnOnce() -> T) -> T {
    // SAFETY: as above.
    if filter::has_records() { spill::calls::pass(unsafe { fd(number) }, native) } else { native() }
}

/// If the call `concerns_us`, `engine` makes it. Otherwise the C library does, and `engine` is given the error
/// afterwards if that `is_doubtful`.
#[inline]
pub fn filtered<T: Copy>(
    concerns_us: bool,
    is_doubtful: impl FnOnce(Errno) -> bool,
    native: impl Fn() -> Result<T>,
    engine: impl FnOnce(&dyn Fn() -> Result<T>) -> Result<T>,
) -> Result<T> {
    match (!concerns_us).then(&native) {
        Some(Err(errno)) if is_doubtful(errno) => engine(&|| Err(errno)),
        Some(result) => result,
        None => engine(&native),
    }
}
