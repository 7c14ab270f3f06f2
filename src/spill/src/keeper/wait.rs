//! Waiting for a keeper.

use super::NoAnswer;
use crate::{Errno, Result, sys};
use core::time::Duration;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::BorrowedFd;

/// Waits until `fd` can be read.
///
/// Time is counted in slices, so that a container that was paused as a whole does not give up on waking.
pub(super) fn wait_readable(fd: BorrowedFd, timeout: Duration) -> Result<(), NoAnswer> {
    let slice = Duration::from_millis(100);
    let mut waited = Duration::ZERO;
    while waited < timeout {
        let start = sys::now();
        match poll(&mut [PollFd::from_borrowed_fd(fd, PollFlags::IN)], Some(&sys::timespec(slice))) {
            Ok(0) => waited += slice,
            Err(Errno::INTR) => waited += sys::now().saturating_sub(start).min(slice),
            other => return other.map(drop).map_err(NoAnswer::System),
        }
    }
    Err(NoAnswer::Silent)
}
