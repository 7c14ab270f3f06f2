//! The programs that `doctor --log` can name, and what each needs in order to be rescued.

/// What gets a program past a small `/dev/shm`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// The library, with no setting.
    Preload,
    /// The library may be enough, depending on how the program makes its files.
    PreloadFirst,
    /// The library and `SHMSPILL_NAMES='**'`: the program writes files, or checks the free space.
    AllNames,
    /// Real room, since semaphores never spill.
    RealRoom,
    /// An option of Chrome's own.
    ChromeOption,
}

/// Who printed a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Program {
    /// The subject of a finding's sentence.
    pub name: &'static str,
    /// What its remedy is.
    pub need: Need,
}

const fn rescued(name: &'static str) -> Program {
    Program { name, need: Need::Preload }
}

/// Anybody who speaks of shared memory, or dies of SIGBUS.
pub const UNKNOWN: Program = Program { name: "a program", need: Need::PreloadFirst };
/// Anybody who speaks of `/dev/shm` by its path, and so most likely treats it as a folder.
pub const FOLDER_USER: Program = Program { need: Need::AllNames, ..UNKNOWN };
/// NVIDIA's collectives library.
pub const NCCL: Program = rescued("NCCL");
/// Python's `multiprocessing`.
pub const PYTHON: Program = rescued("Python");
/// joblib's memory-mapped arguments.
pub const JOBLIB: Program = rescued("joblib");
/// Boost's shared memory objects.
pub const BOOST: Program = Program { name: "Boost.Interprocess", need: Need::PreloadFirst };
/// Whoever makes a named semaphore, such as a `multiprocessing.Lock`.
pub const SEMAPHORE: Program = Program { name: "a semaphore", need: Need::RealRoom };

/// NCCL's other failures, as PyTorch repeats them after "Last error:".
pub const NCCL_ELSEWHERE: &str = r"Cuda failure|\bsocket(StartConnect|PollConnect|Progress)|Call to ibv_|NET/(IB|OFI|Socket) ?:.*(error|fail)|no socket interface found";

/// Words from each program's own messages; the first match counts. A program's bare name is not
/// enough: launchers put theirs before other programs' lines, and users put them in paths.
pub const SIGNATURES: &[(Program, &str)] = &[
    (SEMAPHORE, r"\bsem_open|SemLock|/dev/shm/sem\.|joblib will operate in serial mode"),
    (NCCL, r"NCCL (WARN|error|failure)|\bnccl-\w|nccl(System|UnhandledCuda)Error|ncclCommInit"),
    (NCCL, NCCL_ELSEWHERE),
    (
        rescued("PaddlePaddle"),
        r"in DataLoader worker\.|use_shared_memory|DataLoader (process \(pid|\d+ workers)|/paddle_\d|shared storage space",
    ),
    (
        rescued("PyTorch"),
        r"/torch_\d|encountered in worker|DataLoader worker|dataloader's workers|items of ancdata|torch_shm_manager",
    ),
    (rescued("MXNet"), r"/mx_[0-9a-f]|shared_memory (if `timeout`|in system)|cpu_shared_storage_manager"),
    (rescued("DGL"), r"runtime/shared_mem\.cc"),
    (rescued("Ray"), r"object.store (is using|size|memory)|\bplasma|store_runner\.cc"),
    (rescued("vLLM"), r"Insufficient space in /dev/shm( for|: )|shm_broadcast\.py"),
    (rescued("SGLang"), r"shared memory for multimodal|/sgl(ang)?[_-](shm|run)"),
    (rescued("Triton"), r"backend_shm_region|shared memory (key '|pool size)|Triton inside docker"),
    (rescued("DALI"), r"Worker data receiving interrupted|nvidia_dali_|dali/core/os/shared_mem"),
    (rescued("DeepSpeed"), r"deepspeed_allreduce_buffer|exits with return code|size might be too small, if running"),
    (Program { name: "libfabric", need: Need::AllNames }, r"libfabric:|\bsmr_\w+\(\)"),
    (rescued("UCX"), r"UCX +(ERROR|WARN)|/ucx_shm_|to write total of \d+ bytes"),
    (
        rescued("Open MPI"),
        r"shared-memory backing|/(vader|sm)_segment\.|/osc_(sm|rdma)\.|noticed that process rank|\] Signal: Bus error",
    ),
    (rescued("Intel MPI"), r"/Intel_MPI_|KILLED BY SIGNAL: \d"),
    (rescued("MPICH"), r"/mpich_sh|\bMPID[IU]\w*\(\d+\)|APPLICATION TERMINATED WITH THE EXIT STRING|=  +EXIT CODE:"),
    (rescued("PostgreSQL"), r#""/PostgreSQL\.\d|(server|worker) process \(PID \d+\) was terminated"#),
    (Program { name: "Oracle", need: Need::AllNames }, r"MEMORY_TARGET"),
    (JOBLIB, r"joblib_memmapping_folder"),
    (PYTHON, r"/psm_[0-9a-f]|/pym-\d"),
    (
        Program { name: "Chrome", need: Need::ChromeOption },
        r"\.(org\.chromium|com\.google\.Chrome)\.|shared_memory_(manager|region_posix|posix)\.cc|(page|tab) crash",
    ),
    (FOLDER_USER, r"/(dev|run)/shm\b"),
];

impl Program {
    /// Whether the message did not show who printed it.
    pub fn is_unknown(self) -> bool {
        self.name == UNKNOWN.name
    }
}
