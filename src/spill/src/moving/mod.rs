//! Moving an open file to where there is room, under the program's feet. A move is all or nothing:
//!
//! 1. [`holders`] stops this process's other threads from using the file, and from starting children.
//! 2. [`proof`] shows that no other process has it, and takes a lease that holds new openers back.
//! 3. [`transfer`] copies it. Then it raises a [flag](flags) that holds back changes of names and metadata,
//!    looks at the file once more, and exchanges the name for a link.
//! 4. The descriptors get the new file. An opener that was held back has the old one, and looks again.

mod children;
pub mod flags;
mod holders;
mod proof;
mod refusal;
mod transfer;

pub use refusal::{Need, Refusal};

use crate::process::log::debug;
use crate::shm::ShmFile;
use crate::sys;

/// How often a move is tried if others keep changing the file.
const ATTEMPTS: usize = 4;

/// Moves the file, so that its descriptors and its name lead to the new one, or changes nothing.
pub fn relocate(file: &ShmFile, need: Need) -> Result<(), Refusal> {
    let attempt = || {
        let holders = holders::Holders::stop(file)?;
        transfer::run(file, &holders, need)
    };
    // This holds signals back too. A handler would wait at the gates that its own thread has shut.
    let moved = sys::on_own_stack(|| {
        (0..ATTEMPTS).map(|_| attempt()).find(|moved| *moved != Err(Refusal::Changed)).unwrap_or(Err(Refusal::Changed))
    });
    moved
        .unwrap_or(Err(Refusal::NoMemory))
        .inspect_err(|why| debug!("the file of descriptor {} stays: {why}", file.fd.number()))
}
