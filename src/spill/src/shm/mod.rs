//! `/dev/shm`, and what stands for spilled segments in it.

mod anchor;
pub mod descriptors;
mod link;
mod locate;
mod lock;
mod mode;
mod name;
mod open_file;
pub mod read_only;
pub mod room;
pub mod sparse;

pub use anchor::{Anchor, Exchange, Naming};
pub use link::{Found, Link, classify};
pub use locate::{InShm, ShmFolder, any_in_shm, is_shm_folder, locate, locate_folder};
pub use lock::{Lock, NotLocked};
pub use mode::Permissions;
pub use name::{HIDDEN, PATH, PREFIX, PathAt, identity, is_hidden, path_of_shm_open, stat, unlink_segment};
pub use open_file::{KernelPath, ShmFile, identify_file, is_open_with_locks, spilled, spilled_by_name};
