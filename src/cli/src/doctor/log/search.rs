//! What the searches through a log have in common.

use regex::bytes::{Regex, RegexBuilder};

/// The most processes, connections or transport names that a search keeps, so that memory stays bounded.
pub const MAX_REMEMBERED: usize = 100_000;
/// NCCL starts its lines with `host:pid:thread [device]`. The groups are `host:pid` and `host`.
pub const NCCL_PROCESS: &str = r"(([\w.-]+):\d+):\d+ \[-?\d+\] ";

/// Compiles one of the command's own patterns, to match bytes and ignore case.
#[cfg(not(test))]
pub fn pattern(text: &str) -> Regex {
    compile(text)
}

/// The tests read hundreds of logs, and compiling every pattern again for each would take minutes.
#[cfg(test)]
pub fn pattern(text: &str) -> Regex {
    use std::{collections::BTreeMap, sync::Mutex};
    static COMPILED: Mutex<BTreeMap<String, Regex>> = Mutex::new(BTreeMap::new());
    COMPILED.lock().unwrap().entry(text.into()).or_insert_with(|| compile(text)).clone()
}

fn compile(text: &str) -> Regex {
    RegexBuilder::new(text).unicode(false).case_insensitive(true).build().expect("the pattern is valid")
}
