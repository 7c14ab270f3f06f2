//! How much room a file system has.

use super::name::PATH;
use crate::policy::room::Room;
use crate::{Errno, Result, sys};
use rustix::fs::{self, StatFs};

/// The room in `/dev/shm`, or EROFS if no name can be made there.
pub fn in_shm() -> Result<Room> {
    let space = fs::statfs(PATH)?;
    if sys::is_read_only(&space) { Err(Errno::ROFS) } else { Ok(of(&space)) }
}

/// Turns blocks into bytes. A file system that was mounted without a limit reports 0 blocks.
pub fn of(space: &StatFs) -> Room {
    let bytes = |blocks: u64| if space.f_blocks == 0 { u64::MAX } else { blocks.saturating_mul(space.f_bsize as u64) };
    let total = bytes(space.f_blocks);
    // A host's /dev/shm is half of the memory that it had at boot, so 7/16 leaves a margin. Under 1 GiB counts as small
    // on any machine.
    Room {
        total,
        free: bytes(space.f_bavail),
        is_host_sized: total >= 1 << 30 && total >= sys::machine_memory() / 16 * 7,
    }
}
