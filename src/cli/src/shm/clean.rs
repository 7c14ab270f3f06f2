//! The library's own sweeps, on request and over subfolders too.

use super::inventory;
use spill::backing::{self, folder};
use spill::format::Target;
use spill::keeper::{KeeperDir, dead_names};
use spill::process::settings;
use spill::shm::{self, PathAt};
use spill::{Errno, sys};
use std::collections::BTreeSet;

/// Something that could not be done.
pub struct CleaningFailure {
    /// A verb, such as "list".
    pub action: &'static str,
    /// What it was tried on.
    pub path: Vec<u8>,
    /// Why it failed.
    pub errno: Errno,
}

/// What [`clean`] found.
#[derive(Default)]
pub struct Cleaning {
    /// The paths of the dead links, spill files and keepers' folders.
    pub dead: BTreeSet<Vec<u8>>,
    /// Spill folders that had to be left out.
    pub skipped: Vec<CleaningFailure>,
}

/// Finds what the caller may remove and is proved to be dead. Removes it, unless this is a dry run.
pub fn clean(is_dry_run: bool) -> Result<Cleaning, CleaningFailure> {
    let problem = |action, path: &[u8], errno| CleaningFailure { action, path: path.to_vec(), errno };
    let mut links = inventory::links();
    links.retain(|(_, link)| sys::may_remove(link.owner));
    let linked_folders = links.iter().filter_map(|(_, link)| match link.target() {
        Target::File { folder, .. } => folder.strip_suffix(b"/"),
        Target::Memfd { .. } => None,
    });
    let Cleaning { mut dead, mut skipped } = Cleaning::default();
    for path in settings::get().folders.items().chain(linked_folders).collect::<BTreeSet<_>>() {
        let swept =
            folder::sweep::folder(path, &mut |folder, name| dead.insert([folder, name].concat()) && !is_dry_run);
        skipped.extend(swept.err().map(|errno| problem("list", path, errno)));
    }

    let lock = shm::Lock::take().map_err(|why| match why {
        shm::NotLocked::Busy => problem("lock", shm::PATH.to_bytes(), Errno::TIMEDOUT),
        shm::NotLocked::System(errno) => problem("lock", shm::PATH.to_bytes(), errno),
    })?;
    for (path, link) in links {
        // In a dry run, the files found above are still there.
        if dead.contains(link.text().bytes()) || backing::has_lost_memory(&link) {
            if !is_dry_run {
                let removed = shm::locate(PathAt::new(&path)).map_or(Ok(()), |name| link.remove_dead(name, &lock));
                removed.map_err(|errno| problem("remove", path.to_bytes(), errno))?;
                backing::release(&link);
            }
            dead.insert(path.into_bytes());
        }
    }
    let mut confirm = |folder: &[u8], name: &[u8]| {
        // Do not report an anchor: the spill file that it belongs to is reported already.
        let is_anchor = shm::is_hidden(name) && KeeperDir::named(name).is_none();
        dead.extend((!is_anchor).then(|| [folder, name].concat()));
        !is_dry_run
    };
    dead_names::remove(&lock, &mut confirm).map_err(|errno| problem("list", shm::PATH.to_bytes(), errno))?;
    Ok(Cleaning { dead, skipped })
}
