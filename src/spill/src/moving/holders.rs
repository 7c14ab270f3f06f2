//! This process's descriptors of a file that is to move. Their gates (see `filter::gate`) are shut during the move, so
//! that other threads' calls on them wait.

use super::refusal::Refusal;
use crate::shm::ShmFile;
use crate::shm::descriptors::{self, Facts, Record};
use crate::sys::text::{Text, number, split_once, text};
use crate::sys::{self, Descriptor};
use core::time::Duration;
use filter::fork_tracking::{self, ALL_DESCRIPTORS, SHELLS};
use rustix::fs;
use rustix::io::{FdFlags, fcntl_getfd};

/// A file with more descriptors in one process does not move.
pub const MAX: usize = 16;
/// How long a call in progress may take. Its thread may be waiting for a processor.
const CALL_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a `fork` in progress may take. It has to copy the page tables.
const FORK_TIMEOUT: Duration = Duration::from_secs(1);

/// One descriptor.
pub type Holder = (Descriptor, &'static Record);

/// Refuses, at no cost, a descriptor that can never move.
pub fn check_is_own(file: &ShmFile) -> Result<(), Refusal> {
    // A descriptor with no record was inherited or received.
    if file.record().is_some_and(is_own) && descriptors::is_own_process() { Ok(()) } else { Err(Refusal::NotOwn) }
}

fn is_own(record: &Record) -> bool {
    !record.facts().contains(Facts::SENT) && !record.opened_at().is_inherited()
}

/// Whether the descriptor still refers to the file. A number that was closed without a hook keeps its record, and may
/// be another file's by now.
fn has_file((fd, record): Holder, file: &ShmFile) -> bool {
    descriptors::get(fd).is_some()
        && record.is_of(&file.stat)
        && fs::fstat(fd).is_ok_and(|now| sys::is_same_file(&now, &file.stat))
}

/// Whether a thread that is in `system` has started its shell, and so will start no child during the move.
fn is_waiting_for_child(thread: u32) -> bool {
    let (path, mut call): (Text<48>, _) = (text!("/proc/self/task/{thread}/syscall"), None);
    let _ = sys::lines(path.c_str(), &mut |line| call = split_once(line, b' ').and_then(|(call, _)| number(call, 10)));
    call == Some(libc::SYS_wait4)
}

/// The descriptors whose gates are shut. They open again when this is dropped.
pub struct Holders {
    list: [Option<Holder>; MAX],
    has_shut_shells: bool,
}

impl Holders {
    /// Shuts the gates of the file's descriptors.
    pub fn stop(file: &ShmFile) -> Result<Self, Refusal> {
        if !ALL_DESCRIPTORS.shut(FORK_TIMEOUT, |_| false) {
            return Err(Refusal::Busy);
        }
        descriptors::note_move_begun();
        let mut holders = Self { list: [None; MAX], has_shut_shells: false };
        for (at, (fd, record)) in descriptors::all_of(&file.stat).filter(|&holder| has_file(holder, file)).enumerate() {
            let place = holders.list.get_mut(at).ok_or(Refusal::Busy)?;
            if !record.gate.shut(CALL_TIMEOUT, |_| false) {
                return Err(Refusal::Busy);
            }
            *place = Some((fd, record));
        }
        holders.drop_closed(file);
        if !holders.iter().any(|(fd, _)| fd == file.fd) {
            return Err(Refusal::Outdated);
        }
        if !holders.iter().all(|(_, record)| is_own(record)) {
            return Err(Refusal::NotOwn);
        }
        holders.stop_the_rest(file)?;
        Ok(holders)
    }

    /// Leaves out the numbers that were closed while we waited.
    fn drop_closed(&mut self, file: &ShmFile) {
        for (_, record) in self.list.iter_mut().filter_map(|place| place.take_if(|holder| !has_file(*holder, file))) {
            record.gate.open();
        }
    }

    /// Deals with the uses of a descriptor that do not pass its gate.
    fn stop_the_rest(&mut self, file: &ShmFile) -> Result<(), Refusal> {
        // NCCL and PyTorch only ever map a segment, even one that got the number of a stream that was closed.
        let is_standard = self.iter().any(|(fd, _)| fd.number() <= 2) && !file.is_about_to_be_filled();
        if (is_standard || self.facts().contains(Facts::USED_BY_LIBC)) && sys::has_threads() {
            return Err(Refusal::Busy);
        }
        if self.iter().any(|(fd, _)| fcntl_getfd(fd) != Ok(FdFlags::CLOEXEC)) {
            self.has_shut_shells = SHELLS.shut(CALL_TIMEOUT, is_waiting_for_child);
            if !self.has_shut_shells {
                return Err(Refusal::Busy);
            } else if !SHELLS.is_empty() {
                // That shell may have begun after the file was opened, so `/proc` has to be searched for it.
                fork_tracking::note_child_started();
            }
        }
        Ok(())
    }

    /// All of the descriptors.
    pub fn iter(&self) -> impl Iterator<Item = Holder> {
        self.list.iter().flatten().copied()
    }

    /// One descriptor for each open file description.
    pub fn descriptions(&self) -> impl Iterator<Item = Holder> {
        let first_like = |record: &Record| self.iter().find(|(_, other)| other.opened_at() == record.opened_at());
        self.iter().filter(move |(fd, record)| first_like(record).is_some_and(|(first, _)| first == *fd))
    }

    /// Whether the file has been mapped through any of them.
    pub fn were_mapped(&self) -> bool {
        self.facts().contains(Facts::MAPPED)
    }

    /// All that is known of any of them.
    pub fn facts(&self) -> Facts {
        self.iter().map(|(_, record)| record.facts()).collect()
    }
}

impl Drop for Holders {
    fn drop(&mut self) {
        self.iter().for_each(|(_, record)| record.gate.open());
        if self.has_shut_shells {
            SHELLS.open();
        }
        ALL_DESCRIPTORS.open();
    }
}
