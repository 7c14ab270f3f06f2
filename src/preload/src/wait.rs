//! The `wait` family, and `prctl`, by which a process becomes a subreaper. `prctl` is variadic, as `open` is.

use crate::convert::{answer, check};
use core::ffi::{c_int, c_uint, c_void};
use filter::Result;
use filter::wait::{self as logic, Event};
use libc::{P_ALL, P_PID, WEXITED, WNOHANG, pid_t, siginfo_t};

type ResourceUsage = *mut c_void;

/// The options that `waitpid` knows. The kernel refuses any other.
const OPTIONS: c_int = WNOHANG | libc::WUNTRACED | libc::WCONTINUED | libc::__WNOTHREAD | libc::__WCLONE | libc::__WALL;

hooks! {
    fn [wait](status: *mut c_int) -> pid_t
        => |same, _| waiting(-1, 0, &same, &|child, options| waitpid(child, status, options));
    fn [waitpid](whom: pid_t, status: *mut c_int, options: c_int) -> pid_t
        => |same, with| waiting(whom, options, &same, &|child, options| with(child, status, options));
    fn [wait3](status: *mut c_int, options: c_int, usage: ResourceUsage) -> pid_t
        => |same, _| waiting(-1, options, &same, &|child, options| wait4(child, status, options, usage));
    fn [wait4](whom: pid_t, status: *mut c_int, options: c_int, usage: ResourceUsage) -> pid_t
        => |same, with| waiting(whom, options, &same, &|child, options| with(child, status, options, usage));
    fn [waitid](kind: c_uint, whom: c_uint, found: *mut siginfo_t, options: c_int) -> c_int
        => |same, with| match kind == P_ALL && logic::adopts_orphans() {
            true => answer(|| {
                let peek = |child, options| event(child, |kind, whom, found| with(kind, whom, found, options));
                let take = |child| event(Some(child), |kind, whom, own| {
                    let result = with(kind, whom, own, options | WNOHANG);
                    if !found.is_null() {
                        *found = *own;
                    }
                    result
                }).ok()?;
                if logic::for_any_but_keepers(options, &peek, &take)?.is_none() && !found.is_null() {
                    found.write_bytes(0, 1);
                }
                Ok(0)
            }),
            false => same(),
        };

    fn [prctl](option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int => |same, _| {
        let result = same();
        if option == libc::PR_SET_CHILD_SUBREAPER {
            logic::forget_role();
        }
        result
    };
}

/// `take` is the program's call, for one child and with other options.
#[inline(never)]
fn waiting(whom: pid_t, options: c_int, native: &dyn Fn() -> pid_t, take: &dyn Fn(pid_t, c_int) -> pid_t) -> pid_t {
    if whom != -1 || options & !OPTIONS != 0 || !logic::adopts_orphans() {
        return native();
    }
    // SAFETY: that is its signature, and `event` passes a place for the result.
    let peek = |child, options: c_int| unsafe {
        event(
            child,
            |kind, whom, found| call_next!(waitid(kind: c_uint, whom: c_uint, found: *mut siginfo_t, options: c_int) -> c_int),
        )
    };
    let take = |child| match check(take(child as pid_t, options | WNOHANG)) {
        Ok(0) | Err(filter::Errno::CHILD) => None,
        taken => Some(taken),
    };
    answer(|| logic::for_any_but_keepers(options | WEXITED, &peek, &take)?.unwrap_or(Ok(0)))
}

/// Makes a call of `waitid` for one child or for any, and reads its result.
fn event(child: Option<u32>, call: impl FnOnce(c_uint, c_uint, *mut siginfo_t) -> c_int) -> Result<Option<Event>> {
    // SAFETY: zeros are a valid `siginfo_t`, and `waitid` sets the pid or leaves it 0.
    unsafe {
        let mut found: siginfo_t = core::mem::zeroed();
        check(call(if child.is_some() { P_PID } else { P_ALL }, child.unwrap_or(0), &mut found))?;
        let event = Event { pid: found.si_pid() as u32, is_for_tracer: found.si_code == libc::CLD_TRAPPED };
        Ok((event.pid != 0).then_some(event))
    }
}
