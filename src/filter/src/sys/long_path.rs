//! Paths of any length. A thread's stack may have no room for one, so they get a page of their own.

use super::Buffer;
use super::text::Text;
use crate::{Errno, Result};
use core::ffi::CStr;
use rustix::fd::AsFd;

const PATH_MAX: usize = 4096;

/// A path, and its length.
pub struct LongPath(Buffer, usize);

impl LongPath {
    /// The parts, one after the other.
    pub fn of(parts: &[&[u8]]) -> Result<Self> {
        let (mut buffer, mut len) = (Buffer::new(PATH_MAX)?, 0);
        for part in parts {
            buffer[..PATH_MAX - 1].get_mut(len..len + part.len()).ok_or(Errno::NAMETOOLONG)?.copy_from_slice(part);
            len += part.len();
        }
        Ok(Self(buffer, len))
    }

    /// A symbolic link's text.
    pub fn read_link(at: impl AsFd, path: &CStr) -> Result<Self> {
        let mut buffer = Buffer::new(PATH_MAX)?;
        rustix::fs::readlinkat_raw(at, path, &mut buffer[..PATH_MAX - 1]).map(|len| Self(buffer, len))
    }

    /// The path, without its NUL.
    pub fn bytes(&self) -> &[u8] {
        &self.0[..self.1]
    }

    /// The path, for a system call.
    pub fn c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

/// Calls `work` with the parts joined, on the stack if they are short.
pub fn with_path<T>(parts: &[&[u8]], work: impl FnOnce(&CStr) -> Result<T>) -> Result<T> {
    let mut short = Text::<128>::EMPTY;
    parts.iter().for_each(|part| short.push(part));
    let long = short.is_cut().then(|| LongPath::of(parts)).transpose()?;
    work(long.as_ref().map_or(short.c_str(), LongPath::c_str))
}

/// Whether `part` occurs in a path. Every `open` calls this, so it uses the C library's fast `strstr`.
#[inline]
pub fn mentions(path: &CStr, part: &CStr) -> bool {
    // SAFETY: both are C strings.
    !unsafe { libc::strstr(path.as_ptr(), part.as_ptr()) }.is_null()
}
