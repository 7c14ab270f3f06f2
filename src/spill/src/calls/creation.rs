//! Deciding where a new name goes, and making one that spills.

use super::adoption::Landing;
use crate::backing::{self, Failure, Request};
use crate::format::Usage;
use crate::policy::families::{self, CreatedBy};
use crate::policy::placement::{self, Listing};
use crate::process::log::{debug, info};
use crate::process::settings;
use crate::report::advice;
use crate::shm::descriptors::births::Moment;
use crate::shm::descriptors::{self, Facts, Opened};
use crate::shm::{InShm, Name, Permissions, room};
use crate::sys::Descriptor;
use crate::{Errno, Result, sys};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{self, DupFlags, FdFlags};

/// What to do if a name does not exist yet.
#[derive(Clone, Copy)]
pub struct Plan {
    /// Whether it spills as it is made.
    pub spills: bool,
    /// What its record will say.
    pub opened: Opened,
}

/// `O_PATH` makes the kernel ignore `O_CREAT`.
#[inline]
pub fn creates(flags: OFlags) -> bool {
    flags & (OFlags::CREATE | OFlags::PATH) == OFlags::CREATE
}

/// Whether a new file could be a listed one, by the last part of its path.
#[inline]
pub fn may_be_listed(name: Name, created_by: CreatedBy) -> bool {
    settings::lists_names() || families::find(name.split().1, created_by).is_some()
}

impl Plan {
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
        Self { spills: false, opened: Opened { at: Moment::now(), facts, usage: Usage::empty() } }
    }

    /// For one that may.
    #[inline(never)]
    pub fn for_new(name: InShm, created_by: CreatedBy, is_exclusive: bool) -> Self {
        let (settings, mut plan) = (settings::get(), Self::for_existing(created_by));
        let listing = name.with_inner_path(|path| placement::listing(settings, path, created_by, is_exclusive));
        if created_by == CreatedBy::ShmOpen || listing.is_ok_and(|listing| !listing.usage.is_empty()) {
            advice::mistakes_in_settings();
        }
        let stays = |why| debug!("{name} stays: {why}");
        let Ok(Listing { usage, small_may_stay }) = listing.map_err(stays) else { return plan };
        // It is left native for now only where it could move later.
        let small_may_stay = small_may_stay && sys::has_proc() && descriptors::is_own_process();
        plan.opened.usage = usage;
        plan.opened.facts |= if small_may_stay { Facts::LISTED | Facts::MAYBE_SMALL } else { Facts::LISTED };
        // The names of `shm_open` have a stand-in folder.
        let unusable = |errno| (created_by != CreatedBy::ShmOpen).then(|| advice::unusable_shm(name, errno));
        plan.spills = room::in_shm().map_err(unusable).is_ok_and(|room| {
            placement::at_creation(settings, Listing { usage, small_may_stay }, room).map_err(stays).is_ok()
        });
        plan
    }

    /// Makes a spilled segment, and opens it as `open` would have.
    pub fn create(self, name: InShm, flags: OFlags, mode: Mode) -> Result<Descriptor, Failure> {
        let usage = self.opened.usage;
        let made = match Permissions::for_new(name, mode) {
            Ok(permissions) => backing::create(&Request { name, usage, flags, permissions, take_over: None }),
            Err(errno @ (Errno::MFILE | Errno::NFILE)) => Err(Failure::Backing(errno)),
            Err(errno) => Err(Failure::Name(errno)),
        };
        if let Err(Failure::Backing(errno)) = made {
            advice::no_backing(name, errno);
        }
        let (fd, medium) = made?;
        let opened = Opened { facts: self.opened.facts | Facts::CREATED | medium.fact(), ..self.opened };
        Ok(hand_over(name, sys::lowest(fd), flags, opened)?)
    }
}

/// Turns a descriptor of a spilled file into the program's.
pub fn hand_over(name: InShm, fd: OwnedFd, flags: OFlags, opened: Opened) -> Result<Descriptor> {
    if !flags.contains(OFlags::CLOEXEC) {
        io::fcntl_setfd(&fd, FdFlags::empty())?;
    }
    let (file, fd) = (fs::fstat(&fd)?, fd.into());
    name.record(fd, &file, opened);
    Ok(fd)
}

/// Replaces a file that `O_TMPFILE` has just made by a memfd, if files in its folder are listed. The kernel
/// calls such a file `#` and a number. Returns whether it did.
#[inline(never)]
pub fn spill_nameless(fd: &mut OwnedFd, landing: &Landing, flags: OFlags) -> bool {
    let Some(name) = landing.path.locate(&landing.file).filter(|_| settings::lists_names()) else { return false };
    let plan = Plan::for_new(name, CreatedBy::OpenReadWrite, true);
    // An ACL that is too long to copy keeps the file where it is.
    let Some(permissions) = Permissions::of_open(fd.as_fd()).ok().filter(|_| plan.spills) else { return false };
    let dup_flags = if flags.contains(OFlags::CLOEXEC) { DupFlags::CLOEXEC } else { DupFlags::empty() };
    let flags = (flags - OFlags::TMPFILE - OFlags::EXCL - OFlags::NOFOLLOW) | OFlags::CLOEXEC;
    let replaced = backing::create_nameless(plan.opened.usage, permissions, name.path.to_bytes())
        .and_then(|memfd| if flags == OFlags::RDWR | OFlags::CLOEXEC { Ok(memfd) } else { sys::reopen(memfd, flags) })
        .and_then(|memfd| io::dup3(memfd, fd, dup_flags));
    replaced
        .inspect(|()| info!("a file with no name spilled to memfd"))
        .map_err(|errno| advice::no_backing(name, errno))
        .is_ok()
}
