//! Removing the names of segments that the keeper has dropped.

use alloc::vec::Vec;
use rustix::fd::BorrowedFd;
use spill::format::{MemfdId, Target, without_deleted};
use spill::keeper::dead_names;
use spill::shm::{self, Link, PathAt};
use spill::sys;
use spill::sys::text::{Path, split_once};

/// Names that lead nowhere any more.
#[derive(Default)]
pub(crate) struct Orphans {
    /// The paths at which segments were made. Most are still there, which saves listing `/dev/shm`.
    known: Vec<(Path, MemfdId)>,
    has_unknown: bool,
}

impl Orphans {
    pub(crate) fn is_empty(&self) -> bool {
        self.known.is_empty() && !self.has_unknown
    }

    /// Notes a segment that has one name. The memfd's own name ends with the path at which the segment was made.
    pub(crate) fn add(&mut self, reference: BorrowedFd, memfd: MemfdId) {
        let own_name = sys::path_of(reference).unwrap_or(Path::EMPTY);
        let after_id = own_name.bytes().strip_prefix(b"/memfd:").and_then(|name| split_once(name, b':'));
        match after_id {
            Some((_, path)) => self.known.push((Path::of(without_deleted(path)), memfd)),
            None => self.add_unknown(),
        }
    }

    /// Notes that there are names which only a sweep will find.
    pub(crate) fn add_unknown(&mut self) {
        self.has_unknown = true;
    }

    pub(crate) fn remove(&mut self, lock: &shm::Lock) {
        let Self { known, mut has_unknown } = core::mem::take(self);
        for (path, dropped) in known {
            match shm::locate(PathAt::new(path.c_str())).and_then(|name| Some((name, Link::at(name)?))) {
                Some((name, link)) if matches!(link.target(), Target::Memfd { memfd, .. } if memfd == dropped) => {
                    let _ = link.remove_dead(name, lock);
                }
                _ => has_unknown = true,
            }
        }
        if has_unknown {
            let _ = dead_names::remove(lock, &mut |_, _| true);
        }
    }
}
