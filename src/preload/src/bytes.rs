//! The `read` and `write` families, and their kin.

use crate::convert::{answer, borrowed, check, fd, gated};
use core::ffi::{c_int, c_uint, c_void};
use filter::Errno;
use filter::{concerns, has_records};
use libc::off_t;
use spill::calls::bytes;

/// A buffer, or an array of `struct iovec`.
type Data = *mut c_void;
/// A null pointer means the descriptor's own file offset.
type Offset = *mut u64;

hooks! {
    fn [read](from: c_int, to: Data, len: usize) -> isize => |same, _| gated(from, same);
    fn [readv](from: c_int, to: Data, count: c_int) -> isize => |same, _| gated(from, same);
    fn [pread, pread64](from: c_int, to: Data, len: usize, at: off_t) -> isize => |same, _| gated(from, same);
    fn [preadv, preadv64](from: c_int, to: Data, count: c_int, at: off_t) -> isize => |same, _| gated(from, same);
    fn [preadv2, preadv64v2](from: c_int, to: Data, count: c_int, at: off_t, flags: c_int) -> isize,
        or raw!(SYS_preadv2, from, to, count, at, 0, flags)
        => |same, _| gated(from, same);
    // _FORTIFY_SOURCE's spellings, which also get the size of the buffer.
    fn [__read_chk](from: c_int, to: Data, len: usize, room: usize) -> isize,
        or raw!(SYS_read, from, to, len.min(room))
        => |same, _| gated(from, same);
    fn [__pread_chk, __pread64_chk](from: c_int, to: Data, len: usize, at: off_t, room: usize) -> isize,
        or raw!(SYS_pread64, from, to, len.min(room), at)
        => |same, _| gated(from, same);
    fn [lseek, lseek64](file: c_int, offset: off_t, whence: c_int) -> off_t => |same, _| gated(file, same);

    fn [write](to: c_int, from: Data, len: usize) -> isize => |same, _| writing(to, Some(len), same);
    fn [writev](to: c_int, from: Data, count: c_int) -> isize => |same, _| writing(to, None, same);
    fn [pwrite, pwrite64](to: c_int, from: Data, len: usize, at: off_t) -> isize
        => |same, _| writing(to, Some(len), same);
    fn [pwritev, pwritev64](to: c_int, from: Data, count: c_int, at: off_t) -> isize
        => |same, _| writing(to, None, same);
    fn [pwritev2, pwritev64v2](to: c_int, from: Data, count: c_int, at: off_t, flags: c_int) -> isize,
        or raw!(SYS_pwritev2, to, from, count, at, 0, flags)
        => |same, _| writing(to, None, same);
    fn [backtrace_symbols_fd](frames: Data, count: c_int, to: c_int) -> () => |same, _| gated(to, same);

    fn [sendfile, sendfile64](to: c_int, from: c_int, at: *mut off_t, len: usize) -> isize
        => |same, _| gated(from, || writing(to, None, same));
    fn [splice](from: c_int, from_at: Offset, to: c_int, to_at: Offset, len: usize, flags: c_uint) -> isize
        => |same, _| gated(from, || writing(to, None, same));
    fn [copy_file_range](from: c_int, from_at: Offset, to: c_int, to_at: Offset, len: usize, flags: c_uint) -> isize,
        or raw!(SYS_copy_file_range, from, from_at, to, to_at, len, flags)
        => |same, _| answer(|| match check(gated(from, || writing(to, None, same))) {
            Err(Errno::XDEV) if [from, to].iter().any(|&file| concerns::may_have_spilled_at(borrowed(file), c"")) => {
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
unsafe fn writing(to: c_int, len: Option<usize>, native: impl Fn() -> isize) -> isize {
    // SAFETY: the caller passed a descriptor.
    let to = || unsafe { fd(to) };
    if has_records() {
        return bytes::write(to(), len, &mut || check(native())).unwrap_or(-1);
    }
    let written = native();
    // The descriptor may be an inherited one of a file in /dev/shm, which has no record.
    if check(written) == Err(Errno::NOSPC) {
        bytes::explain(to(), 0);
    }
    written
}
