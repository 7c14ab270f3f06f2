//! This process and its threads.

use super::kernel::system_call;
use crate::Errno;
use rustix::fd::OwnedFd;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// The process id, in its own pid namespace.
pub fn pid() -> u32 {
    rustix::process::getpid().as_raw_pid() as u32
}

/// This thread's id.
pub fn thread() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

/// True on proof that a thread of this process has ended.
pub fn has_thread_ended(thread: u32) -> bool {
    // SAFETY: signal 0 only asks.
    unsafe { system_call!(SYS_tgkill, pid(), thread, 0) == Err(Errno::SRCH) }
}

/// Whether this process has asked to be given its descendants' orphans.
pub fn is_subreaper() -> bool {
    rustix::process::child_subreaper().is_ok_and(|answer| answer.is_some())
}

/// Whether the kernel reaps this process's children as they exit, since it has asked not to hear of them.
pub fn ignores_children() -> bool {
    // The kernel's `struct sigaction` starts with the handler and the flags.
    let mut action = [0usize; 4];
    // SAFETY: the array is as large as that structure.
    let _ = unsafe { system_call!(SYS_rt_sigaction, libc::SIGCHLD, 0, action.as_mut_ptr(), 8) };
    action[0] == libc::SIG_IGN || action[1] & libc::SA_NOCLDWAIT as usize != 0
}

/// A descriptor that can be read once the process has exited. There is none before Linux 5.3.
pub fn open_process(pid: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()
}
