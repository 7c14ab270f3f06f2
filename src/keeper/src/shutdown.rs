//! What SIGTERM means to a keeper.
//!
//! Slurm and systemd send it to every process in a job's cgroup, and wait until that is empty. The job
//! may need its names while it shuts down, so the keeper leaves last. A sender that exits, as `pkill`
//! does, is waiting for nothing, and its signal is forgotten.

use super::events::{Events, Source};
use super::processes::{self, ProcessState};
use crate::sys::Termination;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::time::Duration;
use spill::Result;
use spill::sys::text::{Text, split_path, text};
use spill::sys::{self, Peer};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Shutdown {
    signals: Termination,
    senders: Vec<Peer>,
    /// The process of the job that the last search found. While it lives, `/proc` need not be searched.
    last_user: Option<u32>,
    /// Whether the last search found nobody. A search can miss a process that is just being forked, so it takes two in
    /// a row.
    was_empty: bool,
    next_check: Duration,
}

impl Shutdown {
    pub(crate) fn new(events: &Events) -> Result<Self> {
        let signals = Termination::open()?;
        events.listen(signals.fd(), Source::Termination)?;
        Ok(Self { signals, senders: Vec::new(), last_user: None, was_empty: false, next_check: Duration::ZERO })
    }

    pub(crate) fn take_signal(&mut self) {
        let Ok(sender) = self.signals.sender() else { return };
        if self.senders.is_empty() {
            (self.was_empty, self.next_check) = (false, sys::now() + CHECK_INTERVAL);
        }
        self.senders.retain(|other| other.pid != sender.pid);
        self.senders.push(sender);
    }

    pub(crate) fn due(&self) -> Option<Duration> {
        (!self.senders.is_empty()).then_some(self.next_check)
    }

    /// Whether somebody waits for the job to end, and only keepers are left of it.
    pub(crate) fn is_complete(&mut self, now: Duration) -> bool {
        if self.due().is_none_or(|due| now < due) {
            return false;
        }
        self.next_check = now + CHECK_INTERVAL;
        self.senders.retain(|sender| !super::watching::has_exited(sender.pid));
        let is_empty = !self.senders.is_empty() && self.job_is_empty() == Ok(true);
        core::mem::replace(&mut self.was_empty, is_empty) && is_empty
    }

    fn job_is_empty(&mut self) -> Result<bool> {
        let own = cgroups(c"/proc/self/cgroup")?;
        // Slurm's daemon may be in the cgroup that it is waiting for.
        let is_supervisor = |pid| self.senders.iter().any(|sender| sender.pid == pid && sender.user != sys::user());
        self.last_user = processes::find(self.last_user, |pid| Ok(!is_supervisor(pid) && is_member(pid, &own)?))?;
        Ok(self.last_user.is_none())
    }
}

/// Whether a process runs, is no keeper, and is in our cgroup or below it in every hierarchy.
fn is_member(pid: u32, own: &[Vec<u8>]) -> Result<bool> {
    let path: Text<32> = text!("/proc/{pid}/cgroup");
    match processes::state(pid)? {
        ProcessState::Running => Ok(cgroups(path.c_str())?.iter().zip(own).all(|(other, own)| is_within(other, own))),
        state => Ok(state == ProcessState::Opaque),
    }
}

fn cgroups(path: &CStr) -> Result<Vec<Vec<u8>>> {
    let mut lines = Vec::new();
    sys::lines(path, &mut |line| lines.push(line.to_vec()))?;
    Ok(lines)
}

/// Compares two lines of `/proc/PID/cgroup`. Slurm gives each task of a step a cgroup, and they are one job.
fn is_within(other: &[u8], own: &[u8]) -> bool {
    let (parent, last) = split_path(own);
    let job =
        if last.is_empty() || last.starts_with(b"task_") { parent.strip_suffix(b"/").unwrap_or(parent) } else { own };
    // A path that starts with /.. is outside our cgroup namespace.
    other.strip_prefix(job).is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/") && !rest.starts_with(b"/.."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_a_cgroup_and_those_below_it() {
        assert!(is_within(b"0::/a.service", b"0::/a.service"));
        assert!(is_within(b"0::/a.service/worker", b"0::/a.service"));
        assert!(is_within(b"0::/a.service", b"0::/") && is_within(b"0::/", b"0::/"));
        assert!(!is_within(b"0::/a.service2", b"0::/a.service"));
        assert!(!is_within(b"0::/", b"0::/a.service"));
        assert!(!is_within(b"0::/../other", b"0::/"));
    }

    #[test]
    fn the_tasks_of_a_slurm_step_are_one_job() {
        let own = b"0::/job_7/step_0/user/task_0";
        assert!(is_within(b"0::/job_7/step_0/user/task_1", own));
        assert!(!is_within(b"0::/job_7/step_0/slurm", own));
        assert!(!is_within(b"0::/job_7/step_1/user/task_0", own));
    }
}
