//! What spills, and when. Everything in this layer is a pure function.

pub mod families;
mod glob;
pub mod name_pattern;
pub mod placement;
pub mod relocation;
pub mod remedy;
pub mod room;
pub mod settings;
pub mod statfs_callers;
