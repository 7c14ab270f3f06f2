//! For each family of calls: could this call concern `/dev/shm`? A hook enters the engine only on a yes.

use crate::path::{self, PathAt};
use crate::path_filter::may_lead_to_shm;
use crate::{Errno, Result, has_folders, has_records, links, lists_names, sys};
use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rustix::fd::BorrowedFd;
use rustix::fs::{self, AtFlags, CWD, FileType, OFlags, Stat, Statx};

/// Prefixes of the names that known programs create by `open` or `mkstemp`. The engine has the exact patterns.
pub const KNOWN_STARTS: &str = "nccl- plasma vllm_ sglang_ mpich_ Intel_MPI_ vader_segment. \
    sm_segment. osc_ xhc_shmem acoll_coll shmem_job_ .org.chromium. .com.google.";

/// From this size on, `ftruncate` and `fallocate` examine a descriptor with no record: it may have been inherited.
pub const LARGE_SIZE: u64 = 8 << 20;
/// From this length on, a shared `mmap` examines a descriptor with no record, for the same reason.
pub const LARGE_MAPPING: usize = 2 << 20;

/// The last `DIR` that turned out to be outside `/dev/shm`. Such a folder is then examined once, not for each link.
static LAST_ELSEWHERE: AtomicUsize = AtomicUsize::new(0);

/// Whether an open can make a file. `O_PATH` makes the kernel ignore the other flags.
#[inline]
pub fn creates(flags: OFlags) -> bool {
    flags & (OFlags::CREATE | OFlags::PATH) == OFlags::CREATE
}

/// Whether an open can change the file.
#[inline]
pub fn writes(flags: OFlags) -> bool {
    flags.intersects(OFlags::ACCMODE | OFlags::TRUNC) && !flags.contains(OFlags::PATH)
}

/// Whether an open can change a file that it reaches through a link at the end of its path.
#[inline]
pub fn writes_through_link(flags: OFlags) -> bool {
    let is_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
    writes(flags) && !is_new && !flags.intersects(OFlags::NOFOLLOW | OFlags::DIRECTORY)
}

/// Whether an open gives a descriptor of a link itself.
#[inline]
pub fn opens_link(flags: OFlags) -> bool {
    flags & (OFlags::PATH | OFlags::NOFOLLOW | OFlags::DIRECTORY) == OFlags::PATH | OFlags::NOFOLLOW
}

/// Whether a new file could be listed: its name starts as a known program's does, or `SHMSPILL_NAMES` is set.
#[inline(never)]
pub fn may_be_listed(given: PathAt) -> bool {
    let last = given.split().1;
    lists_names() || KNOWN_STARTS.as_bytes().split(|&byte| byte == b' ').any(|start| last.starts_with(start))
}

/// Before `open`, `fopen` or `mkstemp`.
#[inline(never)]
pub fn open(given: PathAt, flags: OFlags) -> bool {
    may_lead_to_shm(given)
        || creates(flags) && may_be_listed(given)
        || writes_through_link(flags) && file_change(given, true)
}

/// Whether a file that is opened in this way is examined afterwards. Any that can be written is, since its writes
/// have to be kept apart from a move. So is a descriptor that is opened again, as `/dev/fd/3`.
#[inline]
pub fn is_examined_after_open(given: PathAt, flags: OFlags) -> bool {
    flags.intersects(OFlags::ACCMODE) || sys::mentions(given.path, c"/fd/")
}

/// After `open`, `fopen` or `mkstemp` has opened `fd`: has the path led into `/dev/shm` after all?
#[inline(never)]
pub fn opened(given: PathAt, flags: OFlags, fd: BorrowedFd) -> bool {
    opens_link(flags) && links::may_be_ours(given) || is_examined_after_open(given, flags) && is_on_shm_device(fd, c"")
}

/// After a call has failed: may it have failed on one of our links? The kernel can follow those only for the keeper's
/// own user and container. ENOENT is common, so it counts only for a path that may be in `/dev/shm`.
#[inline(never)]
pub fn failure(given: PathAt, errno: Errno) -> bool {
    matches!(errno, Errno::ACCESS | Errno::LOOP) || errno == Errno::NOENT && (lists_names() || may_lead_to_shm(given))
}

/// Before `unlink`, `rename` or `link`, for each of its paths.
#[inline]
pub fn name_change(given: PathAt) -> bool {
    lists_names() || may_lead_to_shm(given)
}

