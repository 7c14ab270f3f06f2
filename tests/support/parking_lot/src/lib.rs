//! A pass-through hook that keeps a table under a parking_lot mutex, and holds it as briefly as it can.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};

static PATHS: Mutex<BTreeMap<c_int, CString>> = Mutex::new(BTreeMap::new());

/// Opens `path`, and remembers which descriptor it got.
///
/// # Safety
/// `path` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: the caller passes a C string.
    let (fd, path) = unsafe { (libc::openat(libc::AT_FDCWD, path, flags, mode), CStr::from_ptr(path)) };
    PATHS.lock().insert(fd, path.to_owned());
    fd
}
