//! What the keeper waits for.

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::fd::OwnedFd;
use spill::Result;

/// An epoll instance.
pub(crate) struct Events(OwnedFd);

impl Events {
    pub(crate) fn new() -> Result<Self> {
        epoll::create(epoll::CreateFlags::CLOEXEC).map(Self)
    }

    /// The descriptor to wait on.
    pub(crate) fn fd(&self) -> &OwnedFd {
        &self.0
    }

    /// Wakes the keeper with `source` whenever `fd` can be read, until `fd` is closed.
    pub(crate) fn listen(&self, fd: &OwnedFd, source: Source) -> Result<()> {
        epoll::add(&self.0, fd, EventData::new_u64(source.into()), EventFlags::IN)
    }
}

/// What woke the keeper.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Listener,
    Inotify,
    Termination,
    Creator(u32),
    Client(u64),
}

impl From<u64> for Source {
    fn from(data: u64) -> Self {
        match data & 7 {
            0 => Self::Listener,
            1 => Self::Inotify,
            2 => Self::Termination,
            3 => Self::Creator((data >> 3) as u32),
            _ => Self::Client(data >> 3),
        }
    }
}

impl From<Source> for u64 {
    fn from(source: Source) -> Self {
        match source {
            Source::Listener => 0,
            Source::Inotify => 1,
            Source::Termination => 2,
            Source::Creator(pid) => u64::from(pid) << 3 | 3,
            Source::Client(arrival) => arrival << 3 | 4,
        }
    }
}
