//! The process that has adopted the keeper. It may lack the library, and then treats the keeper as any other child.

use super::processes;
use core::fmt::Display;
use spill::keeper::NAME;
use spill::sys::text::{Text, number, text};
use spill::{Result, sys};

/// What `/proc/PID/status` says of a process.
#[derive(Default)]
struct ProcessStatus {
    is_keeper: bool,
    is_bwrap: bool,
    is_zombie: bool,
    parent: u32,
}

fn status(process: &dyn Display) -> Result<ProcessStatus> {
    let (path, mut status): (Text<32>, _) = (text!("/proc/{process}/status"), ProcessStatus::default());
    sys::lines(path.c_str(), &mut |line| {
        status.is_keeper |= line.strip_prefix(b"Name:\t") == Some(NAME.to_bytes());
        status.is_bwrap |= line == b"Name:\tbwrap";
        status.is_zombie |= line.starts_with(b"State:\tZ");
        status.parent = line.strip_prefix(b"PPid:\t").and_then(|pid| number(pid, 10)).unwrap_or(status.parent);
    })?;
    Ok(status)
}

/// Searches the parent's children, starting with the one that was found `last`.
fn find_sibling(last: Option<u32>, test: impl Fn(&ProcessStatus) -> bool) -> Result<Option<u32>> {
    let parent = status(&"self")?.parent;
    processes::find(last, |pid| status(&pid).map(|other| other.parent == parent && test(&other)))
}

/// Finds an earlier keeper that the parent has not reaped. If there is one, this keeper would become a zombie too, and
/// so would each one after it. So this keeper stays, even with nothing to hold.
pub(crate) fn unreaped_keeper(last: Option<u32>) -> Option<u32> {
    find_sibling(last, |other| other.is_keeper && other.is_zombie).unwrap_or(None)
}

/// Whether the parent is the first process of a bubblewrap sandbox. Other first processes exit with the job, and the
/// kernel then kills the keeper. bubblewrap instead waits until it has no children, so the keeper has to exit by
/// itself.
pub(crate) fn is_bwrap() -> bool {
    let is_first_process = rustix::process::getppid().is_some_and(|parent| parent.is_init());
    is_first_process && status(&"self").and_then(|own| status(&own.parent)).is_ok_and(|parent| parent.is_bwrap)
}

/// A child of the parent's that is no keeper.
pub(crate) fn other_child(last: Option<u32>) -> Result<Option<u32>> {
    find_sibling(last, |other| !other.is_keeper)
}
