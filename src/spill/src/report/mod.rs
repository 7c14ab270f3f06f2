//! What people are told: the advice that is printed, and the answers to the `shmspill` command.

pub(crate) mod advice;
mod clean;
pub mod command;
mod inventory;
pub(crate) mod no_room;
mod occupants;
