//! `unlink`, `rename` and `link`. The native call changes the name, and a spill file is removed with its last name.

use super::stand_in::StandIn;
use super::{links, resolving};
use crate::backing::{self, Failure};
use crate::format::{KeeperId, Spilled, Usage};
use crate::moving::name_locks::{NameKey, changing};
use crate::shm::{self, InShm, Link, PathAt};
use crate::{Errno, Result, sys};
use core::ffi::CStr;
use filter::fork_tracking::ALL_DESCRIPTORS;
use rustix::fd::AsFd;
use rustix::fs::{self, AtFlags, FileType, OFlags};

/// The native call.
pub type Native<'a> = &'a dyn Fn() -> Result<()>;

/// How many levels of a folder are searched for spilled names. A deeper one is taken to have some.
const LEVELS: u32 = 4;

#[inline]
fn locate(given: PathAt) -> Option<InShm> {
    resolving::locate_if(filter::lists_names(), given)
}

/// `unlink` and `remove`.
#[inline]
pub fn unlink(given: PathAt, native: Native) -> Result<()> {
    match locate(given) {
        Some(name) => changing(&[NameKey::of(name)], || replace(name, native)),
        None => native().map_err(|errno| links::true_error(given, errno)),
    }
}

/// `shm_unlink`.
pub fn shm_unlink(given: &CStr, native: Native) -> Result<()> {
    let removed = shm::path_of_shm_open(given).map_or_else(native, |path| unlink(PathAt::new(path.c_str()), native));
    removed.or_else(|errno| StandIn::after(errno, b"", given, None)?.unlink())
}

/// What glibc's `shm_unlink` does. Before glibc 2.34 that is in librt, which the program may not have loaded.
pub fn shm_unlink_without_librt(given: &CStr) -> Result<()> {
    shm::unlink_segment(PathAt::new(shm::path_of_shm_open(given).ok_or(Errno::NOENT)?.c_str()))
}

/// `rename`. With `swaps`, the two names are exchanged.
#[inline(never)]
pub fn rename(from: PathAt, to: PathAt, swaps: bool, native: Native) -> Result<()> {
    let native = &|| native().map_err(|errno| links::true_error(to, links::true_error(from, errno)));
    let Some(either) = locate(from).or_else(|| locate(to)) else { return native() };
    let (inside_from, inside_to) = (shm::locate(from), shm::locate(to));
    changing(&[inside_from, inside_to].map(|name| NameKey::of(name.unwrap_or(either))), || {
        match (inside_from, inside_to) {
            (Some(from), None) if would_escape(from, to) => Err(Errno::XDEV),
            (None, Some(to)) if swaps && would_escape(to, from) => Err(Errno::XDEV),
            (_, Some(to)) => replace(to, native),
            _ => native(),
        }
    })
}

/// Runs a call that takes `name` away from the file that it stands for.
#[inline(never)]
fn replace(name: InShm, native: Native) -> Result<()> {
    let link = Link::read(name);
    native().inspect(|()| link.iter().for_each(backing::release))
}

/// Whether the call would take one of our links out of `/dev/shm`: `name` is such a link, or a folder that holds one.
/// The kernel allows that where `/dev/shm` is not a mount of its own. The link would then outlast its memory, so the
/// caller fails with EXDEV, which makes `mv` copy the bytes.
#[inline(never)]
fn would_escape(name: InShm, to: PathAt) -> bool {
    // The kernel has other errors for these.
    if matches!(to.split().1, b"" | b"." | b"..") {
        return false;
    }
    let (Ok(entry), Ok(folder)) = (name.lstat(), to.folder_stat()) else { return false };
    let is_spilled = |entry: InShm, kind| kind == FileType::Symlink && Link::read(entry).is_some();
    let is_too_deep =
        |entry: InShm, kind| kind == FileType::Directory && entry.depth() > name.depth() + LEVELS as usize;
    entry.st_dev == folder.st_dev
        && (Link::read(name).is_some()
            || sys::is_folder(&entry)
                && name.any_below(LEVELS, &mut |entry, kind| is_spilled(entry, kind) || is_too_deep(entry, kind)))
}

/// `link` and `linkat`. Unless the call `follows` links, the kernel makes another hard link to our link, and that is a
/// correct second name for the segment.
#[inline(never)]
pub fn link(from: PathAt, to: PathAt, follows: bool, native: Native) -> Result<()> {
    let link = || match native().map_err(|errno| links::true_error(to, links::true_error(from, errno))) {
        Err(refusal @ (Errno::XDEV | Errno::NOENT | Errno::ACCESS)) if follows => match shm::locate(to) {
            Some(to) => link_to_file(from, to, refusal),
            None => Err(refusal),
        },
        linked => linked,
    };
    match locate(from).or_else(|| locate(to)) {
        Some(_) if shm::locate(from).is_some_and(|from| shm::locate(to).is_none() && would_escape(from, to)) => {
            Err(Errno::XDEV)
        }
        // A file with no name is found through its descriptor, which another thread may be moving.
        Some(either) if from.descriptor_number().is_some() => {
            ALL_DESCRIPTORS.pass(|| changing(&[NameKey::of(either)], link))
        }
        // Lock the source's name, not the new one: a file must not get a second name while it moves.
        Some(either) => changing(&[links::key_of(shm::locate(from).unwrap_or(either), follows)], link),
        None => link(),
    }
}

/// Gives the name `to` to the spilled file behind a path or a descriptor, as an `O_TMPFILE` file gets its name.
#[inline(never)]
fn link_to_file(from: PathAt, to: InShm, refusal: Errno) -> Result<()> {
    if resolving::locate_link(from).is_some() {
        return fs::linkat(from.at, from.path, to.at, to.path, AtFlags::empty());
    }
    let file = match from.path.is_empty() {
        true => sys::reopen(from.at, OFlags::PATH | OFlags::CLOEXEC),
        false => sys::open_reference(from.at, from.path),
    };
    let (file, about) = file.and_then(|file| fs::fstat(&file).map(|about| (file, about))).or(Err(refusal))?;
    match shm::spilled(file.as_fd()).ok_or(refusal)? {
        spilled if spilled.usage().contains(Usage::NEVER_NAMED) => Err(Errno::NOENT),
        // The new link would belong to this user, and a link may lead only to a file of its own owner.
        _ if about.st_uid != sys::user() => Err(Errno::PERM),
        Spilled::Memfd(name) if name.memfd.keeper == KeeperId::NONE => {
            let named = backing::name_memfd(file.as_fd(), name.memfd.id, to);
            named.map_err(|failure| if let Failure::Name(errno) = failure { errno } else { Errno::NOSPC })
        }
        spilled if !backing::anchor(spilled).is_nameless() => backing::anchor(spilled).publish(to),
        _ => Err(Errno::NOENT),
    }
}
