//! Transparent huge pages, with no reservation or privilege.
//!
//! `MADV_COLLAPSE` (Linux 6.1) works even where `shmem_enabled` is `never`. Whatever it leaves undone,
//! the caller's `fallocate` makes of small pages, so every failure here is silent.

use crate::process::settings;
use crate::sys::{self, Aligned, BackOff, HUGE_PAGE};
use crate::{Errno, Result};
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

/// Backs the whole huge pages between `start` and `end`, as far as that pays. The file must reach to `end`.
pub fn fill(fd: BorrowedFd, start: u64, end: u64) {
    let (first, last) = whole_pages(start, end);
    let began = sys::processor_time();
    let loss = |pages: usize| (sys::processor_time() - began).saturating_sub(pages as u32 * WORTH);
    let made = collapse(fd, first, (last - first) as usize, &loss);
    COMPACTION.after_losing(loss(made.unwrap_or(0)));
}

/// Returns how many huge pages it made.
fn collapse(fd: BorrowedFd, offset: u64, len: usize, loss: &dyn Fn(usize) -> Duration) -> Result<usize> {
    let window = Aligned::reserve(len)?;
    window.map(fd, offset)?;
    let mut done = 0;
    while done < len && loss(done / HUGE_PAGE) <= 2 * WORTH {
        let batch = BATCH.min(len - done);
        // The kernel will not collapse a range with no page in it.
        (done..done + batch).step_by(HUGE_PAGE).try_for_each(|at| window.populate(at))?;
        match window.collapse(done, batch) {
            // Another process is busy with one of the pages.
            Ok(()) | Err(Errno::AGAIN) => done += batch,
            Err(_) => break,
        }
    }
    Ok(done / HUGE_PAGE)
}
