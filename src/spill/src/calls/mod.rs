//! What each hooked call does: one file for each family of calls.
//!
//! `native` is always the call as glibc would have made it. It may be a cancellation point, so nothing that
//! needs dropping is alive across it. Nothing else here changes errno.

mod adoption;
pub mod attributes;
pub mod bytes;
mod creation;
pub mod descriptor;
mod fitting;
pub mod links;
pub mod list;
pub mod map;
pub mod names;
pub mod open;
pub mod openat2;
mod opening;
pub mod semaphore;
pub mod size;
pub mod space;
pub mod spawn;
pub mod spelling;
mod stand_in;
pub mod stat;
pub mod stream;
pub mod temporary;
pub mod wait;
pub mod walk;

pub use crate::shm::Name;
pub use crate::shm::descriptors::{pass, pass_change};
pub use crate::sys::{Descriptor, VariableList, copy_environment, loader};

/// Called at load.
pub fn at_load() {
    loader::count_objects();
    // A process may have one copy from `/etc/ld.so.preload`, and another from `LD_PRELOAD`.
    if !loader::is_defined_earlier(b"shmspill_copy") {
        crate::keeper::step_end::prepare()
    } else {
        crate::sys::step_aside()
    }
    crate::process::settings::glance();
}
