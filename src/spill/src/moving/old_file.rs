//! The file that is to move: its name, and whether anything about it would be lost.

use super::refusal::Refusal;
use crate::Errno;
use crate::format::{Spilled, Target, Usage};
use crate::shm::{self, InShm, KernelPath, Link, PathAt, ShmFile};
use crate::sys::{self, Descriptor, LongPath};
use rustix::fd::AsFd;
use rustix::fs::{self, FileType, Stat};
use rustix::process::{Resource, getrlimit};

/// The file as it was when the move began.
pub struct OldFile {
    fd: Descriptor,
    stat: Stat,
    usage: Usage,
    /// Set if it has spilled before, and is moving on from a `SHMSPILL_DIR` folder.
    spilled: Option<Spilled>,
    path: LongPath,
}

impl OldFile {
    /// Refuses a file that has something which the new one could not be given.
    pub fn examine(file: &ShmFile) -> Result<Self, Refusal> {
        let stat = fs::fstat(file.fd).or(Err(Refusal::Outdated))?;
        let spilled = if file.is_in_dev_shm() { None } else { shm::spilled(file.fd.as_fd()) };
        // The link would belong to this user, so in a sticky folder the file's owner could no longer remove the name.
        let is_anothers = stat.st_uid != sys::user();
        let is_too_long = getrlimit(Resource::Fsize).current.is_some_and(|limit| stat.st_size as u64 > limit);
        if is_anothers || is_too_long || stat.st_nlink > 1 || has_attributes(file.fd) {
            return Err(Refusal::Special);
        }
        let path = match spilled {
            Some(spilled) if stat.st_nlink > 0 => find_name_of(spilled).ok_or(Refusal::Special)?,
            _ => {
                let path = KernelPath::read(file.fd.as_fd(), &stat).ok_or(Refusal::NoProof)?;
                if stat.st_nlink > 0 && path.locate(&stat).is_none() {
                    return Err(Refusal::Changed);
                }
                path.into()
            }
        };
        Ok(Self { fd: file.fd, stat, usage: spilled.map_or(file.usage, Spilled::usage), spilled, path })
    }

    /// The program's descriptor.
    pub fn fd(&self) -> Descriptor {
        self.fd
    }

    /// Its `stat`.
    pub fn stat(&self) -> &Stat {
        &self.stat
    }

    /// What may be assumed of it.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The path of its one name. For a file with no name, the last path that it had.
    pub fn path(&self) -> &[u8] {
        self.path.bytes()
    }

    /// Its name, if it has one.
    pub fn name(&self) -> Result<Option<InShm<'_>>, Refusal> {
        (self.stat.st_nlink > 0)
            .then(|| shm::locate(PathAt::new(self.path.c_str())).ok_or(Refusal::Changed))
            .transpose()
    }

    /// The `lstat` of `name`, if that still stands for this file. If the file has spilled before, its link is returned
    /// too.
    pub fn entry_at(&self, name: InShm) -> Option<(Stat, Option<Link>)> {
        let entry = name.lstat().ok()?;
        match self.spilled {
            Some(spilled) => only_link_to(name, spilled).map(|link| (entry, Some(link))),
            None => sys::is_same_file(&entry, &self.stat).then_some((entry, None)),
        }
    }

    /// Whether its size, times, owner, mode and attributes are still what they were.
    pub fn is_unchanged(&self) -> bool {
        let Ok(now) = fs::fstat(self.fd) else { return false };
        let shown = |it: &Stat| {
            (it.st_nlink, it.st_mode, it.st_uid, it.st_gid, it.st_size, it.st_blocks, it.st_mtime, it.st_mtime_nsec)
        };
        let accessed = |it: &Stat| (it.st_atime, it.st_atime_nsec);
        shown(&self.stat) == shown(&now)
            // On gVisor, the move's own copy changes the access time.
            && (accessed(&self.stat) == accessed(&now) || sys::is_on_gvisor(self.fd.as_fd()))
            && !has_attributes(self.fd)
    }
}

/// A spill file does not know its name. It is searched for, but only directly in `/dev/shm`.
fn find_name_of(spilled: Spilled) -> Option<LongPath> {
    let mut found = None;
    shm::any_in_shm(0, &mut |entry, kind| {
        if kind == FileType::Symlink && only_link_to(entry, spilled).is_some() {
            found = LongPath::of(&[shm::PREFIX, entry.path.to_bytes()]).ok();
        }
        found.is_some()
    });
    found
}

/// The link at `name`, if that is the spill file's only name.
fn only_link_to(name: InShm, spilled: Spilled) -> Option<Link> {
    Link::read(name).filter(|link| {
        link.naming.names == 1
            && matches!(link.target(), Target::File { file_name, .. } if spilled == Spilled::File(file_name))
    })
}

fn has_attributes(fd: Descriptor) -> bool {
    let mut names = [0; 256];
    let is_users = |name: &[u8]| !name.is_empty() && !name.starts_with(b"security.");
    match fs::flistxattr(fd, &mut names[..]) {
        Ok(len) => names[..len].split(|&byte| byte == 0).any(is_users),
        Err(errno) => errno == Errno::RANGE,
    }
}
