//! `readlink` and `realpath`. To both, a spilled name is a file and not a link.

use super::resolving;
use crate::format::Target;
use crate::moving::name_locks::NameKey;
use crate::shm::{InShm, Link, PathAt};
use crate::sys::{self, LongPath};
use crate::{Errno, Result, backing};
use core::ffi::CStr;
use filter::links::is_link;
use filter::{concerns, path_filter};
use rustix::fd::BorrowedFd;
use rustix::fs;

/// How often a link is read again because it has been replaced meanwhile.
pub(super) const MAX_REREADS: usize = 16;

/// `readlink`, into `room` bytes. It fails with EINVAL on our links, even if their memory is lost or out of reach.
/// Otherwise `mv`, `tar` and `rsync` would copy the link instead of the file, and report success.
///
/// A call that fails must leave the buffer alone. That matters most when the buffer is the path itself, which
/// `overwrites_path` says.
#[inline(never)]
pub fn readlink<'a>(
    given: PathAt,
    room: usize,
    overwrites_path: bool,
    native: &dyn Fn() -> Result<&'a [u8]>,
) -> Result<isize> {
    if (overwrites_path || path_filter::may_lead_to_shm(given)) && resolving::locate_link(given).is_some() {
        return Err(Errno::INVAL);
    }
    // By any other path, one of our links is recognised by its text at no further cost, unless that may be cut short.
    let text = native().map_err(|errno| true_error(given, errno))?;
    let may_be_ours =
        !overwrites_path && text.starts_with(b"/") && (text.len() == room || Target::parse(text).is_some());
    if may_be_ours && resolving::locate_link(given).is_some() { Err(Errno::INVAL) } else { Ok(text.len() as isize) }
}

/// For `realpath`. If `path` leads to a spilled name, calls `finish` with that name's folder, which is still
/// to be resolved, and its last part. A link whose memory is gone is left to glibc.
pub fn resolve<T>(path: &CStr, finish: impl Fn(&CStr, &[u8]) -> T) -> Option<T> {
    follow(PathAt::new(path), &mut |name| {
        let folder = LongPath::of(&[name.split().0, b"."]).ok().filter(|_| is_alive(name))?;
        Some(finish(folder.c_str(), name.split().1))
    })
}

#[inline(never)]
fn is_alive(name: InShm) -> bool {
    fs::stat(name.path).is_ok() || Link::read(name).is_some_and(|link| !backing::has_lost_memory(&link))
}

/// Returns ENOTDIR if a call has failed because its path goes on past a spilled name that the kernel could not follow.
/// Any other `errno` is returned as it is.
#[inline(never)]
pub fn true_error(given: PathAt, errno: Errno) -> Errno {
    let is_doubtful = errno == Errno::ACCESS || errno == Errno::NOENT && path_filter::may_lead_to_shm(given);
    if is_doubtful && passes_spilled_name(given.at, given.path.to_bytes()) { Errno::NOTDIR } else { errno }
}

/// Like [`true_error`], for a call that needs the whole path to be a folder.
#[inline(never)]
pub fn true_error_for_folder(given: PathAt, errno: Errno) -> Errno {
    if concerns::failure(given, errno) && leads_to_spilled_name(given) {
        Errno::NOTDIR
    } else {
        true_error(given, errno)
    }
}

/// Whether a path leads to a spilled name whose memory exists.
pub fn leads_to_spilled_name(given: PathAt) -> bool {
    follow(given, &mut |name| is_alive(name).then_some(())).is_some()
}

/// Whether the path uses a spilled name as a folder. It tests the longest prefix that exists and is followed by a
/// slash.
#[inline(never)]
fn passes_spilled_name(at: BorrowedFd, path: &[u8]) -> bool {
    let ends = (1..path.len()).rev().filter(|&end| path[end] == b'/' && path[end - 1] != b'/');
    let test = |path: &CStr| {
        PathAt { at, path }.lstat().map(|entry| sys::is_link(&entry) && leads_to_spilled_name(PathAt { at, path }))
    };
    ends.map(|end| sys::with_path(&[&path[..end]], test)).find_map(Result::ok) == Some(true)
}

/// The key to lock for a change of `name`. If the call follows a user's link, it may reach any name.
pub(super) fn key_of(name: InShm, follows: bool) -> NameKey {
    if follows && is_link(*name) && Link::locate(*name).is_none() { NameKey::ANY } else { NameKey::of(name) }
}

/// Follows the user's links at the end of a path. If they lead to one of our links, calls `found` with that name.
pub(super) fn follow<T>(start: PathAt, found: &mut dyn FnMut(InShm) -> Option<T>) -> Option<T> {
    filter::links::follow(start, &mut |name| {
        // Tell the path filter only about the program's own path. A link's text says nothing about its later paths.
        found(if name.path == start.path { resolving::locate_link(name) } else { Link::locate(name) }?)
    })
}
