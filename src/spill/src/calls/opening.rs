//! Opening a name in `/dev/shm`: creating a file, opening a file that is there, or attaching to one that has spilled.
//!
//! A *mover* is a process that is moving the name's file out of `/dev/shm` at the same time. See `moving/mod.rs`.

use super::creation::{CreationPlan, give_to_program, record};
use super::resolving;
use crate::backing::{self, Attach, Failure};
use crate::format::Target;
use crate::keeper::dead_names;
use crate::moving::name_locks;
use crate::process::settings;
use crate::report::advice;
use crate::shm::descriptors::{Facts, Opened};
use crate::shm::{self, Found, InShm, Link, NotLocked};
use crate::sys::Descriptor;
use crate::{Errno, Result, sys};
use core::time::Duration;
use filter::concerns::{creates, writes};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, Mode, OFlags};

/// The native call, with the flags to use.
pub type Native<'a> = &'a dyn Fn(OFlags) -> Result<OwnedFd>;

/// A round is repeated only when another process has changed the name, so this is never reached in practice.
pub const MAX_ROUNDS: usize = 1000;
/// How long an `O_NONBLOCK` open waits for a move. Without the library it would have succeeded, so it should not fail.
const MOVE_TIMEOUT: Duration = Duration::from_secs(2);
/// If a lease refuses such an open this many times while no move is announced, the lease is the program's own.
const MAX_REFUSALS: u32 = 4;

/// The result of one attempt to open a name.
pub enum Outcome {
    /// The call's result.
    Done(Result<Descriptor>),
    /// The name has changed meanwhile.
    Again,
    /// The name is the user's own link, which may lead anywhere.
    OtherLink,
}

/// The result of following a name that may be a link.
enum Followed {
    Link(Outcome),
    NotALink,
    NoSuchName,
    /// It could not be examined. The native call will give the program the right error.
    Unknown,
}

/// Opens a name. Another process can change it between any two steps, and a step that notices starts again.
#[inline(never)]
pub fn open(name: InShm, flags: OFlags, mode: Mode, plan: CreationPlan, native: Native) -> Outcome {
    let mut opening = Opening { name, flags, mode, plan, native, is_first: true, refusals: 0, yields_to_mover: true };
    (0..MAX_ROUNDS)
        .map(|_| opening.round())
        .find(|outcome| !matches!(outcome, Outcome::Again))
        .unwrap_or(Outcome::Done(Err(Errno::AGAIN)))
}

struct Opening<'a> {
    name: InShm<'a>,
    flags: OFlags,
    mode: Mode,
    plan: CreationPlan,
    native: Native<'a>,
    is_first: bool,
    refusals: u32,
    /// False once a mover has kept this call waiting for too long.
    yields_to_mover: bool,
}

