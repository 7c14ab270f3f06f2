//! Reading folders and text files through small buffers.

use super::open_folder;
use super::text::split_once;
use crate::Result;
use core::ffi::CStr;
use core::mem::MaybeUninit;
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, FileType, Mode, OFlags, RawDir};
use rustix::io;

/// Calls `test` with the open folder and each entry in it, until that returns true. Returns whether it did.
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
