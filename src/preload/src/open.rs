//! `open`, `shm_open` and `mkstemp`, and `chdir`, which changes what their relative paths mean.
//!
//! `open` is variadic in C. On both supported processors its mode arrives as a fixed argument would.

use crate::convert::{answer, borrowed, check, fail, fd, on_folder, opened, path_at, string};
use core::ffi::{c_char, c_int};
use filter::Errno;
use filter::fork_tracking::SequenceNumber;
use filter::{concerns, path_filter};
use libc::{AT_FDCWD, O_CLOEXEC, O_CREAT, O_NOFOLLOW, O_TRUNC, O_WRONLY, mode_t};
use rustix::fd::{AsFd, IntoRawFd};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use spill::calls::{
    Descriptor, open as logic,
    openat2::{How, openat2 as open_restricted},
    temporary,
};

const CREAT: c_int = O_CREAT | O_WRONLY | O_TRUNC;

hooks! {
    fn [open, open64](path: *const c_char, flags: c_int, mode: mode_t) -> c_int
        => |_, with| open_at(AT_FDCWD, path, flags, mode, &|flags| with(path, flags, mode));
    fn [openat, openat64](at: c_int, path: *const c_char, flags: c_int, mode: mode_t) -> c_int
        => |_, with| open_at(at, path, flags, mode, &|flags| with(at, path, flags, mode));
    // _FORTIFY_SOURCE's spellings, whose job is to abort on O_CREAT.
    fn [__open_2, __open64_2](path: *const c_char, flags: c_int) -> c_int,
        or raw!(SYS_openat, AT_FDCWD, path, flags, 0)
        => |_, with| open_at(AT_FDCWD, path, flags & !O_CREAT, 0, &|tried| with(path, tried | flags));
    fn [__openat_2, __openat64_2](at: c_int, path: *const c_char, flags: c_int) -> c_int,
        or raw!(SYS_openat, at, path, flags, 0)
        => |_, with| open_at(at, path, flags & !O_CREAT, 0, &|tried| with(at, path, tried | flags));
    fn [creat, creat64](path: *const c_char, mode: mode_t) -> c_int
        => |same, _| open_at(AT_FDCWD, path, CREAT, mode, &|flags| {
            if flags == CREAT { same() } else { open_plainly(path, flags, mode) }
        });
    // From glibc 2.43 on. Before that, a function of this name may be another library's.
    fn [openat2](at: c_int, path: *const c_char, how: *const How, size: usize) -> c_int,
        or raw!(SYS_openat2, at, path, how, size)
        => |same, with| match how.as_ref().filter(|how| size == size_of::<How>() && how.is_valid()) {
            Some(&how) => answer(|| {
                let native = |flags: OFlags| opened(with(at, path, &How { flags: flags.bits().into(), ..how }, size));
                let (flags, resolve) = (flags_of(how.flags as c_int), ResolveFlags::from_bits_retain(how.resolve));
                open_restricted(path_at(at, path), flags, mode_of(how.mode as mode_t), resolve, &native)
                    .map(Descriptor::number)
            }),
            None => same(),
        };

    fn [shm_open](given: *const c_char, flags: c_int, mode: mode_t) -> c_int,
        or shm_open_without_librt(given, flags, mode)
        => |_, with| answer(|| {
            let native = |flags: OFlags| opened(with(given, flags.bits() as c_int, mode));
            let given = string(given).unwrap_or_default();
            logic::shm_open(given, flags_of(flags), mode_of(mode), &native).map(Descriptor::number)
        });

    fn [mkstemp, mkstemp64](template: *mut c_char) -> c_int => |_, with| make_temporary(template, 0, 0, &with);
    fn [mkostemp, mkostemp64](template: *mut c_char, flags: c_int) -> c_int
        => |_, with| make_temporary(template, 0, flags, &|template| with(template, flags));
    fn [mkstemps, mkstemps64](template: *mut c_char, suffix: c_int) -> c_int
        => |_, with| make_temporary(template, suffix, 0, &|template| with(template, suffix));
    fn [mkostemps, mkostemps64](template: *mut c_char, suffix: c_int, flags: c_int) -> c_int
        => |_, with| make_temporary(template, suffix, flags, &|template| with(template, suffix, flags));

    fn [chdir](path: *const c_char) -> c_int
        => |same, _| on_folder(AT_FDCWD, path, || changing_directory(same));
    fn [fchdir](folder: c_int) -> c_int => |same, _| changing_directory(same);
}

