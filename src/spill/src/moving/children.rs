//! Searching `/proc` for a child that has inherited a descriptor, and so shares its file offset.

use crate::sys::text::{Text, number, text};
use crate::{Errno, keeper, sys};
use core::ffi::CStr;
use rustix::fd::BorrowedFd;
use rustix::fs::{self, AtFlags, CWD, Stat};

/// Whether a child may have the file open. False only if every process that is younger than this one was examined, and
/// none has it.
pub fn may_hold(fd: BorrowedFd, file: &Stat) -> bool {
    let start_of = |pid| {
        // A keeper has closed all that it inherited, and may have many thousands of other descriptors.
        let (_, start) = sys::name_and_start(pid).filter(|(name, _)| name.bytes() != keeper::NAME.to_bytes())?;
        number::<u64>(start.bytes(), 10)
    };
    let own_pid = sys::read_link(CWD, c"/proc/self").ok().and_then(|pid| number(pid.bytes(), 10));
    let (Some(own_pid), Ok(own_path)) = (own_pid, sys::path_of(fd)) else { return true };
    let own_start = start_of(own_pid).unwrap_or(0);
    // The link is read first, since `stat` could hang on another process's network file.
    let mut leads_to_file = |folder: BorrowedFd, entry: &CStr, _| {
        sys::read_link(folder, entry).is_ok_and(|path| path == own_path)
            && fs::statat(folder, entry, AtFlags::empty()).is_ok_and(|found| sys::is_same_file(&found, file))
    };
    let found = sys::any_entry(CWD, c"/proc", &mut |proc, entry, _| {
        let is_younger = |pid: &u32| *pid != own_pid && start_of(*pid).is_some_and(|start| start >= own_start);
        number(entry.to_bytes(), 10).filter(is_younger).is_some_and(|pid| {
            let folder: Text<32> = text!("{pid}/fd");
            !matches!(
                sys::any_entry(proc, folder.c_str(), &mut leads_to_file),
                Ok(false) | Err(Errno::NOENT | Errno::SRCH)
            )
        })
    });
    found != Ok(false)
}
