//! `shmspill clean`.

use crate::output::{io_error, shown};
use crate::shm::{self, CleaningFailure};
use anyhow::{Result, anyhow};
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

fn describe(CleaningFailure { action, path, errno }: CleaningFailure) -> String {
    format!("cannot {action} {}: {}", shown(OsStr::from_bytes(&path)), io_error(errno))
}

/// Removes the links, spill files and keepers' folders that no process can use any more, and lists them.
pub fn run(is_dry_run: bool) -> Result<()> {
    let cleaning = shm::clean(is_dry_run).map_err(|problem| anyhow!(describe(problem)))?;
    for problem in cleaning.skipped {
        eprintln!("shmspill: {}", describe(problem));
    }
    let mut out = std::io::stdout().lock();
    for path in &cleaning.dead {
        writeln!(out, "{} {}", if is_dry_run { "would remove" } else { "removed" }, shown(OsStr::from_bytes(path)))?;
    }
    if cleaning.dead.is_empty() {
        writeln!(out, "Nothing to remove.")?;
    }
    Ok(())
}
