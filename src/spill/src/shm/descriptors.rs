//! What this process knows of the descriptors that it has opened in `/dev/shm`: one *record* for each.
//!
//! A raw system call can close a descriptor unseen. So a record counts only if it [is of](Record::is_of) the file that
//! the descriptor has now. Without a record a file cannot move, but no data is lost.

pub use filter::gate::is_own_process;

use filter::gate::{self, Gate};

use super::name::identity;
use crate::format::{Hash, Spilled, Usage};
use crate::sys::{Descriptor, DescriptorTable, Place};
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};
use filter::fork_tracking::{self, SequenceNumber};
use rustix::fs::Stat;

static RECORDS: DescriptorTable<Record> = DescriptorTable::new([const { Place::vacant(Record::new()) }; _]);
/// How many moves this process has begun.
static MOVES: AtomicU64 = AtomicU64::new(0);

bitflags::bitflags! {
    /// What has been seen of a descriptor.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Facts: u16 {
        /// It came from `shm_open`.
        const BY_SHM_OPEN = 1;
        /// It was opened with `O_CREAT`, under a name that is a known program's or is in `SHMSPILL_NAMES`.
        const LISTED = 1 << 1;
        /// It is a known program's, and was left in `/dev/shm` until its size is known.
        const CAN_MOVE_LATER = 1 << 2;
        /// The call that opened it is known to have made the file.
        const CREATED = 1 << 3;
        /// Its file is a memfd.
        const MEMFD = 1 << 4;
        /// Its file is in a `SHMSPILL_DIR` folder.
        const SPILL_FILE = 1 << 5;
        /// Its file has spilled, to a memfd or to a folder.
        const SPILLED = Self::MEMFD.bits() | Self::SPILL_FILE.bits();
        /// It has been mapped.
        const MAPPED = 1 << 6;
        /// The file was empty when it was opened.
        const FOUND_EMPTY = 1 << 7;
        /// It has been sent over a socket.
        const SENT = 1 << 8;
        /// Another descriptor has had the same open file description, through `dup` or its kin.
        const DUPLICATED = 1 << 9;
        /// glibc may use this number without passing the hooks, as its streams do.
        const USED_BY_LIBC = 1 << 10;
        /// Its file was given a sparse size through this number, and has stayed.
        const SPARSE = 1 << 11;
        /// `O_TMPFILE` made its file, which may therefore still be given a name.
        const LINKABLE = 1 << 12;
        /// `SHMSPILL_NAMES` excludes its name, or that is a semaphore's.
        const EXCLUDED = 1 << 13;
        /// Its file has spilled, and its name was reached through a read-only mount.
        const READ_ONLY_MOUNT = 1 << 14;
    }
}

impl Facts {
    /// The facts that belong to one descriptor number. The others belong to the open file description.
    const OF_NUMBER: Self = Self::USED_BY_LIBC.union(Self::SPARSE);

    /// Which backing a file is on.
    pub fn of(spilled: Spilled) -> Self {
        if matches!(spilled, Spilled::Memfd(_)) { Self::MEMFD } else { Self::SPILL_FILE }
    }
}

/// What is known of an open file description when it is opened.
#[derive(Clone, Copy, Default)]
pub struct Opened {
    /// The sequence number from just before it was opened.
    pub at: SequenceNumber,
    /// What was known then.
    pub facts: Facts,
    /// What may be assumed of its file.
    pub usage: Usage,
    /// The [hash](super::InShm::short_hash) of the name that it was opened by.
    pub name_hash: u32,
}

/// What is known of one descriptor.
#[derive(Default)]
pub struct Record {
    /// Calls on the descriptor pass this gate, which a move of its file shuts.
    pub gate: Gate<6>,
    file: AtomicU64,
    opened_at: AtomicU64,
    name_hash: AtomicU32,
    facts: AtomicU16,
    usage: AtomicU8,
}

impl Record {
    const fn new() -> Self {
        let (file, opened_at) = (AtomicU64::new(0), AtomicU64::new(0));
        let (name_hash, facts, usage) = (AtomicU32::new(0), AtomicU16::new(0), AtomicU8::new(0));
        Self { gate: Gate::new(), file, opened_at, name_hash, facts, usage }
    }

    /// Whether it was made for this file.
    pub fn is_of(&self, file: &Stat) -> bool {
        self.is_of_inode((file.st_dev, file.st_ino))
    }

    /// Like [`Self::is_of`], for a device and an inode number.
    pub fn is_of_inode(&self, (device, inode): (u64, u64)) -> bool {
        self.file.load(SeqCst) == Hash::START.number(device).number(inode).0
    }

    /// When its open file description was opened. Two descriptors have the same value only if they are duplicates.
    #[inline]
    pub fn opened_at(&self) -> SequenceNumber {
        SequenceNumber::from_bits(self.opened_at.load(SeqCst))
    }

    /// What has been seen of it.
    #[inline]
    pub fn facts(&self) -> Facts {
        Facts::from_bits_retain(self.facts.load(SeqCst))
    }

