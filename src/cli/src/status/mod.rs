//! `shmspill status`: what has spilled, and who holds it.

mod fields;
mod table;

use crate::output::{io_error, print_json};
use crate::processes::{self, FileId, FileSize, Process, Scan};
use crate::raw;
use crate::shm::{self, NamedSegment};
use anyhow::{Context, Result};
use fields::{HolderRow, KeeperRow, Segment, State, Status, Sum, Total};
use spill::backing::Medium;
use spill::format::Spilled;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The backing of a spill file whose folder cannot be seen.
const UNSEEN_FOLDER: &str = "folder";

/// One segment, found through its name in `/dev/shm` or through a process that holds it.
struct FoundSegment {
    backing: &'static str,
    file_size: FileSize,
    has_name: bool,
}

impl From<shm::Liveness> for State {
    fn from(state: shm::Liveness) -> Self {
        match state {
            shm::Liveness::Live => Self::Live,
            shm::Liveness::Dead => Self::Dead,
            shm::Liveness::Unreachable => Self::Unreachable,
        }
    }
}

impl Sum {
    fn add(&mut self, file_size: FileSize) {
        self.segments += 1;
        self.size = self.size.saturating_add(file_size.size);
        self.allocated += file_size.allocated;
        self.estimated |= file_size.is_estimate;
    }
}

/// Prints the totals, the processes, the names and the keepers.
pub fn run(is_json: bool) -> Result<()> {
    let status = examine()?;
    if is_json { print_json(&status) } else { Ok(table::print(&status)?) }
}

fn examine() -> Result<Status> {
    let named = shm::named_segments();
    let keepers = shm::keepers().map_err(io_error).context("cannot list /dev/shm")?;
    let mut scan = processes::scan(|path| Spilled::parse(path).is_some());
    let found = find_all(&named, &scan);
    // A keeper holds every named memfd, whether or not anybody uses it.
    scan.holders.retain(|process| !keepers.iter().any(|keeper| keeper.pid == Some(process.pid)));
    let held: BTreeSet<_> = scan.holders.iter().flat_map(|process| process.files.keys()).collect();

    let describe = |segment: &NamedSegment| {
        let is_from_elsewhere = keepers.iter().any(|keeper| keeper.folder == segment.location && keeper.pid.is_none());
        let may_be_held_unseen = is_from_elsewhere || scan.hidden_users.contains(&segment.user);
        let is_held = segment.file.map(|file| held.contains(&(file.st_dev, file.st_ino)));
        let file_size = segment.file.as_ref().map(FileSize::of);
        Segment {
            name: String::from_utf8_lossy(&segment.name).into(),
            state: segment.state.into(),
            backing: segment.medium.map_or(UNSEEN_FOLDER, Medium::name),
            size: file_size.map(|file_size| file_size.size),
            allocated: file_size.map(|file_size| file_size.allocated),
            user: segment.user,
            location: String::from_utf8_lossy(&segment.location).into(),
            held: is_held.filter(|&is_held| is_held || !may_be_held_unseen),
        }
    };
    let describe_keeper = |keeper: &shm::KeeperFolder| KeeperRow {
        folder: String::from_utf8_lossy(&keeper.folder).into(),
        state: keeper.state.into(),
        pid: keeper.pid,
        user: keeper.user,
        segments: named.iter().filter(|segment| segment.location == keeper.folder).count(),
    };
    Ok(Status {
        segments: named.iter().map(describe).collect(),
        keepers: keepers.iter().map(describe_keeper).collect(),
        totals: totals(&found),
        processes: holders(&scan.holders, &found),
        hidden_processes: scan.hidden_users.len(),
    })
}

fn find_all(named: &[NamedSegment], scan: &Scan) -> BTreeMap<FileId, FoundSegment> {
    let mut found = BTreeMap::new();
    for (file, medium) in named.iter().filter_map(|segment| Some((segment.file?, segment.medium))) {
        let backing = medium.map_or(UNSEEN_FOLDER, Medium::name);
        found.insert(
            (file.st_dev, file.st_ino),
            FoundSegment { backing, file_size: FileSize::of(&file), has_name: true },
        );
    }
    for process in &scan.holders {
        for (&id, held) in &process.files {
            let nameless = || FoundSegment {
                backing: backing_of(process.pid, &held.path),
                file_size: held.file_size,
                has_name: false,
            };
            let segment = found.entry(id).or_insert_with(nameless);
            segment.file_size = segment.file_size.merge(held.file_size);
        }
    }
    found
}

/// The backing of the file that process `pid` knows as `path`.
fn backing_of(pid: u32, path: &Path) -> &'static str {
    if let Some(Spilled::Memfd(_)) = Spilled::parse(path.as_os_str().as_bytes()) {
        return Medium::Memfd.name();
    }
    let folder = path.parent().and_then(|folder| folder.strip_prefix("/").ok());
    let space = folder.and_then(|folder| raw::statfs(&Path::new(&format!("/proc/{pid}/root")).join(folder)));
    space.as_ref().and_then(Medium::of).map_or(UNSEEN_FOLDER, Medium::name)
}

fn totals(found: &BTreeMap<FileId, FoundSegment>) -> Vec<Total> {
    let mut totals = BTreeMap::new();
    for &FoundSegment { backing, file_size, has_name } in found.values() {
        let total = totals.entry(backing).or_insert_with(|| Total { backing, ..Total::default() });
        total.sum.add(file_size);
        total.nameless += usize::from(!has_name);
    }
    totals.into_values().collect()
}

/// The processes that hold segments, with the one that holds the most memory first.
fn holders(processes: &[Process], found: &BTreeMap<FileId, FoundSegment>) -> Vec<HolderRow> {
    let describe = |process: &Process| {
        let mut sum = Sum::default();
        process.files.keys().for_each(|id| sum.add(found[id].file_size));
        HolderRow { pid: process.pid, command: process.command.clone(), sum }
    };
    let mut holders: Vec<_> = processes.iter().map(describe).collect();
    holders.sort_by_key(|holder| Reverse((holder.sum.allocated, holder.sum.size)));
    holders
}
