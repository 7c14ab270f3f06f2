//! Memory of our own, which no allocator knows of.

use crate::Result;
use core::ffi::c_void;
use core::ops::{Deref, DerefMut};
use core::ptr::null_mut;
use rustix::mm::{self, MapFlags, ProtFlags};

/// A mapping that belongs to the library.
pub struct Mapping {
    start: *mut c_void,
    len: usize,
}

impl Mapping {
    /// `len` zeros, with this protection.
    pub fn anonymous(len: usize, protection: ProtFlags) -> Result<Self> {
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mm::mmap_anonymous(null_mut(), len, protection, MapFlags::PRIVATE | MapFlags::NORESERVE) }?;
        Ok(Self { start, len })
    }

    /// `len` zeros, readable and writable.
    pub fn scratch(len: usize) -> Result<Self> {
        Self::anonymous(len, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// The address at this offset.
    pub fn at(&self, offset: usize) -> *mut c_void {
        assert!(offset <= self.len);
        self.start.wrapping_byte_add(offset)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours.
        let _ = unsafe { mm::munmap(self.start, self.len) };
    }
}

/// A buffer that is too large for the stack.
pub struct Buffer(Mapping);

impl Buffer {
    /// `len` zeros.
    pub fn new(len: usize) -> Result<Self> {
        Mapping::scratch(len).map(Self)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is private, readable and writable, and lives as long as `self`.
        unsafe { core::slice::from_raw_parts(self.0.start.cast(), self.0.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { core::slice::from_raw_parts_mut(self.0.start.cast(), self.0.len) }
    }
}
