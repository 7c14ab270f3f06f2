//! A file on one of the backings that has no name in `/dev/shm` yet.

use super::{Medium, folder};
use crate::keeper::client::Handover;
use crate::process::log::info;
use crate::shm::{Anchor, InShm};
use crate::sys::text::Escaped;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};

/// What keeps a new file until it has its name. If it gets none, dropping this removes the file.
pub(super) enum Pending {
    /// A keeper has this memfd, and looks for its name when the connection closes.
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

    /// The link that its name is to be a second name of.
    pub fn anchor(&self) -> Anchor {
        match &self.pending {
            Pending::Memfd(handover, id) => handover.dir.anchor(*id),
            Pending::SpillFile(file) => file.anchor(),
        }
    }

    /// Whether its keeper has let it go, as one does that is just leaving.
    pub fn is_lost(&self) -> bool {
        matches!(&self.pending, Pending::Memfd(handover, id) if handover.dir.has_dropped(*id))
    }

    /// To be called once it has its name. From now on, it lasts as long as that does.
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
