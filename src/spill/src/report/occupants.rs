//! Finding out whether known programs' segments are what has filled `/dev/shm`.

use crate::format::without_deleted;
use crate::policy::families;
use crate::policy::room::Room;
use crate::sys::text::{Text, number, text};
use crate::{shm, sys};
use rustix::fs::{CWD, FileType};

/// How many levels of subfolders are searched for other files.
const LEVELS: u32 = 8;

/// The bytes that such segments take, or 0 if no process is seen to use one.
///
/// NCCL and PyTorch remove their names at once, so their segments cannot be counted directly. The figure is all the
/// space in use, less the files that have other names.
#[inline(never)]
pub fn taken_by_known_segments(room: Room) -> u64 {
    let mut taken = room.used();
    shm::any_in_shm(LEVELS, &mut |entry, kind| {
        if kind == FileType::RegularFile && (entry.depth() > 0 || !families::has_name(entry.split().1)) {
            taken = taken.saturating_sub(entry.lstat().map_or(0, |file| sys::allocated(&file)));
        }
        taken == 0
    });
    if taken > 0 && is_any_mapped() { taken } else { 0 }
}

fn is_any_mapped() -> bool {
    let maps_one = |pid: u32| {
        let (maps, mut is_found): (Text<32>, _) = (text!("/proc/{pid}/maps"), false);
        let _ = sys::lines(maps.c_str(), &mut |line| {
            let path = &line[line.iter().position(|&byte| byte == b'/').unwrap_or(0)..];
            is_found |= path.strip_prefix(shm::PREFIX).is_some_and(|name| families::has_name(without_deleted(name)));
        });
        is_found
    };
    sys::any_entry(CWD, c"/proc", &mut |_, entry, _| number(entry.to_bytes(), 10).is_some_and(maps_one)) == Ok(true)
}
