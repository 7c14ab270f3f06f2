//! `shmspill enable` and `disable`: preloading every process of a container. deploy/entrypoint.sh enables likewise.
//!
//! The *list* is `/etc/ld.so.preload`, and the *copy* is the library in `/etc`. Concurrent runs need no lock. Each file
//! is replaced in one step, the copy before the list, and the copy is never removed. So in any order of steps the list
//! names a whole library, once.

mod container;
mod draft;

use crate::output::shown;
use crate::preload_list::{self, LIST};
use crate::{library, library_path};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use draft::Draft;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// The copy is beside the list, so that no volume, package or later mount can take one away and leave the other.
const COPY: &str = "/etc/libshmspill.so";

/// The options of both commands.
#[derive(Args)]
pub struct Arguments {
    /// Go on even if /etc may be a host's
    #[arg(long)]
    force: bool,
}

impl Arguments {
    fn allow_change(&self) -> Result<()> {
        if self.force {
            return Ok(());
        }
        container::prove().map_err(|doubt| {
            anyhow!(
                "/etc may be a host's, since {doubt:#}. Pass --force to change it for every program that uses it, \
                 or preload one job with `shmspill run -- COMMAND`"
            )
        })
    }
}

/// Copies the library into `/etc`, and adds the copy to `/etc/ld.so.preload`.
pub fn enable(arguments: Arguments) -> Result<()> {
    let (bytes, old) = (library::bytes()?, read_list()?);
    let new = preload_list::with(&old, COPY);
    let is_copy_current = is_public_file(COPY) && fs::read(COPY).is_ok_and(|copy| copy == *bytes);
    let is_done = is_copy_current && new == old;
    if !is_done {
        arguments.allow_change()?;
    }
    if fs::symlink_metadata(LIST).is_ok() && !is_public_file(LIST) {
        bail!("{LIST} is not a plain file that all users can read. Make it one, or {}", alternative());
    }
    let cannot_write =
        |error| anyhow!("cannot write /etc: {error}. Run this as root in the image's build, or {}", alternative());
    if !is_done {
        let draft = Draft::new(&bytes).map_err(cannot_write)?;
        try_out(draft.path())?;
        draft.publish(COPY).map_err(cannot_write)?;
    }
    if new != old {
        write_list(&new).map_err(cannot_write)?;
    }
    Ok(writeln!(io::stdout(), "Every program that starts from now on loads {COPY}.")?)
}

/// Takes the copy off the list. The file stays, since a running job starts its keeper from it.
pub fn disable(arguments: Arguments) -> Result<()> {
    let old = read_list()?;
    let new = preload_list::without(&old, COPY);
    let mut out = io::stdout();
    if new == old {
        writeln!(out, "{LIST} does not name {COPY}.")?;
    } else {
        arguments.allow_change()?;
        ensure!(!Path::new(LIST).is_symlink(), "{LIST} is a link. Take {COPY} out of the file that it leads to");
        write_list(&new).map_err(|error| {
            anyhow!("cannot write {LIST}: {error}. Run this as root in the image's build, or set SHMSPILL_MODE=off")
        })?;
        writeln!(out, "New programs no longer load {COPY}. Remove it once those that are running have ended.")?;
    }
    for other in preload_list::entries(&new).map(OsStr::from_bytes).filter(|entry| library_path::has_our_name(entry)) {
        eprintln!("shmspill: {LIST} still names {}, which `enable` did not add", shown(other));
    }
    Ok(())
}

/// Advice on how to preload the most processes without changing `/etc`.
fn alternative() -> String {
    match library::installed() {
        Some(path) => format!("start the container with -e LD_PRELOAD={}", shown(path)),
        None => {
            "start the container with -v \"$(shmspill path):/libshmspill.so:ro\" -e LD_PRELOAD=/libshmspill.so".into()
        }
    }
}

fn is_public_file(path: &str) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o444 == 0o444)
}

fn read_list() -> Result<Vec<u8>> {
    match fs::read(LIST) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.with_context(|| format!("cannot read {LIST}")),
    }
}

/// Replaces the list. An empty list is removed, since the loader would open it in every process.
fn write_list(text: &[u8]) -> io::Result<()> {
    if text.is_empty() {
        return fs::remove_file(LIST)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) });
    }
    let draft = Draft::new(text)?;
    draft.imitate(LIST)?;
    draft.publish(LIST)
}

/// Starts one program with `library` preloaded. A file that the loader refuses would affect every program that starts,
/// `shmspill disable` included.
fn try_out(library: &Path) -> Result<()> {
    let command = env::current_exe().context("cannot find this command: is /proc mounted?")?;
    let trial = Command::new(command).arg("is-loaded").arg(library).env("LD_PRELOAD", library).output();
    let trial = trial.context("cannot try the library")?;
    if trial.status.success() {
        return Ok(());
    }
    let said = trial.stderr.split(|&byte| byte == b'\n').next().filter(|line| !line.is_empty());
    let said = said.map_or(trial.status.to_string(), |line| shown(OsStr::from_bytes(line)));
    let source = library::installed().map_or("the library".into(), shown);
    bail!("{source} does not load here, so nothing was changed: {said}")
}
