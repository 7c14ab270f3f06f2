//! The operating system. All of the crate's `unsafe` is in this layer.

mod clock;
mod clone;
mod closer;
mod descriptors;
mod environment;
mod errno;
mod files;
mod identity;
mod kernel;
mod locks;
mod mapping;
mod memory;
mod origin;
mod random;
mod reading;
mod signals;
mod socket;
mod spawn;
pub mod termination;
pub mod text;

pub use clock::*;
pub use closer::*;
pub use descriptors::*;
pub use environment::*;
pub use errno::*;
pub use files::*;
pub use identity::*;
pub use locks::*;
pub use mapping::*;
pub use memory::*;
pub use origin::*;
pub use random::*;
pub use reading::*;
pub use signals::*;
pub use socket::*;
pub use spawn::*;
