//! This process's settings, and its log.

pub(crate) mod log;
pub mod settings;
