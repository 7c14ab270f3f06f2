//! `mmap` and `munmap`. Allocators call these with their locks held.
//!
//! A mapping that is shared and writable is the last chance to move a segment. It is also the time to warn of an
//! ordinary file that has no room, since the program would otherwise die of SIGBUS with no explanation.

use super::fitting;
use crate::backing::{Growth, huge};
use crate::format::{Spilled, Usage};
use crate::moving::{Need, SizingCall};
use crate::policy::relocation::Kind;
use crate::shm::descriptors::{self, Facts, pass};
use crate::sys::text::{Text, text};
use crate::sys::{self, Aligned, Descriptor, HUGE_PAGE};
use core::ops::RangeInclusive;
use rustix::fd::AsFd;
use rustix::fs::CWD;
use rustix::mm::{MapFlags, ProtFlags};

/// The lengths that get `MAP_POPULATE`. Below this range, page faults cost less than examining the file. Above it, the
/// program may use only a part of the mapping.
const WORTH_POPULATING: RangeInclusive<usize> = 32 << 10..=16 << 20;

/// The arguments of `mmap`, but for the descriptor.
#[derive(Clone, Copy)]
pub struct MmapArguments {
    /// 0 leaves it to the kernel.
    pub address: usize,
    /// In bytes.
    pub len: usize,
    /// What may be done with the pages.
    pub protection: ProtFlags,
    /// Whether it is shared, and so on.
    pub flags: MapFlags,
    /// Where in the file it starts.
    pub offset: i64,
}

/// `mmap` of a file. `native` may get a better address and flags, which do not change what the program sees in the
/// mapping.
#[inline]
pub fn map<T>(fd: Descriptor, mut mapping: MmapArguments, native: impl FnOnce(MmapArguments) -> T) -> T {
    let record = descriptors::get(fd);
    let is_writable = mapping.flags.contains(MapFlags::SHARED) && mapping.protection.contains(ProtFlags::WRITE);
    // A segment whose fit was checked when it got its size need not be checked again.
    let is_checked = |facts: Facts| {
        facts.contains(Facts::SPARSE) && facts.intersects(Facts::BY_SHM_OPEN | Facts::LISTED)
            || facts.contains(Facts::MEMFD)
    };
    let may_not_fit = is_writable && !record.is_some_and(|record| is_checked(record.facts()));
    let is_worth_examining = match record {
        Some(record) => {
            may_not_fit && !is_to_fill(record.facts(), record.usage()) || mapping.len >= *WORTH_POPULATING.start()
        }
        // A segment may have been inherited, or have arrived over a socket.
        None => mapping.len >= filter::concerns::LARGE_MAPPING,
    };
    if mapping.flags.contains(MapFlags::SHARED) && is_worth_examining {
        prepare(fd, &mut mapping, may_not_fit);
    }
    pass(fd, || {
        record.inspect(|record| record.add(Facts::MAPPED));
        native(mapping)
    })
}

/// Whether this process has made the segment, allocates it as it sizes it, and writes every page.
fn is_to_fill(facts: Facts, usage: Usage) -> bool {
    facts.contains(Facts::CREATED) && usage.contains(Usage::FILLED)
}

#[inline(never)]
fn prepare(fd: Descriptor, mapping: &mut MmapArguments, may_not_fit: bool) {
    let Some(file) = fitting::examine(fd) else { return };
    // MPICH and Intel MPI give a segment its size by a write at the end, so no earlier call has checked that it fits.
    let is_sized_by_write = file.usage.contains(Usage::MAPPED_FIRST) && file.facts.contains(Facts::CREATED);
    let may_have_holes = || sys::holes(&file.stat) > 0 || is_sized_by_write && sys::is_on_gvisor(fd.as_fd());
    if may_not_fit && may_have_holes() && !file.facts.contains(Facts::MEMFD) && sys::is_read_write(fd) {
        // Of an ordinary file, the program may mean to use only the part that it maps.
        let (size, offset) = (file.stat.st_size as u64, mapping.offset as u64);
        let growth = match file.kind() {
            Kind::Ordinary => Growth::new(offset, offset.saturating_add(mapping.len as u64).min(size)),
            _ => Growth::new(0, size),
        };
        let _ = fitting::find_room_for_holes(&file, Need { growth, call: SizingCall::Maps }, &|| Ok(()));
    }
    // The creator writes every page, and a fault for each costs more than mapping them at once. A peer only
    // reads, and the kernel then maps 16 pages at each fault, which is faster still.
    let is_whole = file.stat.st_blocks > 0 && sys::holes(&file.stat) == 0;
    if is_to_fill(file.facts, file.usage) && WORTH_POPULATING.contains(&mapping.len) && is_whole {
        mapping.flags |= MapFlags::POPULATE;
    }
    let may_place = mapping.address == 0
        && !mapping.flags.intersects(MapFlags::FIXED | MapFlags::FIXED_NOREPLACE)
        && mapping.offset % HUGE_PAGE as i64 == 0;
    let has_huge_pages =
        file.kind() != Kind::Ordinary && mapping.len >= HUGE_PAGE && sys::allocated(&file.stat) >= HUGE_PAGE as u64;
    if may_place && has_huge_pages && huge::are_wanted() {
        // This is only a hint: if another thread takes the place first, the mapping is slower but correct.
        mapping.address = Aligned::reserve(mapping.len).map_or(0, |space| space.address());
    }
}

/// The length to unmap instead, when hugetlbfs has refused the odd length that the program mapped.
#[inline(never)]
pub fn rounded_length(address: usize, len: usize) -> Option<usize> {
    let is_whole_spill_file = |rounded: &usize| {
        let entry: Text<64> = text!("/proc/self/map_files/{address:x}-{:x}", address.wrapping_add(*rounded));
        sys::read_link(CWD, entry.c_str())
            .is_ok_and(|path| matches!(Spilled::parse(path.bytes()), Some(Spilled::File(_))))
    };
    // The huge page sizes of x86-64 and aarch64.
    let pages = [2 << 20, 1 << 30, 64 << 10, 32 << 20, 512 << 20];
    let aligned = pages.into_iter().filter(|&page| address.is_multiple_of(page));
    aligned.filter_map(|page| len.checked_next_multiple_of(page)).find(is_whole_spill_file)
}
