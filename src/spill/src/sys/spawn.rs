//! Starting a process that the host program never notices, and acting when the program exits.

use super::Mapping;
use super::clone::{Start, clone};
use super::kernel::system_call;
use crate::{Errno, Result};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicI32, Ordering::Relaxed};
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::io::FdFlags;
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};

const STACK: usize = 64 << 10;

struct Launch<'a> {
    program: &'a CStr,
    arguments: &'a [*const c_char],
    environment: &'a [*const c_char],
    inherit: &'a [BorrowedFd<'a>],
    stacks: Mapping,
    started: AtomicI32,
    failure: AtomicI32,
}

/// Runs `program` as nobody's child, with one variable and all signals blocked. Returns its pid in the namespace of
/// this thread's children, except under qemu-user and valgrind.
///
/// Both clones share the caller's memory and suspend it, as `vfork` does: no page table is copied, however large the
/// program, and no `atfork` handler runs. They stay in the caller's process group. A clone that left the group just as
/// it was stopped would miss the SIGCONT, and suspend the caller for good.
pub fn spawn_detached(
    program: &CStr,
    arguments: [&CStr; 4],
    variable: &CStr,
    inherit: &[BorrowedFd],
) -> Result<Option<Pid>> {
    let [a, b, c, d] = arguments.map(CStr::as_ptr);
    let (arguments, environment) = (&[a, b, c, d, core::ptr::null()], &[variable.as_ptr(), core::ptr::null()]);
    let stacks = Mapping::scratch(2 * STACK)?;
    let launch = Launch {
        program,
        arguments,
        environment,
        inherit,
        stacks,
        started: AtomicI32::new(0),
        failure: AtomicI32::new(0),
    };
    super::signals::without_any_signal(|| {
        // With no exit signal there is no SIGCHLD, and the program's own `wait` cannot see this child.
        // qemu-user and valgrind insist on one.
        let child = match vfork(&launch, detach, STACK, 0) {
            Err(Errno::INVAL) => vfork(&launch, detach, STACK, libc::SIGCHLD),
            other => other,
        }?;
        let _ = process::waitpid(Pid::from_raw(child), WaitOptions::from_bits_retain(libc::__WALL as u32));
        match launch.failure.load(Relaxed) {
            0 => Ok(Pid::from_raw(launch.started.load(Relaxed))),
            errno => Err(Errno::from_raw_os_error(errno)),
        }
    })
}

fn vfork(launch: &Launch, run: Start, stack_top: usize, exit_signal: c_int) -> Result<c_int> {
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | exit_signal;
    // SAFETY: the child has a stack of its own, and this thread sleeps until it has exited or exec'd.
    unsafe { clone(flags, launch.stacks.at(stack_top), run, core::ptr::from_ref(launch).cast_mut().cast()) }
}

extern "C" fn detach(launch: *mut c_void) -> c_int {
    // SAFETY: `vfork` passes a launch that outlives this process.
    let launch = unsafe { &*launch.cast::<Launch>() };
    match vfork(launch, execute, 2 * STACK, libc::SIGCHLD) {
        Ok(pid) => launch.started.store(pid, Relaxed),
        Err(errno) => launch.failure.store(errno.raw_os_error(), Relaxed),
    }
    0
}

extern "C" fn execute(launch: *mut c_void) -> c_int {
    // SAFETY: `vfork` passes a launch that lives until this process has exec'd.
    let launch = unsafe { &*launch.cast::<Launch>() };
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // After `seteuid`, the loader would take the new program for a setuid one, and the keeper would not act.
    let (user, group) = (process::geteuid(), process::getegid());
    let _ = rustix::thread::set_thread_res_gid(group, group, group);
    let _ = rustix::thread::set_thread_res_uid(user, user, user);
    for fd in launch.inherit {
        let _ = rustix::io::fcntl_setfd(fd, FdFlags::empty());
    }
    // SAFETY: this process has its own descriptor table, and both lists end with a null.
    let failed = unsafe {
        for standard in (0..3).filter(|&number| launch.inherit.iter().all(|fd| fd.as_raw_fd() != number)) {
            rustix::io::close(standard);
        }
        system_call!(SYS_execve, launch.program.as_ptr(), launch.arguments.as_ptr(), launch.environment.as_ptr())
    };
    launch.failure.store(failed.map_or_else(Errno::raw_os_error, |_| 0), Relaxed);
    0
}

/// Has `exit` call `handler`. A handler that a library's constructor adds runs last: after the program's own handlers,
/// and after all destructors.
pub fn at_exit(handler: extern "C" fn()) {
    unsafe extern "C" {
        fn __cxa_atexit(handler: extern "C" fn(), argument: *const u8, library: *const u8) -> c_int;
    }
    // SAFETY: the handler ignores its argument, and the library is never unloaded.
    unsafe { __cxa_atexit(handler, core::ptr::null(), core::ptr::null()) };
}
