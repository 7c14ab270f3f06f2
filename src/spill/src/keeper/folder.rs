//! A keeper's folder, `/dev/shm/.shmspill-1-SCOPE-TOKEN`, which is also its working directory.
//!
//! ```text
//! socket             where it listens, so that every container with this /dev/shm can reach it
//! put                a link to the socket, there while the keeper takes new segments
//! ID                 a segment's anchor, pointing to /proc/PID/cwd/1-SCOPE-TOKEN/ID
//! 1-SCOPE-TOKEN/ID   a link to the keeper's descriptor
//! sharers/           an empty file for each keeper of another container that holds some of the segments too
//! ```
//!
//! None of these takes a block, so they fit in a full `/dev/shm`. The token is random, so nobody can plant the folder
//! in advance. The keepers in `sharers/` are called *sharers*. Anchors are explained in `shm/anchor.rs`.

use super::{NoAnswer, current_link};
use crate::format::KeeperId;
use crate::shm::{self, Anchor};
use crate::sys::text::{Path, Text, number, text};
use crate::{Errno, Result, sys};
use core::ffi::CStr;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, CWD, FileType, FlockOperation, Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// Where the keeper listens.
pub const SOCKET: &CStr = c"socket";
/// A link to the socket, for as long as the keeper takes new segments.
pub const PUT: &CStr = c"put";
/// The folder that lists the other keepers which hold some of its segments too.
pub const SHARERS: &CStr = c"sharers";

/// The folder of the keeper with this id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeeperDir(pub KeeperId);

impl KeeperDir {
    /// The keeper's folder that has this name in `/dev/shm`, if the name is such a folder's.
    pub fn named(entry: &[u8]) -> Option<Self> {
        KeeperId::parse(entry.strip_prefix(shm::HIDDEN.as_bytes())?).map(Self)
    }

    /// Its absolute path.
    pub fn path(self) -> Path {
        text!("/dev/shm/{}{}", shm::HIDDEN, self.0)
    }

    fn inner_path(self, entry: &CStr) -> Path {
        let mut path = self.path();
        path.push(b"/");
        path.push(entry.to_bytes());
        path
    }

    /// The anchor of one of the keeper's segments.
    pub fn anchor(self, id: u64) -> Anchor {
        Anchor::at(text!("/dev/shm/{}{}/{id:x}", shm::HIDDEN, self.0))
    }

    /// Whether the keeper has let that segment go.
    pub fn has_dropped(self, id: u64) -> bool {
        self.anchor(id).names() == Err(Errno::NOENT)
    }

    /// Whether this keeper holds that segment, as its creator's keeper or as a sharer. The keeper may have died since.
    #[inline(never)]
    pub fn has(self, id: u64) -> bool {
        let entry: Text<112> = text!("/dev/shm/{}{}/{}/{id:x}", shm::HIDDEN, self.0, self.0.entries());
        fs::lstat(entry.c_str()).is_ok()
    }

    /// Notes that another keeper is about to hold one of this one's segments too.
    pub fn add_sharer(self, sharer: Self) -> Result<()> {
        let mut path = self.inner_path(SHARERS);
        path.append(format_args!("/{}", sharer.0));
        match fs::mknodat(CWD, path.c_str(), FileType::RegularFile, Mode::RUSR, 0) {
            Err(Errno::EXIST) => touch(path.c_str()),
            made => made.inspect(|()| _ = self.remove_dead_sharers()),
        }
    }

    /// Removes the folders of sharers that were killed with their containers. Returns whether any sharer is left.
    #[inline(never)]
    pub fn remove_dead_sharers(self) -> bool {
        let mut is_any_left = false;
        let _ = sys::list(CWD, self.inner_path(SHARERS).c_str(), &mut |sharers, entry, _| {
            let Some(sharer) = KeeperId::parse(entry.to_bytes()).map(Self) else { return };
            sharer.remove_if_abandoned(&mut || true);
            if sharer.owner() == Err(NoAnswer::NotListening) {
                let _ = fs::unlinkat(sharers, entry, AtFlags::empty());
            } else {
                is_any_left = true;
            }
        });
        is_any_left
    }

    /// Whether `test` is true of one of this keeper's sharers. It also returns true if they cannot be read.
    #[inline(never)]
    pub fn any_sharer(self, test: &mut dyn FnMut(Self) -> bool) -> bool {
        let mut test =
            |_: BorrowedFd, entry: &CStr, _| KeeperId::parse(entry.to_bytes()).map(Self).is_some_and(&mut *test);
        !matches!(
            sys::any_entry(CWD, self.inner_path(SHARERS).c_str(), &mut test),
            Ok(false) | Err(Errno::NOENT | Errno::NOTDIR)
        )
    }

    /// Whether a sharer that is alive holds that segment.
    pub fn is_kept_elsewhere(self, id: u64) -> bool {
        self.any_sharer(&mut |sharer| sharer.has(id) && !sharer.is_dead())
    }

    /// Whether the folder has to stay, because a live sharer holds a segment whose anchor is here and still has a name.
    pub fn is_needed(self) -> bool {
        let mut is_kept = |_: BorrowedFd, entry: &CStr, _| {
            number(entry.to_bytes(), 16).is_some_and(|id| !self.anchor(id).is_nameless() && self.is_kept_elsewhere(id))
        };
        self.any_sharer(&mut |sharer| !sharer.is_dead())
            && sys::any_entry(CWD, self.path().c_str(), &mut is_kept) != Ok(false)
    }

