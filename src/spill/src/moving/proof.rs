//! Proving that no other process has a file.
//!
//! The kernel grants a write lease only if the file has a single open file description. So the program's descriptors
//! are pointed at one new description, which closes the old ones, and the lease is requested on that. A mapping, or a
//! descriptor in another process, keeps an old description alive and makes the request fail.
//!
//! Reopening unshares the file offset for good, so it is done only after a check that no child shares the offset.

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

/// The flags from `F_GETFL` that a reopened file must keep. The others only say how the file was found or made.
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

/// Makes all the checks that are possible without closing the program's open file descriptions. Other processes get
/// `timeout` to close the file.
pub fn check(file: &ShmFile, holders: &Holders, timeout: Duration) -> Result<Evidence, Refusal> {
    for (fd, _) in holders.descriptions() {
        // Closing a description would drop its locks.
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
    // If this process has several descriptions, those alone make the lease fail, so waiting would show nothing.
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
        // The child may be about to `exec`. Searching `/proc` is slow, so the next search is left to the next round.
        sys::sleep(timeout);
        return Err(Refusal::Shared);
    }
    Ok(())
}

/// Whether the file carries the library's own shared `flock`, as a spill file does that dies with its creator.
fn has_our_flock(file: &ShmFile) -> bool {
    !file.is_in_dev_shm() && file.usage.contains(Usage::DIES_WITH_CREATOR)
}

/// While this exists, all of the program's descriptors of the file refer to one temporary description, which holds the
/// lease. Dropping it gives them descriptions with their old flags and offsets again.
pub struct Proof<'a> {
    holders: &'a Holders,
    old: Descriptor,
    /// The flags and the offset of each description.
    states: [(OFlags, u64); holders::MAX],
    is_leased: bool,
    has_our_flock: bool,
}

impl<'a> Proof<'a> {
    /// Proves that no other process has the file. On failure, the program's descriptors keep their flags and offsets.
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

        // A reader of `/proc/PID/fd` holds the old description briefly, even if nobody has the file open.
        let timeout = timeout.max(Duration::from_micros(100));
        if !is_leased || sys::wait_until(timeout, || sys::take_lease(file.fd.as_fd()).is_ok()) {
            Ok(proof)
        } else {
            Err(Refusal::Shared)
        }
    }

    /// Whether another process is waiting to open or truncate the file. It may lack the library, and would then go on
    /// using the old file.
    pub fn is_contested(&self) -> bool {
        self.is_leased && !sys::has_intact_lease(self.old.as_fd())
    }

    /// Whether the kernel has broken the lease and let that process in, as it does if this process is stopped for long.
    pub fn has_lapsed(&self) -> bool {
        self.is_contested() && !sys::held_locks(self.old.as_fd()).is_ok_and(|held| held.lease)
    }

    /// Opens `new` once for each of the program's descriptions, with the same flags and offset. The first reuses the
    /// description of `new` itself if it is plain `O_RDWR`.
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
                // Reopening fails if the file's mode has just been changed, so the program keeps the temporary
                // description.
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
