//! Undoing what the process that started the keeper had set for itself.
//!
//! The keeper serves other processes too, and they lose their segments if it is killed. Hard limits cannot be undone,
//! so a keeper serves only processes that have the same ones (see `container` in `src/spill/src/keeper/choice.rs`).
//! Signals stay blocked for good.

use core::ffi::CStr;
use core::num::NonZeroU64;
use rustix::fs::{self, Mode, OFlags};
use rustix::process::{self, Resource, Rlimit};
use rustix::thread::{self, CpuSet};
use spill::keeper::NAME;
use spill::sys;
use spill::sys::text::{Text, text};

const OOM_SCORE: &CStr = c"/proc/self/oom_score_adj";
/// The kernel's default, in nanoseconds.
const TIMER_SLACK: u64 = 50_000;

/// Resets the session, limits, OOM score, scheduling and affinity. A step that the kernel refuses is skipped.
pub(crate) fn undo() {
    let _ = process::setsid();
    let _ = thread::set_name(NAME);
    process::umask(Mode::empty());
    for resource in [Resource::Nofile, Resource::Cpu, Resource::As, Resource::Data, Resource::Stack, Resource::Nproc] {
        let maximum = process::getrlimit(resource).maximum;
        let _ = process::setrlimit(resource, Rlimit { current: maximum, maximum });
    }
    lower_oom_score();

    // Programs wait for the keeper's answers, so it must get a processor soon.
    crate::sys::use_normal_scheduling();
    if process::getpriority_process(None).is_ok_and(|nice| nice > 0) {
        let _ = process::setpriority_process(None, 0);
    }
    let _ = thread::set_current_timer_slack(NonZeroU64::new(TIMER_SLACK));
    // A rank may be pinned to a core on which it spins.
    let mut anywhere = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| anywhere.set(cpu));
    let _ = thread::sched_setaffinity(None, &anywhere);
}

/// Workers often raise their own OOM score. The keeper goes back to 0, or to init's score if that is lower. The runtime
/// may have set a higher floor, which shows only when a write is refused, so the lowest allowed score is found by
/// bisection.
fn lower_oom_score() {
    let Some(mut allowed) = oom_score(OOM_SCORE) else { return };
    let mut wanted = oom_score(c"/proc/1/oom_score_adj").unwrap_or(0).min(0);
    while wanted < allowed {
        let middle = (wanted + allowed).div_euclid(2);
        let score: Text<8> = text!("{middle}");
        let file = fs::open(OOM_SCORE, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
        match file.and_then(|file| rustix::io::write(file, score.bytes())) {
            Ok(_) => allowed = middle,
            Err(_) => wanted = middle + 1,
        }
    }
}

fn oom_score(path: &CStr) -> Option<i32> {
    let mut score = None;
    sys::lines(path, &mut |line| score = str::from_utf8(line).ok().and_then(|line| line.parse().ok())).ok()?;
    score
}
