//! Reading folders, and the list of this process's mappings.

use super::text::split_once;
use super::{any_entry, lines, open_folder};
use crate::Result;
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ops::Range;
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, FileType, RawDir};

/// Calls `visit` with the open folder and each entry in it.
pub fn list(at: impl AsFd, path: &CStr, visit: &mut dyn FnMut(BorrowedFd, &CStr, FileType)) -> Result<()> {
    let mut visit_all = |folder: BorrowedFd, entry: &CStr, kind| {
        visit(folder, entry, kind);
        false
    };
    any_entry(at.as_fd(), path, &mut visit_all).map(drop)
}

/// Visits up to `limit` entries of a folder, from the position `start` on. Returns the position of
/// the next entry, or 0 at the end.
#[inline(never)]
pub fn list_part(path: &CStr, start: u64, limit: usize, visit: &mut dyn FnMut(&CStr)) -> Result<u64> {
    let folder = open_folder(fs::CWD, path)?;
    if start != 0 {
        fs::seek(&folder, fs::SeekFrom::Start(start))?;
    }
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let (mut entries, mut visited) = (RawDir::new(&folder, &mut buffer), 0);
    while let Some(entry) = entries.next() {
        let entry = entry?;
        visit(entry.file_name());
        visited += 1;
        if visited == limit {
            return Ok(entry.next_entry_cookie());
        }
    }
    Ok(0)
}

/// Calls `visit` with the addresses and the path of each file whose code this process has mapped.
pub fn mapped_code(visit: &mut dyn FnMut(Range<usize>, &[u8])) -> Result<()> {
    let address = |digits: &[u8]| usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    lines(c"/proc/self/maps", &mut |line| {
        if let Some((range, rest @ [_, _, b'x', ..])) = split_once(line, b' ')
            && let Some((Some(start), Some(end))) =
                split_once(range, b'-').map(|(from, to)| (address(from), address(to)))
            && let Some(path_at) = rest.iter().position(|&byte| byte == b'/')
        {
            visit(start..end, super::text::without_deleted(&rest[path_at..]));
        }
    })
}
