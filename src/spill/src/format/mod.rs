//! The stored formats, version 1: where links point, and what spill files and memfds are called.
//!
//! Running jobs and surviving mounts hold these, so later releases must go on reading them.
//! Numbers are hexadecimal, but for the pid in a `/proc` path.

mod hash;
mod names;
mod target;
#[cfg(test)]
mod tests;
mod usage;

pub use crate::sys::text::without_deleted;
pub use hash::Hash;
pub use names::{KeeperId, MemfdId, MemfdName, SpillFileName, Spilled, inode_number};
pub use target::Target;
pub use usage::Usage;
