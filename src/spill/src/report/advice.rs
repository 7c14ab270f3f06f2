//! The line on stderr that goes with a failure: its cause and its remedy.

use crate::Errno;
use crate::format::Target;
use crate::moving::Refusal;
use crate::policy::families::CreatedBy;
use crate::policy::placement::{self, Stay};
use crate::policy::remedy::{Made, Remedy};
use crate::policy::settings::Mistake;
use crate::process::log::{Once, warning, warning_once};
use crate::process::settings;
use crate::shm::descriptors::Facts;
use crate::shm::{self, InShm, KernelPath, Link, ShmFile, room};
use crate::sys::text::{Escaped, Size, Why};
use crate::sys::{self, Memory};
use core::ffi::CStr;
use core::fmt::Display;
use rustix::fd::AsFd;
use rustix::fs;

/// Warns of mistakes in the settings, once. Only processes that make a segment or find no room call this, so
/// that the shell commands of the same job stay quiet.
#[inline(never)]
pub fn mistakes_in_settings() {
    static SAID: Once = Once::new();
    if SAID.first(0) {
        sys::for_each_variable(|name, value| Mistake::find(name, value).into_iter().for_each(|it| warning!("{it}")));
    }
}

/// A file that is being saved has filled `/dev/shm`.
#[inline(never)]
pub fn full(file: &ShmFile) {
    mistakes_in_settings();
    with_remedy(file, &|name, remedy| match remedy {
        Ok(remedy) => warning_once!(
            "/dev/shm is full, and {name} is an ordinary file, which spills only if it is listed. \
             Remove it, preload the whole container, and set {remedy}"
        ),
        Err(why) => stays(name, why),
    });
}

/// The same for a `SHMSPILL_DIR` folder.
pub fn folder_is_full(_: &ShmFile) {
    warning_once!(
        "the SHMSPILL_DIR folder has no room for a file that is being written. Enlarge it, or unset SHMSPILL_DIR"
    );
}

/// A file does not fit where it is, and could not move.
#[inline(never)]
pub fn could_not_move(file: &ShmFile, size: u64, refusal: Refusal) {
    mistakes_in_settings();
    if !file.is_native() {
        return could_not_grow(size, refusal);
    }
    let settings = settings::get();
    let lacks_proc = !sys::has_proc() && settings.folders.items().next().is_none();
    let no_memfd =
        if let Refusal::NoBacking(errno) = refusal { Some(errno) } else { lacks_proc.then_some(Errno::NOENT) };
    with_remedy(file, &|name, remedy| match (refusal, no_memfd, remedy) {
        (.., Err(why)) | (Refusal::Stays(why), ..) => stays(name, why),
        (Refusal::NoMemory | Refusal::NoDescriptors, ..) => could_not_grow(size, refusal),
        (_, Some(Errno::CHILD), _) => has_yet_to_fork(name),
        (_, Some(errno), Ok(remedy)) => warning_once!(
            "/dev/shm has no room for {name} ({}): memfd needs /proc, memfd_create and a keeper process ({}). \
             Allow those, or enlarge /dev/shm. If there is a second tmpfs, put it in SHMSPILL_DIR and set {remedy}",
            Size(size),
            Why(errno)
        ),
        // Had its creator had these settings, it would have spilled as it was made.
        _ if settings.spills_everything() && !file.facts.contains(Facts::LISTED) => warning_once!(
            "/dev/shm has no room for {name} ({}), which cannot move because {refusal}. \
             Remove it, and give the process that makes it the same LD_PRELOAD and SHMSPILL_NAMES",
            Size(size)
        ),
        (.., Ok(remedy)) => {
            warning_once!(
                "/dev/shm has no room for {name} ({}), which cannot move because {refusal}. \
                 Preload the whole container, and set {remedy}",
                Size(size)
            )
        }
    });
}

/// Is given a file's name, and the setting that would make it spill, or the reason that it may not.
type Say<'a> = &'a dyn Fn(&dyn Display, Result<Remedy, Stay>);

