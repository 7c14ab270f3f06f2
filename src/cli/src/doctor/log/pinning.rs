//! Telling NCCL's failures to pin a segment from its failures to make one, which end in the same line.

use super::search::{MAX_REMEMBERED, NCCL_PROCESS, pattern};
use super::symptoms::{self, Cause};
use regex::bytes::Regex;
use std::collections::BTreeMap;

/// From this minor release of NCCL 2, a segment has its pages before CUDA sees it.
const FIRST_NCCL_TO_ALLOCATE: u32 = 19;
/// How many lines PyTorch puts between its own error and NCCL's last warning, with room for a few of others'.
const TO_LAST_WARNING: u64 = 4;

/// What NCCL's earlier lines say about its later ones.
pub struct Pinning {
    process: Regex,
    version: Regex,
    rccl: Regex,
    warning: Regex,
    gpu_failure: Regex,
    invalid_argument: Regex,
    unhandled: Regex,
    gave_up: Regex,
    /// For each process whose last warning was a GPU's error, what it means if a segment fails next.
    gpu_errors: BTreeMap<Vec<u8>, Cause>,
    /// The last line on which PyTorch said that NCCL met such an error.
    unhandled_at: Option<u64>,
    oldest_minor_version: Option<u32>,
    /// Whether the log is of AMD's port, whose other lines say NCCL too.
    pub is_rccl: bool,
}

impl Pinning {
    /// Compiles the patterns.
    pub fn new() -> Self {
        Self {
            process: pattern(NCCL_PROCESS),
            version: pattern(r"[NR]CCL version ?:? 2\.(\d+)"),
            rccl: pattern(r"RCCL version|HIP failure"),
            warning: pattern(r"NCCL WARN|HIP failure"),
            gpu_failure: pattern(symptoms::GPU_FAILURE),
            invalid_argument: pattern(symptoms::INVALID_ARGUMENT),
            unhandled: pattern("ncclUnhandledCudaError"),
            gave_up: pattern(symptoms::NCCL_GAVE_UP),
            gpu_errors: BTreeMap::new(),
            unhandled_at: None,
            oldest_minor_version: None,
            is_rccl: false,
        }
    }

    /// The cause, if `message` gives up on a segment straight after a GPU's error in the same process.
    pub fn follow(&mut self, message: &[u8], line_number: u64) -> Option<Cause> {
        let minor = self.version.captures(message).and_then(|found| str::from_utf8(&found[1]).ok()?.parse().ok());
        self.oldest_minor_version = self.oldest_minor_version.into_iter().chain(minor).min();
        self.is_rccl |= self.rccl.is_match(message);
        if self.unhandled.is_match(message) {
            self.unhandled_at = Some(line_number);
        }
        let before = if self.warning.is_match(message) {
            let process = self.process.captures(message).map_or(Vec::new(), |found| found[1].to_vec());
            let before = self.gpu_errors.remove(&process);
            if self.gpu_failure.is_match(message) && self.gpu_errors.len() < MAX_REMEMBERED {
                let cause = if self.invalid_argument.is_match(message) { Cause::PinnedNothing } else { Cause::Pinning };
                self.gpu_errors.insert(process, cause);
            }
            before
        } else {
            self.unhandled_at.filter(|at| line_number - at <= TO_LAST_WARNING).map(|_| Cause::PinnedNothing)
        };
        before.filter(|_| self.gave_up.is_match(message))
    }

    /// Whether the log shows a release in which pinning cannot fail for want of room.
    pub fn allocates_before_pinning(&self) -> bool {
        self.oldest_minor_version.is_some_and(|minor| minor >= FIRST_NCCL_TO_ALLOCATE)
    }
}
