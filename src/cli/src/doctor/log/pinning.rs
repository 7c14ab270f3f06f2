//! NCCL prints the same last line whether it failed to create a segment, or to pin (page-lock) one for the GPU.
//! This module tells the two apart by the lines that came before.

use super::search::{MAX_REMEMBERED, NCCL_PROCESS, pattern};
use super::symptoms;
use regex::bytes::Regex;
use std::collections::BTreeSet;

/// From this minor release of NCCL 2, a segment has its pages before CUDA sees it.
const FIRST_NCCL_TO_ALLOCATE: u32 = 19;
/// How many lines after its own error PyTorch repeats NCCL's last warning, allowing for other processes' lines.
const MAX_LINES_TO_LAST_WARNING: u64 = 4;

/// What NCCL's earlier lines say about its later ones.
pub struct Pinning {
    process: Regex,
    version: Regex,
    rccl: Regex,
    warning: Regex,
    gpu_failure: Regex,
    unhandled: Regex,
    gave_up: Regex,
    /// The processes whose last warning was an error of the GPU's runtime.
    after_gpu_error: BTreeSet<Vec<u8>>,
    /// The last line on which PyTorch said that NCCL had an error of the GPU's runtime.
    unhandled_at: Option<u64>,
    oldest_minor_version: Option<u32>,
    /// Whether a version was that of NVIDIA's build. PyTorch prints RCCL's version as NCCL's, too.
    is_cuda_build: bool,
    /// Whether the log is of AMD's port, whose other lines say NCCL too.
    pub is_rccl: bool,
}

impl Pinning {
    /// Compiles the patterns.
    pub fn new() -> Self {
        Self {
            process: pattern(NCCL_PROCESS),
            version: pattern(r"[NR]CCL version ?:? 2\.(\d+)(?<cuda>[\d.]*\+cuda)?"),
            rccl: pattern(r"RCCL version|HIP failure"),
            warning: pattern(r"NCCL WARN|HIP failure"),
            gpu_failure: pattern(symptoms::GPU_FAILURE),
            unhandled: pattern("ncclUnhandledCudaError"),
            gave_up: pattern(symptoms::NCCL_GAVE_UP),
            after_gpu_error: BTreeSet::new(),
            unhandled_at: None,
            oldest_minor_version: None,
            is_cuda_build: false,
            is_rccl: false,
        }
    }

    /// Takes the next message. Returns whether it gives up on a segment straight after a GPU's error in the same
    /// process.
    pub fn reports_failed_pin(&mut self, message: &[u8], line_number: u64) -> bool {
        if let Some(found) = self.version.captures(message) {
            let minor = str::from_utf8(&found[1]).ok().and_then(|digits| digits.parse().ok());
            self.oldest_minor_version = self.oldest_minor_version.into_iter().chain(minor).min();
            self.is_cuda_build |= found.name("cuda").is_some();
        }
        self.is_rccl |= self.rccl.is_match(message);
        if self.unhandled.is_match(message) {
            self.unhandled_at = Some(line_number);
        }
        let follows_gpu_error = if self.warning.is_match(message) {
            let process = self.process.captures(message).map_or(Vec::new(), |found| found[1].to_vec());
            let had_gpu_error = self.after_gpu_error.remove(&process);
            if self.gpu_failure.is_match(message) && self.after_gpu_error.len() < MAX_REMEMBERED {
                self.after_gpu_error.insert(process);
            }
            had_gpu_error
        } else {
            self.unhandled_at.is_some_and(|at| line_number - at <= MAX_LINES_TO_LAST_WARNING)
        };
        follows_gpu_error && self.gave_up.is_match(message)
    }

    /// Whether the log proves a release in which pinning cannot fail for lack of room. RCCL's version numbers are
    /// like NCCL's, but do not prove that.
    pub fn allocates_before_pinning(&self) -> bool {
        let is_recent = self.oldest_minor_version.is_some_and(|minor| minor >= FIRST_NCCL_TO_ALLOCATE);
        is_recent && self.is_cuda_build && !self.is_rccl
    }
}
