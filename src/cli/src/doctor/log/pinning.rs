//! Telling NCCL's failures to pin a segment from its failures to make one, which end in the same line.

use super::search::{MAX_REMEMBERED, NCCL_PROCESS, pattern};
use super::symptoms::{self, Cause};
use regex::bytes::Regex;
use std::collections::BTreeMap;

/// From this minor release of NCCL 2, a segment has its pages before CUDA sees it.
const FIRST_NCCL_TO_ALLOCATE: u32 = 19;
/// How NCCL and PyTorch print NCCL's version.
pub const NCCL_VERSION: &str = r"NCCL version:? 2\.(\d+)";

/// What NCCL's earlier lines say about its later ones.
pub struct Pinning {
    process: Regex,
    version: Regex,
    warning: Regex,
    cuda_failure: Regex,
    invalid_argument: Regex,
    gave_up: Regex,
    /// For each process whose last warning was a CUDA error, what it means if a segment fails next.
    cuda_errors: BTreeMap<Vec<u8>, Cause>,
    oldest_minor_version: Option<u32>,
}

impl Pinning {
    /// Compiles the patterns.
    pub fn new() -> Self {
        Self {
            process: pattern(NCCL_PROCESS),
            version: pattern(NCCL_VERSION),
            warning: pattern("NCCL WARN"),
            cuda_failure: pattern("Cuda failure"),
            invalid_argument: pattern(symptoms::INVALID_ARGUMENT),
            gave_up: pattern(symptoms::NCCL_GAVE_UP),
            cuda_errors: BTreeMap::new(),
            oldest_minor_version: None,
        }
    }

    /// The cause, if `message` gives up on a segment straight after a CUDA error in the same process.
    pub fn follow(&mut self, message: &[u8]) -> Option<Cause> {
        let minor = self.version.captures(message).and_then(|found| str::from_utf8(&found[1]).ok()?.parse().ok());
        self.oldest_minor_version = self.oldest_minor_version.into_iter().chain(minor).min();
        if !self.warning.is_match(message) {
            return None;
        }
        let process = self.process.captures(message).map_or(Vec::new(), |found| found[1].to_vec());
        let before = self.cuda_errors.remove(&process);
        if self.cuda_failure.is_match(message) && self.cuda_errors.len() < MAX_REMEMBERED {
            let cause = if self.invalid_argument.is_match(message) { Cause::PinnedNothing } else { Cause::Pinning };
            self.cuda_errors.insert(process, cause);
        }
        before.filter(|_| self.gave_up.is_match(message))
    }

    /// Whether the log shows a release in which pinning cannot fail for want of room.
    pub fn allocates_before_pinning(&self) -> bool {
        self.oldest_minor_version.is_some_and(|minor| minor >= FIRST_NCCL_TO_ALLOCATE)
    }
}
