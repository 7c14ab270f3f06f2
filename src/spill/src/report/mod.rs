//! The lines that the library prints when something fails.

pub mod advice;
pub mod no_room;
mod occupants;
