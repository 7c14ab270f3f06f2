//! The kinds of message that `doctor --log` knows. All patterns ignore case.

use super::programs::{self, NCCL_ELSEWHERE, Program};

/// What a message says about why a job failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The message proves that `/dev/shm` was too small.
    OutOfRoom,
    /// A segment could not be given its size. The error is missing, but is seldom another.
    LikelyOutOfRoom,
    /// A process died of SIGBUS.
    BusError,
    /// A complaint about the size of shared memory that is a guess, or names no folder.
    SizeComplaint,
    /// A step failed that fails when `/dev/shm` is full, and nothing says why.
    Unexplained,
    /// CUDA called a segment an invalid argument, as it does when the segment's pages cannot be had.
    PinnedNothing,
    /// CUDA would not pin a segment for another reason.
    Pinning,
    /// A segment's name was gone.
    Removed,
    /// NCCL's ranks disagree on what kind of segment they share.
    SizeZero,
    /// Shared memory failed with an error that more room does not cure.
    OtherError(Obstacle),
    /// A warning from the library.
    OwnWarning,
    /// One of the library's lines at the levels `info` and `debug`.
    OwnRemark,
    /// The library was asked for, but not loaded.
    NotLoaded,
    /// A failure that has nothing to do with `/dev/shm`. It accounts for its program's unexplained ones.
    Unrelated,
    /// A line that only sounds like a failure of shared memory.
    LookAlike,
}

/// An error other than a lack of room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// The limit on open files.
    Descriptors,
    /// `/dev/shm` is missing or read-only.
    NoFolder,
    /// `/dev/shm` or the segment is closed to this user.
    Permission,
    /// The name is taken.
    NameTaken,
    /// Memory, address space or the number of mappings.
    Memory,
    /// Any other.
    Other,
}

/// A cause, and the patterns that must all match one message. The first is the one searched for.
pub type Symptom = (Cause, &'static [&'static str]);

/// The folder itself. A file in it can be the subject of any complaint.
const DEV_SHM: &str = r"/(dev|run)/shm(\.|/?([^\w./-]|$))";
/// Shared memory under any of its names.
const SHARED: &str = r"shared[ _-]?(mem|storage)|(\b|_)d?shm(em|size)?(\b|_)|/(torch|paddle)_\d+_|/psm_[0-9a-f]|\bsem_open|SemLock|joblib will operate";
/// The error ENOSPC.
pub const NO_SPACE: &str = r"No space left|\bENOSPC\b|(errno|os error)\W{0,3}28\b";
/// The error ENOENT.
pub const NO_SUCH_FILE: &str = r"No such file|\bENOENT\b";
/// Words that state a shortage.
const SHORTAGE: &str = r"insufficient|(not|n't)( have| has)? (\w+ )?(enough|sufficient)|too (small|low|little)|(is|was|%|shm) full|out of (\w+ )?(space|room|shm)|out of shared|exceeds? /dev/shm|exceed\w* (\w+ ){0,3}(available|limit|capacity|size|space)|(limit|size|capacity) exceeded|exhausted|ha(s|ve) only|no (more |free )?(space|room)|不足";
/// Words that compare sizes, or ask for more.
const WANTS_MORE: &str = r"(less|smaller|larger|bigger|more) than|\bonly \d|\b(low|small|limited)\b|\b(increas(e|ing)|enlarge|raise (the|your))\b|at least|\b(use|try|pass|set|with|add)\b.{0,40}--shm-size";
/// Words that make the shortage after them a guess, or a piece of general advice.
const HEDGE: &str = r"\b(may|might|maybe|possibl[ey]|perhaps|probably|could be|if|whether|usually|often|ensure|make sure)\b[^.]*(insufficient|enough|too |full|out of|exceed|exhausted|only)|\?";
/// Words for a failure to make, size or fill something.
const FAILED_TO_MAKE: &str = r"(fail(ed|ure)?|unable|cannot|can't|couldn't|could not|error (while|when|in))\W+(\w+\W+){0,2}(creat|alloc|resiz|extend|expand|grow|increas|initiali[sz]|reserv|f?truncat|writ)|error (creat|allocat|resiz|writ)ing|(alloc|creat|truncate|resiz|writ)\w*\W+(\w+\W+){0,4}(failed|failure|error)\b|wrote only|short write";
/// SIGBUS by name, by number, or as the exit status that Python, a shell, MPICH or Slurm makes of it.
const SIGBUS: &str = r"(^|[^\w-])bus error|\bSIGBUS\b|\bBUS_ADRERR|\bsignal\W{0,3}7\b|((exit|return)(ed)?[ _]?(with )?(code|status)|(exited|ended|died) with|non-zero code)\W{0,12}(-7|135)\b|exited \(135\)|=  +EXIT CODE: 7\b|ExitCode=0:7\b";
/// NCCL ends every failure to make a segment with this, whatever the cause.
pub const NCCL_GAVE_UP: &str = r"Error while (creating|attaching to) shared memory segment";
/// The same line from the rank that did not make the segment.
const NCCL_ATTACHING: &str = r"Error while attaching to shared memory segment";
/// Where NCCL pins its segments.
const NCCL_PINS: &str = r"(shmutils\.cc|include/shm\.h|ShmOpen\b).* Cuda failure";
/// What CUDA says of a segment whose pages `/dev/shm` has no room for.
pub const INVALID_ARGUMENT: &str = r"Cuda failure (1 )?'invalid argument'";

