//! Transparent huge pages, with no reservation or privilege.
//!
//! `MADV_COLLAPSE` (Linux 6.1) works even where `shmem_enabled` is `never`. The caller's `fallocate` fills whatever is
//! left with small pages, so every failure here is silent.

use crate::process::settings;
use crate::sys::text::number;
use crate::sys::{self, Aligned, BackOff, HUGE_PAGE};
use crate::{Errno, Result};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use rustix::fd::BorrowedFd;

/// Each call makes every CPU drain its page lists, so several huge pages are asked for at once.
const BATCH: usize = 8 * HUGE_PAGE;
/// How long a huge page may take to make: about what its small pages would cost to allocate,
/// map and free. Only processor time counts, since a busy machine slows small pages down as much.
const WORTH: Duration = Duration::from_micros(2500);

/// After a failure or a slow compaction, this process leaves huge pages alone for a while.
static COMPACTION: BackOff = BackOff::new();

/// Whether the settings and the page size allow huge pages.
pub fn are_wanted() -> bool {
    settings::get().huge_pages && sys::page_size() == 4096
}

/// The start and the end of the whole huge pages in a range.
fn whole_pages(start: u64, end: u64) -> (u64, u64) {
    let page = HUGE_PAGE as u64;
    (start.next_multiple_of(page), end / page * page)
}

/// Whether [`fill`] is worth calling for this range now.
pub fn can_fill(start: u64, end: u64) -> bool {
    let (first, last) = whole_pages(start, end);
    first < last && are_wanted() && COMPACTION.is_over()
}

/// Allocates the whole huge pages between `start` and `end`, and stops if that turns out to be slower than small pages.
/// The file's size must be at least `end`.
pub fn fill(fd: BorrowedFd, start: u64, end: u64) {
    let (first, last) = whole_pages(start, end);
    let len = (last - first) as usize;
    let Ok(window) = Aligned::reserve(len).and_then(|window| window.map(fd, first).map(|()| window)) else { return };
    let mut lost = Duration::ZERO;
    for at in (0..len).step_by(BATCH) {
        let (began, batch) = (sys::processor_time(), BATCH.min(len - at));
        let collapsed = collapse(&window, at, batch);
        let took = sys::processor_time() - began;
        let excess = took.saturating_sub((batch / HUGE_PAGE) as u32 * WORTH);
        if collapsed.is_err() {
            lost += took;
        } else if !excess.is_zero() && has_kernel_compacted() {
            lost += excess;
        }
        if collapsed.is_err() || lost > 2 * WORTH {
            break;
        }
    }
    COMPACTION.after_losing(lost);
}

fn collapse(window: &Aligned, start: usize, len: usize) -> Result<()> {
    // The kernel will not collapse a range with no page in it.
    (start..start + len).step_by(HUGE_PAGE).try_for_each(|at| window.populate(at))?;
    match window.collapse(start, len) {
        // Another process is busy with one of the pages.
        Err(Errno::AGAIN) => Ok(()),
        collapsed => collapsed,
    }
}

/// Whether any allocation has had to wait for compaction since the last time that this was asked.
///
/// If none has, a slow page had another cause. In a virtual machine, the host first has to back memory that the
/// guest has not used for a while. That cost is paid once, so giving up would lose the gain and save nothing.
#[inline(never)]
fn has_kernel_compacted() -> bool {
    static STALLS: AtomicU64 = AtomicU64::new(u64::MAX);
    let mut stalls = None;
    let _ = sys::lines(c"/proc/vmstat", &mut |line| {
        stalls = stalls.or(line.strip_prefix(b"compact_stall ").and_then(|count| number(count, 10)));
    });
    stalls.is_none_or(|stalls| STALLS.swap(stalls, Relaxed) < stalls)
}
