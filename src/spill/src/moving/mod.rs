//! Moving an open file to where there is room, while the program goes on using it. A move is all or nothing.
//!
//! [`Move::run`] has the steps in order. The other files of this folder each serve one of them.
//!
//! The *mover* is the thread that does this. An *opener* is another process that opens the file meanwhile.

mod children;
mod copy;
mod holders;
pub mod name_locks;
mod old_file;
mod proof;
mod refusal;

pub use refusal::{Need, Refusal, SizingCall};

use crate::backing::{self, Medium, NewFile, Request};
use crate::format::Usage;
use crate::process::log::{debug, info};
use crate::shm::{Exchange, InShm, Permissions, ShmFile};
use crate::sys::text::Escaped;
use crate::sys::{self, BackOff};
use core::time::Duration;
use holders::Holders;
use name_locks::{MoverLocks, NameKey};
use old_file::OldFile;
use proof::{Evidence, Proof};
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, OFlags};

/// How often a move is tried if others keep opening or changing the file.
const MAX_CHANGES: usize = 16;
/// How many milliseconds each round waits for other processes to close the file. A process that only examines the file
/// closes it almost at once, unless it has to wait for a processor. Between two rounds, this process's other threads go
/// on.
const ROUNDS: [u64; 5] = [2, 8, 40, 150, 300];
/// How many rounds are tried for a file that can do without a move, or in a process that has just waited in vain.
const SHORT_ROUNDS: usize = 2;

/// Limits the waiting in a program whose segments are all open in other processes, and so can never move.
static WAITING: BackOff = BackOff::new();

/// Moves the file, so that its descriptors and its name lead to the new one, or changes nothing.
/// `is_urgent` says that it has no room where it is.
pub fn relocate(file: &ShmFile, need: Need, is_urgent: bool) -> Result<(), Refusal> {
    // A signal handler would use descriptors that are halfway through the move.
    let moved =
        holders::check_is_own(file).and_then(|()| sys::without_signals(|| move_in_rounds(file, need, is_urgent)));
    moved.inspect_err(|why| debug!("the file of descriptor {} stays: {why}", file.fd.number()))
}

#[inline(never)]
fn move_in_rounds(file: &ShmFile, need: Need, is_urgent: bool) -> Result<(), Refusal> {
    let size = || fs::fstat(file.fd).map(|now| now.st_size);
    let first_size = size();
    for (round, milliseconds) in ROUNDS.into_iter().enumerate() {
        if round == SHORT_ROUNDS && !(is_urgent && WAITING.is_over()) {
            return Err(Refusal::Shared);
        }
        // 1. Stop this process's other threads from using the file, and from starting children.
        let holders = Holders::stop(file)?;
        // If the file was ever mapped, that mapping is probably what holds it, and waiting would not help.
        let timeout = if holders.were_mapped() { Duration::ZERO } else { Duration::from_millis(milliseconds) };
        let mut attempt = Move { file, need, holders: &holders, locks: announce_at_once(file), timeout };
        match sys::on_own_stack(|| attempt.run_until_unchanged()).unwrap_or(Err(Refusal::NoMemory)) {
            Err(Refusal::Shared) if !timeout.is_zero() => {}
            moved => return moved,
        }
        // A process that is moving the file too, or has just given it a size, is using it and will not close it soon.
        if attempt.locks.as_ref().is_some_and(MoverLocks::has_rival) || size() != first_size {
            return Err(Refusal::Shared);
        }
    }
    WAITING.after_losing(Duration::from_millis(ROUNDS.iter().sum()));
    Err(Refusal::Shared)
}

/// Tells other processes that the file is moving, under the name that it was opened by. Until then an opener finds it
/// empty, and asking `/proc` for its present name takes longer than all the steps before.
fn announce_at_once(file: &ShmFile) -> Option<MoverLocks> {
    let record = file.record().filter(|_| file.stat.st_nlink > 0)?;
    MoverLocks::announce(NameKey::of_hash(record.name_hash())).ok()
}

/// The move of a file whose descriptors have been stopped.
struct Move<'a> {
    file: &'a ShmFile,
    need: Need,
    holders: &'a Holders,
    /// These are kept from one attempt to the next, so that an opener which disturbed the move finds them and waits.
    locks: Option<MoverLocks>,
    /// How long to wait for other processes to close the file.
    timeout: Duration,
}

