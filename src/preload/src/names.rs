//! `unlink`, `rename` and `link`.

use crate::convert::{check, filtered, path_at, status, string};
use core::ffi::{c_char, c_int, c_uint};
use filter::path::PathAt;
use filter::{Errno, concerns};
use libc::AT_FDCWD;
use spill::calls::names as logic;

type Path = *const c_char;

hooks! {
    fn [unlink, remove](path: Path) -> c_int => |same, _| unlinking(path_at(AT_FDCWD, path), &same);
    fn [unlinkat](at: c_int, path: Path, flags: c_int) -> c_int => |same, _| unlinking(path_at(at, path), &same);
    fn [shm_unlink](given: Path) -> c_int, or status(|| logic::shm_unlink_without_librt(string(given).unwrap_or_default()))
        => |same, _| status(|| logic::shm_unlink(string(given).unwrap_or_default(), &|| check(same()).map(drop)));

    fn [rename](from: Path, to: Path) -> c_int
        => |same, _| renaming(path_at(AT_FDCWD, from), path_at(AT_FDCWD, to), false, &same);
    fn [renameat](from_at: c_int, from: Path, to_at: c_int, to: Path) -> c_int
        => |same, _| renaming(path_at(from_at, from), path_at(to_at, to), false, &same);
    fn [renameat2](from_at: c_int, from: Path, to_at: c_int, to: Path, flags: c_uint) -> c_int,
        or raw!(SYS_renameat2, from_at, from, to_at, to, flags)
        => |same, _| renaming(path_at(from_at, from), path_at(to_at, to), flags & libc::RENAME_EXCHANGE != 0, &same);

    fn [link](from: Path, to: Path) -> c_int
        => |same, _| linking(path_at(AT_FDCWD, from), path_at(AT_FDCWD, to), false, &same);
    fn [linkat](from_at: c_int, from: Path, to_at: c_int, to: Path, flags: c_int) -> c_int
        => |same, _| linking(path_at(from_at, from), path_at(to_at, to), flags != 0, &same);
}

#[inline(never)]
fn unlinking(given: PathAt, native: &dyn Fn() -> c_int) -> c_int {
    let (native, is_doubtful) = (|| check(native()).map(drop), |errno| errno == Errno::ACCESS);
    status(|| filtered(concerns::name_change(given), is_doubtful, native, |native| logic::unlink(given, native)))
}

#[inline(never)]
fn renaming(from: PathAt, to: PathAt, swaps: bool, native: &dyn Fn() -> c_int) -> c_int {
    let concerns_us = concerns::name_change(from) || concerns::name_change(to);
    let (native, is_doubtful) = (|| check(native()).map(drop), |errno| errno == Errno::ACCESS);
    status(|| filtered(concerns_us, is_doubtful, native, |native| logic::rename(from, to, swaps, native)))
}

#[inline(never)]
fn linking(from: PathAt, to: PathAt, follows: bool, native: &dyn Fn() -> c_int) -> c_int {
    let concerns_us = concerns::name_change(from) || concerns::name_change(to);
    let (native, is_doubtful) = (|| check(native()).map(drop), |errno| follows || errno == Errno::ACCESS);
    status(|| filtered(concerns_us, is_doubtful, native, |native| logic::link(from, to, follows, native)))
}