/// How each obstacle is worded. The first match counts.
pub const OBSTACLES: &[(Obstacle, &str)] = &[
    (Obstacle::Descriptors, TOO_MANY_FILES),
    (Obstacle::NoFolder, UNUSABLE),
    (Obstacle::Permission, DENIED),
    (Obstacle::NameTaken, EXISTS),
    (Obstacle::Memory, NO_MEMORY),
];
const TOO_MANY_FILES: &str = r"Too many open files|\bE[MN]FILE\b";
const UNUSABLE: &str = r"Function not implemented|Read-only file system|lacks a functioning sem_open";
const DENIED: &str = r"Permission denied|Operation not permitted";
const EXISTS: &str = r"File exists";
const NO_MEMORY: &str = r"Cannot allocate memory|\bENOMEM\b";

/// The first row that matches a message counts, so a look-alike comes before what it looks like.
pub const SYMPTOMS: &[Symptom] = {
    use Cause::*;
    use Obstacle::*;
    const OWN: &str = r"(^|[^\w/.-])(?-i:shmspill): ";
    &[
        // The library.
        (NotLoaded, &[r"libshmspill\S* from \S+ cannot be preloaded|shmspill: (command )?not found"]),
        (OwnRemark, &[OWN, r" spilled to | stays: | moved to |started a keeper"]),
        (OwnWarning, &[OWN]),
        // Other things that are called shared memory: a GPU's, System V's, PostgreSQL's table of
        // locks, and a slot in vLLM's queue.
        (
            LookAlike,
            &[
                SHARED,
                r"out of resource: shared|RESOURCE_EXHAUSTED: Shared|hardware limit|per[ _](thread )?block|ptxas|vulkan|\bsmem\b|(dynamic|static) shared mem\w* (size|limit)|\bkernel (launch|requ|needs|uses)",
            ],
        ),
        (
            LookAlike,
            &[
                SHARED,
                r"\bshm(get|at|max|all|mni)\b|mm_sysv|could not (create|map anonymous) shared memory( segment)?: ",
            ],
        ),
        (LookAlike, &[r"(ERROR|WARNING|FATAL): +(\d+: )?out of shared memory|max_(pred_)?locks_per_transaction"]),
        (
            LookAlike,
            &[SHARED, r"shared memory broadcast block|resource_tracker|NCCL INFO|File .*, line \d+, in \S+\s*$"],
        ),
        (LookAlike, &[SIGBUS, r"PCIe Bus Error|(install|regist)\w* .*handler|handlers? (install|regist)"]),
        // A copy out of /dev/shm, or a file in another folder, that fills a disk.
        (LookAlike, &[NO_SPACE, r"/dev/shm/\S* (->|to) \W?/([^d]|d[^e])"]),
        (LookAlike, &[r"No space left on device: '/([^dr]|d[^e]|r[^u])[^']*/[^']*'\W*$"]),
        (LookAlike, &[r"not enough space for /([^d]|d[^e])"]),
        // NCCL, whose errno can be stale.
        (PinnedNothing, &[NCCL_PINS, INVALID_ARGUMENT]),
        (Pinning, &[NCCL_PINS]),
        (SizeZero, &[NCCL_ATTACHING, r"\(size 0\)|/dev/shm/nccl- \("]),
        (Removed, &[NCCL_ATTACHING, r"\(size \d+\)(\W*$|, error: No such file)"]),
        (OutOfRoom, &[r"NCCL WARN Call to posix_fallocate failed", NO_SPACE]),
        // Anybody who gives the error.
        (OutOfRoom, &[SHARED, NO_SPACE]),
        // PyTorch prints a stale errno after `posix_fallocate`, and old releases print none.
        (LikelyOutOfRoom, &[r"unable to allocate shared memory\S* for file|unable to write to file </torch_\S*>\W*$"]),
        (OtherError(Descriptors), &[SHARED, TOO_MANY_FILES]),
        (OtherError(Descriptors), &[r"received 0 items of ancdata|open files\. Communication with the workers"]),
        (OtherError(Descriptors), &[r"shared memory object </torch_\S*> in read-write mode\W*$"]),
        (OtherError(NoFolder), &[SHARED, UNUSABLE]),
        (OtherError(NoFolder), &[r"/dev/shm/?\W{1,3}No such file|No such file or directory: '/dev/shm/?'"]),
        (
            OtherError(NoFolder),
            &[r"creating shared memory|create shared memory file|joblib will operate", NO_SUCH_FILE],
        ),
        (OtherError(Permission), &[SHARED, DENIED, r"shared|shm_open|sem_open|joblib|/psm_"]),
        (OtherError(NameTaken), &[SHARED, EXISTS, r"shared|shm_open|/psm_"]),
        (OtherError(Memory), &[SHARED, NO_MEMORY]),
        (Removed, &[r"(open|unlink|attach\w*( to)?) shared memory|shm_open|'/psm_[0-9a-f]", NO_SUCH_FILE]),
        (
            OtherError(Other),
            &[r"failed to extend /dev/shm/nccl-|Error while \w+( to)? shared memory segment", ", error: "],
        ),
        (LikelyOutOfRoom, &[r"failed to extend /dev/shm/nccl-|Error while creating shared memory segment"]),
        (SizeComplaint, &[SHARED, r"(may|might|can|could|will) (cause|lead to|result in) .{0,20}(SIGBUS|bus error)"]),
        (BusError, &[SIGBUS]),
        // Anybody who complains of the size. The first rows are sure of it, in words of their own.
        (OutOfRoom, &[r"object store is using \S+ instead of /dev/shm|not enough space for /dev/shm/"]),
        (OutOfRoom, &[r"Not enough memory to write total of \d+ bytes"]),
        (LikelyOutOfRoom, &[r"Failed to increase the shared memory pool size"]),
        (SizeComplaint, &[DEV_SHM, SHORTAGE, HEDGE]),
        (OutOfRoom, &[DEV_SHM, SHORTAGE]),
        (SizeComplaint, &[SHARED, SHORTAGE]),
        (Unexplained, &[SHARED, FAILED_TO_MAKE]),
        (
            SizeComplaint,
            &[
                SHARED,
                WANTS_MORE,
                r"\b(size|space|limit|free|available|\d+ ?[KMG]i?B?)\b|shm.size|(increas\w+|enlarge) (\w+ )?(shared|/dev/shm)",
            ],
        ),
        (SizeComplaint, &[r"共享内存", r"不足|不够|太小"]),
        // Failures that name neither shared memory nor a cause, and what else can explain them.
        (Unrelated, &[r"DataLoader (worker|process) \(pid", r"killed by signal|with exit code"]),
        (Unrelated, &[r"NCCL WARN"]),
        (Unexplained, &[INVALID_ARGUMENT]),
        (Unrelated, &[NCCL_ELSEWHERE]),
        (Unexplained, &[r"NCCL (error|failure)|ncclCommInit\w* failed", r"unhandled (system|cuda) error"]),
        (Unexplained, &[r"nccl(System|UnhandledCuda)Error: "]),
        (Unexplained, &[r"DataLoader (worker \(pid\(s\) [\d, ]+\) exited|\d+ workers exit) unexpectedly"]),
        (Unexplained, &[r"MEMORY_TARGET not supported"]),
        (Unexplained, &[r"Worker data receiving interrupted|session deleted because of page crash|\btab crashed"]),
    ]
};

