//! `readlink` and `realpath`.

use crate::convert::{answer, check, fail, keeping_errno, path_at, string};
use core::ffi::{CStr, c_char, c_int};
use core::ptr::null_mut;
use filter::Errno;
use filter::{concerns, links, path_filter};
use libc::AT_FDCWD;
use spill::calls::links as logic;

type Path = *const c_char;

hooks! {
    fn [readlink](path: Path, out: *mut u8, size: usize) -> isize => |same, _| reading(AT_FDCWD, path, out, size, &same);
    fn [readlinkat](at: c_int, path: Path, out: *mut u8, size: usize) -> isize
        => |same, _| reading(at, path, out, size, &same);
    // _FORTIFY_SOURCE's spellings, which also get the size of the buffer.
    fn [__readlink_chk](path: Path, out: *mut u8, size: usize, room: usize) -> isize,
        or raw!(SYS_readlinkat, AT_FDCWD, path, out, size.min(room))
        => |same, _| reading(AT_FDCWD, path, out, size, &same);
    fn [__readlinkat_chk](at: c_int, path: Path, out: *mut u8, size: usize, room: usize) -> isize,
        or raw!(SYS_readlinkat, at, path, out, size.min(room))
        => |same, _| reading(at, path, out, size, &same);

    fn [realpath](path: Path, out: *mut c_char) -> *mut c_char => |_, with| resolve(path, out, &|path| with(path, out));
    fn [__realpath_chk](path: Path, out: *mut c_char, room: usize) -> *mut c_char
        => |_, with| resolve(path, out, &|path| with(path, out, room));
    fn [canonicalize_file_name](path: Path) -> *mut c_char => |_, with| resolve(path, null_mut(), &with);
}

#[inline(never)]
unsafe fn reading(at: c_int, path: Path, out: *mut u8, size: usize, native: &dyn Fn() -> isize) -> isize {
    let overwrites_path = path.addr().wrapping_sub(out.addr()) < size;
    // SAFETY: the caller passed a path, and the call writes as many bytes as it returns.
    answer(|| unsafe {
        let native = || check(native()).map(|len| core::slice::from_raw_parts(out, len as usize));
        let given = path_at(at, path);
        if path_filter::may_lead_to_shm(given) || overwrites_path && links::may_be_ours(given) {
            return logic::readlink(given, size, overwrites_path, &native);
        }
        let text = native();
        let is_doubtful = match text {
            // The path is no longer there to be examined.
            Ok(_) if overwrites_path => false,
            Ok(text) if text.len() == size => text.starts_with(b"/") && links::may_be_ours(given),
            Ok(text) => links::looks_like_ours(text),
            Err(errno) => concerns::failure(given, errno),
        };
        if is_doubtful { logic::readlink(given, size, false, &|| text) } else { text.map(|text| text.len() as isize) }
    })
}

/// `next` resolves a path into `out`, or into new memory if that is null.
#[inline(never)]
unsafe fn resolve(path: Path, out: *mut c_char, next: &dyn Fn(Path) -> *mut c_char) -> *mut c_char {
    // Check for our links first: glibc before 2.33 takes 4 KiB of stack for each link, and a memfd is four links away.
    // SAFETY: the path is a C string, and `next` returns one.
    let corrected = unsafe {
        let finish =
            |folder: &CStr, last: &[u8]| spill::sys::append_to_resolved(next(folder.as_ptr()), out.is_null(), last);
        string(path)
            .filter(|_| links::may_lead_to_ours(path_at(AT_FDCWD, path)))
            .and_then(|path| keeping_errno(|| logic::resolve(path, finish)))
    };
    corrected.map_or_else(|| next(path), |path| if path.is_null() { fail(Errno::NAMETOOLONG) } else { path })
}
