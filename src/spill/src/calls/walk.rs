//! `nftw` and `ftw`. glibc does the walk, and each file is corrected on its way to the program's function.

use super::{resolving, stat};
use crate::shm::{self, PathAt};
use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rustix::fs::Stat;

/// A walk in progress. glibc passes no user argument to the callback, so each walking thread leaves the program's
/// function here.
struct Walk {
    thread: AtomicUsize,
    visitor: AtomicUsize,
}

static WALKS: [Walk; 64] = [const { Walk { thread: AtomicUsize::new(0), visitor: AtomicUsize::new(0) } }; 64];

fn own_walk(thread: usize) -> Option<&'static Walk> {
    WALKS.iter().find(|walk| walk.thread.load(Relaxed) == thread)
}

/// Walks from `root`. `native` is told whether to pass glibc a function that calls [`visit`], or
/// the program's `visitor`.
pub fn walk<T>(root: &CStr, thread: usize, visitor: usize, native: impl FnOnce(bool) -> T) -> T {
    let is_in_shm = shm::is_shm_folder(root) || resolving::locate_link(PathAt::new(root)).is_some();
    let take_free = || WALKS.iter().find(|walk| walk.thread.compare_exchange(0, thread, Relaxed, Relaxed).is_ok());
    let Some(walk) = is_in_shm.then(|| own_walk(thread).or_else(take_free)).flatten() else { return native(false) };
    // The program's function may start a walk of its own.
    let outer = walk.visitor.swap(visitor, Relaxed);
    let result = native(true);
    walk.visitor.store(outer, Relaxed);
    if outer == 0 {
        walk.thread.store(0, Relaxed);
    }
    result
}

/// Handles one entry, which can be reached by `reachable`. Unless it is hidden, `call` gets the program's
/// function, and for a spilled name the `stat` of its file.
pub fn visit(thread: usize, path: &CStr, reachable: &CStr, call: impl FnOnce(usize, Option<&Stat>) -> i32) -> i32 {
    let is_hidden = path.to_bytes().split(|&byte| byte == b'/').any(shm::is_hidden);
    let Some(walk) = own_walk(thread).filter(|_| !is_hidden) else { return 0 };
    let visitor = walk.visitor.load(Relaxed);
    let result = call(visitor, shm::Link::locate(PathAt::new(reachable)).and_then(stat::of_spilled).as_ref());
    // Restore the function, since an inner walk that was left by `longjmp` or an exception has not done so.
    walk.visitor.store(visitor, Relaxed);
    result
}