/// Before a call such as `chmod`. The kernel would change our link, or ignore that the name's mount is read-only.
#[inline(never)]
pub fn file_change(given: PathAt, follows: bool) -> bool {
    match given.descriptor_number() {
        Some(_) => has_records() || may_have_spilled_at(given.at, given.path),
        None => {
            may_lead_to_shm(given) || if follows { links::may_lead_to_ours(given) } else { links::may_be_ours(given) }
        }
    }
}

/// `struct stat` or `struct statx`.
pub trait FileInfo {
    /// The file's type and link count, if its file system has no disk.
    fn diskless(&self) -> Option<(FileType, u64)>;
}

impl FileInfo for Stat {
    #[inline]
    fn diskless(&self) -> Option<(FileType, u64)> {
        sys::is_diskless(self).then(|| (FileType::from_raw_mode(self.st_mode), sys::links(self)))
    }
}

impl FileInfo for Statx {
    #[inline]
    fn diskless(&self) -> Option<(FileType, u64)> {
        (self.stx_dev_major == 0).then(|| (FileType::from_raw_mode(self.stx_mode.into()), self.stx_nlink.into()))
    }
}

/// After `stat` of a path.
#[inline]
pub fn stat(given: PathAt, follows: bool, answer: Result<&impl FileInfo>) -> bool {
    match answer.map(FileInfo::diskless) {
        // Our links have a second hard link (the anchor), and a memfd has none.
        Ok(Some((FileType::Symlink, 2..) | (FileType::RegularFile, 0))) => true,
        // The kernel may have followed one of our links to a spill file.
        Ok(Some((FileType::RegularFile, 1))) => follows && (has_folders() || may_lead_to_shm(given)),
        Ok(_) => false,
        Err(errno) => failure(given, errno),
    }
}

/// After `fstat`: may the file be a memfd or a spill file?
#[inline]
pub fn may_have_spilled(file: &impl FileInfo) -> bool {
    matches!(file.diskless(), Some((FileType::RegularFile, links @ 0..=1)) if links == 0 || has_folders() || has_records())
}

/// Like [`may_have_spilled`], for the file that a path leads to. An empty path means `at` itself.
#[inline(never)]
pub fn may_have_spilled_at(at: BorrowedFd, path: &CStr) -> bool {
    fs::statat(at, path, AtFlags::EMPTY_PATH).is_ok_and(|file| may_have_spilled(&file))
}

/// Whether a path leads to the file system that `/dev/shm` is on. A file on a disk takes one system call.
#[inline(never)]
pub fn is_on_shm_device(at: BorrowedFd, path: &CStr) -> bool {
    let device = |at, path| sys::device_and_inode(at, path).ok().map(|(device, _)| device);
    device(at, path).is_some_and(|found| fs::major(found) == 0 && device(CWD, path::PATH) == Some(found))
}

/// After `readdir` has given an entry of `stream`: may it be one that has to be corrected or left out?
#[inline]
pub fn entry<'a>(stream: usize, is_link: bool, name: &[u8], folder: impl FnOnce() -> BorrowedFd<'a>) -> bool {
    if !is_link && !path::is_hidden(name) || LAST_ELSEWHERE.load(Relaxed) == stream {
        return false;
    }
    let is_inside = path::depth(folder(), b"", path::PATH).is_some();
    if !is_inside {
        LAST_ELSEWHERE.store(stream, Relaxed);
    }
    is_inside
}

/// To be called before `closedir`. The next stream may get this address.
#[inline]
pub fn forget_stream(stream: usize) {
    let _ = LAST_ELSEWHERE.compare_exchange(stream, 0, Relaxed, Relaxed);
}

/// The flags that `fopen` opens a file with, unless the mode is not valid.
pub fn flags_of_mode(mode: &[u8]) -> Option<OFlags> {
    let (first, rest) = mode.split(|&byte| byte == b',').next()?.split_first()?;
    let (access, mut flags) = match first {
        b'r' => (OFlags::RDONLY, OFlags::empty()),
        b'w' => (OFlags::WRONLY, OFlags::CREATE | OFlags::TRUNC),
        b'a' => (OFlags::WRONLY, OFlags::CREATE | OFlags::APPEND),
        _ => return None,
    };
    flags.set(OFlags::EXCL, rest.contains(&b'x'));
    flags.set(OFlags::CLOEXEC, rest.contains(&b'e'));
    Some(flags | if rest.contains(&b'+') { OFlags::RDWR } else { access })
}
