//! Could this call concern `/dev/shm`? A process that never uses it runs only this crate and `src/preload`.
//!
//! Each hook in `src/preload` asks one function of [`concerns`], and on a no it makes the C library's call. This crate
//! knows nothing of the engine, `src/spill`. It uses no heap, keeps no descriptor, and prints nothing.
//!
//! | File | What it does in such a process |
//! |---|---|
//! | `sys/loader` | Finds the C library's function, at a hook's first call |
//! | `sys/environment.rs` | Copies the `SHMSPILL_` variables at load, if any is set |
//! | `concerns.rs`, `path_filter.rs`, `links.rs` | Judge a path by its text, and a few calls by one more `stat` |
//! | `fork_tracking.rs`, `gate.rs` | Count the calls that start a child, in case another thread moves a file |
//! | `wait.rs` | Hides keepers from a container's first process |
//!
//! # Calls that enter the engine from outside `/dev/shm`
//!
//! The engine examines these, finds that they are not its business, and returns the C library's answer.
//!
//! - `shm_open`, `shm_unlink`, the named semaphores, `freopen` and `openat2`.
//! - A call that has failed with EACCES, ELOOP or ENOSPC; `munmap` with EINVAL; and `linkat` that follows a link.
//! - `ftruncate` or `fallocate` to 8 MiB or more, and a shared `mmap` of 2 MiB or more.
//! - A call on a path that has a part `shm`, or that makes a file whose name starts as a known program's does.
//! - `stat`, `fchmod` and their kin, for a file with no name or a link with two, on a file system with no disk.
//! - Where `/dev/shm` is no mount of its own: opening a file for writing on the same file system, listing a whole
//!   tree there, and asking for its free space.
//! - With `SHMSPILL_NAMES` or `SHMSPILL_DIR` set: making or removing any file, and `stat` on a file system with no
//!   disk.
//! - At load, in a process that Slurm has started.
//!
//! The engine keeps a *record* of each descriptor that is opened in `/dev/shm`. Once there is one, every call on a
//! descriptor asks the engine for its record. The first page of `src/spill` defines the other terms.

#![no_std]
#![deny(unsafe_code)]
#![warn(missing_docs)]

pub mod concerns;
pub mod fork_tracking;
pub mod gate;
pub mod links;
pub mod path;
pub mod path_filter;
#[allow(unsafe_code)]
pub mod sys;
pub mod wait;

pub use rustix::io::Errno;

use core::sync::atomic::{
    AtomicBool,
    Ordering::{Relaxed, SeqCst},
};

/// Most things fail with an errno.
pub type Result<T, E = Errno> = core::result::Result<T, E>;

static HAS_RECORDS: AtomicBool = AtomicBool::new(false);
static LISTS_NAMES: AtomicBool = AtomicBool::new(false);
static HAS_FOLDERS: AtomicBool = AtomicBool::new(false);

/// Whether this process has ever opened a file in `/dev/shm`. Until then, no call has to wait for a move.
#[inline]
pub fn has_records() -> bool {
    HAS_RECORDS.load(SeqCst)
}

/// To be called before the engine makes its first record of a descriptor.
pub fn note_first_record() {
    HAS_RECORDS.store(true, SeqCst);
}

/// Whether `SHMSPILL_NAMES` is set. Then any new file may be a listed one, whatever its path looks like.
#[inline]
pub fn lists_names() -> bool {
    LISTS_NAMES.load(Relaxed)
}

/// Whether `SHMSPILL_DIR` is set. Then any file on a tmpfs may be a spill file.
#[inline]
pub fn has_folders() -> bool {
    HAS_FOLDERS.load(Relaxed)
}

/// Notes whether `SHMSPILL_NAMES` and `SHMSPILL_DIR` are set. It runs at load, or earlier if a hook needs the settings.
pub fn check_settings() {
    for (is_set, name) in [(&LISTS_NAMES, c"SHMSPILL_NAMES"), (&HAS_FOLDERS, c"SHMSPILL_DIR")] {
        is_set.store(!sys::variable(name).is_empty(), Relaxed);
    }
}
