//! Holding segments, and dropping each when its last name or its creator has gone.
//!
//! The link count of a segment's *anchor* says how many names it has (see `src/spill/src/shm/anchor.rs`). A segment of
//! another container has its anchor with another keeper, its *home*.

use super::events::Events;
use super::orphans::Orphans;
use super::own_folder::{is_socket_removed, refresh_mtimes};
use super::polling::Pace;
use super::table::SegmentTable;
use super::watching::{self, Change, Watcher};
use crate::sys::Closer;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, CWD, OFlags};
use rustix::process::{self, Resource};
use spill::format::{KeeperId, MemfdId, Target};
use spill::keeper::KeeperDir;
use spill::shm::Anchor;
use spill::sys;
use spill::sys::text::{Text, number, text};
use spill::{Errno, Result};

/// The descriptors that the keeper needs for itself and for one request.
const RESERVED: u64 = 10;
/// Up to this many more descriptors are left for connections, if the limit is not small.
const SPARE: u64 = 14;
/// A segment with this many bytes may keep its inotify watch when watches run short.
const LARGE: u64 = 1 << 20;
/// A close that frees more than this is left to the closer's thread.
const SLOW_CLOSE: u64 = 64 << 20;

pub(crate) struct Store {
    dir: KeeperDir,
    /// The keeper's pid as `/proc` shows it, which can differ from `getpid`.
    pid: u32,
    events: Events,
    watcher: Option<Watcher>,
    pace: Pace,
    table: SegmentTable<OwnedFd>,
    /// The segments that this keeper holds for other containers, each with the keeper that has its anchor.
    homes: BTreeMap<u64, KeeperId>,
    /// Whether `homes` has ever had an entry. A home keeper that died may have left its folder for this keeper to
    /// remove.
    pub has_shared: bool,
    closer: Option<Closer>,
    descriptor_limit: u64,
    /// How many descriptors the table may have.
    capacity: usize,
    /// The seconds of processor time after which the kernel kills us.
    time_limit: Option<u64>,
    next_number: i32,
    pub orphans: Orphans,
    socket_removed: bool,
}

impl Store {
    /// Fails with EMFILE if it could hold nothing.
    pub(crate) fn new(dir: KeeperDir) -> Result<Self> {
        let descriptor_limit = process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let capacity = descriptor_limit.saturating_sub(RESERVED + SPARE.min(descriptor_limit / 8)) as usize;
        if capacity == 0 {
            return Err(Errno::MFILE);
        }
        let events = Events::new()?;
        Ok(Self {
            dir,
            pid: number(sys::read_link(CWD, c"/proc/self")?.bytes(), 10).ok_or(Errno::NOENT)?,
            watcher: Watcher::new(&events).ok(),
            events,
            pace: Pace::default(),
            table: SegmentTable::new(),
            homes: BTreeMap::new(),
            has_shared: false,
            closer: None,
            descriptor_limit,
            capacity,
            time_limit: process::getrlimit(Resource::Cpu).maximum,
            next_number: 0,
            orphans: Orphans::default(),
            socket_removed: false,
        })
    }

    pub(crate) fn events(&self) -> &Events {
        &self.events
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.table.segments() == 0
    }

    pub(crate) fn socket_removed(&self) -> bool {
        self.socket_removed
    }

