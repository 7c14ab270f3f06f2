//! Using inotify and pidfds to learn when a name is removed or a process exits.

use super::events::{Events, Source};
use alloc::vec::Vec;
use core::mem::MaybeUninit;
use rustix::fd::OwnedFd;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::process::{self, Pid};
use spill::keeper::folder::SOCKET;
use spill::shm::Anchor;
use spill::sys::text::number;
use spill::{Errno, Result, sys};

/// A change of the link count is a change of attributes.
const WATCH: WatchFlags = WatchFlags::ATTRIB.union(WatchFlags::DONT_FOLLOW);

/// Watches are counted for each user over the whole host, so a keeper takes only this fraction of the limit.
const FRACTION_OF_LIMIT: usize = 16;
const MAX_WATCHES: usize = 16_384;

/// What inotify has noticed.
pub(crate) enum Change {
    /// The anchor with this watch may have lost a name.
    Anchor(i32),
    /// The keeper's own socket may have been removed.
    Socket,
    /// Events were lost, so anything may have happened.
    Unknown,
}

/// An inotify instance, which watches the keeper's socket from the start.
pub(crate) struct Watcher {
    inotify: OwnedFd,
    socket_watch: i32,
    /// How many anchors it may watch.
    pub max_watches: usize,
}

impl Watcher {
    pub(crate) fn new(events: &Events) -> Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let socket_watch = inotify::add_watch(&inotify, SOCKET, WATCH)?;
        events.listen(&inotify, Source::Inotify)?;
        let mut max_watches = MAX_WATCHES;
        for limit in [c"/proc/sys/fs/inotify/max_user_watches", c"/proc/sys/user/max_inotify_watches"] {
            let _ = sys::lines(limit, &mut |line| {
                max_watches = max_watches.min(number(line, 10).unwrap_or(usize::MAX) / FRACTION_OF_LIMIT)
            });
        }
        Ok(Self { inotify, socket_watch, max_watches })
    }

    pub(crate) fn watch(&self, anchor: &Anchor) -> Result<i32> {
        inotify::add_watch(&self.inotify, anchor.path(), WATCH)
    }

    pub(crate) fn unwatch(&self, watch: i32) {
        let _ = inotify::remove_watch(&self.inotify, watch);
    }

    /// Reads one batch only, so that requests get their turn.
    pub(crate) fn read(&self) -> Vec<Change> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut changes = Vec::new();
        while let Ok(event) = reader.next() {
            changes.push(match event.wd() {
                _ if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => Change::Unknown,
                watch if watch == self.socket_watch => Change::Socket,
                watch => Change::Anchor(watch),
            });
            if reader.is_buffer_empty() {
                break;
            }
        }
        changes
    }
}

/// A pidfd that wakes the keeper when the process exits.
pub(crate) fn watch_process(events: &Events, pid: u32) -> Option<OwnedFd> {
    let pidfd = sys::open_process(pid)?;
    events.listen(&pidfd, Source::Creator(pid)).ok().map(|()| pidfd)
}

/// Whether a process has exited, for those that have no pidfd. False for pid 0, which stands for a process in another
/// pid namespace.
pub(crate) fn has_exited(pid: u32) -> bool {
    Pid::from_raw(pid as i32).is_some_and(|pid| process::test_kill_process(pid) == Err(Errno::SRCH))
}
