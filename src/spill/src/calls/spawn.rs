//! The calls that start a child.

pub use crate::shm::descriptors::births::{after, before};

use crate::shm::descriptors;
use crate::shm::descriptors::births::{self, ALL_DESCRIPTORS, SHELLS};

/// To be called in a child of `fork`.
pub extern "C" fn in_child() {
    births::in_child();
    super::wait::forget_role();
}

/// `posix_spawn` and `popen`.
pub fn spawn<T>(native: impl FnOnce() -> T) -> T {
    births::spawn(&ALL_DESCRIPTORS, native)
}

/// `system`.
pub fn system<T>(native: impl FnOnce() -> T) -> T {
    births::spawn(&SHELLS, native)
}

/// To be called before `vfork`. Returns whether the call has to be put between [`before`] and [`after`].
pub fn prepare_vfork() -> bool {
    // The parent has to be the first to ask.
    descriptors::is_own_process() && descriptors::any_ever()
}
