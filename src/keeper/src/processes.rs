//! Looking through `/proc` for a process that the keeper has to stay for.

use rustix::fs::CWD;
use spill::keeper::NAME;
use spill::sys::text::{Text, number, text};
use spill::{Errno, Result, sys};

#[derive(PartialEq)]
pub(crate) enum ProcessState {
    Running,
    /// It has exited, or is a keeper.
    Irrelevant,
    /// Its first thread has exited and others run. It then shows neither its cgroup nor its mounts.
    Opaque,
}

pub(crate) fn state(pid: u32) -> Result<ProcessState> {
    let (mut is_keeper, mut is_zombie, mut has_threads) = (false, false, false);
    let path: Text<32> = text!("/proc/{pid}/status");
    sys::lines(path.c_str(), &mut |line| {
        is_keeper |= line.strip_prefix(b"Name:\t") == Some(NAME.to_bytes());
        is_zombie |= line.starts_with(b"State:\tZ");
        has_threads |= line.strip_prefix(b"Threads:\t").and_then(|count| number::<u32>(count, 10)) > Some(1);
    })?;
    Ok(match (is_keeper, is_zombie, has_threads) {
        (false, false, _) => ProcessState::Running,
        (false, true, true) => ProcessState::Opaque,
        _ => ProcessState::Irrelevant,
    })
}

/// The first process that passes `test`. It tries `last`, the previous answer, before the others. A process that cannot
/// be tested counts as passing, unless it has exited, or is another user's and hidden.
pub(crate) fn find(last: Option<u32>, test: impl Fn(u32) -> Result<bool>) -> Result<Option<u32>> {
    let counts =
        |&pid: &u32| !matches!(test(pid), Ok(false) | Err(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM));
    let mut found = last.filter(counts);
    if found.is_none() {
        sys::any_entry(CWD, c"/proc", &mut |_, entry, _| {
            found = number(entry.to_bytes(), 10).filter(counts);
            found.is_some()
        })?;
    }
    Ok(found)
}