impl Move<'_> {
    #[inline(never)]
    fn run_until_unchanged(&mut self) -> Result<(), Refusal> {
        let mut attempts = (0..MAX_CHANGES).map(|_| self.run());
        attempts.find(|moved| *moved != Err(Refusal::Changed)).unwrap_or(Err(Refusal::Changed))
    }

    fn run(&mut self) -> Result<(), Refusal> {
        let (file, holders) = (self.file, self.holders);

        // 2. Find its name. If it has been renamed, announce the move under that name.
        let old = OldFile::examine(file)?;
        let name = old.name()?;
        if let Some(key) = name.map(NameKey::of).filter(|&key| self.locks.as_ref().is_none_or(|it| it.key() != key)) {
            self.locks = Some(MoverLocks::announce(key)?);
        }

        // 3. Give up now if somebody else has it, before a keeper is started for nothing.
        let evidence = proof::check(file, holders, self.timeout)?;

        match name.zip(self.locks.as_ref()) {
            // 4. Reserve the new file. That is the slow part, so nobody is held back yet.
            Some((name, locks)) => {
                let new = self.reserve(&old, name)?;
                self.transfer(&old, evidence, new.fd(), new.medium(), |proof| publish(&old, name, &new, locks, proof))?;
                new.keep(name);
            }
            // A file with no name needs no link, and so no keeper.
            None => {
                let usage = old.usage() | Usage::NEVER_NAMED;
                let new = backing::create_nameless(usage, Permissions::of(old.stat()), old.path())?;
                self.transfer(&old, evidence, new.as_fd(), Medium::Memfd, |proof| check_undisturbed(&old, proof))?;
                info!("{}, which has no name, spilled to memfd", Escaped(old.path()));
            }
        }
        Ok(())
    }

    fn reserve(&self, old: &OldFile, name: InShm) -> Result<NewFile, Refusal> {
        // hugetlbfs can take only a segment that is empty, and is to be allocated.
        let suits_hugetlbfs = self.need.call == SizingCall::Allocates && old.stat().st_size == 0;
        let usage = if suits_hugetlbfs { old.usage() } else { old.usage() - Usage::MAPPED_ONLY };
        let (permissions, need) = (Permissions::of(old.stat()), Some(self.need.growth));
        Ok(backing::reserve(&Request { name, usage, flags: OFlags::RDWR, permissions, need })?)
    }

    fn transfer(
        &self,
        old: &OldFile,
        evidence: Evidence,
        new: BorrowedFd,
        medium: Medium,
        publish: impl FnOnce(&Proof) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        copy::prepare(old.stat(), new, medium, self.need)?;
        let new_stat = fs::fstat(new)?;

        // 5. Prove that no other process has the old file, by a lease that also holds new openers back.
        let proof = Proof::obtain(self.file, self.holders, evidence, self.timeout)?;

        // 6. Fill the new file, and open it as the program had opened the old one. Nothing may fail after step 7.
        copy::fill(old, new, medium, self.need, &proof)?;
        let descriptions = proof.open_like_program(new)?;

        // 7. Publish it under the name.
        publish(&proof)?;

        // 8. Swap the descriptors. An opener that was held back gets the old file, notices, and opens the name again.
        proof.swap_descriptors(&descriptions);
        self.holders.iter().for_each(|(_, record)| record.note_move(&new_stat, medium.fact()));
        Ok(())
    }
}

/// Fails if the old file has changed, or if an opener is waiting for the lease. That opener may lack the library, and
/// would then go on using the old file, so the move lets it in first.
fn check_undisturbed(old: &OldFile, proof: &Proof) -> Result<(), Refusal> {
    if old.is_unchanged() && !proof.is_contested() { Ok(()) } else { Err(Refusal::Changed) }
}

/// Exchanges the name for a link to the new file, while no preloaded process changes that name.
fn publish(old: &OldFile, name: InShm, new: &NewFile, locks: &MoverLocks, proof: &Proof) -> Result<(), Refusal> {
    let Some(_exchanging) = locks.exclude_changes(|| proof.is_contested()) else {
        return Err(if proof.is_contested() { Refusal::Changed } else { Refusal::Busy });
    };
    check_undisturbed(old, proof)?;
    let (entry, old_link) = old.entry_at(name).ok_or(Refusal::Changed)?;
    // A process without the library ignores the name's lock, so check that the exchange has replaced the expected file.
    let is_expected = |taken: &_| sys::is_same_file(taken, &entry) && old.is_unchanged() && !proof.has_lapsed();
    match new.anchor().publish_over(name, &is_expected) {
        Ok(Exchange::Done) => old_link.iter().for_each(backing::release),
        Ok(Exchange::NameChanged) => return Err(Refusal::Changed),
        Err(_) if new.is_lost() => return Err(Refusal::Changed),
        Err(errno) => return Err(Refusal::of(errno, Refusal::Special)),
    }
    Ok(())
}
