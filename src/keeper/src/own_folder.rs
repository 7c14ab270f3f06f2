//! What a keeper does with its own folder, which is its working directory. `spill::keeper::folder` shows what is in it.

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, FlockOperation, Mode};
use rustix::net::{self, SocketAddrUnix};
use spill::keeper::folder::{PUT, SHARERS, SOCKET, new_socket, touch};
use spill::keeper::{KeeperDir, current_link};
use spill::sys::text::{Text, text};
use spill::{Errno, Result, shm};

/// Makes the folder, and makes it the working directory. Returns the open folder, whose lock shows that the keeper is
/// alive, and the listening socket.
pub fn build(dir: KeeperDir) -> Result<(OwnedFd, OwnedFd)> {
    // Others may reach the socket, but neither list the ids nor take the lock.
    let mode = Mode::from_raw_mode(0o711);
    fs::mkdir(dir.path().c_str(), mode)?;
    let folder = dir.open()?;
    fs::flock(&folder, FlockOperation::NonBlockingLockExclusive)?;
    rustix::process::fchdir(&folder)?;
    fs::mkdir(dir.0.entries().c_str(), mode)?;
    fs::mkdir(SHARERS, Mode::from_raw_mode(0o1777))?;
    let listener = new_socket()?;
    net::bind(&listener, &SocketAddrUnix::new(SOCKET)?)?;
    net::listen(&listener, 4096)?;
    fs::symlink(SOCKET, PUT)?;
    // Replace the `current` link, by which clients find the keeper, in one step. If the rename fails, the new link is
    // removed later with the folder.
    let name: Text<64> = text!("{}{}", shm::HIDDEN, dir.0);
    let _ = fs::symlink(name.c_str(), c"current")
        .and_then(|()| fs::rename(c"current", current_link::path(dir.0.scope).c_str()));
    Ok((folder, listener))
}

/// Whether new segments would still come to this keeper.
pub fn takes_segments(dir: KeeperDir) -> bool {
    current_link::read(dir.0.scope) == Some(dir.0) && fs::lstat(PUT).is_ok()
}

/// Called for each new segment, so that a cleaner of old files, such as systemd-tmpfiles, spares the keeper's entries.
pub fn refresh_mtimes(dir: KeeperDir) {
    for path in [SOCKET, PUT, SHARERS, current_link::path(dir.0.scope).c_str()] {
        let _ = touch(path);
    }
}

/// Whether the socket has been removed. Without it, other processes take the keeper for dead, so it must exit.
pub fn is_socket_removed() -> bool {
    fs::lstat(SOCKET).err() == Some(Errno::NOENT)
}

/// Removes the folder, unless other containers' keepers still need its anchors.
pub fn leave(dir: KeeperDir, folder: OwnedFd) {
    if dir.is_needed() { current_link::remove(dir.0) } else { dir.remove(folder.as_fd()) }
}
