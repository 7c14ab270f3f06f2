//! `open` and `shm_open`: deciding whether the name is ours to open.

pub use super::opening::Native;
pub use crate::shm::path_of_shm_open;

use super::creation::{self, Plan, creates};
use super::opening::{self, Outcome};
use super::{adoption, links, space, spelling};
use crate::policy::families::CreatedBy;
use crate::process::settings;
use crate::shm::descriptors::Opened;
use crate::shm::descriptors::births::Moment;
use crate::shm::{self, InShm, Name};
use crate::sys::Descriptor;
use crate::{Errno, Result};
use core::ffi::CStr;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{Mode, OFlags};

/// `open` and `openat`.
#[inline]
pub fn open(name: Name, flags: OFlags, mode: Mode, native: Native) -> Result<Descriptor> {
    space::note_opening(name.path);
    if let Some(name) = locate(name, flags)
        && let Outcome::Done(opened) = open_in_shm(name, flags, mode, native)
    {
        return opened;
    }
    let opens_link = flags.contains(OFlags::PATH | OFlags::NOFOLLOW);
    let at = adoption::is_worth_a_look(name, flags).then(Moment::now);
    match native(flags) {
        Ok(fd) if opens_link && !flags.contains(OFlags::DIRECTORY) => open_if_link(name, flags, mode, native, Ok(fd)),
        Ok(fd) => match at {
            Some(at) => adopt(name, fd, flags, at).unwrap_or_else(|| open_again(name, flags, mode, native)),
            None => Ok(fd.into()),
        },
        // The kernel follows our link only for the keeper's own user and container.
        Err(errno @ (Errno::LOOP | Errno::ACCESS)) => open_if_link(name, flags, mode, native, Err(errno)),
        Err(Errno::NOENT) if at.is_some() || settings::lists_names() => {
            open_if_link(name, flags, mode, native, Err(Errno::NOENT))
        }
        Err(errno) => Err(errno),
    }
}

/// `shm_open`.
pub fn shm_open(given: &CStr, flags: OFlags, mode: Mode, native: Native) -> Result<Descriptor> {
    let path = shm::path_of_shm_open(given);
    let Some(name) = path.as_ref().and_then(|path| shm::locate(Name::new(path.c_str()))) else {
        return native(flags).map(Descriptor::from);
    };
    let plan =
        if creates(flags) { Plan::for_new(name, CreatedBy::ShmOpen) } else { Plan::for_existing(CreatedBy::ShmOpen) };
    match opening::open(name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode, plan, native) {
        Outcome::Done(opened) => opened,
        Outcome::OtherLink => native(flags).map(Descriptor::from),
    }
}

/// Locates the name of a file that is to be opened, if that is worth the cost.
#[inline]
pub(super) fn locate(name: Name, flags: OFlags) -> Option<InShm> {
    let may_be_listed = creates(flags) && creation::may_be_listed(name, created_by(flags));
    (!flags.contains(OFlags::DIRECTORY)).then(|| spelling::locate_if(may_be_listed, name))?
}

fn created_by(flags: OFlags) -> CreatedBy {
    if flags & OFlags::ACCMODE == OFlags::RDWR { CreatedBy::OpenReadWrite } else { CreatedBy::OpenOneWay }
}

#[inline(never)]
fn open_in_shm(name: InShm, flags: OFlags, mode: Mode, native: Native) -> Outcome {
    let plan =
        if creates(flags) { Plan::for_new(name, created_by(flags)) } else { Plan::for_existing(created_by(flags)) };
    opening::open(name, flags, mode, plan, native)
}

/// Gives the program a descriptor, with a record if it is in `/dev/shm`. `None` if it has to be opened again.
#[inline(never)]
fn adopt(name: Name, mut fd: OwnedFd, flags: OFlags, at: Moment) -> Option<Result<Descriptor>> {
    let Some(landing) = adoption::look(fd.as_fd()) else { return Some(Ok(fd.into())) };
    if landing.may_be_left_behind(flags) && spelling::descriptor_number(name).is_none() {
        return None;
    }
    let has_spilled = flags.contains(OFlags::TMPFILE) && creation::spill_nameless(&mut fd, &landing, flags);
    let fd = fd.into();
    if !has_spilled {
        landing.record(name, fd, Opened { at, ..Opened::default() });
    }
    Some(Ok(fd))
}

#[inline(never)]
fn open_again(name: Name, flags: OFlags, mode: Mode, native: Native) -> Result<Descriptor> {
    open_through_links(name, flags, mode).unwrap_or_else(|| native(flags).map(Descriptor::from))
}

/// `otherwise` is the native call's result, which holds unless the path leads to one of our links.
#[inline(never)]
fn open_if_link(
    name: Name,
    flags: OFlags,
    mode: Mode,
    native: Native,
    otherwise: Result<OwnedFd>,
) -> Result<Descriptor> {
    match spelling::locate_link(name) {
        Some(_) if flags.contains(OFlags::DIRECTORY) => Err(Errno::NOTDIR),
        Some(name) => match (drop(otherwise), open_in_shm(name, flags, mode, native)).1 {
            Outcome::Done(opened) => opened,
            Outcome::OtherLink => native(flags).map(Descriptor::from),
        },
        None if otherwise.is_ok() || flags.intersects(OFlags::NOFOLLOW | OFlags::DIRECTORY) => {
            otherwise.map(Descriptor::from)
        }
        None => open_through_links(name, flags, mode).unwrap_or_else(|| otherwise.map(Descriptor::from)),
    }
}

/// Opens the spilled name that the user's own links lead to, if there is one.
fn open_through_links(name: Name, flags: OFlags, mode: Mode) -> Option<Result<Descriptor>> {
    links::follow(name, &mut |name| {
        let native = |flags| rustix::fs::openat(name.at, name.path, flags, mode);
        if let Outcome::Done(opened) = open_in_shm(name, flags, mode, &native) { Some(opened) } else { None }
    })
}
