//! A string of fixed capacity.

use super::Escaped;
use core::ffi::CStr;
use core::fmt::{self, Display, Formatter, Write};

/// Up to `N - 1` bytes and a NUL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text<const N: usize> {
    bytes: [u8; N],
    len: usize,
    cut: bool,
}

/// Room for `/dev/shm/` and the longest file name.
pub type Path = Text<288>;

/// `format!` for a [`Text`].
#[macro_export]
macro_rules! text {
    ($($format:tt)*) => { $crate::sys::text::Text::format(format_args!($($format)*)) };
}
pub use text;

impl<const N: usize> Text<N> {
    /// No text.
    pub const EMPTY: Self = Self { bytes: [0; N], len: 0, cut: false };

    /// A copy of `bytes`, or of as many as fit.
    pub fn of(bytes: &[u8]) -> Self {
        let mut text = Self::EMPTY;
        text.push(bytes);
        text
    }

    /// What `fill` writes. It returns the length, and if that is all of the room, the text counts as cut.
    pub fn filled_by<E>(fill: impl FnOnce(&mut [u8]) -> Result<usize, E>) -> Result<Self, E> {
        let mut text = Self::EMPTY;
        text.len = fill(&mut text.bytes[..N - 1])?;
        text.cut = text.len == N - 1;
        Ok(text)
    }

    /// What the `text!` macro calls.
    pub fn format(arguments: fmt::Arguments) -> Self {
        let mut text = Self::EMPTY;
        text.append(arguments);
        text
    }

    /// Adds `bytes`, or as many as fit.
    pub fn push(&mut self, bytes: &[u8]) {
        let fits = bytes.len().min(N - 1 - self.len);
        self.bytes[self.len..][..fits].copy_from_slice(&bytes[..fits]);
        self.len += fits;
        self.cut |= fits < bytes.len();
    }

    /// Adds formatted text, or as much as fits.
    pub fn append(&mut self, arguments: fmt::Arguments) {
        self.cut |= self.write_fmt(arguments).is_err();
    }

    /// The text, without its NUL.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Whether anything did not fit.
    pub fn is_cut(&self) -> bool {
        self.cut
    }

    /// Empty if the text did not fit: half a path could name some other file.
    pub fn c_str(&self) -> &CStr {
        if self.cut { c"" } else { CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default() }
    }
}

impl<const N: usize> Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

impl<const N: usize> Display for Text<N> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Escaped(self.bytes()).fmt(f)?;
        if self.cut { f.write_str("...") } else { Ok(()) }
    }
}
