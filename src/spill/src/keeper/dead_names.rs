//! Removing what killed jobs leave in `/dev/shm`. Nothing is removed without proof that it is dead.

use super::{KeeperDir, current_link};
use crate::format::{KeeperId, Target};
use crate::policy::families;
use crate::process::log::warning;
use crate::shm::{self, InShm, Link, PathAt};
use crate::{Errno, Result, sys};
use core::ffi::CStr;
use rustix::fs::{self, AtFlags, CWD, FileType};

/// How many entries of `/dev/shm` are looked at before a keeper starts.
const FIRST_ENTRIES: usize = 256;

/// Takes the folder and the name of each dead thing, and says whether to remove it.
pub type Confirm<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> bool;

/// Tells the program that a name had lost its memory.
pub fn report(name: InShm) {
    warning!(
        "{name} is gone: its containers ended, its keeper was killed, its spill file was removed, or its NCCL rank \
         exited. Leave shmspill-keeper, SHMSPILL_DIR and /dev/shm/.shmspill-* alone while jobs run"
    );
}

/// A [`Confirm`] for sweeps inside a program. It reports the names that users have chosen, since whoever opens
/// one later will find nothing there.
pub fn agree_and_report(folder: &[u8], entry: &[u8]) -> bool {
    if !shm::is_hidden(entry) && !families::has_name(entry) {
        let _ = sys::with_path(&[folder, entry], |path| Ok(shm::locate(PathAt::new(path)).map(report)));
    }
    true
}

/// Removes dead links and dead keepers' folders from `/dev/shm`.
#[inline(never)]
pub fn remove(lock: &shm::Lock, confirm: Confirm) -> Result<()> {
    let mut sweep = Sweep { lock, confirm, last_asked: None, has_removed_link: false };
    sys::list(CWD, shm::PATH, &mut |_, entry, kind| sweep.visit(entry, kind))
}

/// Sweeps the first entries of `/dev/shm`, and the rest only on a sign that a job was killed.
#[inline(never)]
pub(super) fn remove_before_start(lock: &shm::Lock, scope: u64) -> Result<()> {
    let has_lost_keeper = current_link::read(scope).is_some_and(|keeper| KeeperDir(keeper).is_dead());
    let mut sweep = Sweep { lock, confirm: &mut agree_and_report, last_asked: None, has_removed_link: false };
    let mut visited = 0;
    let stopped = sys::any_entry(CWD, shm::PATH, &mut |_, entry, kind| {
        sweep.visit(entry, kind);
        visited += 1;
        visited >= FIRST_ENTRIES && !has_lost_keeper && !sweep.has_removed_link
    });
    stopped.map(drop)
}

struct Sweep<'a> {
    lock: &'a shm::Lock,
    confirm: Confirm<'a>,
    /// The last keeper that was asked, and whether it was dead. Most links have the same keeper, and each question
    /// wakes it.
    last_asked: Option<(KeeperId, bool)>,
    has_removed_link: bool,
}

impl Sweep<'_> {
    fn visit(&mut self, entry: &CStr, kind: FileType) {
        let Some(path) = shm::path_of_shm_open(entry) else { return };
        let (Some(name), entry) = (shm::locate(PathAt::new(path.c_str())), entry.to_bytes()) else { return };
        if kind == FileType::Directory {
            if let Some(dir) = KeeperDir::named(entry) {
                dir.remove_if_abandoned(&mut || (self.confirm)(shm::PREFIX, entry));
            }
        } else if current_link::is_named(entry) {
            let leads_nowhere = fs::statat(name.at, name.path, AtFlags::empty()).err() == Some(Errno::NOENT);
            if leads_nowhere && (self.confirm)(shm::PREFIX, entry) {
                let _ = fs::unlinkat(name.at, name.path, AtFlags::empty());
            }
        } else if kind == FileType::Symlink
            && let Some(link) = Link::at(name).filter(|link| sys::may_remove(link.owner))
            && self.is_dead(&link)
            && (self.confirm)(shm::PREFIX, entry)
        {
            self.has_removed_link |= link.remove_dead(name, self.lock).is_ok();
        }
    }

    fn is_dead(&mut self, link: &Link) -> bool {
        match link.target() {
            Target::Memfd { memfd, .. } => {
                let dir = KeeperDir(memfd.keeper);
                let asked = self.last_asked.filter(|&(whom, _)| whom == memfd.keeper);
                let is_dead = asked.map_or_else(|| dir.is_dead(), |(_, is_dead)| is_dead);
                self.last_asked = Some((memfd.keeper, is_dead));
                dir.has_dropped(memfd.id) || is_dead && !dir.is_kept_elsewhere(memfd.id)
            }
            Target::File { folder, file_name } => link.has_lost_file(folder, &file_name),
        }
    }
}
