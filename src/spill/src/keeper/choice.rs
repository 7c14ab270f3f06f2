//! Choosing the keeper for a new segment, and starting one if there is none.
//!
//! A keeper's *scope* is the set of processes that it serves: one user in one container.

use super::{KeeperDir, NoAnswer, Obstacle, current_link, dead_names, spawn};
use crate::format::{Hash, KeeperId};
use crate::process::log::debug;
use crate::process::settings;
use crate::sys::{BackOff, ChildNamespace};
use crate::{Errno, Result, shm, sys};
use core::sync::atomic::{
    AtomicI32, AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use core::time::Duration;
use rustix::fd::OwnedFd;
use rustix::process::{Resource, getrlimit};

/// How long another process gets to start a keeper. It may have been stopped while it did.
const START_TIMEOUT: Duration = Duration::from_millis(500);

/// The result of this process's last search for a keeper. It is only a hint: a torn read merely fails to connect.
struct Last {
    /// A forked child may be in another namespace or cgroup, so it searches for itself.
    pid: AtomicU32,
    scope: AtomicU64,
    token: AtomicU64,
    /// The errno of the system call that kept a keeper from starting, or 0 if it failed in another way.
    errno: AtomicI32,
    /// Holds the next start back after one that failed.
    starting: BackOff,
}

static LAST_SEARCH: Last = Last {
    pid: AtomicU32::new(0),
    scope: AtomicU64::new(0),
    token: AtomicU64::new(0),
    errno: AtomicI32::new(0),
    starting: BackOff::new(),
};

/// This process's pid, and the [`container`] that it was first seen in.
static CONTAINER: (AtomicU32, AtomicU64) = (AtomicU32::new(0), AtomicU64::new(0));

/// Whether `keeper` serves `user` in this process's container, so that it lives as long as the container does.
#[inline(never)]
pub fn is_in_this_container(keeper: KeeperId, user: u32) -> bool {
    let (pid, (known_pid, known)) = (sys::pid(), &CONTAINER);
    if known_pid.load(Acquire) != pid {
        let Ok(container) = container(sys::pid_namespace()) else { return false };
        known.store(container.0, Relaxed);
        known_pid.store(pid, Release);
    }
    keeper.scope == Hash(known.load(Relaxed)).number(user.into()).0
}

/// A keeper that takes segments, and a connection to it.
pub(super) type Chosen = (KeeperDir, OwnedFd);

/// Connects to a keeper of this process's scope.
pub(super) fn choose() -> Result<Chosen, Obstacle> {
    let pid = sys::pid();
    if LAST_SEARCH.pid.load(Relaxed) == pid {
        let last = KeeperId { scope: LAST_SEARCH.scope.load(Relaxed), token: LAST_SEARCH.token.load(Relaxed) };
        if let Ok(chosen) = connect(KeeperDir(last)) {
            return Ok(chosen);
        } else if !LAST_SEARCH.starting.is_over() {
            return Err(match LAST_SEARCH.errno.load(Relaxed) {
                0 => Obstacle::KeeperDidNotStart,
                errno => Obstacle::System(Errno::from_raw_os_error(errno)),
            });
        }
    }
    let began = sys::now();
    let chosen = find_or_start();
    let hold_back = |errno| {
        LAST_SEARCH.errno.store(errno, Relaxed);
        LAST_SEARCH.starting.after_losing(sys::now().saturating_sub(began));
    };
    match chosen {
        Ok((dir, _)) => {
            LAST_SEARCH.scope.store(dir.0.scope, Relaxed);
            LAST_SEARCH.token.store(dir.0.token, Relaxed);
        }
        Err(Obstacle::KeeperDidNotStart) => hold_back(0),
        Err(Obstacle::System(errno)) => hold_back(errno.raw_os_error()),
        // The very next try may work: once the program has closed a file or forked, or with another keeper.
        Err(_) => return chosen,
    }
    LAST_SEARCH.pid.store(pid, Relaxed);
    chosen
}

fn connect(dir: KeeperDir) -> Result<Chosen, NoAnswer> {
    Ok((dir, dir.connect_to_put(sys::user())?))
}

#[inline(never)]
fn find_or_start() -> Result<Chosen, Obstacle> {
    Obstacle::of_system().map_or(Ok(()), Err)?;
    let own_scope = scope(sys::pid_namespace())?;
    if let Some(chosen) = find(own_scope) {
        return Ok(chosen);
    }
    let scope = match sys::child_namespace() {
        ChildNamespace::Same => own_scope,
        ChildNamespace::Other(namespace) => scope(namespace)?,
        ChildNamespace::Empty => return Err(Obstacle::NotForkedYet),
    };
    // Without the lock there may be a keeper too many, which does no harm.
    let lock = shm::Lock::take_within(START_TIMEOUT);
    if let Some(chosen) = find(scope) {
        return Ok(chosen);
    }
    if let Ok(lock) = &lock
        && !settings::is_trial()
    {
        dead_names::remove_before_start(lock, scope)?;
    }
    let dir = spawn::start(scope)?;
    drop(lock);
    debug!("started a keeper in {}", dir.path());
    Ok(connect(dir)?)
}

/// Connects to this process's keeper, if it has one.
pub(super) fn find_running() -> Option<OwnedFd> {
    Some(find(scope(sys::pid_namespace()).ok()?)?.1)
}

fn find(scope: u64) -> Option<Chosen> {
    connect(KeeperDir(current_link::read(scope)?)).ok()
}

/// Whom a keeper serves: one user in one container.
fn scope(pid_namespace: u64) -> Result<u64> {
    container(pid_namespace).map(|container| container.number(sys::user().into()).0)
}

/// A hash of everything that can kill a keeper and that it cannot escape: its pid namespace, its cgroup and its hard
/// limits. A keeper holds segments only for processes that have the same hash.
fn container(pid_namespace: u64) -> Result<Hash> {
    let mut hash = Hash::START.number(pid_namespace);
    match sys::lines(c"/proc/self/cgroup", &mut |line| hash = hash.bytes(line)) {
        Ok(()) | Err(Errno::NOENT) => {}
        Err(errno) => return Err(errno),
    }
    for resource in [Resource::Cpu, Resource::As, Resource::Data] {
        if let Some(limit) = getrlimit(resource).maximum {
            hash = hash.number(resource as u64).number(limit);
        }
    }
    // A trial by `shmspill doctor` gets a keeper of its own. Otherwise it would replace the `current` link of a dead
    // keeper, which is how the next job learns that it has to clean up.
    Ok(if settings::is_trial() { hash.bytes(b"trial") } else { hash })
}