fn with_remedy(file: &ShmFile, say: Say) {
    let (settings, Ok(room)) = (settings::get(), room::in_shm()) else { return };
    let remedy = |inner_path: &[u8], made: Made| {
        let by_shm_open = file.facts.contains(Facts::BY_SHM_OPEN);
        let created_by = if by_shm_open { CreatedBy::ShmOpen } else { CreatedBy::OpenOneWay };
        match placement::listing(settings, inner_path, created_by, true) {
            Err(why) if why != Stay::Unlisted => Err(why),
            listing if listing.is_ok() || file.facts.contains(Facts::LISTED) => {
                Ok(Remedy::new(settings, Made::Listed, room))
            }
            _ => Ok(Remedy::new(settings, if by_shm_open { Made::AsSegment } else { made }, room)),
        }
    };
    let path = KernelPath::read(file.fd.as_fd(), &file.stat);
    let Some(name) = path.as_ref().and_then(|path| path.locate(&file.stat)) else {
        return say(&"a file", remedy(b"", Made::Nameless));
    };
    let remedy = name.with_inner_path(|path| {
        let first = path.split(|&byte| byte == b'/').next().unwrap_or_default();
        let is_private =
            sys::with_path(&[shm::PREFIX, first], |first| fs::lstat(first)).is_ok_and(|it| it.st_mode & 0o77 == 0);
        let is_nameless = file.stat.st_nlink == 0 && name.split().1.starts_with(b"#");
        let is_private = is_private || file.stat.st_nlink == 0;
        let made = if is_nameless { Made::Nameless } else { Made::AtPath { path, is_private } };
        remedy(path, made)
    });
    say(&name, remedy);
}

fn stays(name: &dyn Display, why: Stay) {
    if why == Stay::Excluded {
        warning_once!("/dev/shm has no room for {name}. To let it spill, drop its exclusion from SHMSPILL_NAMES");
    }
}

/// A spilled segment could not get its size.
#[inline(never)]
fn could_not_grow(size: u64, refusal: Refusal) {
    let size = Size(size);
    match refusal {
        Refusal::NoMemory => {
            let memory = Memory::read();
            let available = Size(memory.map_or(0, |memory| memory.available));
            let limit = Size(memory.map_or(0, |memory| memory.limit.unwrap_or(memory.total)));
            warning!(
                "no memory for a segment of {size}: {available} is left of {limit}. Raise the container's memory limit"
            );
        }
        Refusal::NoDescriptors => out_of_descriptors(),
        _ => warning!(
            "the SHMSPILL_DIR folder has no room for a segment of {size}, which cannot move because {refusal}. \
             Enlarge the folder, or unset SHMSPILL_DIR"
        ),
    }
}

/// Neither a folder nor a memfd could be had.
pub fn no_backing(name: InShm, errno: Errno) {
    match errno {
        Errno::MFILE | Errno::NFILE => out_of_descriptors(),
        Errno::CHILD => has_yet_to_fork(&name),
        _ => warning_once!(
            "{name} stays in /dev/shm: memfd needs /proc, memfd_create and a keeper process ({}). \
             Allow those, or enlarge /dev/shm. If there is a second tmpfs, put it in SHMSPILL_DIR",
            Why(errno)
        ),
    }
}

fn has_yet_to_fork(name: &dyn Display) {
    warning_once!(
        "{name} stays in /dev/shm: this process has a new pid namespace and has not forked yet, so it cannot \
         start a keeper process. Fork first"
    );
}

fn out_of_descriptors() {
    warning_once!("a segment cannot spill, because the process has too many open files. Raise the limit (ulimit -n)");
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

/// No name can be made in `/dev/shm`.
pub fn unusable_shm(_: InShm, errno: Errno) {
    warning_once!("segments need their names in /dev/shm ({}): mount a writable tmpfs of any size there", Why(errno));
}

/// `/dev/shm` takes no names, and the folder that should stand in for it cannot be made.
pub fn no_stand_in(name: InShm, folder: &CStr, errno: Errno) {
    let folder = Escaped(folder.to_bytes());
    warning_once!("{name} cannot be made, and neither can {folder} ({}). Make /dev/shm or /tmp writable", Why(errno));
}

/// That folder is there, and somebody else controls it.
pub fn unsafe_stand_in(name: InShm, folder: &CStr) {
    let folder = Escaped(folder.to_bytes());
    warning_once!(
        "{name} cannot be kept in {folder}, which has to be a sticky folder of root's or of this user's. \
         Remove that, and if several users need it, have root run: mkdir -m 1777 {folder}"
    );
}

/// A name cannot be made, because a dead link that we may not remove has it.
pub fn undeletable_link(name: InShm, errno: Errno) {
    match errno {
        Errno::TIMEDOUT => warning!(
            "{name} is a dead link, and another process keeps /dev/shm locked: end or resume that one, or `rm` the name"
        ),
        _ => warning!("{name} is another user's dead link ({}): have them run `shmspill clean`", Why(errno)),
    }
}
