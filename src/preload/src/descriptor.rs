//! The calls that copy, close, lock, send or change a descriptor.
//!
//! `fcntl` and `ioctl` are variadic in C. On both supported processors their last argument arrives
//! as a fixed one would.

use crate::convert::{answer, check, fd, gated, path_at};
use core::ffi::{c_char, c_int, c_uint, c_ulong, c_void};
use core::ops::RangeInclusive;
use filter::fork_tracking::ALL_DESCRIPTORS;
use filter::{concerns, has_records};
use libc::{aiocb, gid_t, mmsghdr, mode_t, msghdr, off_t, uid_t};
use rustix::process::{Resource, getrlimit};
use spill::calls::attributes::Effect::{self, Changes, ChangesOwner};
use spill::calls::attributes::change_open_file;
use spill::calls::{Descriptor, descriptor as logic};

/// The requests that `chattr` makes.
const FS_IOC_SETFLAGS: u32 = 0x4008_6602;
const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;

hooks! {
    fn [close](file: c_int) -> c_int => |same, _| if has_records() { logic::close(fd(file), same) } else { same() };
    fn [close_range](first: c_uint, last: c_uint, flags: c_uint) -> c_int,
        or raw!(SYS_close_range, first, last, flags)
        => |same, _| closing_range(first..=last, flags & !libc::CLOSE_RANGE_UNSHARE == 0, same);
    fn [closefrom](first: c_int) -> (), or close_without_libc(first.max(0))
        => |same, _| closing_range(first.max(0) as u32..=u32::MAX, true, same);

    fn [dup](file: c_int) -> c_int => |same, _| duplicate(file, None, &same);
    fn [dup2](file: c_int, onto: c_int) -> c_int => |same, _| duplicate(file, Some(onto), &same);
    fn [dup3](file: c_int, onto: c_int, flags: c_int) -> c_int => |same, _| duplicate(file, Some(onto), &same);
    fn [fcntl, fcntl64](file: c_int, command: c_int, argument: usize) -> c_int => |same, _| match command {
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => duplicate(file, None, &same),
            libc::F_SETLK | libc::F_SETLKW | libc::F_OFD_SETLK | libc::F_OFD_SETLKW => locking(file, &same),
            _ => gated(file, same),
        };
    fn [ioctl](file: c_int, request: c_ulong, argument: usize) -> c_int => |same, _| match request as u32 {
            FS_IOC_SETFLAGS | FS_IOC_FSSETXATTR => changing(Changes, file, &same),
            _ => gated(file, same),
        };

    fn [flock](file: c_int, how: c_int) -> c_int => |same, _| locking(file, &same);
    fn [lockf, lockf64](file: c_int, how: c_int, len: off_t) -> c_int => |same, _| locking(file, &same);

    fn [fchmod](file: c_int, mode: mode_t) -> c_int => |same, _| changing(Changes, file, &same);
    fn [fchown](file: c_int, user: uid_t, group: gid_t) -> c_int => |same, _| changing(ChangesOwner, file, &same);
    fn [futimens, futimes](file: c_int, times: *const c_void) -> c_int => |same, _| changing(Changes, file, &same);
    fn [fsetxattr](file: c_int, key: *const c_char, value: *const c_void, size: usize, flags: c_int) -> c_int
        => |same, _| changing(Changes, file, &same);
    fn [fremovexattr](file: c_int, key: *const c_char) -> c_int => |same, _| changing(Changes, file, &same);

    fn [sendmsg](socket: c_int, message: *const msghdr, flags: c_int) -> isize => |same, _| {
            note_sending(message);
            same()
        };
    fn [sendmmsg](socket: c_int, messages: *const mmsghdr, count: c_uint, flags: c_int) -> c_int => |same, _| {
            let count = if messages.is_null() { 0 } else { count.min(libc::UIO_MAXIOV as u32) };
            (0..count as usize).for_each(|at| note_sending(&raw const (*messages.add(at)).msg_hdr));
            same()
        };

    // glibc's own threads do the work.
    fn [aio_read, aio_read64, aio_write, aio_write64](request: *const aiocb) -> c_int => |same, _| {
            note_request(request);
            same()
        };
    fn [lio_listio, lio_listio64](mode: c_int, requests: *const *const aiocb, count: c_int, event: usize) -> c_int
        => |same, _| {
            (0..count.max(0) as usize).for_each(|at| note_request(*requests.add(at)));
            same()
        };
}

/// A plugin that expects `closefrom` from its own library gets this hook instead, so it has to work on any kernel.
unsafe fn close_without_libc(first: c_int) {
    let end = getrlimit(Resource::Nofile).maximum.map_or(c_int::MAX, |limit| limit as c_int);
    // SAFETY: the caller has given these descriptors up.
    unsafe {
        let result: c_int = raw!(SYS_close_range, first, u32::MAX, 0);
        (first..end).take_while(|_| result != 0).for_each(|number| _ = close(number));
    }
}

/// `closes` is false if the call only sets flags.
fn closing_range<T>(numbers: RangeInclusive<u32>, closes: bool, native: impl FnOnce() -> T) -> T {
    ALL_DESCRIPTORS.pass(|| {
        if closes && has_records() {
            logic::forget_range(numbers);
        }
        native()
    })
}

/// To be called before glibc gets a descriptor to use on its own, past the hooks.
pub unsafe fn note_use_by_libc(file: c_int) {
    if has_records() {
        // SAFETY: the caller passed a descriptor.
        logic::note_use_by_libc(unsafe { fd(file) });
    }
}

#[inline(never)]
unsafe fn duplicate(file: c_int, onto: Option<c_int>, native: &dyn Fn() -> c_int) -> c_int {
    if !has_records() {
        return native();
    }
    // SAFETY: all three are the program's.
    let descriptor = |number| unsafe { fd(number) };
    logic::duplicate(descriptor(file), onto.map(descriptor), || check(native()).map(descriptor))
        .map_or(-1, Descriptor::number)
}

#[inline(never)]
unsafe fn changing(effect: Effect, file: c_int, native: &dyn Fn() -> c_int) -> c_int {
    // SAFETY: the caller passed a descriptor.
    let (given, file) = unsafe { (path_at(file, core::ptr::null()), fd(file)) };
    let concerns_us = concerns::file_change(given, true);
    if concerns_us { answer(|| change_open_file(effect, file, || check(native()))) } else { native() }
}

#[inline(never)]
unsafe fn locking(file: c_int, native: &dyn Fn() -> c_int) -> c_int {
    // SAFETY: the caller passed a descriptor.
    if has_records() { logic::lock(unsafe { fd(file) }, || check(native())).unwrap_or(-1) } else { native() }
}

unsafe fn note_request(request: *const aiocb) {
    // SAFETY: the caller passed a request, or null.
    unsafe { request.as_ref().inspect(|request| note_use_by_libc(request.aio_fildes)) };
}

unsafe fn note_sending(message: *const msghdr) {
    // SAFETY: the caller passed a message, or null.
    unsafe {
        let Some(message) = message.as_ref().filter(|it| has_records() && !it.msg_control.is_null()) else {
            return;
        };
        spill::sys::descriptors_in(message, logic::note_sending);
    }
}
