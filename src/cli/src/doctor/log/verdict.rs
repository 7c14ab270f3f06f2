//! Turning a log's symptoms into findings and a summary.

use super::calls::Error;
use super::matcher::Symptom;
use super::programs::{self, Requirement};
use super::remedies::{self, Situation};
use super::symptoms::Cause;
use crate::doctor::report::{Level, Report};

/// A finding for each symptom that matters, and the summary.
pub fn report(symptoms: &[Symptom], is_enabled: bool) -> Report {
    let was_loaded = symptoms.iter().any(|seen| matches!(seen.cause, Cause::LibraryWarning | Cause::LibraryInfo));
    let kept: Vec<_> = symptoms.iter().filter(|seen| !symptoms.iter().any(|other| explains(other, seen))).collect();
    let mut report = Report::default();
    for seen in &kept {
        let Some((level, check, what)) = describe(seen) else { continue };
        let more = if seen.count > 1 { format!(" and {} more", seen.count - 1) } else { String::new() };
        let message = format!("{what} (line {}{more}): {}", seen.line_number, seen.quote);
        report.add(level, check, message, remedies::of(seen, Situation { was_loaded, is_enabled }));
    }
    let has = |check| report.findings.iter().any(|finding| finding.check == check);
    let proofs: Vec<_> = kept.iter().filter(|seen| seen.cause == Cause::OutOfRoom).collect();
    let all_need = |needs: &[Requirement]| !was_loaded && proofs.iter().all(|seen| needs.contains(&seen.program.need));
    report.summary = match () {
        () if has("library-warning") => "The library was loaded, and says what it needs.",
        () if !proofs.is_empty() && all_need(&[Requirement::Preload]) => {
            "The job ran out of room in /dev/shm, which shmspill fixes."
        }
        () if !proofs.is_empty()
            && all_need(&[Requirement::Preload, Requirement::ReportFree, Requirement::Listing]) =>
        {
            "The job ran out of room in /dev/shm. It needs a setting as well as the library."
        }
        () if !proofs.is_empty() => "The job ran out of room in /dev/shm.",
        () if has("no-dev-shm") => "The job found no writable /dev/shm.",
        () if has("out-of-room") => "The job most likely ran out of room in /dev/shm.",
        () if has("bus-error") || has("maybe-out-of-room") => "The job may have run out of room in /dev/shm.",
        () if has("preload") => "The library was not loaded.",
        () if report.findings.is_empty() => {
            "No message in this log was recognised, which does not rule out a failure of shared memory."
        }
        () if kept.iter().all(|seen| seen.cause.rules_out_room() || describe(seen).is_none()) => {
            "More room in /dev/shm will not fix the failures that were recognised."
        }
        () => "Shared memory failed, and the log does not show whether more room would help.",
    }
    .into();
    report
}

/// Whether `minor` is only a consequence of `main`, or a vaguer report of it, and so can be left out.
fn explains(main: &Symptom, minor: &Symptom) -> bool {
    use Cause::*;
    let is_same_program = main.program == minor.program;
    let is_related = is_same_program || minor.program.is_unknown();
    match (main.cause, minor.cause) {
        (OutOfRoom, LikelyOutOfRoom) => is_related,
        (OutOfRoom | LikelyOutOfRoom | BusError, SizeComplaint) => is_related,
        // When a segment's creator has died, a peer finds none, or the half-made one.
        (OutOfRoom | LikelyOutOfRoom | BusError, Removed | OtherError(Error::NameTaken)) => is_related,
        // PyTorch repeats NCCL's last warning without the CUDA error before it.
        (PinningFailed | PinningFailedWithRoom, LikelyOutOfRoom | Removed) => is_same_program,
        (NoShm | OtherError(_), LikelyOutOfRoom | Removed) if is_same_program => main.program.is_nccl(),
        (OutOfRoom | LikelyOutOfRoom | BusError, Unexplained) => is_related || main.program.is_unknown(),
        // Two messages of unknown programs may be of different ones, so neither explains the other.
        (
            PinningFailed
            | PinningFailedWithRoom
            | Removed
            | SizeZero
            | NoShm
            | OtherError(_)
            | LikelyOutOfDescriptors
            | Unrelated,
            Unexplained,
        ) => is_same_program && !main.program.is_unknown(),
        // A launcher or a shell reports the same death again.
        (one, other) => one == other && minor.program.is_unknown() && !main.program.is_unknown() && one != OutOfRoom,
    }
}

/// The finding's level, its `check` in JSON, and what happened. Returns `None` for a symptom that is not reported.
fn describe(seen: &Symptom) -> Option<(Level, &'static str, String)> {
    use Level::Warning;
    let (level, check, what) = match seen.cause {
        Cause::OutOfRoom => (Level::Error, "out-of-room", "ran out of room in /dev/shm"),
        Cause::LikelyOutOfRoom => {
            (Level::Error, "out-of-room", "could not make a segment, most likely for want of room")
        }
        Cause::BusError => {
            (Warning, "bus-error", "died of SIGBUS, which in a container most often means a full /dev/shm")
        }
        Cause::SizeComplaint => (Warning, "maybe-out-of-room", "reports a lack of space that may be in /dev/shm"),
        Cause::Unexplained => {
            (Warning, "maybe-out-of-room", "failed as it does when /dev/shm is full, but names no cause")
        }
        Cause::PinningFailed => {
            (Warning, "maybe-out-of-room", "could not pin a segment, as happens in some releases when /dev/shm is full")
        }
        Cause::PinningFailedWithRoom => {
            (Level::Error, "cuda-pinning", "made a segment that could not be pinned; more room will not help")
        }
        Cause::Removed if seen.program == programs::SEMAPHORE => {
            (Level::Error, "segment-removed", "was removed before a process could open it")
        }
        Cause::Removed => (Level::Error, "segment-removed", "found that a segment was missing"),
        Cause::SizeZero => (Level::Error, "size-zero", "was told to attach to a segment with no size or name"),
        Cause::NoShm => (Level::Error, "no-dev-shm", "found /dev/shm missing or read-only"),
        Cause::OtherError(Error::Link) => (Level::Error, "other-error", "met a link where it expected shared memory"),
        Cause::OtherError(_) if seen.cause.rules_out_room() => {
            (Level::Error, "other-error", "failed on shared memory for another reason than room")
        }
        Cause::OtherError(_) => (Level::Error, "other-error", "failed on shared memory"),
        Cause::LikelyOutOfDescriptors => {
            (Level::Error, "other-error", "failed on shared memory, most likely at the limit on open files")
        }
        Cause::LibraryWarning => return Some((Warning, "library-warning", "shmspill warned".into())),
        Cause::NotLoaded => return Some((Warning, "preload", "a process ran without the library".into())),
        Cause::LibraryInfo | Cause::Unrelated | Cause::LookAlike => return None,
    };
    Some((level, check, format!("{} {what}", seen.program.name)))
}
