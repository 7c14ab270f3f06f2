//! The engine of `libshmspill.so`. It runs only for a call that `src/filter` could not rule out.
//!
//! A *segment* is a file in `/dev/shm` that serves as shared memory. It *spills* when its bytes go somewhere else,
//! usually to a memfd, and its name in `/dev/shm` becomes a symbolic link to them. A *keeper* is a small process that
//! holds such memfds open, so that each lasts as long as its name.
//!
//! A file spills either as it is made, or later by a *move* while it is open. Its *backing* is where its bytes go: a
//! memfd, or a *spill file* in a `SHMSPILL_DIR` folder. Its name is a hard link to an *anchor*, a hidden symbolic link
//! whose link count says whether the name still exists. A name is *listed* if it is a known program's, or is in
//! `SHMSPILL_NAMES`. Each descriptor that is opened in `/dev/shm` has a *record* of what is known about it, with a
//! *gate* that holds calls on it back during a move. The *native* call is the one that the C library would make.
//!
//! # One NCCL segment, from `mkstemp` to `unlink`
//!
//! 1. NCCL calls `mkstemp("/dev/shm/nccl-XXXXXX")`. The hook in `src/preload/src/open.rs` asks
//!    `filter::concerns::open`, gets a yes, and calls `calls::temporary::mkstemp`.
//! 2. `policy::families::find` recognises the name, and `policy::placement::at_creation` says that the file need not
//!    spill yet. So glibc makes it in `/dev/shm`. `calls::creation::record` makes the descriptor's record.
//! 3. NCCL calls `fallocate`, which arrives in `calls::size::allocate`. `shm::sparse::check_fit` compares the size with
//!    the free space, and `policy::relocation::decide` says whether the file moves. If it fits, go on at step 7.
//! 4. `moving::relocate` holds back the other threads' calls on the descriptor. `backing::reserve` makes a memfd and
//!    sends it to a keeper, which `keeper::spawn::start` starts if there is none.
//! 5. `moving::proof::Proof::obtain` takes a lease on the old file. The kernel grants that only if no other process
//!    has the file open. `moving::copy::fill` copies whatever is in it.
//! 6. `shm::anchor::Anchor::publish_over` exchanges the name for a link to the memfd, in one step.
//!    `moving::proof::Proof::swap_descriptors` puts the memfd behind NCCL's descriptor number.
//! 7. `backing::growth::Growth::allocate_unchecked` allocates the pages, as huge pages where it can. NCCL then calls
//!    `mmap`, and `calls::map::map` picks an address that suits those.
//! 8. Another rank calls `open` on the name, which arrives in `calls::opening::open`. If the name is a link,
//!    `backing::attach` opens the keeper's descriptor through `/proc`, and checks that it is the right memfd.
//! 9. The last rank to arrive calls `unlink`, and `calls::names::unlink` lets glibc remove the name. The keeper sees
//!    that through inotify, and closes its descriptor. The memory is freed when the last rank unmaps it.
//!
//! # Layers
//!
//! Each layer uses only those below it, and `tests/layers.rs` holds the code to that:
//!
//! ```text
//! calls    what each hooked call does
//! report   the lines that are printed when something fails
//! moving   moving an open file to where there is room
//! backing  where the bytes go: a folder or a memfd
//! keeper   finding, starting and talking to keepers; their own code is src/keeper
//! process  this process's settings and its log
//! shm      /dev/shm: what is in it, its free space, and this process's descriptors of its files
//! policy   what spills and when; it makes no system call
//! format   what is stored: the links' texts, and the names of files and memfds
//! sys      system calls and C structures; the only `unsafe`
//! ```
//!
//! This code runs inside other people's programs: in signal handlers, in forked children, and while their allocators
//! hold a lock. So it has no heap, and keeps no descriptor or thread between calls. It reaches the kernel directly,
//! without passing through the hooks again.
//!
//! Buffers therefore live on the stack, and the calling thread's may be as small as 16 KiB. That is
//! the reason for every `#[inline(never)]` here: it keeps a function's buffers out of its caller's
//! frame, so that they take room only while that function runs.
//!
//! # Statics
//!
//! These are all, those of `src/preload` and `src/filter` included. A child of `fork` gets a copy of each.
//!
//! | Statics | What they hold | After `fork` |
//! |---|---|---|
//! | `RECORDS` | Each descriptor's record and gate | Kept. The child never moves what it inherited |
//! | `ALL_DESCRIPTORS`, `SHELLS` | The gates of the whole process | Emptied and opened |
//! | `NEXT_NUMBER`, `LAST_CHILD`, `OWN_START` | The order of opens and forks | The child notes when it started |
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
//! | `FILTER_STATE`, `HAS_RECORDS`, `LAST_ELSEWHERE` | What the program has been seen to do | Kept |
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
