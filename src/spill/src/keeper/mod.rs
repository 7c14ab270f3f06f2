//! Finding, starting and talking to keepers: the processes that hold named memfds. `src/keeper` is their own side.

mod choice;
pub mod client;
pub mod current_link;
pub mod dead_names;
pub mod folder;
mod no_answer;
mod obstacle;
pub mod protocol;
pub mod spawn;
pub mod step_end;
mod wait;

pub use choice::is_in_this_container;
pub use filter::wait::KEEPER_NAME as NAME;
pub use folder::KeeperDir;
pub use no_answer::NoAnswer;
pub use obstacle::Obstacle;
pub use protocol::{Message, Verb};
