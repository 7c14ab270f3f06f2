//! `shmspill doctor`.

mod container;
mod log;
mod names;
mod nccl;
mod report;
mod room;
pub mod trial;

use anyhow::Result;
use std::path::Path;
use std::process::ExitCode;

/// Reads `log`, or else examines the container. It fails only if spilling cannot work there.
pub fn run(log: Option<&Path>, is_json: bool) -> Result<ExitCode> {
    let report = match log {
        Some(path) => log::read(path)?,
        None => container::examine(),
    };
    report.print(is_json)?;
    Ok(if report.works == Some(false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
