//! Proving that no other process has a file.
//!
//! The kernel grants a write lease only if the file has one open description. So the program's descriptions
//! are let go, and a new one asks. A mapping, or a descriptor anywhere else, keeps an old one alive and is seen.
//! Reopening unshares the file offset for good, so it is done only after a check that no child shares that.

use super::children;
use super::holders::{self, Holders};
use super::refusal::Refusal;
use crate::format::Usage;
use crate::keeper::Obstacle;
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

/// New descriptions, in the order of [`Holders::descriptions`].
pub type Descriptions = [Option<OwnedFd>; holders::MAX];

/// What can show that no other process has the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// The kernel, by granting a lease.
    Lease,
    /// The system has no leases, but the file's program is known not to have shared it yet.
    KnownProgram,
}

/// Checks all that can be checked without letting go of the program's descriptions. Other processes get
/// `timeout` to close the file.
pub fn check(file: &ShmFile, holders: &Holders, timeout: Duration) -> Result<Evidence, Refusal> {
    for (fd, _) in holders.descriptions() {
        // Letting go would drop a lock.
        let held = match sys::held_locks(fd.as_fd()) {
            Ok(held) => held,
            Err(errno @ (Errno::MFILE | Errno::NFILE)) => return Err(errno.into()),
            Err(_) => return check_without_lease(file, holders, timeout),
        };
        if held.lease
            || held.other
            || held.shared_flock && !has_our_flock(file)
            || sys::is_range_locked(fd.as_fd(), 0, 0)
        {
            return Err(Refusal::Locked);
        }
    }
    let mut leased = sys::take_lease(file.fd.as_fd());
    if leased.is_err() && (leased != Err(Errno::AGAIN) || !sys::has_tmpfs_leases()) {
        return check_without_lease(file, holders, timeout);
    }
    // With several descriptions, it is our own that keep the lease away.
    if leased.is_err() && holders.descriptions().count() == 1 {
        sys::wait_until(timeout, || {
            leased = sys::take_lease(file.fd.as_fd());
            leased.is_ok()
        });
        leased.or(Err(Refusal::Shared))?;
    }
    if leased.is_ok() {
        sys::end_lease(file.fd.as_fd());
    }
    check_children(file, holders, timeout).map(|()| Evidence::Lease)
}

fn check_without_lease(file: &ShmFile, holders: &Holders, timeout: Duration) -> Result<Evidence, Refusal> {
    // `file` shows the size from before the program's call.
    let is_early = file.usage.contains(Usage::MAPPED_FIRST)
        || file.usage.contains(Usage::SIZED_FIRST) && sys::is_empty(&file.stat);
    if !is_early || holders.facts() & (Facts::CREATED | Facts::MAPPED) != Facts::CREATED {
        return Err(Refusal::NoProof);
    }
    check_children(file, holders, timeout).map(|()| Evidence::KnownProgram)
}

fn check_children(file: &ShmFile, holders: &Holders, timeout: Duration) -> Result<(), Refusal> {
    // NCCL and PyTorch only ever map a segment, so a child's offset does not matter, and the lease can decide.
    let may_be_inherited =
        !file.is_about_to_be_filled() && holders.iter().any(|(_, record)| record.opened_at().has_child_since());
    if may_be_inherited && children::may_hold(file.fd.as_fd(), &file.stat) {
        // It may be about to `exec`. Searching `/proc` is slow, so that is left to the next round.
        sys::sleep(timeout);
        return Err(Refusal::Shared);
    }
    Ok(())
}

/// A spill file that dies with its creator carries a shared `flock` of ours.
fn has_our_flock(file: &ShmFile) -> bool {
    !file.is_in_dev_shm() && file.usage.contains(Usage::DIES_WITH_CREATOR)
}

/// While this exists, the program's descriptors all have one temporary description, which has the lease.
/// When it is dropped, they get descriptions like their own again.
pub struct Proof<'a> {
    holders: &'a Holders,
    old: Descriptor,
    /// The flags and the offset of each description.
    states: [(OFlags, u64); holders::MAX],
    is_leased: bool,
    has_our_flock: bool,
}

impl<'a> Proof<'a> {
    /// Proves it, or leaves the program's descriptors as good as they were.
    pub fn obtain(
        file: &ShmFile,
        holders: &'a Holders,
        evidence: Evidence,
        timeout: Duration,
    ) -> Result<Self, Refusal> {
        let (is_leased, has_our_flock) = (evidence == Evidence::Lease, has_our_flock(file));
        let mut states = [(OFlags::empty(), 0); holders::MAX];
        for (state, (fd, _)) in states.iter_mut().zip(holders.descriptions()) {
            *state = (fs::fcntl_getfl(fd).or(Err(Refusal::Outdated))? & KEPT_FLAGS, fs::tell(fd).unwrap_or(0));
        }
        let temporary = open(file.fd.as_fd(), (OFlags::RDWR | OFlags::NOATIME, 0), has_our_flock)
            .map_err(|errno| Refusal::of(errno, Refusal::Special))?;
        let proof = Self { holders, old: file.fd, states, is_leased, has_our_flock };
        holders.iter().try_for_each(|(fd, _)| fd.replace(&temporary)).or(Err(Obstacle::NoDescriptors))?;
        drop(temporary);

        // A reader of `/proc/PID/fd` holds the old description for a moment, even if nobody has the file open.
        let timeout = timeout.max(Duration::from_micros(100));
        if !is_leased || sys::wait_until(timeout, || sys::take_lease(file.fd.as_fd()).is_ok()) {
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

    /// Gives the program the new file. The lease ends with the temporary description.
    pub fn swap_descriptors(self, descriptions: &Descriptions) {
        descriptions.iter().flatten().enumerate().for_each(|(at, description)| self.give(at, description));
        core::mem::forget(self);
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
        sys::end_lease(self.old.as_fd());
        for (at, ((fd, _), &(flags, offset))) in self.holders.descriptions().zip(&self.states).enumerate() {
            match open(fd.as_fd(), (flags, offset), self.has_our_flock) {
                Ok(description) => self.give(at, &description),
                // Somebody has just taken the file's mode away, so the temporary description has to do.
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
