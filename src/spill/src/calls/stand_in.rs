//! Where `/dev/shm` is missing or read-only, as on AWS Lambda, the names of `shm_open` and `sem_open` are plain
//! files in a stand-in folder. glibc is always tried first.

use crate::report::advice;
use crate::shm::{self, InShm, PathAt, room};
use crate::sys::text::Text;
use crate::{Errno, Result, sys};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, Mode, OFlags};

/// Every process must choose the same folder, so this does not follow `TMPDIR`.
const FOLDER: &CStr = c"/tmp/.shmspill-shm";
const MODE: Mode = Mode::from_raw_mode(0o1777);

static SHM_WORKS: AtomicBool = AtomicBool::new(false);

/// A name in the stand-in folder.
pub struct StandIn {
    /// The open folder.
    pub folder: OwnedFd,
    /// The name's file.
    pub entry: Text<256>,
}

/// Notes that a call has just written to `/dev/shm`, so that later failures need not check whether it is usable.
pub fn note_shm_works() {
    SHM_WORKS.store(true, Relaxed);
}

fn shm_works() -> bool {
    SHM_WORKS.load(Relaxed) || room::in_shm().inspect(|_| note_shm_works()).is_ok()
}

impl StandIn {
    /// Called after glibc has failed on a name with `errno`. If `/dev/shm` is missing or read-only, it returns the
    /// name's place in the stand-in folder, and otherwise it fails with `errno`. `prefix` goes before the name. A call
    /// that creates passes `exists`, which asks glibc whether the name exists.
    #[inline(never)]
    pub fn after(errno: Errno, prefix: &[u8], given: &CStr, exists: Option<&dyn Fn() -> bool>) -> Result<Self> {
        // Before 2.34, glibc takes any tmpfs in place of /dev/shm. It says EACCES if that is root's /dev, and ENOSYS
        // if there is none.
        let is_refused = errno == Errno::ACCESS && exists.is_some();
        if !is_refused && (!matches!(errno, Errno::NOENT | Errno::ROFS | Errno::NOSYS) || shm_works()) {
            return Err(errno);
        }
        Self::find(errno, prefix, given, exists, is_refused)
    }

    /// The rest of [`Self::after`]. It takes much stack, which a name that simply does not exist should not cost.
    #[inline(never)]
    fn find(
        errno: Errno,
        prefix: &[u8],
        given: &CStr,
        exists: Option<&dyn Fn() -> bool>,
        is_refused: bool,
    ) -> Result<Self> {
        let path = shm::path_of_shm_open(given);
        let name = path.as_ref().and_then(|path| shm::locate(PathAt::new(path.c_str())));
        match (room::in_shm(), name) {
            // If glibc has the name on another tmpfs, a second file would split its users between two segments.
            (Err(Errno::NOENT | Errno::ROFS), _) if !is_refused || exists.is_some_and(|exists| !exists()) => {}
            (Ok(_), Some(name)) if is_refused => {
                advice::refused_creation(name);
                return Err(errno);
            }
            _ => return Err(errno),
        }
        let Some(name) = name else {
            let is_too_long = given.to_bytes().iter().filter(|&&byte| byte != b'/').count() > 255;
            return Err(if path.is_some() {
                errno
            } else if is_too_long {
                Errno::NAMETOOLONG
            } else {
                Errno::INVAL
            });
        };
        let mut entry = Text::of(prefix);
        entry.push(name.split().1);
        if entry.is_cut() {
            return Err(Errno::NAMETOOLONG);
        }
        // A read-only /dev/shm may have the name, and a second file would split its users between two segments.
        if sys::with_path(&[shm::PREFIX, entry.bytes()], |path| fs::lstat(path)).is_ok() {
            return Err(errno);
        }
        // The file is to get the lowest free number. Renumbering it afterwards would end the program's locks on it.
        Ok(Self { folder: sys::with_higher_number(open_folder(name, exists.is_some())?)?, entry })
    }

    /// Opens its file, as `shm_open` does.
    pub fn open(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        fs::openat(&self.folder, self.entry.c_str(), flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode)
    }

    /// Removes it, as `shm_unlink` does.
    pub fn unlink(&self) -> Result<()> {
        shm::unlink_segment(PathAt { at: self.folder.as_fd(), path: self.entry.c_str() })
    }
}

/// Opens the stand-in folder, unless another user controls it. Anybody can make that folder first, and could then
/// replace every name in it.
fn open_folder(name: InShm, creates: bool) -> Result<OwnedFd> {
    let open = || fs::open(FOLDER, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    let folder = match open() {
        Err(Errno::NOENT) if creates => match fs::mkdir(FOLDER, MODE) {
            // The umask may have taken some of the mode.
            Ok(()) => fs::chmod(FOLDER, MODE).and_then(|()| open()),
            Err(Errno::EXIST) => open(),
            failed => failed.inspect_err(|&errno| advice::no_stand_in(name, FOLDER, errno)).and_then(|()| open()),
        },
        opened => opened,
    }?;
    let about = fs::fstat(&folder)?;
    let mode = Mode::from_raw_mode(about.st_mode);
    let keeps_names_safe = mode.contains(Mode::SVTX) || !mode.intersects(Mode::WGRP | Mode::WOTH);
    if sys::is_folder(&about) && [0, sys::user()].contains(&about.st_uid) && keeps_names_safe {
        return Ok(folder);
    }
    advice::unsafe_stand_in(name, FOLDER);
    Err(Errno::ACCESS)
}
