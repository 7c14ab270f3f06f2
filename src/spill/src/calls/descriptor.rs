//! The calls that copy, close, lock or give away a descriptor. They keep its record (`shm/descriptors.rs`) up to date.

use crate::Result;
use crate::shm::descriptors::{self, Facts};
use crate::sys::Descriptor;
use core::ops::RangeInclusive;
use filter::fork_tracking::ALL_DESCRIPTORS;

/// `close`, and any other call that closes a descriptor.
#[inline]
pub fn close<T>(fd: Descriptor, native: impl FnOnce() -> T) -> T {
    match descriptors::get(fd) {
        None => native(),
        // The record goes first, since another thread may get the number as soon as it is free.
        Some(record) => record.gate.pass(|| {
            descriptors::forget(fd);
            native()
        }),
    }
}

/// To be called before `close_range` or `closefrom` closes these numbers.
pub fn forget_range(numbers: RangeInclusive<u32>) {
    if descriptors::is_own_process() {
        let closed = descriptors::select(|_| true).filter(|(fd, _)| numbers.contains(&(fd.number() as u32)));
        closed.for_each(|(fd, _)| descriptors::forget(fd));
    }
}

/// `dup`, and with `onto`, `dup2` and `dup3`.
#[inline]
pub fn duplicate(
    fd: Descriptor,
    onto: Option<Descriptor>,
    native: impl FnOnce() -> Result<Descriptor>,
) -> Result<Descriptor> {
    if descriptors::get(fd).or_else(|| descriptors::get(onto?)).is_none() || onto == Some(fd) {
        return native();
    }
    // Passing this gate ensures that a file gets no new descriptor while another thread moves it.
    ALL_DESCRIPTORS.pass(|| {
        // If the number was open, a stdio stream may be using it, and will now use the copy.
        let was_open = onto.is_some_and(|onto| rustix::io::fcntl_getfd(onto).is_ok());
        native().inspect(|&copy| match descriptors::get(fd) {
            Some(record) => record.copy_to(copy, if was_open { Facts::USED_BY_LIBC } else { Facts::empty() }),
            None => descriptors::forget(copy),
        })
    })
}

/// `flock`, `lockf`, and `fcntl` with a command that sets a lock.
#[inline(never)]
pub fn lock<T>(fd: Descriptor, native: impl Fn() -> Result<T>) -> Result<T> {
    if descriptors::get(fd).is_some() { descriptors::pass_lock_call(fd, native) } else { native() }
}

/// To be called before a descriptor is sent over a socket.
pub fn note_sending(fd: Descriptor) {
    note(fd, Facts::SENT);
}

/// To be called before glibc gets a descriptor to use on its own: `fdopen`, `dprintf`, `aio_write`.
#[inline(never)]
pub fn note_use_by_libc(fd: Descriptor) {
    note(fd, Facts::USED_BY_LIBC);
}

#[inline]
fn note(fd: Descriptor, fact: Facts) {
    descriptors::get(fd).inspect(|record| record.gate.pass(|| record.add(fact)));
}
