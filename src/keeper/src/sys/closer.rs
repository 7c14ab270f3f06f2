//! A thread for the keeper's slow closes: freeing gigabytes takes a good part of a second.
//!
//! It is a bare clone, since `pthread_create` would make every host program load libpthread on old
//! glibc. It has no thread-local storage, and makes only direct system calls.

use core::ffi::{c_int, c_void};
use rustix::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use rustix::pipe::{PipeFlags, pipe_with};
use spill::Result;
use spill::sys::Mapping;

const STACK: usize = 64 << 10;

/// The pipe that feeds descriptor numbers to the thread.
pub struct Closer(OwnedFd);

impl Closer {
    /// Starts the thread, which never ends.
    pub fn start() -> Result<Self> {
        use libc::{CLONE_FILES, CLONE_FS, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD, CLONE_VM};
        let (queue, feed) = pipe_with(PipeFlags::CLOEXEC)?;
        let stack = Mapping::scratch(STACK)?;
        let flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
        let number = core::ptr::without_provenance_mut(queue.as_raw_fd() as usize);
        // SAFETY: the thread gets the stack and the queue for good.
        unsafe { spill::sys::clone(flags, stack.at(STACK), run, number) }?;
        core::mem::forget((stack, queue));
        Ok(Self(feed))
    }

    /// Hands `fd` to the thread, or closes it here if that fails.
    pub fn close(&self, fd: OwnedFd) {
        if rustix::io::write(&self.0, &fd.as_raw_fd().to_ne_bytes()).is_ok() {
            let _ = fd.into_raw_fd();
        }
    }
}

extern "C" fn run(queue: *mut c_void) -> c_int {
    // SAFETY: `start` left it open for this thread.
    let queue = unsafe { BorrowedFd::borrow_raw(queue.addr() as c_int) };
    let mut number = [0; 4];
    while rustix::io::retry_on_intr(|| rustix::io::read(queue, &mut number)) == Ok(4) {
        // SAFETY: `close` gave it up.
        unsafe { rustix::io::close(c_int::from_ne_bytes(number)) };
    }
    0
}
