//! Printing a user's bytes.

use core::fmt::{self, Display, Formatter, Write};

/// A user's bytes, printed so that they cannot end the line or drive a terminal.
pub struct Escaped<'a>(pub &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                if c.is_control() { c.escape_default().fmt(f)? } else { f.write_char(c)? }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}
