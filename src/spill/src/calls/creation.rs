//! Deciding where a new name goes, and making one that spills.

use crate::backing::{self, Failure, Request};
use crate::keeper::Obstacle;
use crate::policy::families::CreatedBy;
use crate::policy::placement::{self, NameMatch};
use crate::process::log::debug;
use crate::process::settings;
use crate::report::advice;
use crate::shm::descriptors::{self, Facts, Opened};
use crate::shm::{InShm, Permissions, room};
use crate::sys::Descriptor;
use crate::{Errno, Result, sys};
use filter::concerns::creates;
use filter::fork_tracking::SequenceNumber;
use rustix::fd::OwnedFd;
use rustix::fs::{self, Mode, OFlags, Stat};
use rustix::io::{self, FdFlags};

/// What to do if a name does not exist yet.
#[derive(Clone, Copy)]
pub struct CreationPlan {
    /// Whether it spills as it is made.
    pub spills: bool,
    /// What the new descriptor's record will say. See `shm/descriptors.rs`.
    pub opened: Opened,
}

impl CreationPlan {
    /// For an `open` or `shm_open` with these flags.
    pub fn for_flags(name: InShm, created_by: CreatedBy, flags: OFlags) -> Self {
        if creates(flags) {
            Self::for_new(name, created_by, flags.contains(OFlags::EXCL))
        } else {
            Self::for_existing(created_by)
        }
    }

    /// For a call that makes no file.
    pub fn for_existing(created_by: CreatedBy) -> Self {
        let facts = if created_by == CreatedBy::ShmOpen { Facts::BY_SHM_OPEN } else { Facts::empty() };
        Self { spills: false, opened: Opened { at: SequenceNumber::now(), facts, ..Opened::default() } }
    }

    /// For a call that may make a file.
    #[inline(never)]
    pub fn for_new(name: InShm, created_by: CreatedBy, is_exclusive: bool) -> Self {
        let (settings, mut plan) = (settings::get(), Self::for_existing(created_by));
        let matched = name.with_inner_path(|path| placement::match_name(settings, path, created_by, is_exclusive));
        if created_by == CreatedBy::ShmOpen || matched.is_ok_and(|matched| !matched.usage.is_empty()) {
            advice::mistakes_in_settings();
        }
        let stays = |why| debug!("{name} stays: {why}");
        let Ok(NameMatch { usage, can_move_later }) = matched.map_err(stays) else { return plan };
        // The file stays in /dev/shm for now only if this process could move it later.
        let can_move_later = can_move_later && sys::has_proc() && descriptors::is_own_process();
        plan.opened.usage = usage;
        plan.opened.facts |= if can_move_later { Facts::LISTED | Facts::CAN_MOVE_LATER } else { Facts::LISTED };
        // No warning for `shm_open`, since its names go to the stand-in folder if /dev/shm is unusable.
        let unusable = |errno| (created_by != CreatedBy::ShmOpen).then(|| advice::unusable_shm(name, errno));
        plan.spills = room::in_shm().map_err(unusable).is_ok_and(|room| {
            placement::at_creation(settings, NameMatch { usage, can_move_later }, room).map_err(stays).is_ok()
        });
        plan
    }

    /// Makes a spilled segment, and opens it as `open` would have.
    pub fn create(self, name: InShm, flags: OFlags, mode: Mode) -> Result<Descriptor, Failure> {
        let usage = self.opened.usage;
        let made = match Permissions::for_new(name, mode) {
            Ok(permissions) => backing::create(&Request { name, usage, flags, permissions, need: None }),
            Err(Errno::MFILE | Errno::NFILE) => Err(Failure::Backing(Obstacle::NoDescriptors)),
            Err(errno) => Err(Failure::Name(errno)),
        };
        if let Err(Failure::Backing(obstacle)) = made {
            advice::no_backing(name, obstacle);
        }
        let (fd, medium) = made?;
        let opened = Opened { facts: self.opened.facts | Facts::CREATED | medium.fact(), ..self.opened };
        give_to_program(name, sys::with_lowest_number(fd), flags, opened)
            .map_err(|errno| Failure::Backing(errno.into()))
    }
}

/// Gives the program a descriptor of a spilled file: sets close-on-exec as it asked, and makes the record.
pub fn give_to_program(name: InShm, fd: OwnedFd, flags: OFlags, opened: Opened) -> Result<Descriptor> {
    if !flags.contains(OFlags::CLOEXEC) {
        io::fcntl_setfd(&fd, FdFlags::empty())?;
    }
    let (file, fd) = (fs::fstat(&fd)?, fd.into());
    record(name, fd, &file, opened);
    Ok(fd)
}

/// Records that `name` has just been opened as `fd`, with what decides later whether its file may move.
#[inline(never)]
pub fn record(name: InShm, fd: Descriptor, file: &Stat, mut opened: Opened) {
    opened.facts.set(Facts::FOUND_EMPTY, sys::is_empty(file));
    opened
        .facts
        .set(Facts::EXCLUDED, name.with_inner_path(|path| placement::may_spill(settings::get(), path).is_err()));
    name.record(fd, file, opened);
}
