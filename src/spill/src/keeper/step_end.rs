//! Making the keeper exit at the end of a Slurm step.
//!
//! When a step's tasks have exited, Slurm at once kills what is left in its cgroup, and then waits a second or more. A
//! keeper that watched for the tasks' exit would be too late to avoid that delay. So each task, as it exits, tells the
//! keeper and waits for the keeper to exit. The keeper does so if it holds nothing, or if Slurm is about to kill it.

use super::protocol::{Message, Verb};
use super::wait::wait_readable;
use super::{NoAnswer, choice, client};
use crate::sys::text::number;
use crate::{Result, sys};
use core::ffi::CStr;
use core::time::Duration;
use rustix::fd::{AsFd, OwnedFd};

/// Slurm sets it to the pid of each task, and of a batch script.
pub const TASK: &CStr = c"SLURM_TASK_PID";
/// Under Slurm, `shmspill run` sets it to the pid of its command, since the task may lack the library.
pub const COMMAND: &CStr = c"_SHMSPILL_COMMAND_PID";
/// How long a task waits for the keeper. It is less than Slurm would wait.
const TIMEOUT: Duration = Duration::from_millis(500);

/// Called at load, under Slurm. Only a task or its command gets the exit handler, since other processes may use seccomp
/// to forbid the calls that it makes.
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

fn send_exiting(socket: &OwnedFd) -> Result<(), NoAnswer> {
    let keeper = sys::peer(socket)?.and_then(|peer| sys::open_process(peer.pid));
    Message { verb: Verb::Exiting, id: 0 }.send(socket, None)?;
    // A keeper that is not going to exit just hangs up, which returns early here.
    client::reply(socket, TIMEOUT)?;
    // Wait for the exit itself: Slurm still finds a process briefly after its sockets have closed.
    wait_readable(keeper.as_ref().unwrap_or(socket).as_fd(), TIMEOUT)
}
