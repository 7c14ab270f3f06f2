//! Proving that no other process has a file.
//!
//! The kernel grants a write lease only if the file has one open description. So the program's descriptions
//! are let go, and a new one asks. A mapping, or a descriptor anywhere else, keeps an old one alive and is seen.
//! A description cannot be taken back, so that is done only when no other process is known to share its offset.

use super::children;
use super::holders::{self, Holders};
use super::refusal::Refusal;
use crate::format::Usage;
use crate::shm::ShmFile;
use crate::shm::descriptors::Facts;
use crate::sys::{self, Descriptor};
use crate::{Errno, Result};
use core::time::Duration;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, FlockOperation, OFlags, SeekFrom};

/// What `F_GETFL` shows of the program's choices, as against how the file was found or made.
const KEPT_FLAGS: OFlags =
    OFlags::from_bits_retain((libc::O_ACCMODE | libc::O_APPEND | libc::O_NONBLOCK | libc::O_SYNC) as u32)
        .union(OFlags::NOATIME.union(OFlags::DIRECT).union(OFlags::PATH));

/// A reader of `/proc/PID/fd` holds a description for a moment, and so does a child until its `exec`.
const PATIENCE: Duration = Duration::from_millis(50);
/// If the file was ever mapped, a mapping is the likely holder, and that will not go.
const PATIENCE_IF_MAPPED: Duration = Duration::from_micros(100);

/// New descriptions, in the order of [`Holders::descriptions`].
pub type Descriptions = [Option<OwnedFd>; holders::MAX];

/// While this exists, the program's descriptors all have one stand-in description, which has the lease.
/// When it is dropped they get descriptions like their own again, unless they were handed a new file.
pub struct Proof<'a> {
    holders: &'a Holders,
    old: Descriptor,
    /// The flags and the offset of each description.
    states: [(OFlags, u64); holders::MAX],
    /// False where the system has no leases, and the table vouches for the file instead.
    is_leased: bool,
    /// A spill file that dies with its creator carries a shared `flock` of ours.
    has_our_flock: bool,
    is_handed_over: bool,
}

impl<'a> Proof<'a> {
    /// Proves it, or leaves the program's descriptors as good as they were.
    pub fn obtain(file: &ShmFile, holders: &'a Holders) -> Result<Self, Refusal> {
        let has_our_flock = !file.is_native() && file.usage.contains(Usage::DIES_WITH_CREATOR);
        let facts = holders.facts();
        // NCCL and PyTorch only ever map a segment, so a child's offset does not matter, and the lease can decide.
        let uses_offset = !file.is_about_to_be_filled();
        if facts.contains(Facts::SENT)
            || holders.iter().any(|(_, record)| record.opened_at().is_inherited())
            || uses_offset
                && holders.iter().any(|(_, record)| record.opened_at().has_child_since())
                && children::may_hold(file.fd.as_fd(), &file.stat)
        {
            return Err(Refusal::Shared);
        }
        // `file` shows the size from before the program's call.
        let is_unshared_by_habit = file.usage.contains(Usage::MAPPED_FIRST)
            || file.usage.contains(Usage::SIZED_FIRST) && sys::is_empty(&file.stat);
        let is_vouched_for = is_unshared_by_habit && facts & (Facts::CREATED | Facts::MAPPED) == Facts::CREATED;
        let is_leased = match check_descriptions(holders, file.fd, has_our_flock) {
            Err(Refusal::NoProof) if is_vouched_for => false,
            checked => checked.map(|()| true)?,
        };

        let mut states = [(OFlags::empty(), 0); holders::MAX];
        for (state, (fd, _)) in states.iter_mut().zip(holders.descriptions()) {
            *state = (fs::fcntl_getfl(fd).or(Err(Refusal::Gone))? & KEPT_FLAGS, fs::tell(fd).unwrap_or(0));
        }
        let stand_in = open(file.fd.as_fd(), (OFlags::RDWR | OFlags::NOATIME, 0), has_our_flock)
            .map_err(|errno| Refusal::of(errno, Refusal::Special))?;
        let proof = Self { holders, old: file.fd, states, is_leased, has_our_flock, is_handed_over: false };
        holders.iter().try_for_each(|(fd, _)| fd.replace(&stand_in)).or(Err(Refusal::NoDescriptors))?;
        drop(stand_in);

        let patience = if facts.contains(Facts::MAPPED) { PATIENCE_IF_MAPPED } else { PATIENCE };
        if !is_leased || sys::wait_until(patience, || sys::take_lease(file.fd.as_fd()).is_ok()) {
            Ok(proof)
        } else {
            Err(Refusal::Shared)
        }
    }

