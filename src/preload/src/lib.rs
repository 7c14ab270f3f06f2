//! `libshmspill.so`: the C entry points, which are in every process.
//!
//! Each asks `src/filter` whether its call could concern `/dev/shm`. If not, the call goes straight on to the C
//! library. If so, it goes to the engine, `src/spill`, which these files call `logic`. They also read and write the C
//! library's structures, so that the engine need not.
//!
//! Every entry point has the safety contract of the C function that it replaces.

#![cfg_attr(not(test), no_std)]
#![allow(clippy::missing_safety_doc)]

#[cfg(not(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("shmspill needs Linux and glibc, on x86-64 or aarch64");

mod convert;
#[macro_use]
mod next;
mod attributes;
mod bytes;
mod descriptor;
mod links;
mod list;
mod map;
mod names;
mod open;
#[cfg(not(test))]
mod runtime;
mod sanitizer;
mod semaphore;
mod size;
mod space;
mod spawn;
mod stat;
mod stream;
mod syscall;
mod variadic;
mod wait;
mod walk;

use core::ffi::c_int;
use filter::sys::{self, VariableList, loader};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, usize, VariableList) = at_load;

/// Marks a copy of this library, so that a later copy in the same process leaves the work to it. The address that it
/// gives differs between copies.
#[unsafe(no_mangle)]
pub extern "C" fn shmspill_copy() -> usize {
    (&raw const CONSTRUCTOR).addr()
}

/// Runs in every process. It touches no file.
unsafe extern "C" fn at_load(_: c_int, _: usize, first_environment: VariableList) {
    loader::count_objects();
    // SAFETY: glibc passes the list that the process started with, which no `setenv` frees. musl passes nothing.
    unsafe { sys::copy_environment(if loader::is_musl() { core::ptr::null() } else { first_environment }) };
    // A process may have one copy from `/etc/ld.so.preload`, and another from `LD_PRELOAD`.
    if loader::is_defined_earlier(b"shmspill_copy") {
        sys::step_aside();
    }
    convert::keeping_errno(spawn::watch_forks);
    if sys::variables().next().is_some() {
        act_on_variables();
    }
}

#[cold]
#[inline(never)]
fn act_on_variables() {
    filter::check_settings();
    if !sys::variable(c"_SHMSPILL_KEEPER").is_empty() {
        // SAFETY: the program has yet to start. A copy in `/etc/ld.so.preload` is loaded into a keeper's process too.
        unsafe { keeper::take_over_if_asked() };
    }
    if !sys::variable(c"SLURM_TASK_PID").is_empty() {
        convert::keeping_errno(spill::keeper::step_end::prepare);
    }
}
