//! The named segments and the keepers that there are.

use rustix::fs::{self, AtFlags, CWD, FileType, OFlags};
use spill::backing::{self, Attach, Medium};
use spill::format::{KeeperId, Target};
use spill::keeper::{KeeperDir, NoAnswer};
use spill::shm::{self, Link, PathAt};
use spill::{Errno, Result, sys};
use std::ffi::CString;

/// Whether a segment or a keeper still exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It answered.
    Live,
    /// There is proof that it is gone.
    Dead,
    /// Neither: it is stopped, or not visible from here.
    Unreachable,
}

/// A name in `/dev/shm` whose bytes have spilled.
pub struct NamedSegment {
    /// The absolute path.
    pub name: Vec<u8>,
    /// Whether its memory exists.
    pub state: Liveness,
    /// Missing if its spill file cannot be seen.
    pub medium: Option<Medium>,
    /// The `stat` of its memory, if it is live.
    pub file: Option<fs::Stat>,
    /// The name's owner.
    pub user: u32,
    /// The spill file, or the keeper's folder.
    pub location: Vec<u8>,
}

/// A keeper's folder.
pub struct KeeperFolder {
    /// The absolute path.
    pub folder: Vec<u8>,
    /// Whether its process runs.
    pub state: Liveness,
    /// Missing if it is dead or in another pid namespace.
    pub pid: Option<u32>,
    /// The user that it serves.
    pub user: u32,
}

/// Our links in `/dev/shm` and its subfolders, sorted by path.
pub(super) fn links() -> Vec<(CString, Link)> {
    let (mut links, mut folders) = (Vec::new(), Vec::from([CString::from(shm::PATH)]));
    while let Some(folder) = folders.pop() {
        let _ = sys::list(CWD, &folder, &mut |at, entry, kind| {
            let path = || CString::new([folder.to_bytes(), b"/", entry.to_bytes()].concat()).unwrap_or_default();
            let inside = || shm::locate(PathAt { at, path: entry });
            match kind {
                _ if shm::is_hidden(entry.to_bytes()) => {}
                FileType::Directory if inside().is_some() => folders.push(path()),
                FileType::Symlink => links.extend(inside().and_then(Link::at).map(|link| (path(), link))),
                _ => {}
            }
        });
    }
    links.sort_by(|(one, _), (other, _)| one.cmp(other));
    links
}

/// Every spilled segment that has a name, sorted by name.
pub fn named_segments() -> Vec<NamedSegment> {
    // Waiting for a stopped keeper takes seconds, so each is asked only once.
    let mut stopped: Vec<KeeperId> = Vec::new();
    let describe = |(path, link): (CString, Link)| {
        let keeper = if let Target::Memfd { memfd, .. } = link.target() { Some(memfd.keeper) } else { None };
        let is_stopped = keeper.is_some_and(|keeper| stopped.contains(&keeper));
        let attached = if is_stopped { Err(Errno::AGAIN) } else { backing::attach(&link, OFlags::PATH) };
        stopped.extend(keeper.filter(|_| matches!(attached, Err(Errno::TIMEDOUT))));
        let (state, reference) = match attached {
            Ok(Attach::Opened(reference) | Attach::Borrowed(reference, _)) => (Liveness::Live, Some(reference)),
            Ok(Attach::MemoryLost) => (Liveness::Dead, None),
            Err(_) => (Liveness::Unreachable, None),
        };
        let folder_medium = || Medium::of(&fs::fstatfs(reference.as_ref()?).ok()?);
        NamedSegment {
            name: path.into_bytes(),
            state,
            medium: keeper.map(|_| Medium::Memfd).or_else(folder_medium),
            file: reference.and_then(|reference| fs::fstat(reference).ok()),
            user: link.owner,
            location: keeper.map_or(link.text().clone(), |keeper| KeeperDir(keeper).path()).bytes().to_vec(),
        }
    };
    links().into_iter().map(describe).collect()
}

/// Every keeper that has a folder in `/dev/shm`.
pub fn keepers() -> Result<Vec<KeeperFolder>> {
    let mut keepers = Vec::new();
    sys::list(CWD, shm::PATH, &mut |at, entry, _| {
        if let Some(dir) = KeeperDir::named(entry.to_bytes())
            && let Ok(folder) = fs::statat(at, entry, AtFlags::SYMLINK_NOFOLLOW)
        {
            let pid = dir.pid();
            let state = match pid {
                Ok(_) => Liveness::Live,
                Err(NoAnswer::NotListening) => Liveness::Dead,
                Err(_) => Liveness::Unreachable,
            };
            let pid = pid.ok().filter(|&pid| pid != 0);
            keepers.push(KeeperFolder { folder: dir.path().bytes().to_vec(), state, pid, user: folder.st_uid });
        }
    })?;
    Ok(keepers)
}
