//! Printing what came from users and from the file system.

use anyhow::Result;
use spill::sys::text::Escaped;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

/// Escapes control characters, so that the text cannot end a line or send commands to a terminal.
pub fn shown(text: impl AsRef<OsStr>) -> String {
    Escaped(text.as_ref().as_bytes()).to_string()
}

/// Writes `value` to standard output.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// An errno as an error that prints its message.
pub fn io_error(errno: spill::Errno) -> std::io::Error {
    std::io::Error::from_raw_os_error(errno.raw_os_error())
}
