//! `statfs` and `statvfs`. The memory that segments can spill to counts as free space only for callers whose files will
//! spill.

use super::links;
use crate::Errno;
use crate::policy::families::CreatedBy;
use crate::policy::placement;
use crate::policy::settings::Switch;
pub use crate::policy::statfs_callers::Call;
use crate::policy::statfs_callers::MappedCode;
use crate::process::settings;
use crate::shm::{self, Link, PathAt, room};
use crate::sys::{self, Descriptor, Memory};
use core::ffi::CStr;
use rustix::fd::AsFd;
use rustix::fs;

/// A file system's figures, in blocks.
#[derive(Clone, Copy)]
pub struct Space {
    /// The bytes in a block.
    pub block: u64,
    /// The size.
    pub total: u64,
    /// What is left.
    pub free: u64,
}

/// What the program asked about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// A path.
    Path(&'a CStr),
    /// An open file.
    Descriptor(Descriptor),
}

/// For `statvfs` of a `/dev/shm` that is read-only or missing: the path to describe instead, as having no room. Python
/// puts shared arrays in `/dev/shm` unless that is too full, and does not expect the call to fail.
#[inline]
pub fn in_place_of_unusable() -> Option<&'static CStr> {
    match (!sys::is_inert()).then(room::in_shm)? {
        Err(Errno::ROFS) => Some(shm::PATH),
        Err(Errno::NOENT) => Some(c"/"),
        _ => None,
    }
}

/// For a call that has failed with `errno`: the path to ask about instead, if the kernel could not follow one of our
/// links. It fails if the path goes on past that link.
#[inline]
pub fn in_place_of_link(path: &CStr, errno: Errno) -> Result<&'static CStr, Errno> {
    let given = PathAt::new(path);
    if filter::concerns::failure(given, errno) && links::leads_to_spilled_name(given) {
        return Ok(shm::PATH);
    }
    Err(links::true_error(given, errno))
}

/// The figures to report instead of `real`, if any. `caller` is the address that the call returns to.
#[inline(never)]
pub fn enlarge(subject: Subject, real: Space, call: Call, caller: usize) -> Option<Space> {
    let available = || Memory::read()?.available.checked_div(real.block);
    // A memfd's file system says that it has no blocks at all, or on gVisor that it has 8 EiB.
    if real.total == 0 || real.total.saturating_mul(real.block) >= 1 << 62 {
        let is_spilled = match subject {
            Subject::Path(path) => Link::locate(PathAt::new(path)).is_some(),
            Subject::Descriptor(fd) => shm::spilled(fd.as_fd()).is_some(),
        };
        return is_spilled.then(available)?.map(|free| Space { total: free, free, ..real });
    }
    if !is_in_shm(subject) || !reports_extra_room(call, caller) {
        return None;
    }
    let free = available().filter(|&free| free > real.free)?;
    Some(Space { total: real.total.saturating_sub(real.free) + free, free, ..real })
}

#[inline(never)]
fn is_in_shm(subject: Subject) -> bool {
    match subject {
        Subject::Path(path) => {
            let is_near = fs::stat(path).is_ok_and(|file| shm::stat().is_ok_and(|shm| shm.st_dev == file.st_dev));
            is_near && (shm::is_shm_folder(path) || shm::locate(PathAt::new(path)).is_some())
        }
        Subject::Descriptor(fd) => {
            shm::locate_folder(fd.as_fd()).is_some() || shm::identify_file(fd).is_some_and(|file| file.is_in_dev_shm())
        }
    }
}

#[inline(never)]
fn reports_extra_room(call: Call, caller: usize) -> bool {
    let settings = settings::get();
    let would_vllm_stay = || {
        let matched = placement::match_name(settings, b"vllm_offload_0.mmap", CreatedBy::OpenReadWrite, true);
        room::in_shm()
            .is_ok_and(|room| matched.and_then(|matched| placement::at_creation(settings, matched, room)).is_err())
    };
    match settings.report_free {
        _ if settings.mode == Switch::Off => false,
        Switch::Off => false,
        Switch::On => true,
        Switch::Auto => {
            settings.spills_everything()
                || mapped_code(caller).is_known_caller(call, || sys::python::has_imported(c"vllm"), would_vllm_stay())
        }
    }
}

/// The code that this process has mapped. It is read from `/proc`, since the loader's own list is behind a lock that a
/// forked child may never get.
fn mapped_code(caller: usize) -> MappedCode {
    let mut mapped_code = MappedCode::default();
    let _ = sys::mapped_code(&mut |range, path| mapped_code.add(path, range.contains(&caller)));
    mapped_code
}
