//! Starting a keeper: `LD_PRELOAD=this ld.so libm.so.6`, with the constructor taking over. musl has no
//! such library, so its loader runs this one as the program.

use super::wait::wait_readable;
use super::{KeeperDir, Obstacle};
use crate::format::KeeperId;
use crate::sys::text::{Text, number, split_once, split_path, text};
use crate::sys::{self, ChildNamespace, Origin};
use crate::{Errno, Result};
use core::ffi::CStr;
use core::time::Duration;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, kill_process};

/// `1:FD:SCOPE-TOKEN`: the format version, a pipe to report on, and the keeper's id. The library's
/// file may be replaced under a running job, so later releases must still take these orders.
const ORDERS: &CStr = c"_SHMSPILL_KEEPER";
const PATIENCE: Duration = Duration::from_secs(4);
const SLOW: Duration = Duration::from_millis(100);

/// Starts a keeper, and waits until it listens.
#[inline(never)]
pub(super) fn start(scope: u64) -> Result<KeeperDir, Obstacle> {
    let (origin, id) = (Origin::get(), KeeperId { scope, token: sys::random() });
    let library = origin.open_library()?;
    let (listening, report) = pipe_with(PipeFlags::CLOEXEC)?;

    // By descriptor, since LD_PRELOAD cannot hold a path with a space or a colon.
    let path: Text<32> = text!("/proc/self/fd/{}", library.as_raw_fd());
    let preload: Text<48> = if origin.is_musl() { text!("LD_PRELOAD=") } else { text!("LD_PRELOAD={path}") };
    let mut orders = Text::<80>::of(ORDERS.to_bytes());
    orders.append(format_args!("=1:{}:{id}", report.as_raw_fd()));
    let libraries = Text::<512>::of(split_path(origin.libc.to_bytes()).0);
    let mut libm = libraries.clone();
    libm.push(b"libm.so.6");

    let program = if origin.is_musl() { path.c_str() } else { libm.c_str() };
    let arguments = [c"shmspill-keeper", c"--library-path", libraries.c_str(), program];
    let pid = sys::spawn_detached(
        origin.loader,
        arguments,
        [preload.c_str(), orders.c_str()],
        &[library.as_fd(), report.as_fd()],
    )?;
    drop(report);

    wait_for_report(listening.as_fd(), pid.filter(|_| sys::child_namespace() == ChildNamespace::Same))?;
    let mut errno = [0];
    match (rustix::io::read(&listening, &mut errno)?, errno) {
        (1, [0]) => Ok(KeeperDir(id)),
        (1, [errno]) => Err(Errno::from_raw_os_error(errno.into()).into()),
        _ => Err(Obstacle::KeeperDidNotStart),
    }
}

/// If the job is stopped just as the new keeper leaves its process group, the job's SIGCONT misses the
/// keeper. So a slow one gets another. While the pipe is silent, the pid is still the keeper's.
fn wait_for_report(pipe: BorrowedFd, keeper: Option<Pid>) -> Result<(), Obstacle> {
    for _ in 0..PATIENCE.as_millis() / SLOW.as_millis() {
        match wait_readable(pipe, SLOW) {
            Err(Errno::TIMEDOUT) => drop(keeper.map(|keeper| kill_process(keeper, Signal::CONT))),
            other => return Ok(other?),
        }
    }
    Err(Obstacle::KeeperDidNotStart)
}

/// The pipe to report on and the id to take, if this process was started as a keeper.
pub(super) fn orders() -> Option<(RawFd, KeeperId)> {
    sys::with_variable(ORDERS, |orders| {
        let (report, id) = split_once(orders.strip_prefix(b"1:")?, b':')?;
        Some((number(report, 10)?, KeeperId::parse(id)?)).filter(|_| !sys::is_privileged())
    })
}
