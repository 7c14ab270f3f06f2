//! Keeps the program's calls and a move apart, within one process.

use crate::sys;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use core::time::Duration;

const SHUT: u64 = 1 << 31;
const CALLS: u64 = SHUT - 1;
const GENERATION: u64 = SHUT << 1;

/// The process that the records and gates belong to, or 0 until one is needed.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// False in a child that did not pass the `fork` handlers. That of `vfork` shares its parent's memory
/// but not its descriptors, so it must change no record.
pub fn is_own_process() -> bool {
    let pid = sys::pid();
    OWNER.compare_exchange(0, pid, SeqCst, SeqCst).map_or_else(|owner| owner == pid, |_| true)
}

/// Whether some process has been found to own them.
pub(super) fn has_owner() -> bool {
    OWNER.load(SeqCst) != 0
}

/// For a child of `fork`, whose copies of the records are its own.
pub(super) fn forget_owner() {
    OWNER.store(0, SeqCst);
}

/// One word: how many calls are in progress, whether a mover has shut it, and how often it was reset.
#[derive(Default)]
pub struct Gate(AtomicU64);

/// The generation of the gate that a call has entered. It has no `Drop`, since `pthread_cancel` may unwind past it.
#[derive(Clone, Copy)]
pub(super) struct Entry(pub u64);

impl Gate {
    pub(super) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Makes a call, wholly before or wholly after any move.
    #[inline]
    pub fn pass<T>(&self, call: impl FnOnce() -> T) -> T {
        let entry = self.enter();
        let result = call();
        self.leave(entry);
        result
    }

    /// Waits for as long as a move takes. Every step of that has a bound.
    #[inline(never)]
    pub(super) fn enter(&self) -> Entry {
        let mut before = Err(0);
        sys::wait_until(Duration::MAX, || {
            // In another process, the mover that shut the gate does not exist, or is waiting for us.
            let may_enter = |word: u64| word & SHUT == 0 || !is_own_process();
            before = self.0.fetch_update(SeqCst, SeqCst, |word| may_enter(word).then_some(word + 1));
            before.is_ok()
        });
        Entry(before.unwrap_or(0) / GENERATION)
    }

    #[inline(never)]
    pub(super) fn leave(&self, entry: Entry) {
        let is_counted = |word: u64| word / GENERATION == entry.0 && word & CALLS > 0;
        let _ = self.0.fetch_update(SeqCst, SeqCst, |word| is_counted(word).then(|| word - 1));
    }

    /// Whether no call is in progress.
    pub(super) fn is_empty(&self) -> bool {
        self.0.load(SeqCst) & CALLS == 0
    }

    /// What [`Self::enter`] has returned since the last reset.
    pub(super) fn current_entry(&self) -> Entry {
        Entry(self.0.load(SeqCst) / GENERATION)
    }

    /// Forgets the calls in progress. Those that were cancelled or left by `longjmp` would count for ever.
    pub(super) fn reset(&self) {
        let _ = self.0.fetch_update(SeqCst, SeqCst, |word| Some((word & !CALLS).wrapping_add(GENERATION)));
    }

    /// Waits for any other mover, and then `patience` long for the calls in progress. One may never end: it
    /// can be waiting for a lock, or have been interrupted by the signal handler that we are in.
    pub fn shut(&self, patience: Duration) -> bool {
        sys::wait_until(Duration::MAX, || self.0.fetch_or(SHUT, SeqCst) & SHUT == 0);
        let is_empty = sys::wait_until(patience, || self.is_empty());
        if !is_empty {
            self.open();
        }
        is_empty
    }

    /// Lets calls through again.
    pub fn open(&self) {
        self.0.fetch_and(!SHUT, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_in_progress_keeps_it_open_until_it_is_reset() {
        let gate = Gate::new();
        let abandoned = gate.enter();
        assert!(!gate.shut(Duration::ZERO));
        gate.reset();
        gate.pass(|| {
            gate.leave(abandoned);
            assert!(!gate.shut(Duration::ZERO));
        });
        assert!(gate.shut(Duration::ZERO));
    }

    #[test]
    fn no_call_runs_while_it_is_shut() {
        let (gate, calls) = (Gate::new(), AtomicU64::new(0));
        assert!(gate.shut(Duration::ZERO));
        std::thread::scope(|threads| {
            threads.spawn(|| gate.pass(|| calls.fetch_add(1, SeqCst)));
            assert!(!sys::wait_until(Duration::from_millis(50), || calls.load(SeqCst) > 0));
            gate.open();
        });
        assert_eq!(calls.into_inner(), 1);
    }
}
