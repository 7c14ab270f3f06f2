//! The known programs.
//!
//! A segment stays in `/dev/shm` until it gets a size that does not fit. A row with [`Usage::SIZED_FIRST`] or
//! [`Usage::MAPPED_FIRST`] changes nothing about that. It says that a file from `open` or `mkstemp` is shared memory,
//! and it lets the file move on systems without leases.
//!
//! The segments of any other row spill as they are made, whether or not they would have fitted. So such a row is
//! only for a program whose segments cannot move later, and it says why they cannot.

use super::glob;
use crate::format::Usage;

/// How a program makes a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreatedBy {
    /// `shm_open`, which always means a segment.
    ShmOpen,
    /// `mkstemp` and its relatives.
    Mkstemp,
    /// `open` for reading and writing, as a file that will be mapped must be.
    OpenReadWrite,
    /// `open` for writing or reading alone, as `cp`, `tar` and shells make files.
    OpenOneWay,
}

/// One program's segments. Globs are relative to `/dev/shm`, and each starts with two literal bytes.
pub struct Family {
    /// The names that it makes by `shm_open`. These globs may be wide.
    shm_open: &'static [&'static str],
    /// The names that it makes by `open`. These must have its exact shape, or users' files would match.
    open: &'static [&'static str],
    /// The names that it makes by `mkstemp`. These must have its exact shape too.
    mkstemp: &'static [&'static str],
    /// What may be assumed of its segments.
    pub usage: Usage,
    /// Only one process makes each name, although it does not say so with `O_EXCL`.
    pub has_unique_names: bool,
}

const ROW: Family = Family { shm_open: &[], open: &[], mkstemp: &[], usage: Usage::empty(), has_unique_names: false };
const FILLED: Usage = Usage::SIZED_FIRST.union(Usage::FILLED);

/// The table. The first row that matches counts.
const FAMILIES: &[Family] = &[
    // NCCL
    Family {
        shm_open: &["nccl-shm-send-*", "nccl-shm-recv-*"],
        mkstemp: &["nccl-??????"],
        usage: FILLED.union(Usage::DIES_WITH_CREATOR).union(Usage::MAPPED_ONLY),
        has_unique_names: true,
        ..ROW
    },
    // PyTorch
    Family { shm_open: &["torch_[0-9]*"], usage: FILLED, ..ROW },
    // Extensions of PyTorch
    Family { shm_open: &["torch_*"], usage: Usage::SIZED_FIRST, ..ROW },
    // Python SharedMemory
    Family { shm_open: &["psm_*"], usage: Usage::SIZED_FIRST, ..ROW },
    // Ray
    Family { shm_open: &["plasma??????"], mkstemp: &["plasma??????"], usage: Usage::SIZED_FIRST, ..ROW },
    // vLLM
    Family { shm_open: &["vllm_*", "VLLM_OBJECT_STORAGE_*"], usage: Usage::SIZED_FIRST, ..ROW },
    // SGLang
    Family {
        shm_open: &["sgl_shm_*", "sglang_*", "sglang-run-*"],
        open: &["sglang_loads_*.shm", "sglang_host_pool_*.mmap"],
        usage: Usage::SIZED_FIRST,
        ..ROW
    },
    // Open MPI
    Family {
        shm_open: &["vader_segment.*", "sm_segment.*", "osc_sm.*", "osc_rdma.*", "open_mpi.*"],
        open: &[
            "vader_segment.*.*.[0-9]*",
            "sm_segment.*.*.[0-9]*",
            "osc_sm.*.*.[0-9]*",
            "osc_rdma.*.*.[0-9]*",
            "osc_ucx.*.*.[0-9]*",
            "xhc_shmem_seg.[0-9]*.*:[0-9]*",
            "acoll_coll_shmem_seg.[0-9]*.*:[0-9]*",
            "shmem_job_[0-9]*_pe_[0-9]*",
        ],
        usage: Usage::SIZED_FIRST,
        has_unique_names: true,
        ..ROW
    },
    // MPICH
    Family { shm_open: &["mpich_shar_tmp*"], mkstemp: &["mpich_shar_tmp??????"], usage: Usage::MAPPED_FIRST, ..ROW },
    // Intel MPI
    Family { mkstemp: &["Intel_MPI_??????"], usage: Usage::MAPPED_FIRST, ..ROW },
    // PostgreSQL
    Family { shm_open: &["PostgreSQL.*"], usage: Usage::SIZED_FIRST, ..ROW },
    // Chromium
    Family {
        mkstemp: &[".org.chromium.Chromium.??????", ".com.google.Chrome.??????"],
        usage: Usage::SIZED_FIRST,
        ..ROW
    },
    // joblib: it fills its files by `write`.
    Family { open: &["joblib_memmapping_folder_[0-9]*/*"], usage: Usage::WRITTEN, ..ROW },
    // UCX: it fills its segments by `write`.
    Family { shm_open: &["ucx_shm_posix_*"], ..ROW },
    // DeepSpeed: it sizes its buffers by one `write`.
    Family { shm_open: &["deepspeed_allreduce_buffer_*"], ..ROW },
    // vLLM's regions: all ranks open them before one gives the size.
    Family {
        open: &["vllm_offload_*.mmap", "vllm_offload_*.mmap.[0-9]*", "vllm_ec_*.mmap", "vllm_engram_????????"],
        ..ROW
    },
    // MPICH's first segments: all ranks open them before one gives the size.
    Family { shm_open: &["mpich_shm_*", "mpich_vci_*"], ..ROW },
    // Triton: it grows its pool after it has shared it.
    Family { shm_open: &["triton_*_backend_shm_region_*", "prefix[0-9]*_*"], ..ROW },
    // DALI: it grows its buffers after it has mapped them.
    Family { shm_open: &["nvidia_dali_*"], ..ROW },
];

