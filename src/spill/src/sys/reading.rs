//! Reading folders and text files through small buffers.

use super::open_folder;
use super::text::split_once;
use crate::Result;
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ops::Range;
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, FileType, Mode, OFlags, RawDir};
use rustix::io;

/// Calls `visit` with the open folder and each entry in it.
pub fn list(at: impl AsFd, path: &CStr, visit: &mut dyn FnMut(BorrowedFd, &CStr, FileType)) -> Result<()> {
    let mut visit_all = |folder: BorrowedFd, entry: &CStr, kind| {
        visit(folder, entry, kind);
        false
    };
    any_entry(at.as_fd(), path, &mut visit_all).map(drop)
}

/// Like [`list`], but stops at the first entry for which `test` is true. Returns whether there was one.
#[inline(never)]
pub fn any_entry(
    at: BorrowedFd,
    path: &CStr,
    test: &mut dyn FnMut(BorrowedFd, &CStr, FileType) -> bool,
) -> Result<bool> {
    let folder = open_folder(at, path)?;
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let mut entries = RawDir::new(&folder, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry?;
        if !matches!(entry.file_name().to_bytes(), b"." | b"..")
            && test(folder.as_fd(), entry.file_name(), entry.file_type())
        {
            return Ok(true);
        }
    }
    Ok(false)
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
            let path = &rest[path_at..];
            visit(start..end, path.strip_suffix(b" (deleted)").unwrap_or(path));
        }
    })
}

/// Calls `visit` with each line of a file. Lines over 1 KiB come in pieces.
#[inline(never)]
pub fn lines(path: &CStr, visit: &mut dyn FnMut(&[u8])) -> Result<()> {
    let file = fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let (mut buffer, mut held) = ([0; 1024], 0);
    loop {
        let read = io::retry_on_intr(|| io::read(&file, &mut buffer[held..]))?;
        let (filled, mut start) = (held + read, 0);
        while let Some((line, _)) = split_once(&buffer[start..filled], b'\n') {
            visit(line);
            start += line.len() + 1;
        }
        if start < filled && (read == 0 || filled - start == buffer.len()) {
            visit(&buffer[start..filled]);
            start = filled;
        }
        if read == 0 {
            return Ok(());
        }
        buffer.copy_within(start..filled, 0);
        held = filled - start;
    }
}
