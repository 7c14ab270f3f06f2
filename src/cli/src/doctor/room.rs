//! How much space is really free in `/dev/shm`, and what uses the rest. Semaphores never spill, so they need some.

use super::report::{Level, Report};
use crate::output::shown;
use crate::processes::{self, FileSize};
use crate::raw;
use rustix::fs::FileType;
use spill::sys::text::Size;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const SHM: &str = "/dev/shm";
/// How many of the things that fill it are named.
const MAX_NAMED: usize = 3;

/// How much is left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fullness {
    /// Enough for semaphores.
    Enough,
    /// Less than a sixteenth of its size is free, and that is less than 1 MiB.
    Scarce,
    /// It has no free page, or no free inode.
    Exhausted,
}

/// How much of `/dev/shm` one entry or one process uses.
#[derive(Clone, Copy, Default)]
struct Occupant {
    bytes: u64,
    files: u64,
}

impl Occupant {
    fn add(&mut self, bytes: u64) {
        self.bytes = self.bytes.saturating_add(bytes);
        self.files += 1;
    }
}

/// Warns if `/dev/shm` is full or nearly so.
pub fn examine(report: &mut Report) -> Fullness {
    let (Some(space), Some(shm)) = (raw::statfs(Path::new(SHM)), raw::stat(Path::new(SHM))) else {
        return Fullness::Enough;
    };
    let [total, free] = [space.f_blocks, space.f_bavail].map(|blocks| blocks.saturating_mul(space.f_bsize as u64));
    let lacks_inodes = space.f_files > 0 && space.f_ffree == 0;
    let (room, state) = match () {
        () if lacks_inodes => {
            (Fullness::Exhausted, "has as many files as it can hold, so no semaphore can be made".into())
        }
        () if total > 0 && free == 0 => (Fullness::Exhausted, "is full, so no semaphore can be made".into()),
        () if free < (total / 16).min(1 << 20) => {
            (Fullness::Scarce, format!("has only {} left for semaphores", Size(free)))
        }
        () => return Fullness::Enough,
    };
    let mut consumers = usage_by_name(shm.st_dev);
    consumers.extend(usage_of_removed_files(shm.st_dev));
    let weight = |used: &Occupant| if lacks_inodes { used.files } else { used.bytes };
    consumers.retain(|(_, used)| weight(used) > 0);
    consumers.sort_by_key(|(_, used)| Reverse(weight(used)));
    let amount = |weight: u64| if lacks_inodes { weight.to_string() } else { Size(weight).to_string() };
    let (named, rest) = consumers.split_at(consumers.len().min(MAX_NAMED));
    let mut parts: Vec<_> = named.iter().map(|(name, used)| format!("{name} ({})", amount(weight(used)))).collect();
    if !rest.is_empty() {
        parts.push(format!("{} more ({})", rest.len(), amount(rest.iter().map(|(_, used)| weight(used)).sum())));
    }
    let holds = if parts.is_empty() { "files that cannot be seen from here".into() } else { parts.join(", ") };
    let remedy = "remove what is not needed, or preload the program that fills it and list its files in SHMSPILL_NAMES";
    report.add(Level::Warning, "shm-full", format!("/dev/shm {state}. It holds {holds}"), remedy);
    room
}

/// Each entry of `/dev/shm`, with all that is under it.
fn usage_by_name(device: u64) -> Vec<(String, Occupant)> {
    let describe = |entry: &PathBuf| (shown(entry.file_name().unwrap_or_default()), measure(entry, device));
    raw::list(Path::new(SHM)).iter().map(describe).collect()
}

fn measure(entry: &Path, device: u64) -> Occupant {
    let (mut total, mut pending) = (Occupant::default(), vec![entry.to_owned()]);
    while let Some(path) = pending.pop() {
        if let Some(file) = raw::lstat(&path).filter(|file| file.st_dev == device) {
            total.add(FileSize::of(&file).allocated);
            if FileType::from_raw_mode(file.st_mode).is_dir() {
                pending.extend(raw::list(&path));
            }
        }
    }
    total
}

/// Each process that keeps removed files alive. A shared file is counted for the first process that holds it.
fn usage_of_removed_files(device: u64) -> Vec<(String, Occupant)> {
    let scan = processes::scan(|path| path.starts_with(b"/dev/shm/") && path.ends_with(b" (deleted)"));
    let mut counted = BTreeSet::new();
    let describe = |process: processes::Process| {
        let files = process.files.iter().filter(|(id, _)| id.0 == device && counted.insert(**id));
        // A mapping shows only the pages that its process has touched, so its length is the better guess.
        let bytes = |file_size: FileSize| if file_size.is_estimate { file_size.size } else { file_size.allocated };
        let mut used = Occupant::default();
        files.for_each(|(_, held)| used.add(bytes(held.file_size)));
        let program = shown(process.command.split(' ').next().unwrap_or_default());
        (format!("removed files that pid {}, {program}, still holds", process.pid), used)
    };
    scan.holders.into_iter().map(describe).collect()
}
