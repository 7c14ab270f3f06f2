//! The line on stderr that goes with a failure: its cause and its remedy.

use crate::Errno;
use crate::format::Target;
use crate::keeper::Obstacle;
use crate::policy::settings::Mistake;
use crate::process::log::{Once, debug, warning, warning_once};
use crate::shm::{self, InShm, Link};
use crate::sys;
use crate::sys::text::{Escaped, Why};
use core::ffi::CStr;
use rustix::fs::{self, Access};

/// Warns of mistakes in the settings, once. Only processes that make a segment or find no room call this, so
/// that the shell commands of the same job stay quiet.
#[inline(never)]
pub fn mistakes_in_settings() {
    static SAID: Once = Once::new();
    if SAID.first(0) {
        sys::variables()
            .filter_map(|(name, value)| Mistake::find(name, value))
            .for_each(|mistake| warning!("{mistake}"));
    }
}

/// Says why a name cannot spill: neither a `SHMSPILL_DIR` folder nor a memfd was available.
pub fn no_backing(name: InShm, obstacle: Obstacle) {
    let folder = if obstacle.spares_folders() { ". If there is a second tmpfs, put it in SHMSPILL_DIR" } else { "" };
    match obstacle {
        Obstacle::NoDescriptors => out_of_descriptors(),
        // The file may well fit, so do not warn yet. If it does not, the warning about room names the same cause.
        Obstacle::NoProc | Obstacle::Proot => debug!("{name} stays: {obstacle}"),
        _ => warning_once!("{name} stays in /dev/shm: {obstacle}{folder}"),
    }
}

pub(super) fn out_of_descriptors() {
    warning_once!("a segment cannot spill, because {}", Obstacle::NoDescriptors);
}

/// The memory behind a link could not be reached.
pub fn failed_attach(name: InShm, link: &Link, errno: Errno) {
    match (link.target(), errno) {
        (Target::Memfd { pid, .. }, Errno::TIMEDOUT) => {
            warning!(
                "cannot open {name}: its keeper does not answer. Resume process {pid} in the creator's container (kill -CONT)"
            );
        }
        (Target::Memfd { .. }, Errno::NOENT) => {
            warning!("cannot open {name}: a memfd segment needs /proc. Mount it")
        }
        (Target::File { folder, .. }, Errno::NOENT) => {
            warning!(
                "cannot open {name}: its bytes are in a {} that is not visible here. Mount that, or remove the name",
                Escaped(folder)
            );
        }
        _ => {}
    }
}

/// A name has been opened that only other containers keep alive.
pub fn cannot_keep_alive(name: InShm, obstacle: Obstacle) {
    let limit = "lasts only as long as the other containers that use it, and a segment that is made anew under that name \
                 will not be this one";
    match obstacle {
        Obstacle::System(Errno::ROFS) => {
            warning_once!("{name} {limit}. To keep it alive from here, mount /dev/shm writable")
        }
        _ => warning_once!("{name} {limit}: {obstacle}"),
    }
}

/// No name can be made in `/dev/shm`.
pub fn unusable_shm(_: InShm, errno: Errno) {
    warning_once!("segments need their names in /dev/shm ({}): mount a writable tmpfs of any size there", Why(errno));
}

/// Making a segment or a semaphore has failed with EACCES. Says so if `/dev/shm` itself is the reason.
#[inline(never)]
pub fn refused_creation(name: InShm) {
    if fs::access(shm::PATH, Access::WRITE_OK | Access::EXEC_OK) == Err(Errno::ACCESS) {
        let user = sys::user();
        warning_once!(
            "{name} cannot be made, since user {user} may not write to /dev/shm. Have root run: chmod 1777 /dev/shm"
        );
    }
}

/// `/dev/shm` takes no names, and the folder that should stand in for it cannot be made.
pub fn no_stand_in(name: InShm, folder: &CStr, errno: Errno) {
    let folder = Escaped(folder.to_bytes());
    warning_once!("{name} cannot be made, and neither can {folder} ({}). Make /dev/shm or /tmp writable", Why(errno));
}

/// The stand-in folder exists, but another user controls it.
pub fn unsafe_stand_in(name: InShm, folder: &CStr) {
    let folder = Escaped(folder.to_bytes());
    warning_once!(
        "{name} cannot be kept in {folder}, which has to be a sticky folder of root's or of this user's. \
         Remove that, and if several users need it, have root run: mkdir -m 1777 {folder}"
    );
}

/// A name cannot be made, because it is taken by a dead link that this process cannot remove.
pub fn undeletable_link(name: InShm, errno: Errno) {
    warning!("{name} is another user's dead link ({}): have them run `shmspill clean`", Why(errno));
}

/// A name cannot be made, because it is taken by a dead link and removing that needs the lock on `/dev/shm`.
pub fn dead_link_behind_lock(name: InShm) {
    warning!(
        "{name} is a dead link, and another process keeps /dev/shm locked: end or resume that one, or `rm` the name"
    );
}
