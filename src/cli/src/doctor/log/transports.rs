//! Which transports NCCL says that it used.

use super::lines::Line;
use super::search::{MAX_REMEMBERED, NCCL_PROCESS, pattern};
use crate::doctor::report::{Level, Report};
use regex::bytes::Regex;
use std::collections::BTreeMap;

/// Takes a log line by line, and counts NCCL's connections.
pub struct Transports {
    nccl: Regex,
    process: Regex,
    connection: Regex,
    /// Whether the job used NCCL at all.
    has_nccl: bool,
    counts: BTreeMap<String, u64>,
    /// Whether each host has logged the receiving and the sending end of each socket connection.
    socket_ends: BTreeMap<(String, Vec<u8>), [bool; 2]>,
}

impl Transports {
    /// Compiles the patterns.
    pub fn new() -> Self {
        Self {
            nccl: pattern(r"(?-i)[NR]CCL\b|nccl[A-Z]|/nccl-"),
            process: pattern(NCCL_PROCESS),
            connection: pattern(
                r"(?-i)NCCL INFO .*: (\d\S* -> \d\S*) (?:\[(send|receive)\] )?via (NET/[A-Za-z]+|P2P|SHM|COLLNET|direct shared memory)",
            ),
            has_nccl: false,
            counts: BTreeMap::new(),
            socket_ends: BTreeMap::new(),
        }
    }

    /// Counts the line if it reports a connection.
    pub fn take(&mut self, line: &Line) {
        let text = &line.text[line.own.clone()];
        self.has_nccl = self.has_nccl || self.nccl.is_match(text);
        let Some(found) = self.connection.captures(text) else { return };
        let transport = String::from_utf8_lossy(&found[3]).replace("direct shared memory", "SHM");
        if transport == "NET/Socket"
            && self.socket_ends.len() < MAX_REMEMBERED
            && let (Some(end), Some(process)) = (found.get(2), self.process.captures(text))
        {
            let key = (String::from_utf8_lossy(&process[2]).into(), found[1].to_vec());
            self.socket_ends.entry(key).or_default()[usize::from(end.as_bytes() == b"send")] = true;
        }
        if self.counts.len() < MAX_REMEMBERED {
            *self.counts.entry(transport).or_default() += 1;
        }
    }

    /// Adds the counts to `report`, and findings if the job used NCCL.
    pub fn finish(self, report: &mut Report) {
        if !self.counts.is_empty() {
            let counts: Vec<_> = self.counts.iter().map(|(name, count)| format!("{count} {name}")).collect();
            report.ok("transports", format!("NCCL's transports: {}", counts.join(", ")));
        } else if self.has_nccl {
            let remedy = "run the job with NCCL_DEBUG=INFO to see them";
            report.add(Level::Note, "transports", "the log names no NCCL transport".into(), remedy);
        }
        if let Some(((host, _), _)) = self.socket_ends.iter().find(|(_, ends)| **ends == [true; 2]) {
            let message = format!("ranks on {host} talk to each other over sockets");
            let remedy =
                "unset NCCL_SHM_DISABLE and NCCL_P2P_DISABLE, and give the ranks one /dev/shm and one NCCL_HOSTID";
            report.add(Level::Warning, "sockets-on-one-host", message, remedy);
        }
        report.transports = Some(self.counts);
    }
}
