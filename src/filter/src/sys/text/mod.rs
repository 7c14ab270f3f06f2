//! Text without the heap.

mod buffer;
mod escaped;
mod scan;

pub use buffer::{Path, Text, text};
pub use escaped::Escaped;
pub use scan::{contains, number, split_once, split_path};
