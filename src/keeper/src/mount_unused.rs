//! Noticing that no other process can reach this `/dev/shm` any more.
//!
//! A container that has its own `/dev/shm` but the host's pids, as Apptainer's `--contain` makes, does not kill its
//! keeper when it ends. Nobody can reach the names any more, so the keeper exits. In any doubt it stays.

use super::parent;
use super::processes::{self, ProcessState};
use core::time::Duration;
use rustix::fs::{self, CWD};
use spill::sys::text::{Text, contains, text};
use spill::{Errno, Result, sys};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct MountWatch {
    /// The process that the last search found to be using the mount. While it still does, `/proc` need not be searched.
    last_user: Option<u32>,
    /// Whether the last search found nobody. A search can miss a process that is just being forked, so it takes two in
    /// a row.
    was_alone: bool,
    /// When to search next. `None` once it is clear that the keeper can never be shown to be alone.
    pub due: Option<Duration>,
}

impl MountWatch {
    pub(crate) fn new() -> Self {
        Self { last_user: None, was_alone: false, due: Some(sys::now() + CHECK_INTERVAL) }
    }

    pub(crate) fn is_unused(&mut self, now: Duration) -> bool {
        if self.due.is_none_or(|due| now < due) {
            return false;
        }
        let last_user =
            if parent::is_bwrap() { parent::other_child(self.last_user) } else { find_user(self.last_user) };
        // If pid 1 uses the mount, stop searching: the kernel kills the keeper when that process exits.
        self.due = (last_user != Ok(Some(1))).then_some(now + CHECK_INTERVAL);
        self.last_user = last_user.unwrap_or(None);
        core::mem::replace(&mut self.was_alone, last_user == Ok(None)) && self.was_alone
    }
}

/// Finds a process whose mounts include this file system, or a handle to the keeper's mount namespace. It returns pid 1
/// if `/proc` cannot show that there is none.
fn find_user(last: Option<u32>) -> Result<Option<u32>> {
    let device = fs::stat(c".")?.st_dev;
    let device: Text<32> = text!(" {}:{} ", fs::major(device), fs::minor(device));
    let namespace = sys::read_link(CWD, c"/proc/self/ns/mnt")?;
    let mentions = |process: &dyn core::fmt::Display, words: &[&[u8]]| {
        let (path, mut is_found): (Text<40>, _) = (text!("/proc/{process}/mountinfo"), false);
        sys::lines(path.c_str(), &mut |line| is_found |= words.iter().any(|word| contains(line, word)))
            .map(|()| is_found)
    };
    // The mount may not show under its device, or /proc may hide other users' processes.
    if !mentions(&"self", &[device.bytes()])? || mentions(&"self", &[b"hidepid="])? {
        return Ok(Some(1));
    }
    processes::find(last, |pid| match processes::state(pid)? {
        ProcessState::Running => match mentions(&pid, &[device.bytes(), namespace.bytes()]) {
            // It is exiting.
            Err(Errno::INVAL) => Ok(false),
            Err(Errno::ACCESS | Errno::PERM) => Ok(true),
            other => other,
        },
        state => Ok(state == ProcessState::Opaque),
    })
}