    /// Connects in order to give `owner`'s keeper a segment. A keeper that takes no more does not listen for that.
    pub(super) fn connect_to_put(self, owner: u32) -> Result<OwnedFd, NoAnswer> {
        if self.owner()? != Some(owner) {
            return Err(NoAnswer::NotListening);
        }
        let socket = self.dial(PUT)?;
        match sys::peer(&socket)? {
            Some(peer) if peer.user == owner => {}
            // On gVisor, SO_PEERCRED does not work for the keeper either, so the message has to carry our credentials.
            None if self.owner()? == Some(owner) => net::sockopt::set_socket_passcred(&socket, true)?,
            _ => return Err(NoAnswer::NotListening),
        }
        Ok(socket)
    }

    /// A connection for any other request, and the keeper's user.
    pub(super) fn connect(self) -> Result<(OwnedFd, u32), NoAnswer> {
        let socket = match self.dial(SOCKET) {
            // gVisor also refuses when the queue is full.
            Err(NoAnswer::NotListening) if self.is_locked() => Err(NoAnswer::Swamped),
            other => other,
        }?;
        let user = match sys::peer(&socket)? {
            Some(peer) => peer.user,
            None => self.owner()?.ok_or(Errno::ACCESS)?,
        };
        Ok((socket, user))
    }

    /// Connects to whoever listens at one of the socket's names.
    #[inline(never)]
    pub(super) fn dial(self, socket_name: &CStr) -> Result<OwnedFd, NoAnswer> {
        let socket = new_socket()?;
        match net::connect(&socket, &SocketAddrUnix::new(self.inner_path(socket_name).c_str())?) {
            Ok(()) => Ok(socket),
            Err(Errno::NOENT | Errno::NOTDIR) => Err(NoAnswer::NotListening),
            Err(errno) => Err(errno.into()),
        }
    }

    /// The folder's owner, or `None` if something else has its name.
    #[inline(never)]
    fn owner(self) -> Result<Option<u32>, NoAnswer> {
        let folder = fs::lstat(self.path().c_str())
            .map_err(|errno| if errno == Errno::NOENT { NoAnswer::NotListening } else { NoAnswer::System(errno) })?;
        Ok(sys::is_folder(&folder).then_some(folder.st_uid))
    }

    /// Whether the keeper holds the folder's lock. Only its user and root can open the folder, so for others this is
    /// false.
    #[inline(never)]
    fn is_locked(self) -> bool {
        self.open().and_then(|folder| fs::flock(folder, FlockOperation::NonBlockingLockShared))
            == Err(Errno::WOULDBLOCK)
    }

    /// True only on proof that the keeper has ended.
    pub fn is_dead(self) -> bool {
        self.connect().err() == Some(NoAnswer::NotListening)
    }

    /// The keeper's pid: 0 if it is in another pid namespace, or the kernel does not say.
    pub fn pid(self) -> Result<u32, NoAnswer> {
        Ok(sys::peer(&self.connect()?.0)?.map_or(0, |peer| peer.pid))
    }

    /// Stops new segments from coming to this keeper. It goes on serving those that it has, and then exits.
    pub fn retire(self) {
        let _ = fs::unlink(self.inner_path(PUT).c_str());
    }

    /// Removes the folder if no keeper has it locked or needs it, and `confirm` agrees.
    #[inline(never)]
    pub fn remove_if_abandoned(self, confirm: &mut dyn FnMut() -> bool) {
        if let Ok(folder) = self.open()
            && fs::fstat(&folder).is_ok_and(|folder| sys::may_remove(folder.st_uid))
            && fs::flock(&folder, FlockOperation::NonBlockingLockShared).is_ok()
            && !self.is_needed()
            && confirm()
        {
            self.remove(folder.as_fd());
        }
    }

    /// Removes it, with all that is in it.
    pub fn remove(self, folder: BorrowedFd) {
        for subfolder in [self.0.entries().c_str(), SHARERS] {
            if let Ok(inner) = fs::openat(folder, subfolder, NO_LINKS, Mode::empty()) {
                empty(inner.as_fd());
            }
            let _ = fs::unlinkat(folder, subfolder, AtFlags::REMOVEDIR);
        }
        empty(folder);
        let _ = fs::rmdir(self.path().c_str());
        current_link::remove(self.0);
    }

    /// Opens it, unless it is a link.
    pub fn open(self) -> Result<OwnedFd> {
        fs::open(self.path().c_str(), NO_LINKS, Mode::empty())
    }
}

const NO_LINKS: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A socket of the kind that keepers use.
pub fn new_socket() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

/// Sets a file's times to now.
pub fn touch(path: &CStr) -> Result<()> {
    let now = fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
    fs::utimensat(CWD, path, &fs::Timestamps { last_access: now, last_modification: now }, AtFlags::SYMLINK_NOFOLLOW)
}

fn empty(folder: BorrowedFd) {
    let _ = sys::list(folder, c".", &mut |folder, entry, _| {
        let _ = fs::unlinkat(folder, entry, AtFlags::empty());
    });
}
