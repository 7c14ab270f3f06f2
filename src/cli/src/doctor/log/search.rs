//! What the searches through a log have in common.

use regex::bytes::{Regex, RegexBuilder};

/// The most processes, connections or transport names that a search keeps, so that memory stays bounded.
pub const MAX_REMEMBERED: usize = 100_000;
/// NCCL starts its lines with `host:pid:thread [device]`. The groups are `host:pid` and `host`.
pub const NCCL_PROCESS: &str = r"(([\w.-]+):\d+):\d+ \[-?\d+\] ";

/// Compiles one of the command's own patterns, to match bytes and ignore case.
pub fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text).unicode(false).case_insensitive(true).build().expect("the pattern is valid")
}
