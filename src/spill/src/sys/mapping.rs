//! Mappings for huge pages, and for values that are never freed.

use super::Mapping;
use super::kernel::system_call;
use crate::Result;
use core::ffi::c_int;
use rustix::fd::BorrowedFd;
use rustix::mm::{self, MapFlags, ProtFlags};

/// The size of a transparent huge page where small ones have 4 KiB.
pub const HUGE_PAGE: usize = 2 << 20;
const MADV_COLLAPSE: c_int = 25;

/// Address space that starts on a huge page boundary.
pub struct Aligned {
    reserved: Mapping,
    skip: usize,
    len: usize,
}

impl Aligned {
    /// Reserves `len` bytes, with no memory behind them.
    pub fn reserve(len: usize) -> Result<Self> {
        let reserved = Mapping::anonymous(len.saturating_add(HUGE_PAGE), ProtFlags::empty())?;
        let skip = reserved.at(0).addr().next_multiple_of(HUGE_PAGE) - reserved.at(0).addr();
        Ok(Self { reserved, skip, len })
    }

    /// Where the space starts.
    pub fn address(&self) -> usize {
        self.reserved.at(self.skip).addr()
    }

    /// Maps a file into this space, from `offset` on.
    pub fn map(&self, fd: BorrowedFd, offset: u64) -> Result<()> {
        let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: it replaces only part of our own reservation.
        unsafe { mm::mmap(self.reserved.at(self.skip), self.len, protection, flags, fd, offset) }.map(drop)
    }

    /// Makes the page at `offset` exist, without writing to it and with no risk of SIGBUS.
    pub fn populate(&self, offset: usize) -> Result<()> {
        self.advise(offset, super::page_size(), libc::MADV_POPULATE_READ)
    }

    /// Gathers a range into huge pages, contents intact.
    pub fn collapse(&self, offset: usize, len: usize) -> Result<()> {
        self.advise(offset, len, MADV_COLLAPSE)
    }

    fn advise(&self, offset: usize, len: usize, advice: c_int) -> Result<()> {
        assert!(offset + len <= self.len);
        // SAFETY: the range is ours, and neither advice changes its contents.
        unsafe { system_call!(SYS_madvise, self.reserved.at(self.skip + offset), len, advice) }.map(drop)
    }
}

/// Values that last as long as the process, in memory that no allocator knows of. They are made one by one,
/// so that the array never lies on the stack.
pub fn leak<T, const N: usize>(make: impl Fn() -> T) -> Result<&'static mut [T; N]> {
    const { assert!(align_of::<T>() <= 4096) };
    let place = core::mem::ManuallyDrop::new(Mapping::scratch(size_of::<[T; N]>())?).at(0).cast::<T>();
    // SAFETY: the mapping is large enough, page-aligned, unshared and never unmapped.
    unsafe {
        (0..N).for_each(|at| place.add(at).write(make()));
        Ok(&mut *place.cast())
    }
}
