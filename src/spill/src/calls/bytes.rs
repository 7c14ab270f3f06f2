//! The calls that write or copy bytes. None of them makes a file move.

use crate::report::no_room;
use crate::shm::descriptors::{self, Facts, pass};
use crate::shm::{self, room};
use crate::sys::{Buffer, Descriptor};
use crate::{Errno, Result};
use rustix::fs::{self, SeekFrom};
use rustix::io;

const PIECE: usize = 256 << 10;

/// A call that writes to `fd`. `len` is how much, if that is known.
#[inline(never)]
pub fn write(fd: Descriptor, len: Option<usize>, native: &mut dyn FnMut() -> Result<isize>) -> Result<isize> {
    let written = pass(fd, native);
    match written {
        Err(Errno::NOSPC) => explain(fd, 0),
        Ok(done) if len.is_some_and(|len| (done as usize) < len) && descriptors::get(fd).is_some() => {
            explain_if_full(fd)
        }
        _ => {}
    }
    written
}

/// Does the work of `copy_file_range` after the kernel has refused it with EXDEV because a file has spilled. Without
/// the library, both files would be in `/dev/shm` and the call would work.
#[inline(never)]
pub fn copy_range(
    (from, mut from_offset): (Descriptor, Option<&mut u64>),
    (to, mut to_offset): (Descriptor, Option<&mut u64>),
    len: usize,
) -> Result<isize> {
    let [Some(source), Some(target)] = [from, to].map(shm::identify_file) else { return Err(Errno::XDEV) };
    if source.is_in_dev_shm() && target.is_in_dev_shm() {
        return Err(Errno::XDEV);
    }
    let mut copy = || {
        let start = |fd, offset: &Option<&mut u64>| offset.as_deref().copied().map_or_else(|| fs::tell(fd), Ok);
        let (from_start, to_start) = (start(from, &from_offset)?, start(to, &to_offset)?);
        let (mut buffer, mut done) = (Buffer::new(PIECE)?, 0);
        while done < len as u64 {
            let piece = &mut buffer[..PIECE.min(len - done as usize)];
            match io::pread(from, &mut *piece, from_start + done)
                .and_then(|read| io::pwrite(to, &piece[..read], to_start + done))
            {
                Err(errno) if done == 0 => return Err(errno),
                Err(_) | Ok(0) => break,
                Ok(written) => done += written as u64,
            }
        }
        for (fd, offset, end) in [(from, &mut from_offset, from_start + done), (to, &mut to_offset, to_start + done)] {
            match offset {
                Some(offset) => **offset = end,
                None => _ = fs::seek(fd, SeekFrom::Start(end))?,
            }
        }
        Ok(done as isize)
    };
    pass(from, || write(to, None, &mut copy))
}

/// Prints the setting that would help, if `fd` is a file of `/dev/shm` or a spill file, and its file system is full.
#[cold]
#[inline(never)]
pub(super) fn explain_if_full(fd: Descriptor) {
    if fs::fstatfs(fd).is_ok_and(|space| room::of(&space).free == 0) {
        explain(fd, 0);
    }
}

/// Prints the setting that would help, after a call on `fd` has found no room. `needed` is how many more bytes the file
/// needs, or 0 if that is unknown.
#[cold]
#[inline(never)]
pub fn explain(fd: Descriptor, needed: u64) {
    match &shm::identify_file(fd) {
        Some(file) if file.is_in_dev_shm() => no_room::full(file, needed),
        Some(file) if file.facts.contains(Facts::SPILL_FILE) => no_room::folder_is_full(file),
        _ => {}
    }
}
