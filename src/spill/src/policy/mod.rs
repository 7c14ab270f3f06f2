//! What spills, and when. Everything in this layer is a pure function.

pub mod askers;
pub mod families;
mod glob;
pub mod name_pattern;
pub mod placement;
pub mod relocation;
pub mod remedy;
pub mod room;
pub mod settings;
