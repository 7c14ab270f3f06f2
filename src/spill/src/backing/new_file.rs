//! A file on one of the backings that has no name in `/dev/shm` yet.

use super::{Medium, folder};
use crate::keeper::client::Handover;
use crate::process::log::info;
use crate::shm::{Anchor, InShm};
use crate::sys::text::Escaped;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};

/// What keeps a new file alive until it has its name. Dropping this before then removes the file.
pub(super) enum Pending {
    /// A keeper holds this memfd. When the connection closes, it drops the memfd unless that has a name by then.
    Memfd(Handover, u64),
    /// It is in a `SHMSPILL_DIR` folder.
    SpillFile(folder::Unnamed),
}

/// A new file, with its anchor in place.
pub struct NewFile {
    pub(super) fd: OwnedFd,
    pub(super) medium: Medium,
    pub(super) pending: Pending,
}

impl NewFile {
    /// Its descriptor, which is closed on `exec`.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// Where its bytes are.
    pub fn medium(&self) -> Medium {
        self.medium
    }

    /// Its anchor: the hidden link that its name will be a hard link to. See `shm/anchor.rs`.
    pub fn anchor(&self) -> Anchor {
        match &self.pending {
            Pending::Memfd(handover, id) => handover.dir.anchor(*id),
            Pending::SpillFile(file) => file.anchor(),
        }
    }

    /// Whether its keeper has dropped it already, as a keeper does that is just exiting.
    pub fn is_lost(&self) -> bool {
        matches!(&self.pending, Pending::Memfd(handover, id) if handover.dir.has_dropped(*id))
    }

    /// To be called once the file has its name in `/dev/shm`. From then on, it lasts as long as the name does.
    pub fn keep(self, name: InShm) -> OwnedFd {
        match self.pending {
            Pending::Memfd(..) => info!("{name} spilled to memfd"),
            Pending::SpillFile(file) => {
                info!("{name} spilled to {}", Escaped(file.folder()));
                file.keep(self.fd.as_fd());
            }
        }
        self.fd
    }
}
