//! Making the new file, and giving it the old one's name and descriptors.

use super::flags::Flags;
use super::holders::Holders;
use super::proof::{Descriptions, Proof};
use super::refusal::{Need, Refusal};
use crate::backing::{self, Failure, Medium, Request};
use crate::format::{Spilled, Target, Usage};
use crate::process::log::info;
use crate::shm::{self, Anchor, InShm, KernelPath, Link, Name, Permissions, ShmFile};
use crate::sys::LongPath;
use crate::sys::text::Escaped;
use crate::{Errno, Result, sys};
use core::cell::Cell;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, FileType, OFlags, SeekFrom, Stat, Timespec, Timestamps};
use rustix::process::{Resource, getrlimit};

/// Between pieces of this size, the copy looks whether an opener is waiting.
const PIECE: u64 = 4 << 20;

/// Moves a file whose descriptors have been stopped.
pub fn run(file: &ShmFile, holders: &Holders, need: Need) -> Result<(), Refusal> {
    let look = || fs::fstat(file.fd).or(Err(Refusal::Gone));
    let first = look()?;
    let own_name = if file.is_native() { None } else { shm::spilled(file.fd.as_fd()) };
    let path = find_path(file, &first, own_name)?;
    let name = shm::locate(Name::new(path.c_str())).filter(|_| first.st_nlink > 0);
    check_movable(file, &first, name)?;

    let flags = Flags::for_moving(file).map_err(|errno| Refusal::of(errno, Refusal::NoProof))?;
    let mut proof = Proof::obtain(file, holders)?;
    let old = look()?;
    if !is_unchanged(&first, &old) {
        return Err(Refusal::Changed);
    }
    let usage = own_name.map_or(file.usage, Spilled::usage);
    let transfer = Transfer { file, need, old: &old, proof: &proof, flags: &flags, descriptions: Cell::default() };
    let (new, medium) = match name {
        Some(name) => transfer.to_backing(name, usage, own_name)?,
        None => transfer.to_nameless_memfd(path.bytes(), usage)?,
    };
    let descriptions = transfer.descriptions.take();
    proof.hand_over(&descriptions);
    let _ = fs::fstat(new).map(|new| holders.iter().for_each(|(_, record)| record.note_move(&new, medium.fact())));
    Ok(())
}

/// The path of a file's one name. For a file with no name, the last path that it had.
fn find_path(file: &ShmFile, stat: &Stat, own_name: Option<Spilled>) -> Result<LongPath, Refusal> {
    if own_name.is_none() || stat.st_nlink == 0 {
        let path = KernelPath::read(file.fd.as_fd(), stat).ok_or(Refusal::NoProof)?;
        return match stat.st_nlink {
            2.. => Err(Refusal::Special),
            1 if path.locate(stat).is_none() => Err(Refusal::Changed),
            _ => Ok(path.into()),
        };
    }
    // A spill file does not know its name. It can move on only if that is directly in /dev/shm.
    let mut found = None;
    shm::any_in_shm(0, &mut |entry, kind| {
        if kind == FileType::Symlink && is_only_name_of(entry, own_name) {
            found = LongPath::of(&[shm::PREFIX, entry.path.to_bytes()]).ok();
        }
        found.is_some()
    });
    found.ok_or(Refusal::Special)
}

fn is_only_name_of(name: InShm, spill_file: Option<Spilled>) -> bool {
    Link::read(name).is_some_and(|link| {
        link.naming.names == 1
            && matches!(link.target(), Target::File { file_name, .. } if spill_file == Some(Spilled::File(file_name)))
    })
}

fn check_movable(file: &ShmFile, stat: &Stat, name: Option<InShm>) -> Result<(), Refusal> {
    // The name would become ours, and in a sticky folder its owner could no longer remove it.
    let is_anothers = stat.st_uid != sys::user();
    let is_too_long = getrlimit(Resource::Fsize).current.is_some_and(|limit| stat.st_size as u64 > limit);
    if is_anothers || is_too_long || has_attributes(file.fd.as_fd()) || name.is_none() && stat.st_nlink > 0 {
        return Err(Refusal::Special);
    }
    Ok(())
}

fn has_attributes(fd: BorrowedFd) -> bool {
    let mut names = [0; 256];
    let is_users = |name: &[u8]| !name.is_empty() && !name.starts_with(b"security.");
    match fs::flistxattr(fd, &mut names[..]) {
        Ok(len) => names[..len].split(|&byte| byte == 0).any(is_users),
        Err(errno) => errno == Errno::RANGE,
    }
}

fn times(file: &Stat) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: file.st_atime as _, tv_nsec: file.st_atime_nsec as _ },
        last_modification: Timespec { tv_sec: file.st_mtime as _, tv_nsec: file.st_mtime_nsec as _ },
    }
}

fn is_unchanged(then: &Stat, now: &Stat) -> bool {
    let shown = |it: &Stat| {
        let times = (it.st_atime, it.st_atime_nsec, it.st_mtime, it.st_mtime_nsec);
        (it.st_nlink, it.st_mode, it.st_uid, it.st_gid, it.st_size, it.st_blocks, times)
    };
    shown(then) == shown(now)
}

