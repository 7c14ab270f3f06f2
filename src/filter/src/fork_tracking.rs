//! Tracks new children, since each gets a copy of every descriptor. No child starts while a file is being moved.

use super::gate::{self, Gate, Ticket};
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// The gate for calls that affect all descriptors at once. Every move shuts it, so there is one move at a time.
pub static ALL_DESCRIPTORS: Gate<0> = Gate::new();
/// The gate for `system`, which may take hours. Only a move of a descriptor that survives `exec` shuts it.
pub static SHELLS: Gate<32> = Gate::new();

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);
static LAST_CHILD: AtomicU64 = AtomicU64::new(0);
static OWN_START: AtomicU64 = AtomicU64::new(0);

/// Orders this process's opens and child starts. Each number is unique, so it also identifies an open file description.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SequenceNumber(u64);

impl SequenceNumber {
    /// To be taken before the call that opens a file.
    pub fn now() -> Self {
        Self(NEXT_NUMBER.fetch_add(1, SeqCst))
    }

    /// For storing it in an atomic.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The reverse of [`Self::to_bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// Whether the number was taken in an ancestor of this process, before the `fork`.
    pub fn is_inherited(self) -> bool {
        self.0 < OWN_START.load(SeqCst)
    }

    /// Whether a child has been started since the number was taken.
    pub fn has_child_since(self) -> bool {
        self.0 < LAST_CHILD.load(SeqCst)
    }
}

/// Notes that a child has been started.
pub fn note_child_started() {
    LAST_CHILD.fetch_max(SequenceNumber::now().0, SeqCst);
}

/// To be called before a child is started.
pub extern "C" fn before() {
    ALL_DESCRIPTORS.enter();
}

/// To be called in the parent afterwards.
pub extern "C" fn after() {
    note_child_started();
    ALL_DESCRIPTORS.leave(Ticket::Counted);
}

/// To be called in a child of `fork`.
pub extern "C" fn in_child() {
    OWN_START.store(SequenceNumber::now().0, SeqCst);
    gate::forget_owner();
    ALL_DESCRIPTORS.reset();
    SHELLS.reset();
    crate::wait::forget_role();
}

/// Makes a call that starts a program, behind one of the two gates.
pub fn spawn<T, const N: usize>(gate: &Gate<N>, call: impl FnOnce() -> T) -> T {
    gate.pass(|| {
        let result = call();
        note_child_started();
        result
    })
}

/// To be called before `vfork`. Returns whether the call has to be put between [`before`] and [`after`].
pub fn prepare_vfork() -> bool {
    // The parent has to become the owner of the records now, or else its child would.
    gate::is_own_process() && crate::has_records()
}