fn changing_directory(native: impl FnOnce() -> c_int) -> c_int {
    let result = native();
    path_filter::note_new_directory();
    result
}

fn flags_of(flags: c_int) -> OFlags {
    OFlags::from_bits_retain(flags as u32)
}

fn mode_of(mode: mode_t) -> Mode {
    Mode::from_bits_retain(mode & 0o7777)
}

/// The next `open`, for hooks whose own function takes no flags.
pub unsafe fn open_plainly(path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
    // SAFETY: that is its signature, and the caller passed a path.
    unsafe { call_next!(open(path: *const c_char, flags: c_int, mode: mode_t) -> c_int) }
}

#[inline(never)]
unsafe fn open_at(at: c_int, path: *const c_char, flags: c_int, mode: mode_t, next: &dyn Fn(c_int) -> c_int) -> c_int {
    // SAFETY: the caller passed a path, and `next` opens it.
    answer(|| unsafe {
        let native = |flags: OFlags| opened(next(flags.bits() as c_int));
        let (given, flags, mode) = (path_at(at, path), flags_of(flags), mode_of(mode));
        if concerns::open(given, flags) {
            return logic::open(given, flags, mode, &native).map(Descriptor::number);
        }
        let (began, result) = (SequenceNumber::now(), native(flags));
        match result
            .as_ref()
            .map_or_else(|&errno| concerns::failure(given, errno), |fd| concerns::opened(given, flags, fd.as_fd()))
        {
            true => logic::after_native((given, flags, mode), &native, result, began).map(Descriptor::number),
            false => result.map(IntoRawFd::into_raw_fd),
        }
    })
}

#[inline(never)]
unsafe fn make_temporary(
    template: *mut c_char,
    suffix: c_int,
    flags: c_int,
    next: &dyn Fn(*mut c_char) -> c_int,
) -> c_int {
    // SAFETY: the caller passed a writable C string, and `next` returns a descriptor for the program.
    unsafe {
        let (Some(given), Ok(suffix)) = (string(template), usize::try_from(suffix)) else { return next(template) };
        if !concerns::open(path_at(AT_FDCWD, template), OFlags::CREATE | OFlags::EXCL) {
            let (began, file) = (SequenceNumber::now(), next(template));
            if file >= 0 && concerns::is_on_shm_device(borrowed(file), c"") {
                temporary::after_native(path_at(AT_FDCWD, template), fd(file), began);
            }
            return file;
        }
        let template = core::slice::from_raw_parts_mut(template.cast(), given.count_bytes() + 1);
        let native = |template: &mut [u8]| check(next(template.as_mut_ptr().cast())).map(|number| fd(number));
        answer(|| temporary::mkstemp(template, suffix, flags_of(flags), &native).map(Descriptor::number))
    }
}

/// Before glibc 2.34, `shm_open` is in librt, which the program may not have loaded.
unsafe fn shm_open_without_librt(given: *const c_char, flags: c_int, mode: mode_t) -> c_int {
    // SAFETY: the caller passed a name.
    unsafe {
        let Some(path) = string(given).and_then(logic::path_of_shm_open) else { return fail(Errno::INVAL) };
        match check(open_plainly(path.c_str().as_ptr(), flags | O_NOFOLLOW | O_CLOEXEC, mode)) {
            Err(Errno::ISDIR) => fail(Errno::INVAL),
            result => result.unwrap_or(-1),
        }
    }
}
