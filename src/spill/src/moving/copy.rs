//! Giving the new file the size, group, bytes and times of the old one.

use super::old_file::OldFile;
use super::proof::Proof;
use super::refusal::{Need, Refusal, SizingCall};
use crate::backing::{self, Medium};
use crate::{Errno, Result, sys};
use rustix::fd::BorrowedFd;
use rustix::fs::{self, SeekFrom, Stat, Timespec, Timestamps};

/// Between pieces of this size, the copy checks whether an opener is waiting.
const PIECE: u64 = 4 << 20;

/// The size that the new file starts with. If the program's call only sets a size, the file has that from the
/// start, so that nobody finds it empty under its name.
fn first_size(old: &Stat, need: Need) -> u64 {
    if need.call == SizingCall::SetsSize { need.growth.end().max(old.st_size as u64) } else { old.st_size as u64 }
}

/// Does all that needs no lease: checks the memory limit, and gives the new file its size and group.
pub fn prepare(old: &Stat, new: BorrowedFd, medium: Medium, need: Need) -> Result<(), Refusal> {
    if matches!(medium, Medium::Hugetlbfs { .. }) {
        return Ok(());
    }
    let more = if need.call == SizingCall::Allocates { need.growth.surely_missing(old) } else { 0 };
    backing::memory_allows(sys::allocated(old).saturating_add(more)).or(Err(Refusal::NoMemory))?;
    if first_size(old, need) > 0 {
        fs::ftruncate(new, first_size(old, need))?;
    }
    if fs::fstat(new)?.st_gid != old.st_gid {
        fs::fchown(new, None, Some(fs::Gid::from_raw(old.st_gid)))?;
    }
    Ok(())
}

/// Copies the bytes and the times. A file that goes to hugetlbfs has no bytes.
pub fn fill(old: &OldFile, new: BorrowedFd, medium: Medium, need: Need, proof: &Proof) -> Result<(), Refusal> {
    let stat = old.stat();
    if matches!(medium, Medium::Hugetlbfs { .. }) {
        return Ok(());
    }
    if stat.st_blocks > 0 {
        match copy_data(old, new, proof) {
            // Another file has just taken the folder's room. The next attempt passes that folder over.
            Err(Errno::NOSPC) if medium == Medium::Tmpfs => return Err(Refusal::Changed),
            _ if proof.is_contested() => return Err(Refusal::Changed),
            copied => copied?,
        }
    }
    let time = |seconds, nanoseconds| Timespec { tv_sec: seconds as _, tv_nsec: nanoseconds as _ };
    let has_new_size = first_size(stat, need) > stat.st_size as u64;
    let last_modification =
        if has_new_size { time(0, fs::UTIME_NOW as _) } else { time(stat.st_mtime, stat.st_mtime_nsec) };
    Ok(fs::futimens(new, &Timestamps { last_access: time(stat.st_atime, stat.st_atime_nsec), last_modification })?)
}

/// Stops early if an opener is waiting.
fn copy_data(old: &OldFile, new: BorrowedFd, proof: &Proof) -> Result<()> {
    let (size, mut at) = (old.stat().st_size as u64, 0);
    while at < size {
        let end;
        (at, end) = match fs::seek(old.fd(), SeekFrom::Data(at)) {
            Err(Errno::NXIO) => break,
            // gVisor cannot say where the holes are.
            Err(Errno::INVAL) => (at, size),
            start => (start?, fs::seek(old.fd(), SeekFrom::Hole(start?))?),
        };
        fs::seek(new, SeekFrom::Start(at))?;
        while at < end {
            let len = (end - at).min(PIECE) as usize;
            if proof.is_contested() {
                return Ok(());
            } else if fs::sendfile(new, old.fd(), Some(&mut at), len)? == 0 {
                return Err(Errno::IO);
            }
        }
    }
    // Pages that were allocated and never written look like holes.
    let allocated = sys::allocated(old.stat());
    if sys::allocated(&fs::fstat(new)?) < allocated && allocated <= size {
        sys::allocate(new, 0, allocated)?;
    }
    Ok(())
}
