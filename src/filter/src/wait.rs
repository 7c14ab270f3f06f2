//! Hiding keepers from the calls of the `wait` family that wait for any child.
//!
//! A keeper is an orphan, so it becomes a child of the container's first process, or of a subreaper. That process would
//! mistake the keeper's exit for its worker's, or wait for the keeper for ever. So its waits skip keepers.

use crate::sys::text::{Text, number, text};
use crate::{Errno, Result, sys};
use core::ffi::{CStr, c_int};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use libc::{WNOHANG, WNOWAIT};
use rustix::fd::AsRawFd;
use rustix::fs::CWD;

/// A keeper's name in `/proc`.
pub const KEEPER_NAME: &CStr = c"shmspill-keeper";

/// Set once this process is known to be neither pid 1 nor a subreaper. It saves two system calls at each `wait`.
static ADOPTS_NO_ORPHANS: AtomicBool = AtomicBool::new(false);

/// What `waitid` has found.
#[derive(Clone, Copy)]
pub struct Event {
    /// The child.
    pub pid: u32,
    /// Whether it has stopped for this process, which traces it. A tracer has to see that, whatever the child is.
    pub is_for_tracer: bool,
}

/// `waitid` for one child or for any, with these options.
pub type WaitId<'a> = &'a dyn Fn(Option<u32>, c_int) -> Result<Option<Event>>;

/// To be called in a new process, and when a process may have become a subreaper.
pub fn forget_role() {
    ADOPTS_NO_ORPHANS.store(false, Relaxed);
}

/// Whether orphans become this process's children.
#[inline]
pub fn adopts_orphans() -> bool {
    if ADOPTS_NO_ORPHANS.load(Relaxed) {
        return false;
    }
    let adopts = sys::pid() == 1 || sys::is_subreaper();
    ADOPTS_NO_ORPHANS.store(!adopts, Relaxed);
    adopts
}

/// Waits for any child that is not a keeper, with the `options` of `waitid`. `take` makes the program's call for one
/// child without blocking, and returns `None` if another thread was faster. `Ok(None)` comes only with `WNOHANG`.
#[inline(never)]
pub fn for_any_but_keepers<T>(options: c_int, waitid: WaitId, take: &dyn Fn(u32) -> Option<T>) -> Result<Option<T>> {
    // Each round ends the call or uses up one child's event.
    loop {
        let event = match waitid(None, options | WNOWAIT | WNOHANG)? {
            Some(event) => Some(event),
            None => match children() {
                Children::OnlyKeepers if children() == Children::OnlyKeepers => return Err(Errno::CHILD),
                _ if options & WNOHANG != 0 => return Ok(None),
                // With SIGCHLD ignored, a wait for any child would block until the keeper is gone too.
                Children::Include(child) if sys::ignores_children() => match waitid(Some(child), options | WNOWAIT) {
                    Err(Errno::CHILD) if !has_ended(child) => waitid(None, options | WNOWAIT)?,
                    Err(Errno::CHILD) => None,
                    event => event?,
                },
                _ => waitid(None, options | WNOWAIT)?,
            },
        };
        match event {
            Some(Event { pid, is_for_tracer: false }) if is_keeper(number_in_proc(pid)) => {
                let _ = waitid(Some(pid), options & !WNOWAIT | WNOHANG);
            }
            Some(Event { pid, .. }) => match take(pid) {
                None => {}
                taken => return Ok(taken),
            },
            None => {}
        }
    }
}

/// This process's children, as `/proc` numbers them.
#[derive(PartialEq)]
enum Children {
    /// At least this child is not a keeper.
    Include(u32),
    /// Only keepers were seen. `/proc` can miss a child while another is reaped, so callers ask twice.
    OnlyKeepers,
    /// `/proc` does not say.
    Unknown,
}

fn children() -> Children {
    let mut found = Children::Unknown;
    let was_read = sys::any_entry(CWD, c"/proc/self/task", &mut |_, thread, _| {
        let list: Text<48> = text!("/proc/self/task/{}/children", number(thread.to_bytes(), 10).unwrap_or(0u32));
        let _ = sys::lines(list.c_str(), &mut |line| {
            for child in line.split(|&byte| byte == b' ').filter_map(|child| number(child, 10)) {
                if !matches!(found, Children::Include(_)) {
                    found = if is_keeper(child) { Children::OnlyKeepers } else { Children::Include(child) };
                }
            }
        });
        matches!(found, Children::Include(_))
    });
    if was_read.is_ok() { found } else { Children::Unknown }
}

fn is_keeper(pid: u32) -> bool {
    let (path, mut is_keeper): (Text<32>, _) = (text!("/proc/{pid}/comm"), false);
    sys::lines(path.c_str(), &mut |name| is_keeper = name == KEEPER_NAME.to_bytes()).is_ok() && is_keeper
}

fn has_ended(pid: u32) -> bool {
    let path: Text<32> = text!("/proc/{pid}");
    rustix::fs::stat(path.c_str()).is_err()
}

/// The pid under which `/proc` shows a process. It differs if `/proc` is that of an outer pid namespace.
fn number_in_proc(pid: u32) -> u32 {
    if sys::read_link(CWD, c"/proc/self").is_ok_and(|own| number(own.bytes(), 10) == Some(sys::pid())) {
        return pid;
    }
    let (Some(pidfd), mut found) = (sys::open_process(pid), None) else { return 0 };
    let path: Text<48> = text!("/proc/self/fdinfo/{}", pidfd.as_raw_fd());
    let _ = sys::lines(path.c_str(), &mut |line| {
        found = found.or(line.strip_prefix(b"Pid:\t").and_then(|pid| number(pid, 10)))
    });
    found.unwrap_or(0)
}
