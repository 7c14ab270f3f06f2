//! `doctor --log`: what went wrong in a job's log.
//!
//! 1. [`lines`] cuts the log into lines, and strips what terminals and log drivers have added.
//! 2. [`matcher`] decides what each line means. It uses [`calls`] to parse a failed call, [`symptoms`] for other
//!    messages, and [`programs`] to tell who printed them.
//! 3. [`verdict`] drops symptoms that only follow from others, and writes the findings and the summary.
//! 4. [`remedies`] adds what to do about each.

mod calls;
mod lines;
mod matcher;
mod pinning;
mod programs;
mod remedies;
mod search;
mod symptoms;
#[cfg(test)]
mod tests;
mod transports;
mod verdict;

use super::report::Report;
use crate::output::shown;
use crate::preload::Preload;
use anyhow::{Context, Result, ensure};
use matcher::Matcher;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use transports::Transports;

/// Diagnoses the log at `path`, or on standard input if that is `-`.
pub fn read(path: &Path) -> Result<Report> {
    let read = || {
        let source: Box<dyn Read> =
            if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        diagnose(BufReader::with_capacity(1 << 16, source), Preload::read().enabled_copy().is_some())
    };
    read().with_context(|| format!("cannot read {}", shown(path)))
}

/// `is_enabled` says that `/etc/ld.so.preload` gives the library to every program here, which changes the advice.
fn diagnose(mut log: impl BufRead, is_enabled: bool) -> Result<Report> {
    let start = log.fill_buf()?;
    let is_compressed = [&b"\x1f\x8b"[..], b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04"]
        .iter()
        .any(|magic| start.starts_with(magic));
    ensure!(!is_compressed, "it is compressed: unpack it into `shmspill doctor --log -`");
    if start.is_empty() {
        let summary = "The log is empty: errors go to standard error, so save it with 2>&1.".into();
        return Ok(Report { summary, transports: Some(BTreeMap::new()), ..Report::default() });
    }
    let (mut matcher, mut transports) = (Matcher::new(), Transports::new());
    lines::for_each(log, |line| {
        matcher.take(line);
        transports.take(line);
    })?;
    let mut report = verdict::report(&matcher.finish(), is_enabled);
    transports.finish(&mut report);
    Ok(report)
}
