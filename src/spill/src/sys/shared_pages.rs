//! The mappings of semaphores in the stand-in folder. As `sem_open` requires, a file is mapped once, however often it
//! is opened.

use super::{leak, page_size, pid, wait_until, without_signals};
use crate::{Errno, Result};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use core::time::Duration;
use once_cell::race::OnceRef;
use rustix::fd::BorrowedFd;
use rustix::mm::{self, MapFlags, ProtFlags};

/// The square of this is about as many mappings as a process may have.
const WIDTH: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Page {
    file: AtomicU64,
    address: AtomicUsize,
    /// 0 if the place is free.
    opens: AtomicUsize,
}

/// The pages that the program has been given.
pub struct SharedPages {
    /// The process whose thread is using the list, or 0. A forked child finds its parent's pid, and goes ahead.
    locked_by: AtomicU32,
    rows: [OnceRef<'static, [Page; WIDTH]>; WIDTH],
}

impl Default for SharedPages {
    fn default() -> Self {
        Self::new()
    }
}

impl SharedPages {
    /// An empty list.
    pub const fn new() -> Self {
        Self { locked_by: AtomicU32::new(0), rows: [const { OnceRef::new() }; WIDTH] }
    }

    /// Locks the list, and calls `work` with the page that is `wanted`. It fails if another thread keeps the lock for
    /// too long. Signals are blocked meanwhile, so a handler cannot wait for its own thread.
    fn find<T>(&self, wanted: impl Fn(&Page) -> bool, work: impl FnOnce(Option<&Page>) -> Result<T>) -> Result<T> {
        let pid = pid();
        without_signals(|| {
            if !wait_until(TIMEOUT, || self.locked_by.swap(pid, SeqCst) != pid) {
                return Err(Errno::AGAIN);
            }
            let mut pages = self.rows.iter().map_while(OnceRef::get).flatten();
            let result = work(pages.find(|page| page.opens.load(SeqCst) > 0 && wanted(page)));
            self.locked_by.store(0, SeqCst);
            result
        })
    }

    /// The address of the page of the file with this identity. It is mapped from `fd` if need be.
    pub fn map(&self, fd: BorrowedFd, file: u64) -> Result<usize> {
        self.find(
            |page| page.file.load(SeqCst) == file,
            |found| {
                let page = found.map_or_else(|| self.add(fd, file), Ok)?;
                page.opens.fetch_add(1, SeqCst);
                Ok(page.address.load(SeqCst))
            },
        )
    }

    fn add(&self, fd: BorrowedFd, file: u64) -> Result<&Page> {
        let rows = self.rows.iter().map_while(|row| row.get_or_try_init(|| leak(Page::default).map(|new| &*new)).ok());
        let page = rows.flatten().find(|page| page.opens.load(SeqCst) == 0).ok_or(Errno::MFILE)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mm::mmap(core::ptr::null_mut(), page_size(), access, MapFlags::SHARED, fd, 0) }?;
        page.address.store(start.expose_provenance(), SeqCst);
        page.file.store(file, SeqCst);
        Ok(page)
    }

    /// Undoes one [`Self::map`]. Returns false for any other address, and makes no system call if nothing was ever
    /// mapped.
    pub fn unmap(&self, address: usize) -> bool {
        self.rows[0].get().is_some()
            && self.find(
                |page| page.address.load(SeqCst) == address,
                |found| {
                    if found.is_some_and(|page| page.opens.fetch_sub(1, SeqCst) == 1) {
                        // SAFETY: we mapped it, and never made a reference into it.
                        let _ = unsafe { mm::munmap(core::ptr::with_exposed_provenance_mut(address), page_size()) };
                    }
                    Ok(found.is_some())
                },
            ) == Ok(true)
    }
}
