//! Finding a keeper. The symbolic link `/dev/shm/.shmspill-1-SCOPE-current` points to the folder of the newest keeper
//! for a scope (one user in one container). If the link is missing or wrong, one keeper too many starts, which does no
//! harm.

use crate::format::KeeperId;
use crate::shm;
use crate::sys::text::{Text, text};
use rustix::fs::{self, CWD};

const ENDING: &str = "-current";

/// The keeper that a scope's `current` link points to.
#[inline(never)]
pub fn read(scope: u64) -> Option<KeeperId> {
    let folder = crate::sys::read_link(CWD, path(scope).c_str()).ok()?;
    KeeperId::parse(folder.bytes().strip_prefix(shm::HIDDEN.as_bytes())?).filter(|keeper| keeper.scope == scope)
}

/// Removes the `current` link if it points to this keeper.
pub fn remove(keeper: KeeperId) {
    if read(keeper.scope) == Some(keeper) {
        let _ = fs::unlink(path(keeper.scope).c_str());
    }
}

/// Whether an entry of `/dev/shm` is a `current` link.
pub(super) fn is_named(entry: &[u8]) -> bool {
    entry.starts_with(shm::HIDDEN.as_bytes()) && entry.ends_with(ENDING.as_bytes())
}

/// The link's own path.
pub fn path(scope: u64) -> Text<64> {
    text!("/dev/shm/{}{scope:x}{ENDING}", shm::HIDDEN)
}
