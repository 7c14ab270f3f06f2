//! `open` and `shm_open`: finding out whether the path leads into `/dev/shm`. If it does, `opening.rs` opens the name.

pub use super::opening::Native;
pub use crate::shm::path_of_shm_open;

use super::creation::CreationPlan;
use super::opening::{self, MAX_ROUNDS, Outcome};
use super::stand_in::StandIn;
use super::{links, opened_file, resolving};
use crate::policy::families::CreatedBy;
use crate::report::advice;
use crate::shm::descriptors::{Facts, Opened};
use crate::shm::{self, InShm, PathAt};
use crate::sys::Descriptor;
use crate::{Errno, Result};
use core::ffi::CStr;
use filter::concerns::{self, creates};
use filter::fork_tracking::SequenceNumber;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{Mode, OFlags};

/// `open` and `openat`.
#[inline(never)]
pub fn open(given: PathAt, flags: OFlags, mode: Mode, native: Native) -> Result<Descriptor> {
    for _ in 0..MAX_ROUNDS {
        let outcome = match locate(given, flags).map(|name| open_in_shm(name, flags, mode, native)) {
            None | Some(Outcome::OtherLink) => open_elsewhere(given, flags, mode, native),
            Some(outcome) => outcome,
        };
        if let Outcome::Done(opened) = outcome {
            return opened;
        }
    }
    Err(Errno::AGAIN)
}

/// `shm_open`.
pub fn shm_open(given: &CStr, flags: OFlags, mode: Mode, native: Native) -> Result<Descriptor> {
    let exists = || native(OFlags::PATH).err() != Some(Errno::NOENT);
    shm_open_in_shm(given, flags, mode, native).or_else(|errno| {
        StandIn::after(errno, b"", given, creates(flags).then_some(&exists))?.open(flags, mode).map(Descriptor::from)
    })
}

#[inline(never)]
fn shm_open_in_shm(given: &CStr, flags: OFlags, mode: Mode, native: Native) -> Result<Descriptor> {
    let path = shm::path_of_shm_open(given);
    let Some(name) = path.as_ref().and_then(|path| shm::locate(PathAt::new(path.c_str()))) else {
        return native(flags).map(Descriptor::from);
    };
    let plan = CreationPlan::for_flags(name, CreatedBy::ShmOpen, flags);
    match opening::open(name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode, plan, native) {
        Outcome::Done(opened) => opened,
        _ => native(flags).map(Descriptor::from),
    }
}

/// Resolves the path of a file that is to be opened, unless its text or the flags rule `/dev/shm` out.
#[inline]
pub(super) fn locate(given: PathAt, flags: OFlags) -> Option<InShm> {
    let may_be_listed = creates(flags) && concerns::may_be_listed(given);
    // Only a folder can be opened with a slash at the end.
    let may_be_file = !flags.contains(OFlags::DIRECTORY) && !given.path.to_bytes().ends_with(b"/");
    may_be_file.then(|| resolving::locate_if(may_be_listed, given))?
}

fn created_by(flags: OFlags) -> CreatedBy {
    if flags & OFlags::ACCMODE == OFlags::RDWR { CreatedBy::OpenReadWrite } else { CreatedBy::OpenOneWay }
}

#[inline(never)]
fn open_in_shm(name: InShm, flags: OFlags, mode: Mode, native: Native) -> Outcome {
    let plan = CreationPlan::for_flags(name, created_by(flags), flags);
    let outcome = opening::open(name, flags, mode, plan, native);
    if matches!(outcome, Outcome::Done(Err(Errno::ACCESS))) && plan.opened.facts.contains(Facts::LISTED) {
        advice::refused_creation(name);
    }
    outcome
}

/// Makes the native call, and then sees whether the path has led into `/dev/shm` after all.
#[inline]
fn open_elsewhere(given: PathAt, flags: OFlags, mode: Mode, native: Native) -> Outcome {
    if let Some(errno) = refusal_by_mount(given, flags) {
        return Outcome::Done(Err(errno));
    }
    if reaches_read_only_name(given, flags) {
        return open_through_links(given, flags, mode, Errno::NOENT);
    }
    let at = SequenceNumber::now();
    examine_result(given, flags, mode, native(flags), at)
}

