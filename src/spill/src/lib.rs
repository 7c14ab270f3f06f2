//! The logic of `libshmspill.so`.
//!
//! Each layer uses only those below it, and `tests/layers.rs` holds the code to that:
//!
//! ```text
//! calls    what each hooked call does
//! report   the advice that is printed, and the command's API
//! moving   moving an open file: the gates, the proof and the exchange
//! backing  where the bytes go: a folder or a memfd
//! keeper   the process that holds named memfds, and its clients
//! process  this process's settings and its log
//! shm      /dev/shm: what is in it, its links and room, and our descriptors of it
//! policy   what spills and when (pure)
//! format   what is stored: link targets, and the names of files and memfds (pure)
//! sys      system calls, memory limits and text; the only `unsafe`
//! ```
//!
//! This code runs inside other people's programs: in signal handlers, in forked children, under
//! their allocators. So it keeps no descriptor, thread or mutex, and it reaches the kernel directly,
//! without passing through the hooks again. Only the keeper and the command use the heap.
//!
//! Buffers therefore live on the stack, and the calling thread's may be as small as 16 KiB. That is
//! the reason for every `#[inline(never)]` here: it keeps a function's buffers out of its caller's
//! frame, so that they take room only while that function runs.
//!
//! A segment's way reads in one direction: `calls/open.rs`, `shm/locate.rs`, `policy/placement.rs`,
//! `backing/mod.rs`, `shm/anchor.rs`. One that moves goes on through `calls/size.rs` and `moving/mod.rs`.
//!
//! # Statics
//!
//! These are all, those of `src/preload` included. A child of `fork` gets a copy of each.
//!
//! | Statics | What they hold | After `fork` |
//! |---|---|---|
//! | `RECORDS` | Each descriptor's record and gate | Kept. The child never moves what it inherited |
//! | `ALL_DESCRIPTORS`, `SHELLS` | The gates of the whole process | Emptied and opened |
//! | `NEXT_NUMBER`, `LAST_CHILD`, `OWN_START` | The order of opens and births | The child notes its birth |
//! | `MOVES` | How many moves have begun | Kept |
//! | `OWNER` | The pid that those belong to | Cleared. A child of `vfork` finds another's, and changes nothing |
//! | `SAVED` | Return addresses during `vfork` | Places that other threads had stay taken |
//! | `WALKS` | Each `nftw` in progress | The same |
//! | `SEMAPHORES` | Those mapped from the stand-in folder | Kept, as the mappings are. Its lock holds a pid |
//! | `LAST_SEARCH`, `CONTAINER` | Our keeper and our container | Each holds a pid, so the child asks anew |
//! | `LATE_KEEPER` | The keeper of memfds that were named late | Kept |
//! | `HOLES` | The estimate for sparse files | Kept |
//! | `COMPACTION`, `STALLS`, `WAITING`, `SWEEPING`, `UNCHECKED` | When costly work is next due | Kept |
//! | `HAS_SWEPT`, `IS_CROWDED`, `POSITIONS` | How far sweeping has got | Kept |
//! | `ADOPTS_NO_ORPHANS` | That `wait` need not pass over keepers | Cleared |
//! | `HABITS`, `LAST_ELSEWHERE`, `HAS_IMPORTED_VLLM` | What the program has been seen to do | Kept |
//! | `SHM_WORKS`, `DEVICE`, `HAS_PROC`, `HAS_STABLE_NAMESPACES` | What the system has been seen to have | Kept |
//! | `SETTINGS`, `LISTS_NAMES`, `HAS_FOLDERS` | The settings | Kept |
//! | `SAID`, `WARNINGS`, `IS_STALLED` | What has been printed | Kept, so a line is not repeated |
//! | `NEXT` | glibc's functions | Kept |
//! | `FIRST_OBJECTS`, `IS_SECOND_COPY`, `ENVIRONMENT` | What the process was started with | Kept |
//! | `VARIABLES`, `UPWARDS`, `_DYNAMIC`, `HEAP`, `CONSTRUCTOR` | They never change | |

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]
#![warn(missing_docs)]

pub mod backing;
pub mod calls;
pub mod format;
pub mod keeper;
mod moving;
pub mod policy;
pub mod process;
mod report;
pub mod shm;
#[allow(unsafe_code)]
pub mod sys;
#[cfg(test)]
mod testing;

pub use rustix::io::Errno;

/// Most things fail with an errno.
pub type Result<T, E = Errno> = core::result::Result<T, E>;

/// Prints a panic's message, which is all that can be done about one.
pub fn report_bug(panic: &core::panic::PanicInfo) {
    process::log::warning!("this is a bug, please report it: {panic}");
}