    /// Whether somebody is waiting to open or truncate the file. They may not be preloaded, and would keep the old one.
    pub fn is_contested(&self) -> bool {
        self.is_leased && !sys::has_intact_lease(self.old.as_fd())
    }

    /// Whether the kernel has let them in, as it does when the mover is stopped for long.
    pub fn has_lapsed(&self) -> bool {
        self.is_contested() && !sys::held_locks(self.old.as_fd()).is_ok_and(|held| held.lease)
    }

    /// Opens `new` as the program had opened the old file. Its own description serves for one, if it is alike.
    pub fn open_like_program(&self, new: BorrowedFd) -> Result<Descriptions> {
        let mut descriptions = Descriptions::default();
        for (at, &(flags, offset)) in self.states[..self.holders.descriptions().count()].iter().enumerate() {
            descriptions[at] = Some(match (at, flags) {
                (0, OFlags::RDWR) => {
                    fs::seek(new, SeekFrom::Start(offset)).and(rustix::io::fcntl_dupfd_cloexec(new, 0))?
                }
                _ => open(new, (flags, offset), false)?,
            });
        }
        Ok(descriptions)
    }

    /// Gives the program the new file. The lease ends with the stand-in description.
    pub fn hand_over(&mut self, descriptions: &Descriptions) {
        self.is_handed_over = true;
        descriptions.iter().flatten().enumerate().for_each(|(at, description)| self.give(at, description));
    }

    fn give(&self, at: usize, description: &OwnedFd) {
        let opened_at = self.holders.descriptions().nth(at).map(|(_, record)| record.opened_at());
        for (fd, _) in self.holders.iter().filter(|(_, record)| Some(record.opened_at()) == opened_at) {
            let _ = fd.replace(description);
        }
    }
}

impl Drop for Proof<'_> {
    fn drop(&mut self) {
        if self.is_handed_over {
            return;
        }
        sys::end_lease(self.old.as_fd());
        for (at, ((fd, _), &(flags, offset))) in self.holders.descriptions().zip(&self.states).enumerate() {
            match open(fd.as_fd(), (flags, offset), self.has_our_flock) {
                Ok(description) => self.give(at, &description),
                // Somebody has just taken the file's mode away, so the stand-in has to do.
                Err(_) => _ = (fs::fcntl_setfl(fd, flags), fs::seek(fd, SeekFrom::Start(offset))),
            }
        }
    }
}

fn open(file: BorrowedFd, (flags, offset): (OFlags, u64), needs_our_flock: bool) -> Result<OwnedFd> {
    let description = sys::reopen(file, flags | OFlags::CLOEXEC)?;
    if offset != 0 {
        fs::seek(&description, SeekFrom::Start(offset))?;
    }
    if needs_our_flock {
        let _ = fs::flock(&description, FlockOperation::NonBlockingLockShared);
    }
    Ok(description)
}

/// Checks all that can be checked without letting go: locks, which that would drop, and other descriptions.
fn check_descriptions(holders: &Holders, fd: Descriptor, has_our_flock: bool) -> Result<(), Refusal> {
    for (fd, _) in holders.descriptions() {
        let held = sys::held_locks(fd.as_fd()).map_err(|errno| Refusal::of(errno, Refusal::NoProof))?;
        if held.lease || held.other || held.shared_flock && !has_our_flock || sys::is_range_locked(fd.as_fd(), 0, 0) {
            return Err(Refusal::Locked);
        }
    }
    match sys::take_lease(fd.as_fd()) {
        Ok(()) => sys::end_lease(fd.as_fd()),
        Err(Errno::AGAIN) if sys::has_tmpfs_leases() && holders.descriptions().count() > 1 => {}
        Err(Errno::AGAIN) if sys::has_tmpfs_leases() => return Err(Refusal::Shared),
        Err(_) => return Err(Refusal::NoProof),
    }
    Ok(())
}