/// A move that has its proof.
struct Transfer<'a> {
    file: &'a ShmFile,
    need: Need,
    /// The old file, under the lease.
    old: &'a Stat,
    proof: &'a Proof<'a>,
    flags: &'a Flags,
    /// Opened before the name is exchanged, since nothing may fail after that.
    descriptions: Cell<Descriptions>,
}

impl Transfer<'_> {
    fn to_nameless_memfd(&self, shown: &[u8], usage: Usage) -> Result<(OwnedFd, Medium), Failure> {
        let new = backing::create_nameless(usage | Usage::NEVER_NAMED, Permissions::of(self.old), shown)?;
        self.fill_and_switch(new.as_fd(), Medium::Memfd, &|| Ok(()))?;
        info!("{}, which has no name, spilled to memfd", Escaped(shown));
        Ok((new, Medium::Memfd))
    }

    fn to_backing(&self, name: InShm, usage: Usage, own_name: Option<Spilled>) -> Result<(OwnedFd, Medium), Failure> {
        let take_over = |new: BorrowedFd, medium, anchor: &Anchor| {
            self.fill_and_switch(new, medium, &|| self.exchange(name, anchor, own_name))
        };
        // hugetlbfs can take only a segment that is empty, and is to be allocated.
        let suits_hugetlbfs = self.need.allocates && self.old.st_size == 0;
        let usage = if suits_hugetlbfs { usage } else { usage - Usage::MAPPED_ONLY };
        let permissions = Permissions::of(self.old);
        backing::create(&Request { name, usage, flags: OFlags::RDWR, permissions, take_over: Some(&take_over) })
    }

    fn fill_and_switch(
        &self,
        new: BorrowedFd,
        medium: Medium,
        publish: &dyn Fn() -> Result<()>,
    ) -> Result<(), Failure> {
        self.fill(new, medium).map_err(|errno| if errno == Errno::NOMEM { Failure::Memory } else { errno.into() })?;
        self.descriptions.set(self.proof.open_like_program(new)?);
        let last_look = || match self.is_as_copied() && !self.proof.is_contested() {
            true => publish(),
            false => Err(Errno::NOENT),
        };
        let switched = self.flags.exchanging(|| self.proof.is_contested(), last_look);
        switched
            .unwrap_or(Err(if self.proof.is_contested() { Errno::NOENT } else { Errno::BUSY }))
            .map_err(Failure::Name)
    }

    fn is_as_copied(&self) -> bool {
        fs::fstat(self.file.fd).is_ok_and(|now| is_unchanged(self.old, &now)) && !has_attributes(self.file.fd.as_fd())
    }

    fn exchange(&self, name: InShm, anchor: &Anchor, own_name: Option<Spilled>) -> Result<()> {
        let named = name.lstat()?;
        if !(sys::is_same_file(&named, self.old) || own_name.is_some() && is_only_name_of(name, own_name)) {
            return Err(Errno::NOENT);
        }
        let old_link = own_name.and_then(|_| Link::read(name));
        // A process without the library heeds no flag.
        anchor.publish_over(name, &|taken| {
            sys::is_same_file(taken, &named) && self.is_as_copied() && !self.proof.has_lapsed()
        })?;
        old_link.inspect(backing::release);
        Ok(())
    }

    /// Makes `new` what the old file is, once it is sure that there is room for the need.
    fn fill(&self, new: BorrowedFd, medium: Medium) -> Result<()> {
        let (Need { growth, allocates }, empty) = (self.need, fs::fstat(new)?);
        if matches!(medium, Medium::Hugetlbfs { .. }) {
            // Only allocating shows whether the pool has the pages. Elsewhere that waits, to keep the move short.
            return growth.allocate(new, &empty, medium);
        }
        if !growth.fits(new, &empty, medium)? {
            return Err(Errno::NOSPC);
        }
        let more = if allocates { growth.missing(self.old) } else { 0 };
        backing::memory_allows(sys::allocated(self.old).saturating_add(more))?;
        if self.old.st_size > 0 {
            fs::ftruncate(new, self.old.st_size as u64)?;
        }
        if self.old.st_blocks > 0 {
            self.copy_data(new)?;
            // Pages that were allocated and never written look like holes.
            if fs::fstat(new)?.st_blocks < self.old.st_blocks && sys::allocated(self.old) <= self.old.st_size as u64 {
                sys::allocate(new, 0, sys::allocated(self.old))?;
            }
        }
        if empty.st_gid != self.old.st_gid {
            fs::fchown(new, None, Some(fs::Gid::from_raw(self.old.st_gid)))?;
        }
        fs::futimens(new, &times(self.old))
    }

    /// Stops early if an opener is waiting, which the last look then finds too.
    fn copy_data(&self, new: BorrowedFd) -> Result<()> {
        let (old, mut at) = (self.file.fd, 0);
        loop {
            at = match fs::seek(old, SeekFrom::Data(at)) {
                Err(Errno::NXIO) => return Ok(()),
                start => start?,
            };
            let end = fs::seek(old, SeekFrom::Hole(at))?;
            fs::seek(new, SeekFrom::Start(at))?;
            while at < end {
                let len = (end - at).min(PIECE) as usize;
                if self.proof.is_contested() {
                    return Ok(());
                } else if fs::sendfile(new, old, Some(&mut at), len)? == 0 {
                    return Err(Errno::IO);
                }
            }
        }
    }
}