impl Opening<'_> {
    fn round(&mut self) -> Outcome {
        // Usually the native call comes first, and a link is found when that fails on it. Check for a link first if the
        // new file is to spill, if O_PATH would open the link itself, or if every file spills.
        if !self.plan.spills && !self.flags.contains(OFlags::PATH) && !settings::get().spills_everything() {
            return self.open_natively();
        }
        match self.follow_if_link() {
            Followed::Link(outcome) => outcome,
            Followed::NoSuchName if self.plan.spills => match self.plan.create(self.name, self.flags, self.mode) {
                Ok(fd) => Outcome::Done(Ok(fd)),
                Err(failure) => {
                    self.plan.spills = failure == Failure::Name(Errno::EXIST);
                    Outcome::Again
                }
            },
            _ => self.open_natively(),
        }
    }

    fn open_natively(&mut self) -> Outcome {
        // Where there are no leases, only a file that this call is known to have made can move.
        let tries_exclusive =
            core::mem::take(&mut self.is_first) && self.plan.opened.facts.contains(Facts::CAN_MOVE_LATER);
        let flags = if tries_exclusive { self.flags | OFlags::EXCL } else { self.flags };
        // The kernel must not follow one of our links: it would not notice a reused descriptor number.
        match (self.native)(flags | OFlags::NOFOLLOW) {
            Ok(fd) => self.check(fd, creates(flags) && flags.contains(OFlags::EXCL)),
            Err(Errno::EXIST) if flags != self.flags => Outcome::Again,
            // The kernel gives EACCES for O_CREAT on another user's link.
            Err(errno @ (Errno::LOOP | Errno::EXIST | Errno::ACCESS)) => match self.follow_if_link() {
                Followed::Link(outcome) => outcome,
                Followed::NoSuchName | Followed::NotALink if errno == Errno::LOOP => Outcome::Again,
                _ => Outcome::Done(Err(errno)),
            },
            Err(errno @ (Errno::AGAIN | Errno::INTR)) => self.after_lease(errno),
            Err(errno) => Outcome::Done(Err(errno)),
        }
    }

    /// Handles an open that a lease has refused, or whose wait for a lease a signal has ended. It tries again only if
    /// the lease may be a mover's.
    fn after_lease(&mut self, errno: Errno) -> Outcome {
        let is_file = self.name.lstat().is_ok_and(|entry| sys::is_regular(&entry) || sys::is_link(&entry));
        let was_moving = is_file && name_locks::is_moving(self.name);
        let has_ended = is_file && (!was_moving || self.wait_for_mover());
        self.refusals += u32::from(!was_moving);
        let may_have_moved = match errno {
            Errno::AGAIN => self.refusals < MAX_REFUSALS,
            _ => was_moving || Link::read(self.name).is_some(),
        };
        if has_ended && may_have_moved { Outcome::Again } else { Outcome::Done(Err(errno)) }
    }

    /// Returns whether the move has ended.
    fn wait_for_mover(&self) -> bool {
        sys::wait_until(MOVE_TIMEOUT, || !name_locks::is_moving(self.name))
    }

    /// Checks and records a file that the native call has opened. If a move has replaced the file meanwhile, this
    /// descriptor is of the old file and must not be used, so the open starts again.
    #[inline(never)]
    fn check(&mut self, fd: OwnedFd, has_created: bool) -> Outcome {
        let Ok(file) = fs::fstat(&fd) else { return Outcome::Done(Ok(fd.into())) };
        if sys::is_folder(&file) {
            shm::locate_folder(fd.as_fd()).map(resolving::note_opened_folder);
        }
        // Nobody can move a file that this call has made and still holds. If a mover was killed, the old file may still
        // have a hidden name, so a link count above 0 proves nothing.
        if sys::is_regular(&file) && !has_created {
            let is_left_behind = match self.name.lstat() {
                // Before 2.34, glibc's `shm_open` calls our `open`, which has followed the link and made the record.
                Ok(named) if named.st_dev != file.st_dev => return Outcome::Done(Ok(fd.into())),
                Ok(named) => !sys::is_same_file(&named, &file) && (file.st_nlink == 0 || sys::is_link(&named)),
                Err(_) => file.st_nlink == 0,
            };
            // Holding an empty file open would make its move fail. Without the library the file would have its size by
            // now, so close it and wait for the mover.
            let is_in_the_way = self.yields_to_mover && sys::is_empty(&file) && name_locks::is_moving(self.name);
            if (is_in_the_way || is_left_behind) && sys::can_close_unnoticed(fd.as_fd()) {
                drop(fd);
                self.yields_to_mover &= !is_in_the_way || self.wait_for_mover();
                return Outcome::Again;
            }
        }
        let fd = fd.into();
        if sys::is_regular(&file) {
            let facts = self.plan.opened.facts | if has_created { Facts::CREATED } else { Facts::empty() };
            record(self.name, fd, &file, Opened { facts, ..self.plan.opened });
        }
        Outcome::Done(Ok(fd))
    }

    #[inline(never)]
    fn follow_if_link(&mut self) -> Followed {
        match &shm::classify(self.name) {
            Ok(Found::Ours(link)) => Followed::Link(self.follow(link)),
            Ok(Found::OtherLink) => Followed::Link(Outcome::OtherLink),
            Ok(Found::OtherFile) => Followed::NotALink,
            Err(Errno::NOENT) => Followed::NoSuchName,
            Err(_) => Followed::Unknown,
        }
    }

    #[inline(never)]
    fn follow(&mut self, link: &Link) -> Outcome {
        let is_read_only = self.name.is_read_only();
        let attached = if creates(self.flags) && self.flags.contains(OFlags::EXCL) {
            if backing::has_lost_memory(link) { Ok(Attach::MemoryLost) } else { Err(Errno::EXIST) }
        } else if is_read_only && writes(self.flags) {
            Err(Errno::ROFS)
        } else if creates(self.flags) && is_protected(self.name, link.owner) && !backing::has_lost_memory(link) {
            Err(Errno::ACCESS)
        } else {
            backing::attach(link, self.flags)
        };
        let backing = if matches!(link.target(), Target::File { .. }) { Facts::SPILL_FILE } else { Facts::MEMFD };
        let give = |fd| {
            let mut opened = self.plan.opened;
            opened.facts |= if is_read_only { backing | Facts::READ_ONLY_MOUNT } else { backing };
            Outcome::Done(give_to_program(self.name, fd, self.flags, opened))
        };
        match attached {
            // The spill file may have moved to another backing while it was being opened.
            Ok(Attach::Opened(fd))
                if backing == Facts::SPILL_FILE && !link.is_at(self.name) && sys::can_close_unnoticed(fd.as_fd()) =>
            {
                Outcome::Again
            }
            Ok(Attach::Opened(fd)) => give(fd),
            Ok(Attach::Borrowed(fd, obstacle)) => {
                advice::cannot_keep_alive(self.name, obstacle);
                give(fd)
            }
            Ok(Attach::MemoryLost) | Err(Errno::NOENT) if !link.is_at(self.name) => Outcome::Again,
            Ok(Attach::MemoryLost) => self.remove_dead(link),
            Err(errno @ (Errno::AGAIN | Errno::INTR)) => self.after_lease(errno),
            Err(errno) => {
                advice::failed_attach(self.name, link, errno);
                Outcome::Done(Err(errno))
            }
        }
    }

    fn remove_dead(&self, link: &Link) -> Outcome {
        let removed = shm::Lock::take().map(|lock| link.remove_dead(self.name, &lock));
        backing::release(link);
        match removed {
            Ok(Ok(())) => {
                dead_names::report(self.name);
                Outcome::Again
            }
            _ if !creates(self.flags) => {
                dead_names::report(self.name);
                Outcome::Done(Err(Errno::NOENT))
            }
            Err(NotLocked::Busy) => {
                advice::dead_link_behind_lock(self.name);
                Outcome::Done(Err(Errno::AGAIN))
            }
            Ok(Err(errno)) | Err(NotLocked::System(errno)) => {
                advice::undeletable_link(self.name, errno);
                Outcome::Done(Err(Errno::ACCESS))
            }
        }
    }
}

/// `fs.protected_regular` keeps `O_CREAT` from opening what another user has planted in a sticky folder.
#[inline(never)]
fn is_protected(name: InShm, owner: u32) -> bool {
    let Some(folder) = (owner != sys::user()).then(|| name.folder_stat().ok()).flatten() else { return false };
    let (mode, mut level) = (Mode::from_raw_mode(folder.st_mode), 0);
    if mode.contains(Mode::SVTX) && folder.st_uid != owner {
        let _ =
            sys::lines(c"/proc/sys/fs/protected_regular", &mut |line| level = sys::text::number(line, 10).unwrap_or(0));
    }
    level >= 1 && mode.contains(Mode::WOTH) || level >= 2 && mode.contains(Mode::WGRP)
}
