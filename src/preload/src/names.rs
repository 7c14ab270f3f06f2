//! `unlink`, `rename` and `link`.

use crate::convert::{check, fail, name, status, string};
use core::ffi::{c_char, c_int, c_uint};
use libc::AT_FDCWD;
use spill::Errno;
use spill::calls::names as logic;

type Path = *const c_char;

hooks! {
    fn [unlink](path: Path) -> c_int => |same, _| changing(same, |same| logic::unlink(name(AT_FDCWD, path), same));
    fn [unlinkat](at: c_int, path: Path, flags: c_int) -> c_int
        => |same, _| changing(same, |same| logic::unlink(name(at, path), same));
    fn [remove](path: Path) -> c_int => |same, _| changing(same, |same| logic::unlink(name(AT_FDCWD, path), same));
    fn [shm_unlink](given: Path) -> c_int, or shm_unlink_without_librt(given)
        => |same, _| changing(same, |same| logic::shm_unlink(string(given).unwrap_or_default(), same));

    fn [rename](from: Path, to: Path) -> c_int
        => |same, _| changing(same, |same| logic::rename(name(AT_FDCWD, from), name(AT_FDCWD, to), false, same));
    fn [renameat](from_at: c_int, from: Path, to_at: c_int, to: Path) -> c_int
        => |same, _| changing(same, |same| logic::rename(name(from_at, from), name(to_at, to), false, same));
    fn [renameat2](from_at: c_int, from: Path, to_at: c_int, to: Path, flags: c_uint) -> c_int,
        or raw!(SYS_renameat2, from_at, from, to_at, to, flags)
        => |same, _| changing(same, |same| {
            logic::rename(name(from_at, from), name(to_at, to), flags & libc::RENAME_EXCHANGE != 0, same)
        });

    fn [link](from: Path, to: Path) -> c_int
        => |same, _| changing(same, |same| logic::link(name(AT_FDCWD, from), name(AT_FDCWD, to), false, same));
    fn [linkat](from_at: c_int, from: Path, to_at: c_int, to: Path, flags: c_int) -> c_int
        => |same, _| changing(same, |same| logic::link(name(from_at, from), name(to_at, to), flags != 0, same));
}

#[inline]
fn changing(native: impl Fn() -> c_int, logic: impl FnOnce(logic::Native) -> spill::Result<()>) -> c_int {
    status(|| logic(&|| check(native()).map(drop)))
}

unsafe fn shm_unlink_without_librt(given: Path) -> c_int {
    // SAFETY: the caller passed a name.
    let path = unsafe { string(given) }.and_then(spill::calls::open::path_of_shm_open).ok_or(Errno::NOENT);
    match path.and_then(|path| rustix::fs::unlink(path.c_str())) {
        Ok(()) => 0,
        Err(errno) => fail(if errno == Errno::PERM { Errno::ACCESS } else { errno }),
    }
}
