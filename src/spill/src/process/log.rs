//! Lines on stderr: one `write` each, no stdio, never a flood of warnings, and no wait for a stalled reader.

use super::settings;
pub use crate::policy::settings::Level;
use crate::shm;
use crate::sys;
use crate::sys::text::Text;
use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use core::time::Duration;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::AsFd;
use rustix::fs::{self, FileType, OFlags};

const MAX_WARNINGS: u32 = 20;
/// How long a reader of stderr gets to make room for a line.
const TIMEOUT: Duration = Duration::from_millis(100);

/// Says that something failed, and what to do.
macro_rules! warning {
    ($($format:tt)*) => { $crate::process::log::line($crate::process::log::Level::Warn, format_args!($($format)*)) };
}

/// Says that something spilled.
macro_rules! info {
    ($($format:tt)*) => { $crate::process::log::line($crate::process::log::Level::Info, format_args!($($format)*)) };
}

/// Gives the reason for a decision.
macro_rules! debug {
    ($($format:tt)*) => { $crate::process::log::line($crate::process::log::Level::Debug, format_args!($($format)*)) };
}

/// Warns the first time that this process gets here.
macro_rules! warning_once {
    ($($format:tt)*) => {{
        static SAID: $crate::process::log::Once = $crate::process::log::Once::new();
        if SAID.first(0) {
            $crate::process::log::warning!($($format)*);
        }
    }};
}

pub(crate) use {debug, info, warning, warning_once};

/// Remembers which of 32 things have been said.
pub struct Once(AtomicU32);

impl Once {
    /// Nothing has been said.
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// True only the first time for each `which`.
    pub fn first(&self, which: usize) -> bool {
        let bit = 1 << (which % 32);
        self.0.fetch_or(bit, Relaxed) & bit == 0
    }
}

/// Writes a line, if the settings ask for this level.
#[inline(never)]
pub fn line(level: Level, message: fmt::Arguments) {
    static WARNINGS: AtomicU32 = AtomicU32::new(0);
    let wanted = settings::get().log;
    if level > wanted || (wanted == Level::Warn && WARNINGS.fetch_add(1, Relaxed) >= MAX_WARNINGS) {
        return;
    }
    if stderr_has_room() && !stderr_is_segment() {
        write(message);
    }
}

#[inline(never)]
fn write(message: fmt::Arguments) {
    let mut text = Text::<1536>::EMPTY;
    text.append(format_args!("shmspill: {message}"));
    let parts = [text.bytes(), b"\n"].map(rustix::io::IoSlice::new);
    // Another writer may fill a pipe after the poll, so write through a separate non-blocking descriptor. Setting
    // O_NONBLOCK on stderr itself would affect the program.
    let is_pipe = fs::fstat(sys::STDERR).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo);
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let own = is_pipe.then(|| sys::reopen(sys::STDERR, flags).ok()).flatten();
    let _ = rustix::io::writev(own.as_ref().map_or(sys::STDERR, AsFd::as_fd), &parts);
}

/// Whether stderr can take a line. False for a broken pipe too, since writing would raise SIGPIPE. A stalled reader is
/// waited for only once.
fn stderr_has_room() -> bool {
    static IS_STALLED: AtomicBool = AtomicBool::new(false);
    let timeout = if IS_STALLED.load(Relaxed) { Duration::ZERO } else { TIMEOUT };
    let mut polled = [PollFd::from_borrowed_fd(sys::STDERR, PollFlags::OUT)];
    let _ = poll(&mut polled, Some(&sys::timespec(timeout)));
    let has_room = polled[0].revents() == PollFlags::OUT;
    IS_STALLED.store(!has_room, Relaxed);
    has_room
}

/// In a program that closed stderr, descriptor 2 may be a segment.
#[inline(never)]
fn stderr_is_segment() -> bool {
    let is_segment =
        |file: fs::Stat| shm::stat().is_ok_and(|shm| shm.st_dev == file.st_dev) || shm::spilled(sys::STDERR).is_some();
    sys::is_read_write(sys::STDERR) && fs::fstat(sys::STDERR).is_ok_and(is_segment)
}
