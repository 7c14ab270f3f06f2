//! Starting a keeper: the dynamic loader runs this library as a program.

use super::wait::wait_readable;
use super::{KeeperDir, NAME, NoAnswer, Obstacle};
use crate::format::KeeperId;
use crate::sys::loader::{self, LoadedFile};
use crate::sys::text::{Text, number, split_once, text};
use crate::sys::{self, ChildNamespace, LongPath};
use crate::{Errno, Result};
use core::ffi::CStr;
use core::time::Duration;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use rustix::fs::{self, Mode, OFlags};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, kill_process};

/// The variable that tells a process to be a keeper. Its value is `1:FD:SCOPE-TOKEN`: the format version, a pipe to
/// report on, and the keeper's id. The library's file may be replaced under a running job, so later releases must still
/// accept this format.
const ORDERS: &CStr = c"_SHMSPILL_KEEPER";
const TIMEOUT: Duration = Duration::from_secs(4);
const SLOW: Duration = Duration::from_millis(100);

/// Starts a keeper, and waits until it listens.
#[inline(never)]
pub(super) fn start(scope: u64) -> Result<KeeperDir, Obstacle> {
    let id = KeeperId { scope, token: sys::random() };
    let library = fs::open(path_of(loader::own_file())?.c_str(), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let (listening, report) = pipe_with(PipeFlags::CLOEXEC)?;

    // The library is passed by descriptor, so it does no harm if its file is replaced meanwhile.
    let program: Text<32> = text!("/proc/self/fd/{}", library.as_raw_fd());
    let mut orders = Text::<80>::of(ORDERS.to_bytes());
    orders.append(format_args!("=1:{}:{id}", report.as_raw_fd()));
    let libraries = LongPath::of(&[loader::glibc_folder()])?;
    let arguments = [NAME, c"--library-path", libraries.c_str(), program.c_str()];
    let inherited = [library.as_fd(), report.as_fd()];
    let pid = sys::spawn_detached(path_of(loader::loader_file())?.c_str(), arguments, orders.c_str(), &inherited)?;
    drop(report);

    wait_for_report(listening.as_fd(), pid.filter(|_| sys::child_namespace() == ChildNamespace::Same))?;
    let mut errno = [0];
    match (rustix::io::read(&listening, &mut errno)?, errno) {
        (1, [0]) => Ok(KeeperDir(id)),
        (1, [errno]) => Err(Errno::from_raw_os_error(errno.into()).into()),
        _ => Err(Obstacle::KeeperDidNotStart),
    }
}

/// A path by which a loaded file can be opened now. The loader's own path may be relative to an earlier working
/// directory. musl's path for itself is whatever it was run as, which under gcompat is another file. In both cases the
/// path comes from `/proc/self/maps` instead.
#[inline(never)]
fn path_of(LoadedFile(given, address): LoadedFile) -> Result<LongPath> {
    let mut mapped = None;
    if loader::is_musl() || !given.to_bytes().starts_with(b"/") {
        sys::mapped_code(&mut |range, path| {
            if range.contains(&address) {
                mapped = LongPath::of(&[path]).ok().filter(|path| fs::stat(path.c_str()).is_ok());
            }
        })?;
    }
    mapped.map_or_else(|| LongPath::of(&[given.to_bytes()]), Ok)
}

/// Waits for a new keeper's report. If the job is stopped just as the keeper leaves its process group, the job's
/// SIGCONT misses the keeper, so a slow keeper is sent one here. While the pipe is silent, the keeper is alive and its
/// pid cannot have been reused.
fn wait_for_report(pipe: BorrowedFd, keeper: Option<Pid>) -> Result<(), Obstacle> {
    for _ in 0..TIMEOUT.as_millis() / SLOW.as_millis() {
        match wait_readable(pipe, SLOW) {
            Err(NoAnswer::Silent) => drop(keeper.map(|keeper| kill_process(keeper, Signal::CONT))),
            other => return Ok(other?),
        }
    }
    Err(Obstacle::KeeperDidNotStart)
}

/// The pipe to report on and the id to take, if this process was started as a keeper.
pub fn orders() -> Option<(RawFd, KeeperId)> {
    let (report, id) = split_once(sys::variable(ORDERS).strip_prefix(b"1:")?, b':')?;
    Some((number(report, 10)?, KeeperId::parse(id)?)).filter(|_| !sys::is_privileged())
}
