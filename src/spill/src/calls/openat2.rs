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

/// `openat2`. The restrictions apply to the path as far as the name's folder. A spilled name then counts as the file
/// that it stands for, and not as a link that leaves the folder.
pub fn openat2(given: PathAt, flags: OFlags, mode: Mode, resolve: ResolveFlags, native: Native) -> Result<Descriptor> {
    if resolve.is_empty() {
        return open::open(given, flags, mode, native);
    }
    // With `RESOLVE_IN_ROOT`, the path alone does not say where it leads.
    if !flags.contains(OFlags::TMPFILE)
        && !resolve.contains(ResolveFlags::IN_ROOT)
        && open::locate(given, flags).is_none()
    {
        match open_natively(given, flags, native) {
            Err(Errno::LOOP | Errno::XDEV) if resolving::locate_link(given).is_some() => {}
            other => return other,
        }
    }
    open_in_shm(given, flags, mode, resolve, native).unwrap_or_else(|| open_natively(given, flags, native))
}

/// Opens the folder with the restrictions, and then the name in it. Returns `None` if the folder is outside `/dev/shm`,
/// or if the name is a user's own link, which the kernel has to follow with the restrictions.
#[inline(never)]
fn open_in_shm(
    given: PathAt,
    flags: OFlags,
    mode: Mode,
    resolve: ResolveFlags,
    native: Native,
) -> Option<Result<Descriptor>> {
    // The path of an `O_TMPFILE` is the folder itself.
    let (folder, last) = if flags.contains(OFlags::TMPFILE) {
        (given.path.to_bytes(), c".")
    } else {
        let folder = split_path(given.path.to_bytes()).0;
        (folder, CStr::from_bytes_with_nul(&given.path.to_bytes_with_nul()[folder.len()..]).unwrap_or_default())
    };
    let ending: &[u8] = if flags.contains(OFlags::TMPFILE) { b"" } else { b"." };
    let reference = |path: &CStr| fs::openat2(given.at, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve);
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
fn open_natively(given: PathAt, flags: OFlags, native: Native) -> Result<Descriptor> {
    open::refusal_by_mount(given, flags).map_or(Ok(()), Err)?;
    let (at, fd) = (SequenceNumber::now(), Descriptor::from(native(flags)?));
    if opened_file::is_worth_examining(given, flags)
        && let Some(examined) = &opened_file::examine(fd.as_fd())
    {
        examined.record(given, fd, flags, Opened { at, ..Opened::default() });
    }
    Ok(fd)
}

/// `struct open_how`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct How {
    /// As for `open`.
    pub flags: u64,
    /// The mode of a new file, as for `open`.
    pub mode: u64,
    /// The `RESOLVE_` flags.
    pub resolve: u64,
}

impl How {
    /// False for flags or a mode that the kernel would refuse, or that are newer than this code. Such a call is passed
    /// on unchanged.
    pub fn is_valid(&self) -> bool {
        let creates = self.flags as i32 & libc::O_CREAT != 0 || self.flags as i32 & libc::O_TMPFILE == libc::O_TMPFILE;
        self.flags >> 23 == 0 && self.mode <= if creates { 0o7777 } else { 0 }
    }
}
