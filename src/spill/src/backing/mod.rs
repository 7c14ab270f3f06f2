//! Where a spilled segment's bytes go. The *backings* are tried in order: each `SHMSPILL_DIR` folder, then memfd.

pub mod folder;
mod growth;
pub mod huge;
mod medium;
mod memfd;
mod memfd_attach;
mod memory_limit;
mod new_file;
mod request;

pub use growth::{Growth, NotAllocated};
pub use medium::Medium;
pub use memfd::{create_nameless, name_memfd};
pub use memory_limit::allows as memory_allows;
pub use new_file::NewFile;
pub use request::{Attach, Failure, Request};

use crate::format::{Spilled, Target};
use crate::keeper::Obstacle;
use crate::process::log::{Once, debug, warning};
use crate::process::settings;
use crate::shm::{self, Anchor, Link};
use crate::sys::text::Escaped;
use crate::{Errno, Result};
use folder::{Unfit, sweep};
use new_file::Pending;
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::fs::OFlags;

/// Makes a segment, and gives it its name. The descriptor is close-on-exec.
pub fn create(request: &Request) -> Result<(OwnedFd, Medium), Failure> {
    for _ in 0..memfd::ATTEMPTS {
        let new = reserve(request).map_err(Failure::Backing)?;
        match (publish(&new, request), new.medium()) {
            (Ok(()), medium) => return Ok((new.keep(request.name), medium)),
            (Err(_), _) if new.is_lost() => {}
            (Err(errno), _) => return Err(Failure::Name(errno)),
        }
    }
    Err(Failure::Backing(Obstacle::KeeperLost))
}

#[inline(never)]
fn publish(new: &NewFile, request: &Request) -> Result<()> {
    new.anchor().publish(request.name)
}

/// Makes an empty file on the first backing that will have it. This is the slow part of spilling, since it may
/// have to start a keeper.
pub fn reserve(request: &Request) -> Result<NewFile, Obstacle> {
    static SAID: Once = Once::new();
    for (at, path) in settings::get().folders.items().enumerate() {
        if at == 0 {
            sweep::before_spill();
        }
        let mut made = folder::reserve(path, request);
        if made.as_ref().err() == Some(&Unfit::Full) && sweep::to_make_room() {
            made = folder::reserve(path, request);
        }
        match made {
            Ok((fd, medium, file)) => return Ok(NewFile { fd, medium, pending: Pending::SpillFile(file) }),
            Err(Unfit::Unusable(Errno::MFILE | Errno::NFILE)) => return Err(Obstacle::NoDescriptors),
            Err(unfit) if unfit != Unfit::Hugetlbfs && SAID.first(at) => {
                warning!("SHMSPILL_DIR folder {} {unfit}; using the next folder, or else memfd", Escaped(path));
            }
            Err(unfit) => debug!("{} skips {}, which {unfit}", request.name, Escaped(path)),
        }
    }
    memfd::with_retries(|| memfd::reserve(request))
}

/// Opens the memory behind a link, close-on-exec, with the lowest free descriptor.
pub fn attach(link: &Link, flags: OFlags) -> Result<Attach> {
    match link.target() {
        Target::Memfd { memfd, .. } => memfd_attach::attach(link, memfd, flags),
        Target::File { .. } => match folder::attach(link, flags) {
            Err(Errno::NOENT) if has_lost_memory(link) => Ok(Attach::MemoryLost),
            other => other.map(Attach::Opened),
        },
    }
}

/// True only on proof that the memory behind a link no longer exists.
pub fn has_lost_memory(link: &Link) -> bool {
    match link.target() {
        Target::Memfd { memfd, .. } => memfd_attach::has_lost_memory(memfd),
        Target::File { folder, file_name } => link.has_lost_file(folder, &file_name),
    }
}

/// The anchor of an open segment. For a memfd that got its name late, this is a guess at its keeper.
pub fn anchor(spilled: Spilled) -> Anchor {
    match spilled {
        Spilled::Memfd(name) => memfd::anchor(name.memfd),
        Spilled::File(name) => folder::anchor(&name),
    }
}

/// To be called after a `chown` of an open file. If it has spilled, its names go to its new owner too, who
/// can then remove them from a sticky folder.
pub fn give_names_to_owner(fd: BorrowedFd) {
    #[inline(never)]
    fn give(spilled: Spilled, fd: BorrowedFd) -> Result<()> {
        anchor(spilled).give_to(rustix::fs::fstat(fd)?.st_uid)
    }
    shm::spilled(fd).map(|spilled| give(spilled, fd));
}

/// To be called when one of a segment's names has gone. A keeper notices that by itself.
pub fn release(link: &Link) {
    if let Target::File { folder, file_name } = link.target() {
        folder::release(link, folder, file_name);
    }
}
