//! Pass-through hooks made with redhook, resolved at load, as carefully as it allows.

#![allow(missing_abi, static_mut_refs, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

use redhook::{hook, real};
use std::ffi::{c_char, c_int};

hook! {
    unsafe fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int => open_hook {
        real!(open)(path, flags, mode)
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = resolve;

extern "C" fn resolve() {
    let _ = real!(open);
}
