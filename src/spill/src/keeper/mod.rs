//! The keeper: a small process that holds named memfds, which would otherwise die with their last user.
//!
//! It is this same library, started by the first spill. It leaves when it has held nothing for a while.

mod choice;
pub mod client;
pub mod dead_names;
mod folder;
mod obstacle;
mod protocol;
mod server;
mod signpost;
mod spawn;
pub mod step_end;
mod wait;

pub use choice::is_in_this_container;
pub use folder::KeeperDir;
pub use obstacle::Obstacle;
pub use protocol::{Message, Verb};
pub use server::{NAME, take_over_if_asked};
