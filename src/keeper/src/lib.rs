//! The keeper: a small process that holds named memfds, which would otherwise die with their last user.
//!
//! It is part of `libshmspill.so`, but runs only in a process of its own, which the first spill starts.
//! `spill::keeper` has its clients, its messages and its folder. This file is the event loop, which sleeps without
//! a timeout while it holds segments that it can watch.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

extern crate alloc;

mod events;
mod inheritance;
mod mount_unused;
mod orphans;
mod own_folder;
mod parent;
mod polling;
mod processes;
mod shutdown;
mod slurm;
mod store;
#[allow(unsafe_code)]
mod sys;
mod table;
mod watching;

pub use sys::Malloc;

use alloc::collections::BTreeMap;
use core::mem::MaybeUninit;
use core::time::Duration;
use events::Source;
use mount_unused::MountWatch;
use rustix::event::epoll;
use rustix::fd::{AsFd, OwnedFd};
use rustix::net::{self, SocketFlags};
use shutdown::Shutdown;
use slurm::Step;
use spill::keeper::protocol::{Message, Received, Verb};
use spill::keeper::{KeeperDir, spawn};
use spill::sys::{Peer, now as current_time, peer, sleep, timespec, user};
use spill::{Errno, Result, shm};
use store::Store;

const IDLE_EXIT: Duration = Duration::from_secs(3);
/// How soon to try the lock on `/dev/shm` again. The keeper does not wait for it while it serves, since the lock's
/// holder may be waiting for the keeper.
const RETRY_LOCK: Duration = Duration::from_millis(50);
/// The most connections that may be open without having sent a request. Anybody can connect, so beyond this the oldest
/// is closed.
const MAX_SILENT: usize = 256;
/// How often the keeper checks on its *sharers*: the keepers of other containers that hold its segments too.
const CHECK_SHARERS: Duration = Duration::from_secs(2);

/// Runs the keeper, and does not return, if this process was started to be one.
///
/// # Safety
/// No code of a program has run in this process yet.
#[allow(unsafe_code)]
pub unsafe fn take_over_if_asked() {
    let Some((report, id)) = spawn::orders() else { return };
    let run = |report, id| {
        let keeper = Keeper::new(KeeperDir(id));
        let errno = keeper.as_ref().map_or_else(|errno| errno.raw_os_error() as u8, |_| 0);
        let _ = rustix::io::write(report, &[errno]);
        let _ = keeper.map(Keeper::serve);
    };
    // SAFETY: as above.
    unsafe { sys::start_afresh(report, id, run) }
}

struct Keeper {
    dir: KeeperDir,
    folder: OwnedFd,
    listener: OwnedFd,
    store: Store,
    /// Missing if a seccomp filter refuses `signalfd`.
    shutdown: Option<Shutdown>,
    step: Step,
    /// Until this is true, the process that started the keeper is about to send a segment, so the keeper is not idle.
    has_had_segment: bool,
    is_leaving: bool,
    /// When to check on the sharers next, if there may be any.
    sharers_due: Option<Duration>,
    user: u32,
    /// Connections that have sent no request yet, by order of arrival.
    silent: BTreeMap<u64, OwnedFd>,
    /// Connections of creators that are giving a segment its name, with the segment's id.
    publishing: BTreeMap<u64, (OwnedFd, u64)>,
    arrivals: u64,
}

impl Keeper {
    fn new(dir: KeeperDir) -> Result<Self> {
        inheritance::undo();
        let (folder, listener) = own_folder::build(dir)?;
        let store = Store::new(dir).inspect_err(|_| dir.remove(folder.as_fd()))?;
        store.events().listen(&listener, Source::Listener)?;
        Ok(Self {
            dir,
            folder,
            listener,
            shutdown: Shutdown::new(store.events()).ok(),
            store,
            step: Step::default(),
            has_had_segment: false,
            is_leaving: false,
            sharers_due: None,
            user: user(),
            silent: BTreeMap::new(),
            publishing: BTreeMap::new(),
            arrivals: 0,
        })
    }

    fn serve(mut self) {
        let mut now = current_time();
        let (mut last_busy, mut mount_watch) = (now, MountWatch::new());
        let mut zombie = None;
        while !self.is_leaving && !self.store.socket_removed() && now < last_busy + IDLE_EXIT {
            let was_busy = !self.store.is_empty();
            let alarms = [
                (!was_busy).then_some(last_busy + IDLE_EXIT),
                (!self.store.orphans.is_empty()).then_some(now + RETRY_LOCK),
                self.store.poll_due(),
                self.sharers_due,
                mount_watch.due,
                self.shutdown.as_ref().and_then(Shutdown::due),
            ];
            if self.wait(alarms.into_iter().flatten().min().map(|alarm| alarm.saturating_sub(now))).is_err() {
                break;
            }
            now = current_time();
            if self.store.poll_due().is_some_and(|due| now >= due) {
                self.store.poll(now);
            }
            if self.sharers_due.is_some_and(|due| now >= due) {
                self.sharers_due = self.dir.remove_dead_sharers().then_some(now + CHECK_SHARERS);
            }
            if !self.store.orphans.is_empty()
                && let Ok(lock) = shm::Lock::take_if_free()
            {
                self.store.orphans.remove(&lock);
            }
            if self.shutdown.as_mut().is_some_and(|shutdown| shutdown.is_complete(now)) || mount_watch.is_unused(now) {
                break;
            }
            if was_busy || !self.store.is_empty() {
                last_busy = now;
            } else if now >= last_busy + IDLE_EXIT && own_folder::takes_segments(self.dir) {
                zombie = parent::unreaped_keeper(zombie);
                last_busy = zombie.map_or(last_busy, |_| now);
            }
        }
        self.leave();
    }

