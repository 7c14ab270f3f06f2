//! The filter's gates, as a mover uses them.

use filter::gate::Gate;
use filter::sys;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

#[test]
fn a_call_keeps_a_gate_open_only_while_its_thread_lives() {
    let (gate, turns) = (Gate::<1>::new(), Barrier::new(2));
    std::thread::scope(|threads| {
        threads.spawn(|| (gate.enter(), turns.wait(), turns.wait()));
        turns.wait();
        assert!(!gate.shut(Duration::ZERO, |_| false));
        turns.wait();
    });
    assert!(!gate.is_empty() && gate.shut(Duration::from_secs(10), |_| false));
}

#[test]
fn a_call_that_is_only_counted_keeps_a_gate_open() {
    let gate = Gate::<0>::new();
    assert!(!gate.pass(|| gate.shut(Duration::ZERO, |_| true)));
    assert!(gate.shut(Duration::ZERO, |_| false));
}

#[test]
fn no_call_runs_while_a_gate_is_shut() {
    let (gate, calls) = (Gate::<1>::new(), AtomicU32::new(0));
    assert!(gate.shut(Duration::ZERO, |_| false));
    std::thread::scope(|threads| {
        threads.spawn(|| gate.pass(|| calls.fetch_add(1, SeqCst)));
        assert!(!sys::wait_until(Duration::from_millis(50), || calls.load(SeqCst) > 0));
        gate.open();
    });
    assert_eq!(calls.into_inner(), 1);
}
