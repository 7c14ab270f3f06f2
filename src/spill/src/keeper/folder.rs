//! A keeper's folder, `/dev/shm/.shmspill-1-SCOPE-TOKEN`, which is also its working directory.
//!
//! ```text
//! socket             where it listens, so that every container with this /dev/shm can reach it
//! put                a link to the socket, there while the keeper takes new segments
//! ID                 a segment's anchor, pointing to /proc/PID/cwd/1-SCOPE-TOKEN/ID
//! 1-SCOPE-TOKEN/ID   a link to the keeper's descriptor
//! ```
//!
//! None of these takes a block, so they fit in a full `/dev/shm`. The token is random, so nobody can
//! plant the folder in advance.

use super::signpost;
use crate::format::KeeperId;
use crate::shm::{self, Anchor};
use crate::sys::text::{Path, text};
use crate::{Errno, Result, sys};
use core::ffi::CStr;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, FlockOperation, Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

pub(super) const SOCKET: &CStr = c"socket";
const PUT: &CStr = c"put";

/// The folder of the keeper with this id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeeperDir(pub KeeperId);

impl KeeperDir {
    /// Recognises an entry of `/dev/shm`.
    pub fn named(entry: &[u8]) -> Option<Self> {
        KeeperId::parse(entry.strip_prefix(shm::HIDDEN.as_bytes())?).map(Self)
    }

    /// Its absolute path.
    pub fn path(self) -> Path {
        text!("/dev/shm/{}{}", shm::HIDDEN, self.0)
    }

    fn socket_path(self, socket_name: &CStr) -> Path {
        let mut path = self.path();
        path.push(b"/");
        path.push(socket_name.to_bytes());
        path
    }

    /// The anchor of one of the keeper's segments.
    pub fn anchor(self, id: u64) -> Anchor {
        Anchor(text!("/dev/shm/{}{}/{id:x}", shm::HIDDEN, self.0))
    }

    /// Whether the keeper has let that segment go.
    pub fn has_dropped(self, id: u64) -> bool {
        self.anchor(id).names() == Err(Errno::NOENT)
    }

    /// A connection on which `owner`'s keeper takes a segment. ECONNREFUSED if it takes no more.
    pub(super) fn connect_to_put(self, owner: u32) -> Result<OwnedFd> {
        if self.owner()? != Some(owner) {
            return Err(Errno::CONNREFUSED);
        }
        let socket = self.dial(PUT)?;
        match sys::peer(&socket)? {
            Some(peer) if peer.user == owner => Ok(socket),
            // The keeper cannot ask who we are either, so our message has to say it.
            None if self.owner()? == Some(owner) => net::sockopt::set_socket_passcred(&socket, true).map(|()| socket),
            _ => Err(Errno::CONNREFUSED),
        }
    }

    /// A connection for any other request, and the keeper's user. ECONNREFUSED is proof that the keeper is
    /// gone: it listens before it has any link, and never starts again. EAGAIN if it is swamped.
    pub(super) fn connect(self) -> Result<(OwnedFd, u32)> {
        let socket = match self.dial(SOCKET) {
            // gVisor also refuses when the queue is full.
            Err(Errno::CONNREFUSED) if self.is_locked() => Err(Errno::AGAIN),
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
    pub(super) fn dial(self, socket_name: &CStr) -> Result<OwnedFd> {
        let socket = new_socket()?;
        match net::connect(&socket, &SocketAddrUnix::new(self.socket_path(socket_name).c_str())?) {
            Err(Errno::NOENT | Errno::NOTDIR) => Err(Errno::CONNREFUSED),
            other => other.map(|()| socket),
        }
    }

    #[inline(never)]
    fn owner(self) -> Result<Option<u32>> {
        let folder = fs::lstat(self.path().c_str())
            .map_err(|errno| if errno == Errno::NOENT { Errno::CONNREFUSED } else { errno })?;
        Ok(sys::is_folder(&folder).then_some(folder.st_uid))
    }

    /// Whether its keeper holds the folder's lock. Only those who could remove its names can tell.
    #[inline(never)]
    fn is_locked(self) -> bool {
        self.open().and_then(|folder| fs::flock(folder, FlockOperation::NonBlockingLockShared))
            == Err(Errno::WOULDBLOCK)
    }

    /// True only on proof.
    pub fn is_dead(self) -> bool {
        self.connect().err() == Some(Errno::CONNREFUSED)
    }

    /// The keeper's pid: 0 if it is in another pid namespace, or the kernel does not say.
    pub fn pid(self) -> Result<u32> {
        Ok(sys::peer(&self.connect()?.0)?.map_or(0, |peer| peer.pid))
    }

    /// Sends new segments elsewhere. The keeper serves those it has, and then leaves.
    pub(super) fn retire(self) {
        let _ = fs::unlink(self.socket_path(PUT).c_str());
    }

    /// Makes the folder, and makes it the working directory. Returns the open folder, whose lock
    /// shows that the keeper lives, and the listening socket.
    pub(super) fn build(self) -> Result<(OwnedFd, OwnedFd)> {
        // Others may reach the socket, but neither list the ids nor take the lock.
        let mode = Mode::from_raw_mode(0o711);
        fs::mkdir(self.path().c_str(), mode)?;
        let folder = self.open()?;
        fs::flock(&folder, FlockOperation::NonBlockingLockExclusive)?;
        rustix::process::fchdir(&folder)?;
        fs::mkdir(self.0.entries().c_str(), mode)?;
        let listener = new_socket()?;
        net::bind(&listener, &SocketAddrUnix::new(SOCKET)?)?;
        net::listen(&listener, 4096)?;
        fs::symlink(SOCKET, PUT)?;
        signpost::put_up(self.0);
        Ok((folder, listener))
    }

    /// Removes the folder if no keeper has it locked, and `confirm` agrees.
    #[inline(never)]
    pub fn remove_if_abandoned(self, confirm: &mut dyn FnMut() -> bool) {
        if let Ok(folder) = self.open()
            && fs::fstat(&folder).is_ok_and(|folder| sys::may_remove(folder.st_uid))
            && fs::flock(&folder, FlockOperation::NonBlockingLockShared).is_ok()
            && confirm()
        {
            self.remove(folder.as_fd());
        }
    }

    pub(super) fn remove(self, folder: BorrowedFd) {
        let entries = self.0.entries();
        if let Ok(inner) = fs::openat(folder, entries.c_str(), NO_LINKS, Mode::empty()) {
            empty(inner.as_fd());
        }
        let _ = fs::unlinkat(folder, entries.c_str(), AtFlags::REMOVEDIR);
        empty(folder);
        let _ = fs::rmdir(self.path().c_str());
        signpost::take_down(self.0);
    }

    fn open(self) -> Result<OwnedFd> {
        fs::open(self.path().c_str(), NO_LINKS, Mode::empty())
    }
}

const NO_LINKS: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

fn new_socket() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

fn empty(folder: BorrowedFd) {
    let _ = sys::list(folder, c".", &mut |folder, entry, _| {
        let _ = fs::unlinkat(folder, entry, AtFlags::empty());
    });
}

/// Asked by the keeper. Without its socket nobody can tell that it lives, so it must not go on.
pub(super) fn socket_is_gone() -> bool {
    fs::lstat(SOCKET).err() == Some(Errno::NOENT)
}
