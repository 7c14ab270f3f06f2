//! The one place that decides whether a path is in `/dev/shm`.
//!
//! Only this file can make an [`InShm`], and everything that creates, moves, links, warns or waits takes
//! one. A yes needs proof that the folder is `/dev/shm` or lies below it. The same `st_dev` is no proof:
//! in a chroot, or beside a bound folder, other files have it too.

use super::name::{self, PREFIX, PathAt};
use crate::format::Hash;
use crate::sys::text::Escaped;
use crate::sys::{self, LongPath};
use crate::{Errno, Result};
use core::ffi::CStr;
use core::fmt::{self, Display, Formatter};
use core::ops::Deref;
use filter::path::depth;
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, CWD};

/// A name whose folder is `/dev/shm`, or lies below it. The name itself need not exist.
#[derive(Clone, Copy)]
pub struct InShm<'a> {
    name: PathAt<'a>,
    depth: usize,
}

/// An open folder that is `/dev/shm`, or lies below it.
#[derive(Clone, Copy)]
pub struct ShmFolder<'a> {
    fd: BorrowedFd<'a>,
    depth: usize,
}

/// Finds out whether a path is in `/dev/shm`. For a second copy of the library, or in a setuid program, the answer is
/// always no, which is what makes the library do nothing there.
#[inline(never)]
pub fn locate(given: PathAt) -> Option<InShm> {
    let depth = match given.split() {
        (_, b"" | b"." | b"..") => None,
        _ if sys::is_inert() => None,
        (PREFIX, _) => Some(0),
        (folder, _) => depth(given.at, folder, name::PATH),
    };
    depth.map(|depth| InShm { name: given, depth })
}

/// Finds out whether an open folder is `/dev/shm`, or lies below it.
#[inline(never)]
pub fn locate_folder(fd: BorrowedFd) -> Option<ShmFolder> {
    depth(fd, b"", name::PATH).filter(|_| !sys::is_inert()).map(|depth| ShmFolder { fd, depth })
}

/// Whether a path leads to `/dev/shm`, or to a folder below it.
#[inline(never)]
pub fn is_shm_folder(path: &CStr) -> bool {
    sys::with_path(&[path.to_bytes(), b"/any"], |inside| Ok(locate(PathAt::new(inside)).is_some())) == Ok(true)
}

impl<'a> Deref for InShm<'a> {
    type Target = PathAt<'a>;

    fn deref(&self) -> &PathAt<'a> {
        &self.name
    }
}

impl Display for InShm<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Escaped(self.path.to_bytes()).fmt(f)
    }
}

impl InShm<'_> {
    /// How many subfolders lie between it and `/dev/shm`.
    pub fn depth(self) -> usize {
        self.depth
    }

    /// A hash of the path's last part, which is the same however the path is spelt.
    pub fn short_hash(self) -> u32 {
        Hash::START.bytes(self.split().1).short()
    }

    /// Whether the name was reached through a read-only mount. The kernel would then refuse to change a file that is in
    /// `/dev/shm`, but a spilled file is on another mount, so the library has to refuse.
    #[inline(never)]
    pub fn is_read_only(self) -> bool {
        let folder = self.split().0;
        let mount = sys::with_path(&[folder, b"."], |path| match folder.starts_with(b"/") {
            true => fs::statfs(path),
            false => fs::fstatfs(sys::open_reference(self.at, path)?),
        });
        mount.is_ok_and(|mount| sys::is_read_only(&mount))
    }

    /// Calls `work` with the name's path relative to `/dev/shm`, which is what globs are matched against.
    #[inline(never)]
    pub fn with_inner_path<T>(self, work: impl FnOnce(&[u8]) -> T) -> T {
        let is_plain = |path: &&[u8]| path.split(|&byte| byte == b'/').all(|part| !matches!(part, b"" | b"." | b".."));
        match self.path.to_bytes().strip_prefix(PREFIX).filter(is_plain) {
            _ if self.depth == 0 => work(self.split().1),
            Some(plain) => work(plain),
            // Without /proc, the folder has no name that a glob could know.
            None => work(self.inner_path_by_proc().as_ref().map_or(b"?/?", LongPath::bytes)),
        }
    }

    /// Makes a `call` that links or renames to this name. The name may have been reached through another mount of the
    /// same folder, such as the one that `/dev/shm` was bound from. That gives EXDEV, and the call is then repeated
    /// with a path through `/dev/shm` itself.
    pub fn on_main_mount(self, call: impl Fn(PathAt) -> Result<()>) -> Result<()> {
        match call(self.name) {
            Err(Errno::XDEV) => {
                self.with_inner_path(|inner| sys::with_path(&[PREFIX, inner], |path| call(PathAt::new(path))))
            }
            done => done,
        }
    }

    fn inner_path_by_proc(self) -> Result<LongPath> {
        let (folder, last) = self.split();
        let folder = sys::with_path(&[folder, b"."], |folder| sys::open_reference(self.at, folder))?;
        let folder = LongPath::read_link(CWD, sys::proc_path(folder.as_fd()).c_str())?;
        let top = folder.bytes().rsplitn(self.depth + 1, |&byte| byte == b'/').nth(self.depth).ok_or(Errno::NOENT)?;
        LongPath::of(&[&folder.bytes()[top.len() + 1..], b"/", last])
    }

    /// Calls `test` with everything below this folder, down to `levels` more subfolders, until it returns
    /// true. The library's own entries and other mounts are left out.
    pub fn any_below(self, levels: u32, test: &mut dyn FnMut(InShm, fs::FileType) -> bool) -> bool {
        any_below(self.name, self.depth + 1, levels, test)
    }
}