    pub(crate) fn get(&self, id: u64) -> Option<BorrowedFd<'_>> {
        self.table.get(id).map(AsFd::as_fd)
    }

    /// Whether it is out of descriptors, or has used half of the processor time that it will ever get.
    fn is_full(&self) -> bool {
        self.table.descriptors() >= self.capacity
            || self.time_limit.is_some_and(|seconds| (2 * sys::processor_time()).as_secs() >= seconds)
    }

    /// Sends new segments to another keeper. A user gets few inotify instances, so this keeper gives its own up, and
    /// polls.
    pub(crate) fn retire(&mut self) {
        self.dir.retire();
        self.watcher = None;
        self.table.watched().into_iter().for_each(|id| self.table.set_watch(id, None));
    }

    /// Takes a memfd, and makes its anchor and the link to its descriptor. The client makes the name. A memfd whose
    /// `home` is another keeper needs no anchor here. Returns whether the memfd is now held.
    pub(crate) fn hold(&mut self, id: u64, memfd: OwnedFd, creator: Option<u32>, home: Option<KeeperId>) -> bool {
        !self.is_full() && self.table.get(id).is_none() && self.insert(id, memfd, creator, home).is_ok()
    }

    fn insert(&mut self, id: u64, memfd: OwnedFd, creator: Option<u32>, home: Option<KeeperId>) -> Result<()> {
        // Reopen with O_PATH. Holding the creator's open file description would keep its `flock` alive after it has
        // closed the file.
        let reference = self.renumber(sys::reopen(memfd, OFlags::PATH | OFlags::CLOEXEC)?)?;
        let descriptor: Text<40> = text!("/proc/{}/fd/{}", self.pid, reference.as_raw_fd());
        self.table.insert(id, reference, creator);
        let target = Target::Memfd { pid: self.pid, memfd: MemfdId { keeper: self.dir.0, id } };
        self.homes.extend(home.map(|home| (id, home)));
        self.has_shared |= home.is_some();
        let make_anchor = |()| if home.is_none() { anchor(id).create(&target) } else { Ok(()) };
        let linked = fs::symlink(descriptor.c_str(), self.entry(id).c_str()).and_then(make_anchor);
        linked.inspect_err(|_| self.release(id))
    }

    /// Moves a descriptor to the next number in a long cycle, so that no number is reused soon. A process without the
    /// library may read a link just before its segment is dropped. It must then find nothing at that number, not
    /// another segment.
    fn renumber(&mut self, fd: OwnedFd) -> Result<OwnedFd> {
        let span = self.descriptor_limit.min(4096 + 2 * self.table.segments() as u64) as i32;
        let from = if self.next_number < span { self.next_number } else { 0 };
        let fd = rustix::io::fcntl_dupfd_cloexec(&fd, from).or_else(|_| rustix::io::fcntl_dupfd_cloexec(&fd, 0))?;
        self.next_number = fd.as_raw_fd() + 1;
        Ok(fd)
    }

    /// Starts watching a segment once its creator has hung up. From then on, the segment lasts as long as it has a
    /// name.
    pub(crate) fn watch(&mut self, id: u64) {
        anchor(id).unstage();
        refresh_mtimes(self.dir);
        let anchor = self.home_anchor(id);
        let watch = self.watcher.as_ref().filter(|watcher| watcher.max_watches > 0).and_then(|watcher| {
            for old in self.table.make_way(watcher.max_watches, |reference| allocated(reference) >= LARGE) {
                watcher.unwatch(old);
            }
            watcher.watch(&anchor).ok()
        });
        self.table.set_watch(id, watch);
        self.release_if_nameless(id);
        self.table.tie_to_creator(id, |pid| watching::watch_process(&self.events, pid));
    }

    /// Handles one batch of inotify's events. Returns whether there were any.
    pub(crate) fn read_inotify(&mut self) -> bool {
        let changes = self.watcher.as_ref().map(Watcher::read).unwrap_or_default();
        for change in &changes {
            match *change {
                Change::Anchor(watch) => {
                    self.table.watched_by(watch).into_iter().for_each(|id| self.release_if_nameless(id))
                }
                Change::Socket => self.socket_removed |= is_socket_removed(),
                Change::Unknown => self.check(self.table.watched()),
            }
        }
        !changes.is_empty()
    }

    /// When to call [`Self::poll`], if the kernel does not watch everything for us.
    pub(crate) fn poll_due(&self) -> Option<Duration> {
        let needs_polling = self.watcher.is_none()
            || !self.table.unwatched().is_empty()
            || self.table.creators_without_pidfd().next().is_some();
        needs_polling.then_some(self.pace.due)
    }

    /// Checks the next few segments that have no inotify watch, and the creators that have no pidfd.
    pub(crate) fn poll(&mut self, now: Duration) {
        // A tmpfs counts each hard link as an inode.
        let free_inodes = fs::statfs(c".").map_or(0, |space| space.f_ffree);
        let step = self.pace.step(self.table.unwatched().len(), free_inodes);
        let (ids, before) = (self.table.next_unwatched(step), self.table.segments());
        self.check(ids);
        self.pace.rest(now, step, before - self.table.segments());
        self.check_creators();
    }

    /// Drops every segment that has lost its name or its creator.
    pub(crate) fn catch_up(&mut self) {
        // At most a full queue of the usual size: events may come as fast as we read them.
        for _ in 0..64 {
            if !self.read_inotify() {
                break;
            }
        }
        self.check(self.table.unwatched().iter().copied().collect());
        self.check_creators();
    }

    /// Closes `client` once the memory of the dropped segments is free.
    pub(crate) fn close_when_freed(&self, client: OwnedFd) {
        if let Some(closer) = &self.closer {
            closer.close(client);
        }
    }

    fn check_creators(&mut self) {
        let exited: Vec<u32> = self.table.creators_without_pidfd().filter(|&pid| watching::has_exited(pid)).collect();
        exited.into_iter().for_each(|pid| self.drop_segments_of(pid));
    }

    /// Drops the segments of a creator that has exited.
    pub(crate) fn drop_segments_of(&mut self, pid: u32) {
        for id in self.table.remove_creator(pid) {
            match (anchor(id).names(), self.table.get(id)) {
                (Ok(0), _) => {}
                (Ok(1), Some(reference)) => self.orphans.add(reference.as_fd(), MemfdId { keeper: self.dir.0, id }),
                _ => self.orphans.add_unknown(),
            }
            self.release(id);
        }
    }

    fn check(&mut self, ids: Vec<u64>) {
        self.socket_removed |= is_socket_removed();
        ids.into_iter().for_each(|id| self.release_if_nameless(id));
    }

    fn release_if_nameless(&mut self, id: u64) {
        match self.home_anchor(id).names() {
            Ok(0) => self.release(id),
            Err(Errno::NOENT) if self.homes.contains_key(&id) => self.release(id),
            Err(Errno::NOENT) => {
                self.release(id);
                self.orphans.add_unknown();
            }
            _ => {}
        }
    }

    fn release(&mut self, id: u64) {
        let Some(reference) = self.table.remove(id) else { return };
        self.homes.remove(&id);
        // The links go before the descriptor, whose number will be used again.
        anchor(id).remove();
        let _ = fs::unlink(self.entry(id).c_str());
        if allocated(&reference) >= SLOW_CLOSE {
            self.closer = self.closer.take().or_else(|| Closer::start().ok());
            if let Some(closer) = &self.closer {
                closer.close(reference);
            }
        }
    }

    /// The anchor that a segment's names are linked to.
    fn home_anchor(&self, id: u64) -> Anchor {
        self.homes.get(&id).map_or_else(|| anchor(id), |&home| KeeperDir(home).anchor(id))
    }

    fn entry(&self, id: u64) -> Text<64> {
        text!("{}/{id:x}", self.dir.0.entries())
    }
}

fn allocated(reference: &OwnedFd) -> u64 {
    fs::fstat(reference).map_or(0, |memfd| sys::allocated(&memfd))
}

/// A segment's anchor in this keeper's folder, which is the working directory.
fn anchor(id: u64) -> Anchor {
    Anchor::at(text!("{id:x}"))
}