/// Finishes an open that the hook has already made natively, and whose `result` may concern `/dev/shm`. `at` is the
/// sequence number from just before that call.
#[inline(never)]
pub fn after_native(
    (given, flags, mode): (PathAt, OFlags, Mode),
    native: Native,
    result: Result<OwnedFd>,
    at: SequenceNumber,
) -> Result<Descriptor> {
    match examine_result(given, flags, mode, result, at) {
        Outcome::Done(opened) => opened,
        _ => open(given, flags, mode, native),
    }
}

#[inline]
fn examine_result(given: PathAt, flags: OFlags, mode: Mode, result: Result<OwnedFd>, at: SequenceNumber) -> Outcome {
    match result {
        // The call has opened our link itself. `locate_link` has told the path filter, so the next round opens the
        // file.
        Ok(_) if concerns::opens_link(flags) && resolving::locate_link(given).is_some() => Outcome::Again,
        Ok(fd) if opened_file::is_worth_examining(given, flags) => record_opened(given, fd, flags, at),
        Ok(fd) => Outcome::Done(Ok(fd.into())),
        Err(errno) if concerns::failure(given, errno) => open_through_links(given, flags, mode, errno),
        Err(errno) => Outcome::Done(Err(errno)),
    }
}

/// EROFS if the open would write to a spilled file whose name is on a read-only mount. The kernel would follow the link
/// and truncate the file, whatever mount the name is on.
#[inline]
pub(super) fn refusal_by_mount(given: PathAt, flags: OFlags) -> Option<Errno> {
    let is_refused = concerns::writes_through_link(flags)
        && (resolving::is_read_only_descriptor(given)
            || links::follow(given, &mut |name| Some(name.is_read_only())) == Some(true));
    is_refused.then_some(Errno::ROFS)
}

/// Whether a path leads to a spilled name on a read-only mount. Its descriptor needs a record that says so.
#[inline]
pub(super) fn reaches_read_only_name(given: PathAt, flags: OFlags) -> bool {
    !concerns::writes(flags)
        && !flags.intersects(OFlags::NOFOLLOW | OFlags::DIRECTORY)
        && links::follow(given, &mut |name| Some(name.is_read_only())) == Some(true)
}

/// Gives the program a descriptor, with a record if it is in `/dev/shm`.
#[inline(never)]
fn record_opened(given: PathAt, mut fd: OwnedFd, flags: OFlags, at: SequenceNumber) -> Outcome {
    let Some(examined) = &opened_file::examine(fd.as_fd()) else { return Outcome::Done(Ok(fd.into())) };
    if examined.is_left_behind(given, fd.as_fd(), flags) {
        return Outcome::Again;
    }
    let has_spilled = flags.contains(OFlags::TMPFILE) && opened_file::spill_nameless(&mut fd, examined, flags);
    let fd = fd.into();
    if !has_spilled {
        examined.record(given, fd, flags, Opened { at, ..Opened::default() });
    }
    Outcome::Done(Ok(fd))
}

/// Opens the spilled name that a path leads to, or else fails with the native call's `errno`.
#[inline(never)]
fn open_through_links(given: PathAt, flags: OFlags, mode: Mode, errno: Errno) -> Outcome {
    let mut open = |name: InShm| match flags.contains(OFlags::DIRECTORY) {
        true => Some(Outcome::Done(Err(Errno::NOTDIR))),
        false => Some(open_in_shm(name, flags, mode, &|flags| rustix::fs::openat(name.at, name.path, flags, mode))),
    };
    let outcome = if flags.contains(OFlags::NOFOLLOW) {
        resolving::locate_link(given).and_then(open)
    } else {
        links::follow(given, &mut open)
    };
    outcome.unwrap_or_else(|| Outcome::Done(Err(links::true_error(given, errno))))
}
