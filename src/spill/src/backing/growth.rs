//! Making a segment larger, on whichever medium it is.

use super::{Medium, huge, memory_limit};
use crate::shm::room;
use crate::{Errno, Result, sys};
use rustix::fd::BorrowedFd;
use rustix::fs::{self, Stat};

/// A range of bytes that a segment is to have.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    /// The first byte.
    start: u64,
    /// One past the last byte. It is never below `start`.
    end: u64,
}

/// Why a range was not allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotAllocated {
    /// The file system is too small.
    NoRoom,
    /// The memory is too small, or its limit is.
    NoMemory,
    /// A system call has failed for another reason.
    System(Errno),
}

/// For the errors of `fallocate`.
impl From<Errno> for NotAllocated {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::NOSPC => Self::NoRoom,
            Errno::NOMEM => Self::NoMemory,
            _ => Self::System(errno),
        }
    }
}

impl Growth {
    /// The bytes from `start` up to `end`. There are none if `end` is the lower.
    pub fn new(start: u64, end: u64) -> Self {
        Self { start: start.min(end), end }
    }

    /// One past the last byte.
    pub fn end(self) -> u64 {
        self.end
    }

    /// Allocates the range in a spilled segment.
    pub fn allocate(self, fd: BorrowedFd, file: &Stat, medium: Medium) -> Result<(), NotAllocated> {
        if !self.fits(fd, file, medium)? {
            return Err(NotAllocated::NoRoom);
        }
        if let Medium::Hugetlbfs { page } = medium {
            // hugetlbfs refuses a size that is not a multiple of its page size.
            return Ok(sys::allocate(fd, self.start, self.end.next_multiple_of(page))?);
        }
        let _lock = memory_limit::admit(self.surely_missing(file)).or(Err(NotAllocated::NoMemory))?;
        self.allocate_unchecked(fd, file)
    }

    /// Allocates the range, in huge pages where it can. Like the program's own call, it heeds no memory limit.
    pub fn allocate_unchecked(self, fd: BorrowedFd, file: &Stat) -> Result<(), NotAllocated> {
        // Collapsing pages that are already in use would only copy them. A file with just a header or a last byte
        // counts as unused.
        let is_unused = sys::allocated(file) <= 64 << 10;
        let fresh_from = if is_unused { self.start } else { self.start.max(file.st_size as u64) };
        // An allocation that is going to fail must leave neither pages nor a size behind.
        if huge::can_fill(fresh_from, self.end) && self.missing(file) <= room::of(&fs::fstatfs(fd)?).free {
            // Unlike `ftruncate`, this cannot shrink a file that another process has grown meanwhile.
            sys::allocate(fd, self.end - 1, self.end)?;
            huge::fill(fd, fresh_from, self.end);
        }
        Ok(sys::allocate(fd, self.start, self.end)?)
    }

    /// Whether a spilled segment's medium has room for the range.
    pub fn fits(self, fd: BorrowedFd, file: &Stat, medium: Medium) -> Result<bool> {
        let missing = self.surely_missing(file);
        Ok(medium == Medium::Memfd || missing == 0 || missing <= room::of(&fs::fstatfs(fd)?).free)
    }

    /// At most this many bytes of the range have yet to be allocated. The kernel does not say where in a file its
    /// allocated pages are, so all of its holes are taken to lie in the range.
    pub fn missing(self, file: &Stat) -> u64 {
        let holes = self.end.max(file.st_size as u64).saturating_sub(sys::allocated(file));
        holes.min(self.end - self.start).max(self.surely_missing(file))
    }

    /// At least this many bytes of the range have yet to be allocated. A call may be refused only on this figure.
    pub fn surely_missing(self, file: &Stat) -> u64 {
        let holes = (self.end - self.start).saturating_sub(sys::allocated(file));
        let is_preallocated = sys::allocated(file) > (file.st_size as u64).next_multiple_of(sys::page_size() as u64);
        if is_preallocated { holes } else { holes.max(self.end.saturating_sub(self.start.max(file.st_size as u64))) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn missing(start: u64, end: u64, size: u64, allocated: u64) -> u64 {
        let mut file = fs::stat(c"/").unwrap();
        (file.st_size, file.st_blocks) = (size as _, (allocated / 512) as _);
        Growth { start, end }.missing(&file)
    }

    #[test]
    fn an_empty_file_lacks_the_whole_range() {
        assert_eq!(missing(MIB, 5 * MIB, 0, 0), 4 * MIB);
    }

    #[test]
    fn what_is_allocated_is_not_counted_again() {
        assert_eq!(missing(0, 8 * MIB, 8 * MIB, 8 * MIB), 0);
        assert_eq!(missing(0, 8 * MIB, 8 * MIB, 3 * MIB), 5 * MIB);
    }

    #[test]
    fn a_range_past_the_end_is_missing_however_much_lies_before_it() {
        assert_eq!(missing(8 * MIB, 10 * MIB, 8 * MIB, 8 * MIB), 2 * MIB);
    }

    #[test]
    fn pages_before_the_range_do_not_count_for_it() {
        assert_eq!(missing(24 * MIB, 40 * MIB, 40 * MIB, 24 * MIB), 16 * MIB);
    }

    #[test]
    fn blocks_allocated_past_the_end_may_cover_the_range() {
        assert_eq!(missing(0, 4 * MIB, 0, 4 * MIB), 0);
    }
}