    /// What may be assumed of its file.
    pub fn usage(&self) -> Usage {
        Usage::from_bits_retain(self.usage.load(SeqCst))
    }

    /// The hash of the name that it was opened by. The file may have been renamed since.
    pub fn name_hash(&self) -> u32 {
        self.name_hash.load(SeqCst)
    }

    /// Notes facts. Those of the description go to the duplicates too, which may outlive this descriptor.
    pub fn add(&self, facts: Facts) {
        let before = Facts::from_bits_retain(self.facts.fetch_or(facts.bits(), SeqCst));
        let news = facts - before - Facts::OF_NUMBER;
        if before.contains(Facts::DUPLICATED) && !news.is_empty() {
            let opened_at = self.opened_at();
            for (_, duplicate) in select(|other| other.opened_at() == opened_at) {
                duplicate.facts.fetch_or(news.bits(), SeqCst);
            }
        }
    }

    /// Takes back facts that no longer hold.
    pub fn remove(&self, facts: Facts) {
        self.facts.fetch_and(!facts.bits(), SeqCst);
    }

    /// Notes that the descriptor has been given a new file, on this backing.
    pub fn note_move(&self, new: &Stat, backing: Facts) {
        self.file.store(identity(new).0, SeqCst);
        self.remove(Facts::SPILLED | Facts::SPARSE | Facts::MAPPED);
        self.facts.fetch_or(backing.bits(), SeqCst);
    }

    /// Gives a new duplicate of the descriptor its record.
    pub fn copy_to(&self, duplicate: Descriptor, more: Facts) {
        self.add(Facts::DUPLICATED);
        let facts = (self.facts() - Facts::OF_NUMBER) | more;
        let opened = Opened { at: self.opened_at(), facts, usage: self.usage(), name_hash: self.name_hash() };
        insert(duplicate, self.file.load(SeqCst), opened);
    }
}

/// A descriptor's record. It may be that of a file which had the number before.
#[inline(never)]
pub fn get(fd: Descriptor) -> Option<&'static Record> {
    RECORDS.get(fd)
}

/// Every record that is `wanted`.
pub fn select(wanted: impl Fn(&Record) -> bool) -> impl Iterator<Item = (Descriptor, &'static Record)> {
    RECORDS.select(wanted)
}

/// The records that were made for this file.
pub fn all_of(file: &Stat) -> impl Iterator<Item = (Descriptor, &'static Record)> + use<> {
    let wanted = identity(file).0;
    select(move |record| record.file.load(SeqCst) == wanted)
}

/// Makes a call on a descriptor, wholly before or wholly after any move of its file.
#[inline]
pub fn pass<T>(fd: Descriptor, call: impl FnOnce() -> T) -> T {
    match gate_of(fd) {
        None => call(),
        Some(gate) => gate.pass(call),
    }
}

/// A memfd never moves again, so calls on it need no gate. Passing one costs a system call.
#[inline(never)]
fn gate_of(fd: Descriptor) -> Option<&'static Gate<6>> {
    RECORDS.get(fd).filter(|record| !record.facts().contains(Facts::MEMFD)).map(|record| &record.gate)
}

/// Makes a call that takes or ends a lock. Such a call may wait for hours and be left by `longjmp`, so it passes no
/// gate. A move that overlaps it may drop the lock before the program knows that it has it, so the call is then made
/// again.
pub fn pass_lock_call<T>(fd: Descriptor, call: impl Fn() -> crate::Result<T>) -> crate::Result<T> {
    const MAX_REPEATS: usize = 16;
    for _ in 0..MAX_REPEATS {
        let before = fork_tracking::ALL_DESCRIPTORS.pass(|| MOVES.load(SeqCst));
        let result = call();
        if result.is_err() || MOVES.load(SeqCst) == before {
            return result;
        }
    }
    fork_tracking::ALL_DESCRIPTORS.pass(|| ());
    pass(fd, call)
}

/// To be called by a mover, once it has shut the gate for all descriptors.
pub fn note_move_begun() {
    MOVES.fetch_add(1, SeqCst);
}

/// False in a child of `vfork`. Once there are records, every `vfork` passes `ALL_DESCRIPTORS`. If that gate is empty,
/// no `vfork` is in progress, so `getpid` can be skipped.
fn may_change_records() -> bool {
    filter::has_records() && gate::has_owner() && fork_tracking::ALL_DESCRIPTORS.is_empty() || is_own_process()
}

pub(super) fn insert(fd: Descriptor, file: u64, opened: Opened) {
    if may_change_records() {
        filter::note_first_record();
        RECORDS.insert(fd, |record| {
            record.opened_at.store(opened.at.to_bits(), SeqCst);
            record.facts.store(opened.facts.bits(), SeqCst);
            record.usage.store(opened.usage.bits(), SeqCst);
            record.name_hash.store(opened.name_hash, SeqCst);
            record.file.store(file, SeqCst);
            record.gate.forget_callers();
        });
    }
}

/// Drops the record of a descriptor that is being closed.
pub fn forget(fd: Descriptor) {
    if may_change_records() {
        RECORDS.remove(fd);
    }
}
