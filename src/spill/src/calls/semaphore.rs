//! Named semaphores. They are glibc's wherever `/dev/shm` works, and otherwise files in the stand-in folder in `/tmp`
//! (see `stand_in.rs`).

use super::opening::MAX_ROUNDS;
use super::stand_in::{StandIn, note_shm_works};
use crate::sys::text::{Text, text};
use crate::sys::{self, SharedPages};
use crate::{Errno, Result, shm};
use core::ffi::CStr;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, AtFlags, Mode, OFlags};

/// The bytes of a `sem_t`, which is at most 32 long.
pub type Semaphore = [u8; 32];

static SEMAPHORES: SharedPages = SharedPages::new();

/// The prefix of a semaphore's file name. glibc and musl lay a `sem_t` out differently, so they must not share a file.
fn prefix() -> &'static [u8] {
    if sys::loader::is_musl() { b"msem" } else { b"sem." }
}

/// `sem_open`, which returns an address. `new` gives the bytes of a semaphore that has its initial value.
#[inline]
pub fn open(
    given: &CStr,
    flags: OFlags,
    mode: Mode,
    native: Result<usize>,
    exists: &dyn Fn() -> bool,
    new: &dyn Fn() -> Result<Semaphore>,
) -> Result<usize> {
    native.inspect(|_| note_shm_works()).or_else(|errno| {
        let name = StandIn::after(errno, prefix(), given, flags.contains(OFlags::CREATE).then_some(exists))?;
        let file = open_or_create(&name, flags, mode, new)?;
        let about = fs::fstat(&file)?;
        // A mapping past the end would be a SIGBUS.
        if !sys::is_regular(&about) || (about.st_size as usize) < size_of::<Semaphore>() {
            return Err(Errno::INVAL);
        }
        SEMAPHORES.map(file.as_fd(), shm::identity(&about).0)
    })
}

fn open_or_create(name: &StandIn, flags: OFlags, mode: Mode, new: &dyn Fn() -> Result<Semaphore>) -> Result<OwnedFd> {
    let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
    for _ in 0..MAX_ROUNDS {
        match (!is_exclusive).then(|| name.open(OFlags::RDWR, Mode::empty())) {
            None | Some(Err(Errno::NOENT)) if flags.contains(OFlags::CREATE) => {}
            opened => return opened.unwrap_or(Err(Errno::NOENT)),
        }
        match create(name, mode, &new()?) {
            Err(Errno::EXIST) if !is_exclusive => {}
            made => return made,
        }
    }
    Err(Errno::AGAIN)
}

/// Makes a semaphore's file. It gets its name only once it is fully written, so nobody maps an empty one.
fn create(name: &StandIn, mode: Mode, semaphore: &Semaphore) -> Result<OwnedFd> {
    let draft: Text<40> = text!("{}{:x}", shm::HIDDEN, sys::random());
    let file =
        fs::openat(&name.folder, draft.c_str(), OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, mode)?;
    let named = match rustix::io::write(&file, semaphore) {
        Ok(len) if len == semaphore.len() => {
            fs::linkat(&name.folder, draft.c_str(), &name.folder, name.entry.c_str(), AtFlags::empty())
        }
        written => written.and(Err(Errno::NOSPC)),
    };
    let _ = fs::unlinkat(&name.folder, draft.c_str(), AtFlags::empty());
    named.map(|()| file)
}

/// `sem_close`.
#[inline]
pub fn close(address: usize, native: impl FnOnce() -> Result<()>) -> Result<()> {
    if SEMAPHORES.unmap(address) { Ok(()) } else { native() }
}

/// `sem_unlink`, after glibc has tried.
#[inline]
pub fn unlink(given: &CStr, native: Result<()>) -> Result<()> {
    native.or_else(|errno| StandIn::after(errno, prefix(), given, None)?.unlink())
}
