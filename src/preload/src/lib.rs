//! `libshmspill.so`: the C entry points. Each converts its arguments, calls one function of the
//! `spill` crate and converts the result. A call that cannot concern us goes straight on to glibc.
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

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = at_load;

/// Gives an address that differs between copies of the library.
#[unsafe(no_mangle)]
pub extern "C" fn shmspill_copy() -> usize {
    (&raw const CONSTRUCTOR).addr()
}

/// A process may have one copy from `/etc/ld.so.preload`, and another from `LD_PRELOAD`.
fn is_first_copy() -> bool {
    // SAFETY: every copy defines the function as above.
    let first: Option<extern "C" fn() -> usize> = unsafe { core::mem::transmute(next::anywhere(c"shmspill_copy")) };
    first.is_none_or(|first| first() == (&raw const CONSTRUCTOR).addr())
}

/// Runs in every process, so it reads no setting, and outside Slurm makes no system call.
extern "C" fn at_load() {
    convert::keeping_errno(|| {
        spill::calls::at_load(is_first_copy());
        next::resolve(&[
            attributes::NEXT,
            bytes::NEXT,
            descriptor::NEXT,
            links::NEXT,
            list::NEXT,
            map::NEXT,
            names::NEXT,
            open::NEXT,
        ]);
        next::resolve(&[semaphore::NEXT, size::NEXT, space::NEXT, spawn::NEXT, stat::NEXT, stream::NEXT, walk::NEXT]);
        next::resolve(&[spawn::JUMPS, syscall::JUMPS, variadic::NEXT, variadic::JUMPS, wait::NEXT]);
        next::note_loaded();
        spawn::watch_forks();
    });
}
