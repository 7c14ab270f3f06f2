//! `openat2`, whose `RESOLVE_` flags restrict how a path may be followed.

use super::open::{self, Native};
use super::{opened_file, resolving};
use crate::shm::descriptors::Opened;
use crate::shm::{self, PathAt};
use crate::sys::Descriptor;
use crate::sys::text::split_path;
use crate::{Errno, Result, sys};
use core::ffi::CStr;
use core::mem::ManuallyDrop;
use filter::fork_tracking::SequenceNumber;
use rustix::fd::AsFd;
use rustix::fs::{self, Mode, OFlags, ResolveFlags};

/// The restrictions hold for the way to the name's folder. The name itself then counts as the file
/// that it stands for, and not as a link that leaves the folder.
pub fn openat2(name: PathAt, flags: OFlags, mode: Mode, resolve: ResolveFlags, native: Native) -> Result<Descriptor> {
    if resolve.is_empty() {
        return open::open(name, flags, mode, native);
    }
    // With `RESOLVE_IN_ROOT`, the path alone does not say where it leads.
    if !flags.contains(OFlags::TMPFILE)
        && !resolve.contains(ResolveFlags::IN_ROOT)
        && open::locate(name, flags).is_none()
    {
        match open_natively(name, flags, native) {
            Err(Errno::LOOP | Errno::XDEV) if resolving::locate_link(name).is_some() => {}
            other => return other,
        }
    }
    open_in_shm(name, flags, mode, resolve, native).unwrap_or_else(|| open_natively(name, flags, native))
}

/// `None` if the name's folder is elsewhere, or the name is a link of the user's own. That would have to be followed
/// with the restrictions.
#[inline(never)]
fn open_in_shm(
    name: PathAt,
    flags: OFlags,
    mode: Mode,
    resolve: ResolveFlags,
    native: Native,
) -> Option<Result<Descriptor>> {
    // The path of an `O_TMPFILE` is the folder itself.
    let (folder, last) = if flags.contains(OFlags::TMPFILE) {
        (name.path.to_bytes(), c".")
    } else {
        let folder = split_path(name.path.to_bytes()).0;
        (folder, CStr::from_bytes_with_nul(&name.path.to_bytes_with_nul()[folder.len()..]).unwrap_or_default())
    };
    let ending: &[u8] = if flags.contains(OFlags::TMPFILE) { b"" } else { b"." };
    let reference = |path: &CStr| fs::openat2(name.at, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve);
    let folder = sys::with_path(&[folder, ending], reference).and_then(sys::with_higher_number).ok()?;
    resolving::note_opened_folder(shm::locate_folder(folder.as_fd())?);
    // The thread may be cancelled inside `native`.
    let folder = ManuallyDrop::new(folder);
    let inside = PathAt { at: folder.as_fd(), path: last };
    let is_users_link = filter::links::is_link(inside) && resolving::locate_link(inside).is_none();
    let opened = (!is_users_link).then(|| open::open(inside, flags, mode, native));
    drop(ManuallyDrop::into_inner(folder));
    opened
}

#[inline(never)]
fn open_natively(name: PathAt, flags: OFlags, native: Native) -> Result<Descriptor> {
    open::refusal_by_mount(name, flags).map_or(Ok(()), Err)?;
    let (at, fd) = (SequenceNumber::now(), Descriptor::from(native(flags)?));
    if opened_file::is_worth_examining(name, flags)
        && let Some(opened_as) = &opened_file::examine(fd.as_fd())
    {
        opened_as.record(name, fd, flags, Opened { at, ..Opened::default() });
    }
    Ok(fd)
}

/// `struct open_how`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct How {
    /// As for `open`.
    pub flags: u64,
    /// The same.
    pub mode: u64,
    /// The `RESOLVE_` flags.
    pub resolve: u64,
}

impl How {
    /// Whatever the kernel would refuse, or is from a later one, is left to it.
    pub fn is_valid(&self) -> bool {
        let creates = self.flags as i32 & libc::O_CREAT != 0 || self.flags as i32 & libc::O_TMPFILE == libc::O_TMPFILE;
        self.flags >> 23 == 0 && self.mode <= if creates { 0o7777 } else { 0 }
    }
}
