//! What each hooked call does: one file for each family of calls.
//!
//! `native` is always the call as glibc would have made it. It may be a cancellation point, so nothing that
//! needs dropping is alive across it. Nothing else here changes errno.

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
pub mod opened_file;
mod opening;
mod resolving;
pub mod semaphore;
pub mod size;
pub mod space;
mod stand_in;
pub mod stat;
pub mod stream;
pub mod temporary;
pub mod walk;

pub use crate::shm::descriptors::pass;
pub use crate::sys::Descriptor;
