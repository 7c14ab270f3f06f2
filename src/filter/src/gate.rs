//! A *gate* holds the program's calls back while another of its threads, the *mover*, moves a file out of `/dev/shm`.

use crate::sys;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use core::time::Duration;

/// The process that the descriptors' records and the gates belong to, or 0 until the first process asks.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// False in a child that did not run the `fork` handlers. A child of `vfork` shares its parent's memory but not its
/// descriptors, so it must change no record.
pub fn is_own_process() -> bool {
    let pid = sys::pid();
    OWNER.compare_exchange(0, pid, SeqCst, SeqCst).map_or_else(|owner| owner == pid, |_| true)
}

/// Whether some process has become the owner of the records and gates.
pub fn has_owner() -> bool {
    OWNER.load(SeqCst) != 0
}

/// For a child of `fork`, whose copies of the records are its own.
pub(super) fn forget_owner() {
    OWNER.store(0, SeqCst);
}

/// Calls pass a gate, and a mover shuts it and waits for those that are inside.
///
/// A call that is cancelled or left by `longjmp` never leaves. So the gate notes the threads of up to `N` calls,
/// and the mover can find out whether they are still there. Further calls are only counted.
pub struct Gate<const N: usize> {
    /// The thread that has shut the gate, or 0.
    mover: AtomicU32,
    /// The thread of each call that is inside, or 0.
    callers: [AtomicU32; N],
    other_calls: AtomicU32,
}

/// How a call is noted in a gate. It has no `Drop`, since `pthread_cancel` may unwind past it.
#[derive(Clone, Copy)]
pub enum Ticket {
    /// Its thread's id is stored at this index of `callers`.
    Noted(usize, u32),
    /// It is only counted.
    Counted,
}

impl<const N: usize> Default for Gate<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> Gate<N> {
    /// An open gate, with no call inside.
    pub const fn new() -> Self {
        Self { mover: AtomicU32::new(0), callers: [const { AtomicU32::new(0) }; N], other_calls: AtomicU32::new(0) }
    }

    /// Makes a call, wholly before or wholly after any move.
    #[inline]
    pub fn pass<T>(&self, call: impl FnOnce() -> T) -> T {
        let ticket = self.enter();
        let result = call();
        self.leave(ticket);
        result
    }

    /// Waits until no move is under way. There is no timeout, since going on earlier could lose a write.
    #[inline(never)]
    pub fn enter(&self) -> Ticket {
        loop {
            let ticket = self.take_ticket();
            // Do not wait for a mover that is this thread (in a fault handler), or that is in the parent process.
            match self.mover.load(SeqCst) {
                mover if mover == 0 || mover == sys::thread() || !is_own_process() => return ticket,
                _ => self.leave(ticket),
            }
            sys::wait_until(Duration::MAX, || self.mover.load(SeqCst) == 0);
        }
    }

    fn take_ticket(&self) -> Ticket {
        let thread = if N > 0 { sys::thread() } else { 0 };
        match self.callers.iter().position(|caller| caller.compare_exchange(0, thread, SeqCst, SeqCst).is_ok()) {
            Some(at) => Ticket::Noted(at, thread),
            None => {
                self.other_calls.fetch_add(1, SeqCst);
                Ticket::Counted
            }
        }
    }

    #[inline(never)]
    pub(super) fn leave(&self, ticket: Ticket) {
        // The gate may have been reset meanwhile, so a failure is ignored.
        let _ = match ticket {
            Ticket::Noted(at, thread) => self.callers[at].compare_exchange(thread, 0, SeqCst, SeqCst),
            Ticket::Counted => self.other_calls.fetch_update(SeqCst, SeqCst, |calls| calls.checked_sub(1)),
        };
    }

    /// Whether no call is inside.
    pub fn is_empty(&self) -> bool {
        self.is_quiet(|_| false)
    }

    fn is_quiet(&self, is_harmless: impl Fn(u32) -> bool) -> bool {
        let mut callers = self.callers.iter().map(|caller| caller.load(SeqCst));
        self.other_calls.load(SeqCst) == 0 && callers.all(|thread| thread == 0 || is_harmless(thread))
    }

    /// For a descriptor number that has got a new file: calls that began on the old one no longer matter.
    pub fn forget_callers(&self) {
        self.callers.iter().for_each(|caller| caller.store(0, SeqCst));
    }

    /// For a child of `fork`, which has none of its parent's other threads.
    pub(super) fn reset(&self) {
        self.forget_callers();
        self.other_calls.store(0, SeqCst);
        self.open();
    }

    /// Waits for any other mover, then up to `timeout` for the calls inside. Returns whether the gate is now shut.
    ///
    /// A call is not waited for if its thread has ended, is the mover's own, or `is_harmless`, since it cannot go on
    /// during the move.
    pub fn shut(&self, timeout: Duration, is_harmless: impl Fn(u32) -> bool) -> bool {
        let own = sys::thread();
        if self.mover.load(SeqCst) == own {
            return false;
        }
        sys::wait_until(Duration::MAX, || self.mover.compare_exchange(0, own, SeqCst, SeqCst).is_ok());
        let is_harmless = |thread| thread == own || sys::has_thread_ended(thread) || is_harmless(thread);
        let is_quiet = sys::wait_until(timeout, || self.is_quiet(is_harmless));
        if !is_quiet {
            self.open();
        }
        is_quiet
    }

    /// Lets calls through again.
    pub fn open(&self) {
        self.mover.store(0, SeqCst);
    }
}
