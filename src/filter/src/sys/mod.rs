//! The operating system, reached directly and not through the hooks. All of the crate's `unsafe` is here.

mod clock;
mod environment;
mod files;
pub mod kernel;
pub mod loader;
mod long_path;
mod mapping;
mod process;
mod reading;
pub mod text;

pub use clock::*;
pub use environment::*;
pub use files::*;
pub use long_path::*;
pub use mapping::*;
pub use process::*;
pub use reading::*;
