//! Text without the heap.

mod buffer;
mod display;
mod scan;

pub use buffer::text;
pub use buffer::{Path, Text};
pub use display::{Escaped, Size, Why};
pub use scan::{contains, number, split_once, split_path};
