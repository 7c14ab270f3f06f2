//! The calls that read or change a file's attributes by its path.

use crate::convert::{Returned, answer, check, filtered, path_at};
use core::ffi::{CStr, c_char, c_int, c_void};
use filter::path::PathAt;
use filter::{concerns, path_filter};
use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, gid_t, mode_t, off_t, uid_t};
use spill::calls::attributes::Effect::{self, AsksToWrite, Changes, ChangesOwner, Reads, Truncates};
use spill::calls::attributes::PathCall;

type Path = *const c_char;
type Any = *const c_void;

hooks! {
    fn [access](path: Path, mode: c_int) -> c_int
        => |_, with| following(effect_of_access(mode), path, &|path| with(path, mode));
    fn [eaccess, euidaccess](path: Path, mode: c_int) -> c_int
        => |_, with| following(effect_of_access(mode), path, &|path| with(path, mode));
    fn [faccessat](at: c_int, path: Path, mode: c_int, flags: c_int) -> c_int
        => |_, with| relative(effect_of_access(mode), at, path, flags, &|path, flags| with(at, path, mode, flags));

    fn [chmod](path: Path, mode: mode_t) -> c_int => |_, with| following(Changes, path, &|path| with(path, mode));
    fn [lchmod](path: Path, mode: mode_t) -> c_int => |same, _| on_link(Changes, path, &same, &|path| chmod(path, mode));
    fn [fchmodat](at: c_int, path: Path, mode: mode_t, flags: c_int) -> c_int
        => |_, with| relative(Changes, at, path, flags, &|path, flags| with(at, path, mode, flags));

    fn [chown](path: Path, user: uid_t, group: gid_t) -> c_int
        => |_, with| following(ChangesOwner, path, &|path| with(path, user, group));
    fn [lchown](path: Path, user: uid_t, group: gid_t) -> c_int
        => |same, _| on_link(ChangesOwner, path, &same, &|path| chown(path, user, group));
    fn [fchownat](at: c_int, path: Path, user: uid_t, group: gid_t, flags: c_int) -> c_int
        => |_, with| relative(ChangesOwner, at, path, flags, &|path, flags| with(at, path, user, group, flags));

    fn [truncate, truncate64](path: Path, len: off_t) -> c_int
        => |_, with| following(Truncates, path, &|path| with(path, len));

    fn [utime, utimes](path: Path, times: Any) -> c_int => |_, with| following(Changes, path, &|path| with(path, times));
    fn [lutimes](path: Path, times: Any) -> c_int => |same, _| on_link(Changes, path, &same, &|path| utimes(path, times));
    fn [utimensat](at: c_int, path: Path, times: Any, flags: c_int) -> c_int
        => |_, with| relative(Changes, at, path, flags, &|path, flags| with(at, path, times, flags));
    fn [futimesat](at: c_int, path: Path, times: Any) -> c_int
        => |_, with| relative(Changes, at, path, 0, &|path, _| with(at, path, times));

    fn [inotify_add_watch](watcher: c_int, path: Path, events: u32) -> c_int => |same, with| {
        let on_file = |path| with(watcher, path, events & !libc::IN_DONT_FOLLOW);
        run(Reads, path_at(AT_FDCWD, path), events & libc::IN_DONT_FOLLOW == 0, same, on_file)
    };

    fn [getxattr](path: Path, key: Any, out: Any, size: usize) -> isize
        => |same, with| run(Reads, path_at(AT_FDCWD, path), true, same, |path| with(path, key, out, size));
    fn [lgetxattr](path: Path, key: Any, out: Any, size: usize) -> isize
        => |same, _| run(Reads, path_at(AT_FDCWD, path), false, same, |path| getxattr(path, key, out, size));
    fn [listxattr](path: Path, out: Any, size: usize) -> isize
        => |_, with| following(Reads, path, &|path| with(path, out, size));
    fn [llistxattr](path: Path, out: Any, size: usize) -> isize
        => |same, _| on_link(Reads, path, &same, &|path| listxattr(path, out, size));
    fn [setxattr](path: Path, key: Any, value: Any, size: usize, flags: c_int) -> c_int
        => |_, with| following(Changes, path, &|path| with(path, key, value, size, flags));
    fn [lsetxattr](path: Path, key: Any, value: Any, size: usize, flags: c_int) -> c_int
        => |same, _| on_link(Changes, path, &same, &|path| setxattr(path, key, value, size, flags));
    fn [removexattr](path: Path, key: Any) -> c_int => |_, with| following(Changes, path, &|path| with(path, key));
    fn [lremovexattr](path: Path, key: Any) -> c_int
        => |same, _| on_link(Changes, path, &same, &|path| removexattr(path, key));
}

fn effect_of_access(mode: c_int) -> Effect {
    if mode & libc::W_OK == 0 { Reads } else { AsksToWrite }
}

/// `int` or `ssize_t`.
trait Number: Returned + Default + TryFrom<isize> + TryInto<isize> {}
impl Number for c_int {}
impl Number for isize {}

/// `ls -l` reads two attributes of each file, so those hooks call this directly. Where the processor forgets its
/// predictions at each system call, every frame between the hook and the C library takes time.
#[inline(always)]
fn run<T: Number>(
    effect: Effect,
    given: PathAt,
    follows: bool,
    native: impl Fn() -> T,
    on_file: impl Fn(Path) -> T,
) -> T {
    let widen = |result: T| check(result).map(|value| value.try_into().unwrap_or(0));
    let on_file = &|path: &CStr| widen(on_file(path.as_ptr()));
    let concerns_us = match effect {
        Reads => path_filter::may_lead_to_shm(given),
        _ => concerns::file_change(given, follows),
    };
    let engine = |native: &dyn Fn() -> _| PathCall { effect, given, follows, native, on_file }.run();
    answer(|| {
        let result = filtered(concerns_us, |errno| concerns::failure(given, errno), || widen(native()), engine);
        result.map(|value| T::try_from(value).unwrap_or_default())
    })
}

#[inline(never)]
unsafe fn following<T: Number>(effect: Effect, path: Path, next: &dyn Fn(Path) -> T) -> T {
    // SAFETY: the caller passed a path.
    run(effect, unsafe { path_at(AT_FDCWD, path) }, true, || next(path), next)
}

#[inline(never)]
unsafe fn on_link<T: Number>(effect: Effect, path: Path, native: &dyn Fn() -> T, on_file: &dyn Fn(Path) -> T) -> T {
    // SAFETY: as above.
    run(effect, unsafe { path_at(AT_FDCWD, path) }, false, native, on_file)
}

#[inline(never)]
unsafe fn relative(effect: Effect, at: c_int, path: Path, flags: c_int, next: &dyn Fn(Path, c_int) -> c_int) -> c_int {
    let on_file = |path| next(path, flags & !AT_SYMLINK_NOFOLLOW);
    // SAFETY: the caller passed a path, or null.
    run(effect, unsafe { path_at(at, path) }, flags & AT_SYMLINK_NOFOLLOW == 0, || next(path, flags), on_file)
}