/// The end of a Python traceback or of a C++ exception, with an errno and no path outside `/dev/shm`.
pub const BARE_ERROR: &str = r"(\[Errno \d+\]|what\(\):) +[a-z -]+(: '/[^/]*')?\W*$";

/// A line that shows whose the next [`BARE_ERROR`] is.
pub struct Frame {
    /// What the line holds.
    pub pattern: &'static str,
    /// Who was running.
    pub program: Program,
    /// What "No space left" means there.
    pub no_space: Cause,
    /// What "No such file" means there.
    pub no_such_file: Cause,
}

/// The first row that matches a line counts.
pub const FRAMES: &[Frame] = {
    use Cause::*;
    use programs::{BOOST, JOBLIB, PYTHON, SEMAPHORE};
    const fn frame(pattern: &'static str, program: Program, no_space: Cause, no_such_file: Cause) -> Frame {
        Frame { pattern, program, no_space, no_such_file }
    }
    &[
        frame(r"SemLock\._rebuild", SEMAPHORE, OutOfRoom, Removed),
        frame(r"SemLock(\(|\.__init__)", SEMAPHORE, OutOfRoom, OtherError(Obstacle::NoFolder)),
        frame(r"multiprocessing/shared_memory\.py", PYTHON, OutOfRoom, Removed),
        // These three use another folder at times.
        frame(r"multiprocessing/heap\.py", PYTHON, Unexplained, LookAlike),
        frame(r"joblib/(_memmapping_reducer|pool)\.py", JOBLIB, Unexplained, LookAlike),
        frame(r"interprocess::interprocess_exception", BOOST, Unexplained, LookAlike),
    ]
};