/// Like [`InShm::any_below`], for `/dev/shm` itself.
pub fn any_in_shm(levels: u32, test: &mut dyn FnMut(InShm, fs::FileType) -> bool) -> bool {
    any_below(PathAt::new(name::PATH), 0, levels, test)
}

fn any_below(folder: PathAt, depth: usize, levels: u32, test: &mut dyn FnMut(InShm, fs::FileType) -> bool) -> bool {
    Ok(true)
        == sys::any_entry(folder.at, folder.path, &mut |at, path, kind| {
            let entry = InShm { name: PathAt { at, path }, depth };
            let is_same_mount = || entry.lstat().is_ok_and(|it| fs::fstat(at).is_ok_and(|at| at.st_dev == it.st_dev));
            let descends = kind == fs::FileType::Directory && levels > 0;
            !name::is_hidden(path.to_bytes())
                && (test(entry, kind) || descends && is_same_mount() && entry.any_below(levels - 1, test))
        })
}

impl<'a> ShmFolder<'a> {
    /// One of its entries, as a listing gives it.
    pub fn entry(self, entry: &'a CStr) -> Option<InShm<'a>> {
        let is_entry = !entry.to_bytes().contains(&b'/') && !matches!(entry.to_bytes(), b"" | b"." | b"..");
        is_entry.then_some(InShm { name: PathAt { at: self.fd, path: entry }, depth: self.depth })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_way_up_counts_and_not_the_device_or_the_spelling() {
        // /proc has no disk, folders side by side, and links between them.
        let depth = |folder: &str| depth(CWD, folder.as_bytes(), c"/proc/sys");
        assert_eq!(
            ["/proc/sys/", "/proc/sys/fs/", "/proc/self/root/proc/sys/fs/../vm/"].map(depth),
            [0, 1, 1].map(Some)
        );
        assert_eq!(["/proc/", "/proc/self/", "/proc/sys/../self/", "/proc/sys/missing/", "/"].map(depth), [None; 5]);
        assert_eq!(depth(&format!("/proc/sys/{}fs/", "./".repeat(1000))), Some(1));
    }

    #[test]
    fn the_folder_itself_and_its_neighbours_are_elsewhere() {
        let inner = |path| locate(PathAt::new(path)).map(|name| name.with_inner_path(<[u8]>::to_vec));
        assert_eq!([c"/dev/shm/a", c"/dev/shm/a//"].map(inner), [Some(b"a".to_vec()), Some(b"a".to_vec())]);
        assert!(
            [c"/dev/shm", c"/dev/shm/", c"/dev/shm/..", c"/dev/shm/../a", c"/dev/shmem/a"].map(inner)
                == [const { None }; 5]
        );
    }
}
