//! The result that `realpath` gives to a program.

use core::ffi::c_char;
use core::ptr::null_mut;
use libc::PATH_MAX;

/// Adds a last part to a resolved folder, which is on the heap or in a buffer of `PATH_MAX` bytes.
///
/// # Safety
/// `folder` is null, or what `realpath` has just returned.
pub unsafe fn append_to_resolved(folder: *mut c_char, is_on_heap: bool, last: &[u8]) -> *mut c_char {
    // SAFETY: `folder` is null or a C string, and the result has room for `size` bytes.
    unsafe {
        if folder.is_null() {
            return null_mut();
        }
        let len = libc::strlen(folder);
        let size = len + 1 + last.len() + 1;
        let whole: *mut u8 = if is_on_heap { libc::realloc(folder.cast(), size).cast() } else { folder.cast() };
        if whole.is_null() || !is_on_heap && size > PATH_MAX as usize {
            return null_mut();
        }
        *whole.add(len) = b'/';
        whole.add(len + 1).copy_from_nonoverlapping(last.as_ptr(), last.len());
        *whole.add(size - 1) = 0;
        whole.cast()
    }
}
