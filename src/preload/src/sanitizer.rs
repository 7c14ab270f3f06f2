//! Lets programs that were built with AddressSanitizer start.

use core::ffi::c_char;

/// The sanitizer refuses to run unless it is the first library, in case an earlier one replaces `malloc`. shmspill does
/// not, so the check is turned off. `ASAN_OPTIONS` can still override this.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
