//! Telling whether a Slurm step has no process left that needs the keeper. See `src/spill/src/keeper/step_end.rs`.

use crate::processes::{self, ProcessState};
use alloc::collections::BTreeMap;
use spill::sys;
use spill::sys::text::{Text, contains, number, split_once};

/// The step that the keeper is in.
#[derive(Default)]
pub(crate) struct Step {
    /// The start times of the processes that have said that they are exiting, by pid.
    exiting: BTreeMap<u32, Text<24>>,
}

impl Step {
    /// Notes that a process is exiting. Returns whether it was the last, so that Slurm is about to kill the keeper.
    pub(crate) fn ends_with(&mut self, pid: u32) -> bool {
        self.exiting.retain(|&pid, _| sys::name_and_start(pid).is_some());
        self.exiting.extend(sys::name_and_start(pid).map(|(_, start)| (pid, start)));
        let mut members = None;
        let _ = sys::lines(c"/proc/self/cgroup", &mut |line| members = members.take().or(list_of_members(line)));
        let (mut has_keeper, mut has_job) = (false, false);
        let was_read = members.map(|members| {
            sys::lines(members.c_str(), &mut |line| {
                let pid = number(line, 10).unwrap_or(0);
                has_keeper |= pid == sys::pid();
                has_job |= self.may_need_keeper(pid);
            })
        });
        // A list without the keeper is another cgroup's.
        was_read == Some(Ok(())) && has_keeper && !has_job
    }

    fn may_need_keeper(&self, pid: u32) -> bool {
        sys::name_and_start(pid).is_none_or(|(name, start)| {
            self.exiting.get(&pid) != Some(&start)
                && name.bytes() != b"slurmstepd"
                && processes::state(pid) != Ok(ProcessState::Irrelevant)
        })
    }
}

/// The file that lists a step's processes, if this line of `/proc/self/cgroup` proves that Slurm kills them. Slurm uses
/// the freezer of cgroup v1 for nothing else, whereas a cgroup of v2 may be there only to set limits.
fn list_of_members(line: &[u8]) -> Option<Text<512>> {
    let path = split_once(line, b':')?.1.strip_prefix(b"freezer:")?;
    let mut list = Text::of(b"/sys/fs/cgroup/freezer");
    list.push(path);
    list.push(b"/cgroup.procs");
    (path.starts_with(b"/slurm") && contains(path, b"/step_") && !list.is_cut()).then_some(list)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_freezer_proves_that_slurm_kills() {
        let list = |line: &str| list_of_members(line.as_bytes()).map(|list| list.to_string());
        let step = "/slurm/uid_7/job_3/step_0";
        assert_eq!(list(&format!("5:freezer:{step}")), Some(format!("/sys/fs/cgroup/freezer{step}/cgroup.procs")));
        for other in [&format!("4:memory:{step}"), &format!("0::{step}"), "5:freezer:/", "5:freezer:/build/step_2"] {
            assert_eq!(list(other), None, "{other}");
        }
    }
}