impl Family {
    /// Whether no other process has its segments when their size becomes known.
    pub fn can_move_later(&self) -> bool {
        self.usage.intersects(Usage::SIZED_FIRST | Usage::MAPPED_FIRST)
    }

    fn globs(&self, created_by: CreatedBy) -> &'static [&'static str] {
        match created_by {
            CreatedBy::ShmOpen => self.shm_open,
            CreatedBy::Mkstemp => self.mkstemp,
            CreatedBy::OpenOneWay if !self.usage.contains(Usage::WRITTEN) => &[],
            CreatedBy::OpenReadWrite | CreatedBy::OpenOneWay => self.open,
        }
    }
}

/// The family that makes this name in this way.
pub fn find(name: &[u8], created_by: CreatedBy) -> Option<&'static Family> {
    let fits = |glob: &&str| name.starts_with(&glob.as_bytes()[..2]) && glob::matches(glob.as_bytes(), name);
    FAMILIES.iter().find(|family| family.globs(created_by).iter().any(fits))
}

/// Whether some known program makes this name, in any way.
pub fn has_name(name: &[u8]) -> bool {
    [CreatedBy::ShmOpen, CreatedBy::Mkstemp, CreatedBy::OpenReadWrite].iter().any(|&way| find(name, way).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use CreatedBy::*;

    #[test]
    fn every_glob_finds_its_own_row() {
        for family in FAMILIES {
            for way in [ShmOpen, Mkstemp, OpenReadWrite] {
                for glob in family.globs(way) {
                    let name = glob.replace("[0-9]", "7").replace(['*', '?'], "x").into_bytes();
                    assert_eq!(find(&name, way).map(|found| found.globs(way)), Some(family.globs(way)), "{glob}");
                }
            }
        }
    }

    #[test]
    fn the_filter_knows_how_each_name_from_open_or_mkstemp_starts() {
        let globs = FAMILIES.iter().flat_map(|family| [family.open, family.mkstemp]).flatten();
        for glob in globs.filter(|glob| !glob.contains('/')) {
            assert!(filter::concerns::KNOWN_STARTS.split(' ').any(|start| glob.starts_with(start)), "{glob}");
        }
    }

    #[test]
    fn a_users_file_with_a_known_prefix_is_in_no_family() {
        for name in ["nccl-logs.zip", "nccl-backup", "torch_features.npz", "vllm_cache.db", "psm_notes", "osc_sm.txt"] {
            assert!(find(name.as_bytes(), OpenReadWrite).or(find(name.as_bytes(), OpenOneWay)).is_none(), "{name}");
        }
        assert!(find(b"nccl-timings", ShmOpen).is_none());
    }
}
