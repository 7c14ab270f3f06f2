//! Whether a descriptor of a spilled file came through a read-only mount of `/dev/shm`.
//!
//! The kernel refuses to change a file through such a descriptor. A spilled file is on another mount, which is
//! writable, so the library has to refuse instead.

use super::descriptors::{self, Facts};
use super::{name, open_file};
use crate::format::Usage;
use crate::sys::text::{Text, text};
use crate::sys::{self, Descriptor};
use rustix::fd::AsFd;
use rustix::fs;

/// Whether a change through this descriptor has to fail with EROFS.
///
/// A descriptor has no record if it was inherited or received, or if the kernel followed our link for a path that did
/// not mention `/dev/shm`. Nothing then shows which mount it came through. If it cannot be written, and this process
/// has a read-only mount that it could have come through, the change is refused: to allow it could destroy a
/// producer's data.
#[inline(never)]
pub fn forbids_change(fd: Descriptor) -> bool {
    match descriptors::get(fd).filter(|record| fs::fstat(fd).is_ok_and(|file| record.is_of(&file))) {
        Some(record) => record.facts().contains(Facts::READ_ONLY_MOUNT),
        None => !sys::is_writable(fd) && may_have_been_named(fd) && has_read_only_mount(),
    }
}

fn may_have_been_named(fd: Descriptor) -> bool {
    open_file::spilled(fd.as_fd()).is_some_and(|spilled| !spilled.usage().contains(Usage::NEVER_NAMED))
}

/// Whether the file system of `/dev/shm` is mounted read-only anywhere, other than underneath a writable mount.
#[inline(never)]
fn has_read_only_mount() -> bool {
    let Ok(shm) = name::stat() else { return false };
    let shm: Text<24> = text!("{}:{}", fs::major(shm.st_dev), fs::minor(shm.st_dev));
    let mut is_found = false;
    let _ = sys::lines(c"/proc/thread-self/mountinfo", &mut |line| {
        // A line has two ids, the device, the root, the mount point and the options.
        let mut fields = line.split(|&byte| byte == b' ');
        if let (Some(device), Some(mount_point), Some(options)) = (fields.nth(2), fields.nth(1), fields.next()) {
            let is_covered =
                || sys::with_path(&[mount_point], |path| fs::statfs(path)).is_ok_and(|top| !sys::is_read_only(&top));
            is_found |= device == shm.bytes() && options.starts_with(b"ro") && !is_covered();
        }
    });
    is_found
}
