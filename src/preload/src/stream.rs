//! `fopen` and the other calls that give a stream its descriptor, or close that.

use crate::convert::{answer, borrowed, check, fd, keeping_errno, opened, path_at, string};
use crate::open::open_plainly;
use core::ffi::{CStr, c_char, c_int};
use filter::Result;
use filter::concerns;
use filter::fork_tracking::SequenceNumber;
use filter::path::PathAt;
use libc::{AT_FDCWD, FILE};
use rustix::fs::OFlags;
use spill::calls::{Descriptor, stream as logic};

hooks! {
    fn [fopen, fopen64](path: *const c_char, mode: *const c_char) -> *mut FILE => |same, _| answer(|| {
            let (given, mode) = (path_at(AT_FDCWD, path), string(mode).unwrap_or_default());
            let native_open = |flags: OFlags| opened(open_plainly(path, flags.bits() as c_int, 0o666));
            let Some(flags) = concerns::flags_of_mode(mode.to_bytes()) else { return check(same()) };
            let tried = match (!concerns::open(given, flags)).then(|| (SequenceNumber::now(), check(same()))) {
                Some((_, Ok(it))) if !concerns::opened(given, flags, borrowed(libc::fileno(it))) => return Ok(it),
                Some((_, Err(errno))) if !concerns::failure(given, errno) => return Err(errno),
                tried => tried.map(|(began, result)| (began, result.map(Open))),
            };
            logic::fopen((given, mode, flags), tried, &|| check(same()).map(Open), &native_open).map(|stream| stream.0)
        });
    fn [freopen, freopen64](path: *const c_char, mode: *const c_char, stream: *mut FILE) -> *mut FILE
        => |_, with| answer(|| {
            let (given, mode) = (string(path).map(PathAt::new), string(mode).unwrap_or_default());
            let native = |path: Option<&CStr>, mode: &CStr| {
                check(with(path.map_or(core::ptr::null(), CStr::as_ptr), mode.as_ptr(), stream)).map(Open)
            };
            let native_open = |flags: OFlags| opened(open_plainly(path, flags.bits() as c_int, 0o666));
            let close = |ours: Descriptor| _ = crate::descriptor::close(ours.number());
            logic::freopen((given, mode, descriptor_of(stream)), &native, &native_open, &close).map(|stream| stream.0)
        });
    fn [fdopen](file: c_int, mode: *const c_char) -> *mut FILE => |same, _| {
        crate::descriptor::note_use_by_libc(file);
        same()
    };
    fn [fclose](stream: *mut FILE) -> c_int => |same, _| match filter::has_records() {
        true => logic::fclose(descriptor_of(stream), || libc::ferror(stream) != 0, same),
        false => same(),
    };
}

/// A stream that has just been opened. Nothing else knows of it.
struct Open(*mut FILE);

/// -1 for a stream that has no descriptor.
unsafe fn descriptor_of(stream: *mut FILE) -> Descriptor {
    // SAFETY: the caller passed a stream.
    unsafe { fd(if stream.is_null() { -1 } else { keeping_errno(|| libc::fileno(stream)) }) }
}

impl logic::Stream for Open {
    fn over(file: Descriptor, mode: &CStr) -> Result<Self> {
        // SAFETY: the mode is a C string, and the program has not seen the descriptor.
        unsafe {
            check(fdopen(file.number(), mode.as_ptr()))
                .map(Self)
                .inspect_err(|_| _ = crate::descriptor::close(file.number()))
        }
    }

    fn descriptor(&self) -> Descriptor {
        // SAFETY: it is open.
        unsafe { descriptor_of(self.0) }
    }

    fn close(self) {
        // SAFETY: as above.
        unsafe { fclose(self.0) };
    }
}
