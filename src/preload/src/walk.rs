//! `nftw` and `ftw`.

use crate::convert::string;
use core::ffi::{CStr, c_char, c_int};
use filter::path::PathAt;
use filter::{concerns, links};
use rustix::fs::{CWD, Stat};
use spill::calls::walk as logic;

const FTW_CHDIR: c_int = 4;

/// `ftw`'s function lacks the last argument, which on both processors does no harm. It points to
/// `struct FTW`, whose first field is where the last part of the path starts.
type Visitor = unsafe extern "C" fn(*const c_char, *const Stat, c_int, *const c_int) -> c_int;

hooks! {
    fn [nftw, nftw64](path: *const c_char, visitor: Visitor, descriptors: c_int, flags: c_int) -> c_int => |_, with| {
            // musl ignores the flag.
            let enters_folders = flags & FTW_CHDIR != 0 && !filter::sys::loader::is_musl();
            let ours = if enters_folders { visit::<true> } else { visit::<false> };
            walk(path, visitor, ours, |visitor| with(path, visitor, descriptors, flags))
        };
    fn [ftw, ftw64](path: *const c_char, visitor: Visitor, descriptors: c_int) -> c_int
        => |_, with| walk(path, visitor, visit::<false>, |visitor| with(path, visitor, descriptors));
}

unsafe fn walk(path: *const c_char, theirs: Visitor, ours: Visitor, next: impl Fn(Visitor) -> c_int) -> c_int {
    // SAFETY: the caller passed a path.
    let (root, thread) = unsafe { (string(path).unwrap_or_default(), libc::pthread_self() as usize) };
    if !concerns::is_on_shm_device(CWD, root) && !links::may_be_ours(PathAt::new(root)) {
        return next(theirs);
    }
    logic::walk(root, thread, theirs as usize, |is_ours| next(if is_ours { ours } else { theirs }))
}

unsafe extern "C" fn visit<const IS_IN_FOLDER: bool>(
    path: *const c_char,
    about: *const Stat,
    kind: c_int,
    place: *const c_int,
) -> c_int {
    // The kind of a plain file.
    let ftw_f = c_int::from(filter::sys::loader::is_musl());
    // SAFETY: glibc passes valid arguments, and we get back the function that `walk` gave.
    unsafe {
        let reachable = CStr::from_ptr(if IS_IN_FOLDER { path.add(*place as usize) } else { path });
        logic::visit(libc::pthread_self() as usize, CStr::from_ptr(path), reachable, |visitor, file| {
            let visitor = core::mem::transmute::<usize, Visitor>(visitor);
            file.map_or_else(|| visitor(path, about, kind, place), |file| visitor(path, file, ftw_f, place))
        })
    }
}
