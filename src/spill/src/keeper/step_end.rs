//! Seeing the keeper off at the end of a Slurm step.
//!
//! When a step's tasks have exited, Slurm at once kills what is left in its cgroup, and then waits a second or more.
//! A keeper that watched for that would be too late. So the last thing that a task does is to tell the keeper, and
//! to wait while that leaves. It leaves if it holds nothing, or if Slurm is about to kill it.

use super::protocol::{Message, Verb};
use super::wait::wait_readable;
use super::{choice, client};
use crate::sys::text::number;
use crate::{Result, sys};
use core::ffi::CStr;
use core::time::Duration;
use rustix::fd::{AsFd, OwnedFd};

/// Slurm sets it to the pid of each task, and of a batch script.
pub const TASK: &CStr = c"SLURM_TASK_PID";
/// Under Slurm, `shmspill run` sets it to the pid of its command, since the task may lack the library.
pub const COMMAND: &CStr = c"_SHMSPILL_COMMAND_PID";
/// Less than Slurm would wait.
const TIMEOUT: Duration = Duration::from_millis(500);

/// Called at load, under Slurm. Other processes get no handler, since they may forbid themselves the calls that it makes.
pub fn prepare() {
    if !sys::is_inert() && is_task_or_command() {
        sys::at_exit(tell_keeper_at_exit);
    }
}

fn is_task_or_command() -> bool {
    [TASK, COMMAND].iter().any(|name| number(sys::variable(name), 10) == Some(sys::pid()))
}

extern "C" fn tell_keeper_at_exit() {
    // A forked child has the handler too.
    if is_task_or_command()
        && let Some(socket) = choice::find_running()
    {
        let _ = send_exiting(&socket);
    }
}

fn send_exiting(socket: &OwnedFd) -> Result<()> {
    let keeper = sys::peer(socket)?.and_then(|peer| sys::open_process(peer.pid));
    Message { verb: Verb::Exiting, id: 0 }.send(socket, None)?;
    // A keeper that stays only hangs up.
    client::reply(socket, TIMEOUT)?;
    // Slurm still finds a process for a moment after its sockets have closed.
    wait_readable(keeper.as_ref().unwrap_or(socket).as_fd(), TIMEOUT)
}
