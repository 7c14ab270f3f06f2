//! The programs that `doctor --log` can name, and what each needs in order to be rescued.

/// What gets a program past a small `/dev/shm`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requirement {
    /// The library, with no setting.
    Preload,
    /// The library may be enough, depending on how the program makes its files.
    PreloadAndMaybeListing,
    /// The library and `SHMSPILL_REPORT_FREE=on`: the program asks for the free space first.
    ReportFree,
    /// The library, and the file in `SHMSPILL_NAMES`.
    Listing,
    /// Free space in `/dev/shm` itself, since semaphores never spill.
    RealRoom,
}

/// Who printed a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Program {
    /// The subject of a finding's sentence.
    pub name: &'static str,
    /// What its remedy is.
    pub need: Requirement,
}

const fn rescued(name: &'static str) -> Program {
    Program { name, need: Requirement::Preload }
}

/// A program that the library's general rules should cover, though no test shows it for all its uses.
const fn untested(name: &'static str) -> Program {
    Program { name, need: Requirement::PreloadAndMaybeListing }
}

/// An unidentified program that mentions shared memory, or dies of SIGBUS.
pub const UNKNOWN: Program = Program { name: "a program", need: Requirement::PreloadAndMaybeListing };
/// An unidentified program that calls `/dev/shm` too small, and so must have asked for its free space.
const CHECKS_FREE_SPACE: Program = Program { need: Requirement::ReportFree, ..UNKNOWN };
/// Any program whose call on an ordinary file failed.
pub const FILE_WRITER: Program = Program { need: Requirement::Listing, ..UNKNOWN };
/// NVIDIA's collectives library.
pub const NCCL: Program = rescued("NCCL");
/// AMD's port of NCCL, which prints the same messages.
pub const RCCL: Program = rescued("RCCL");
/// Python's `multiprocessing`.
pub const PYTHON: Program = rescued("Python");
/// joblib's memory-mapped arguments.
pub const JOBLIB: Program = rescued("joblib");
/// Boost's shared memory objects.
pub const BOOST: Program = untested("Boost.Interprocess");
/// Any program that makes a named semaphore, such as a `multiprocessing.Lock`.
pub const SEMAPHORE: Program = Program { name: "a semaphore", need: Requirement::RealRoom };

/// NCCL's other failures, as PyTorch repeats them after "Last error:".
pub const NCCL_OTHER_FAILURES: &str = r"(Cuda|HIP) failure|\bsocket(StartConnect|PollConnect|Progress)|Call to ibv_|NET/(IB|OFI|Socket) ?:.*(error|fail)|no socket interface found";

/// Words from each program's own messages; the first match counts. A program's bare name is not
/// enough: launchers put theirs before other programs' lines, and users put them in paths.
pub const SIGNATURES: &[(Program, &str)] = &[
    (SEMAPHORE, r"\bsem_open|SemLock|/dev/shm/sem\.|joblib will operate in serial mode"),
    (
        NCCL,
        r"[NR]CCL (WARN|error|failure)|(segment|file|extend|memory|map) /dev/shm/nccl-|nccl(System|UnhandledCuda)Error|ncclCommInit",
    ),
    (NCCL, NCCL_OTHER_FAILURES),
    (
        rescued("PaddlePaddle"),
        r"in DataLoader worker\.|use_shared_memory|DataLoader (process \(pid|\d+ workers)|/paddle_\d|shared storage space",
    ),
    (
        rescued("PyTorch"),
        r"/torch_\d|encountered in worker|DataLoader worker|dataloader's workers|items of ancdata|torch_shm_manager",
    ),
    (untested("MXNet"), r"/mx_[0-9a-f]|shared_memory (if `timeout`|in system)|cpu_shared_storage_manager"),
    (untested("DGL"), r"runtime/shared_mem\.cc"),
    (rescued("Ray"), r"object.store (is using|size|memory)|\bplasma|store_runner\.cc"),
    (rescued("vLLM"), r"Insufficient space in /dev/shm( for|: )|shm_broadcast\.py"),
    (rescued("SGLang"), r"shared memory for multimodal|/sgl(ang)?[_-](shm|run)"),
    (rescued("Triton"), r"backend_shm_region|shared memory (key '|pool size)|Triton inside docker"),
    (rescued("DALI"), r"Worker data receiving interrupted|nvidia_dali_|dali/core/os/shared_mem"),
    (rescued("DeepSpeed"), r"deepspeed_allreduce_buffer|exits with return code|size might be too small, if running"),
    (Program { name: "libfabric", need: Requirement::ReportFree }, r"libfabric:|\bsmr_\w+\(\)"),
    (rescued("UCX"), r"UCX +(ERROR|WARN)|/ucx_shm_|to write total of \d+ bytes"),
    (
        rescued("Open MPI"),
        r"shared-memory backing|/(vader|sm)_segment\.|/osc_(sm|rdma)\.|noticed that process rank|\] Signal: Bus error",
    ),
    (rescued("Intel MPI"), r"/Intel_MPI_|KILLED BY SIGNAL: \d"),
    (rescued("MPICH"), r"/mpich_sh|\bMPID[IU]\w*\(\d+\)|APPLICATION TERMINATED WITH THE EXIT STRING|=  +EXIT CODE:"),
    (rescued("PostgreSQL"), r#""/PostgreSQL\.\d|(server|worker) process \(PID \d+\) was terminated"#),
    (Program { name: "Oracle", need: Requirement::ReportFree }, r"MEMORY_TARGET"),
    (JOBLIB, r"joblib_memmapping_folder"),
    (PYTHON, r"/psm_[0-9a-f]|/pym-\d"),
    (
        rescued("Chromium"),
        r"\.(org\.chromium|com\.google\.Chrome)\.|shared_memory_(manager|region_posix|posix)\.cc|(page|tab) crash|Renderer process",
    ),
    (untested("Java"), r"java\.lang\.InternalError"),
    (Program { name: "torch.save", need: Requirement::Listing }, r"inline_container\.cc|PytorchStreamWriter"),
    (CHECKS_FREE_SPACE, r"/(dev|run)/shm/?($|[^\w/-])"),
];

impl Program {
    /// Whether it is NCCL or its port.
    pub fn is_nccl(self) -> bool {
        self == NCCL || self == RCCL
    }

    /// Whether the message did not show who printed it.
    pub fn is_unknown(self) -> bool {
        self.name == UNKNOWN.name
    }
}
