//! The `read` and `write` families, and their kin.

use crate::convert::{answer, check, fd};
use core::ffi::{c_int, c_uint, c_void};
use libc::off_t;
use spill::Errno;
use spill::calls::{bytes, pass};

/// A buffer, or an array of `struct iovec`.
type Data = *mut c_void;
/// Null means the descriptor's own.
type Offset = *mut u64;

hooks! {
    fn [read](from: c_int, to: Data, len: usize) -> isize => |same, _| pass(fd(from), same);
    fn [readv](from: c_int, to: Data, count: c_int) -> isize => |same, _| pass(fd(from), same);
    fn [pread, pread64](from: c_int, to: Data, len: usize, at: off_t) -> isize => |same, _| pass(fd(from), same);
    fn [preadv, preadv64](from: c_int, to: Data, count: c_int, at: off_t) -> isize => |same, _| pass(fd(from), same);
    fn [preadv2, preadv64v2](from: c_int, to: Data, count: c_int, at: off_t, flags: c_int) -> isize,
        or raw!(SYS_preadv2, from, to, count, at, 0, flags)
        => |same, _| pass(fd(from), same);
    // _FORTIFY_SOURCE's spellings, which also get the size of the buffer.
    fn [__read_chk](from: c_int, to: Data, len: usize, room: usize) -> isize,
        or raw!(SYS_read, from, to, len.min(room))
        => |same, _| pass(fd(from), same);
    fn [__pread_chk, __pread64_chk](from: c_int, to: Data, len: usize, at: off_t, room: usize) -> isize,
        or raw!(SYS_pread64, from, to, len.min(room), at)
        => |same, _| pass(fd(from), same);
    fn [lseek, lseek64](file: c_int, offset: off_t, whence: c_int) -> off_t => |same, _| pass(fd(file), same);

    fn [write](to: c_int, from: Data, len: usize) -> isize => |same, _| writing(to, Some(len), same);
    fn [writev](to: c_int, from: Data, count: c_int) -> isize => |same, _| writing(to, None, same);
    fn [pwrite, pwrite64](to: c_int, from: Data, len: usize, at: off_t) -> isize
        => |same, _| writing(to, Some(len), same);
    fn [pwritev, pwritev64](to: c_int, from: Data, count: c_int, at: off_t) -> isize
        => |same, _| writing(to, None, same);
    fn [pwritev2, pwritev64v2](to: c_int, from: Data, count: c_int, at: off_t, flags: c_int) -> isize,
        or raw!(SYS_pwritev2, to, from, count, at, 0, flags)
        => |same, _| writing(to, None, same);
    fn [backtrace_symbols_fd](frames: Data, count: c_int, to: c_int) -> () => |same, _| pass(fd(to), same);

    fn [sendfile, sendfile64](to: c_int, from: c_int, at: *mut off_t, len: usize) -> isize
        => |same, _| bytes::transfer(fd(from), fd(to), || check(same())).unwrap_or(-1);
    fn [splice](from: c_int, from_at: Offset, to: c_int, to_at: Offset, len: usize, flags: c_uint) -> isize
        => |same, _| bytes::transfer(fd(from), fd(to), || check(same())).unwrap_or(-1);
    fn [copy_file_range](from: c_int, from_at: Offset, to: c_int, to_at: Offset, len: usize, flags: c_uint) -> isize,
        or raw!(SYS_copy_file_range, from, from_at, to, to_at, len, flags)
        => |same, _| answer(|| match bytes::transfer(fd(from), fd(to), || check(same())) {
            Err(Errno::XDEV) => {
                let mut offsets = [from_at, to_at].map(|at| at.as_ref().copied());
                let [from_offset, to_offset] = offsets.each_mut().map(Option::as_mut);
                let copied = bytes::copy_range((fd(from), from_offset), (fd(to), to_offset), len);
                for (at, offset) in [from_at, to_at].into_iter().zip(offsets) {
                    offset.inspect(|&offset| *at = offset);
                }
                copied
            }
            other => other,
        });
}

#[inline]
unsafe fn writing(to: c_int, len: Option<usize>, native: impl FnOnce() -> isize) -> isize {
    // SAFETY: the caller passed a descriptor.
    bytes::write(unsafe { fd(to) }, len, || check(native())).unwrap_or(-1)
}