    /// Sleeps until something happens, and handles it.
    fn wait(&mut self, timeout: Option<Duration>) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); 64];
        match epoll::wait(self.store.events().fd(), &mut space, timeout.map(timespec).as_ref()) {
            Ok((events, _)) => events.iter().for_each(|event| self.handle(Source::from(event.data.u64()))),
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
        Ok(())
    }

    fn leave(mut self) {
        drop(self.listener);
        own_folder::leave(self.dir, self.folder);
        if !self.store.is_empty() || self.store.has_shared {
            self.store.orphans.add_unknown();
        }
        if !self.store.orphans.is_empty()
            && let Ok(lock) = shm::Lock::take()
        {
            self.store.orphans.remove(&lock);
        }
    }

    fn handle(&mut self, source: Source) {
        match source {
            Source::Listener => self.accept(),
            Source::Inotify => drop(self.store.read_inotify()),
            Source::Termination => self.shutdown.iter_mut().for_each(Shutdown::take_signal),
            Source::Creator(pid) => self.store.drop_segments_of(pid),
            Source::Client(arrival) => {
                if let Some(socket) = self.silent.remove(&arrival) {
                    self.answer(socket, arrival, true);
                } else if let Some((_, id)) = self.publishing.remove(&arrival) {
                    self.store.watch(id);
                }
            }
        }
    }

    /// Drops every segment that has lost its name or its creator.
    fn catch_up(&mut self) {
        // Epoll may report a request before a hang-up that came first.
        let has_hung_up = |socket: &OwnedFd| Message::receive(socket).err() != Some(Errno::AGAIN);
        for (_, (_, id)) in self.publishing.extract_if(.., |_, (socket, _)| has_hung_up(socket)) {
            self.store.watch(id);
        }
        self.store.catch_up();
    }

    /// Called when a task of a Slurm step is exiting, and waits to hear whether the keeper exits too.
    fn consider_leaving(&mut self, socket: OwnedFd, task: u32) {
        self.catch_up();
        let is_idle = self.has_had_segment && self.store.is_empty() && self.silent.is_empty();
        if self.step.ends_with(task) || is_idle {
            self.is_leaving = true;
            let _ = Message { verb: Verb::Done, id: 0 }.send(&socket, None);
            // Leave the socket open until the keeper exits, so that the task can wait for that.
            core::mem::forget(socket);
        }
    }

    fn accept(&mut self) {
        match net::accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            Ok(socket) => {
                self.arrivals += 1;
                self.answer(socket, self.arrivals, false);
            }
            Err(Errno::AGAIN) => {}
            Err(_) => {
                if self.silent.pop_first().is_none() {
                    sleep(Duration::from_millis(1));
                }
            }
        }
    }

    fn answer(&mut self, socket: OwnedFd, arrival: u64, is_listened_to: bool) {
        let listen = |store: &Store| is_listened_to || store.events().listen(&socket, Source::Client(arrival)).is_ok();
        let Ok(peer) = peer(&socket) else { return };
        if peer.is_none() {
            let _ = net::sockopt::set_socket_passcred(&socket, true);
        }
        let Received { message: Message { verb, id }, fd, sender } = match Message::receive(&socket) {
            Ok(Some(request)) => request,
            Err(Errno::AGAIN) if listen(&self.store) => {
                self.silent.insert(arrival, socket);
                if self.silent.len() > MAX_SILENT {
                    self.silent.pop_first();
                }
                return;
            }
            Ok(None) | Err(_) => return,
        };
        let reply =
            |is_done, fd| Message { verb: if is_done { Verb::Done } else { Verb::Refused }, id }.send(&socket, fd);
        match (verb, fd, peer.or(sender)) {
            (Verb::Get, ..) => {
                // The client may be in another container, whose keeper will then hold the segment too.
                self.sharers_due.get_or_insert(current_time() + CHECK_SHARERS);
                let held = self.store.get(id);
                let _ = reply(held.is_some(), held);
            }
            // Another process of this container has already given us this memfd.
            (Verb::HoldToo(_), ..) if self.store.get(id).is_some() => drop(reply(true, None)),
            (Verb::Put | Verb::PutUntilExit | Verb::HoldToo(_), Some(memfd), Some(Peer { pid, user }))
                if user == self.user =>
            {
                let creator = (verb == Verb::PutUntilExit && pid != 0).then_some(pid);
                let home = if let Verb::HoldToo(home) = verb { Some(home) } else { None };
                let is_held = !self.is_leaving && listen(&self.store) && self.store.hold(id, memfd, creator, home);
                let _ = reply(is_held, None);
                self.has_had_segment = true;
                if is_held {
                    self.publishing.insert(arrival, (socket, id));
                } else {
                    self.store.retire();
                }
            }
            (Verb::Settle, ..) => {
                self.catch_up();
                self.store.close_when_freed(socket);
            }
            (Verb::Exiting, _, Some(Peer { pid, user })) if user == self.user => self.consider_leaving(socket, pid),
            _ => drop(reply(false, None)),
        }
    }
}
