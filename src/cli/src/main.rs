//! The `shmspill` command.

mod binary;
mod clean;
mod doctor;
mod enable;
mod library;
mod library_path;
mod mistakes;
mod output;
mod preload;
mod preload_list;
mod processes;
mod raw;
mod run;
mod shm;
mod status;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

/// Runs NCCL, PyTorch and MPI jobs in containers whose /dev/shm is too small
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 on success; 1 if doctor finds that spilling cannot work; 2 for any other error.\n\
                  run exits as its command does, or with 126 or 127 if that cannot be started."
)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command with the library added to LD_PRELOAD
    Run(run::Arguments),
    /// Preload every process of this container, through /etc/ld.so.preload
    Enable(enable::Arguments),
    /// Undo enable
    Disable(enable::Arguments),
    /// Print the library's path
    Path,
    /// Say whether this container will work and why, or what went wrong in a job's log
    Doctor {
        /// Read a job's log instead of examining the container; - is standard input
        #[arg(long, value_name = "FILE")]
        log: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what has spilled, and which processes hold it
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove what ended jobs have left behind and no process can open any more
    Clean {
        /// Only list what would be removed
        #[arg(long)]
        dry_run: bool,
    },
    /// Act as one of the two processes that doctor starts to test spilling
    #[command(hide = true)]
    Trial { attach: Option<PathBuf> },
    /// Fail unless this process has loaded the library; enable tests its copy with this
    #[command(hide = true)]
    IsLoaded { library: PathBuf },
}

fn act(action: Action) -> Result<ExitCode> {
    match action {
        Action::Run(arguments) => return run::run(arguments),
        Action::Doctor { log, json } => return doctor::run(log.as_deref(), json),
        Action::Enable(arguments) => enable::enable(arguments)?,
        Action::Disable(arguments) => enable::disable(arguments)?,
        Action::Path => std::io::stdout().write_all(&[library::path()?.as_os_str().as_bytes(), b"\n"].concat())?,
        Action::Status { json } => status::run(json)?,
        Action::Clean { dry_run } => clean::run(dry_run)?,
        Action::Trial { attach } => doctor::trial::run_as_child(attach.as_deref())?,
        Action::IsLoaded { library } => ensure!(preload::is_loaded(library.as_os_str()), "the loader left it out"),
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    act(Arguments::parse().action).unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("shmspill: {error:#}");
        ExitCode::from(2)
    })
}
