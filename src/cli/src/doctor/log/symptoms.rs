//! The kinds of message that `doctor --log` knows by their wording. All patterns ignore case.

use super::calls::Error;
use super::programs::{self, NCCL_OTHER_FAILURES, Program};

/// What a message says about why a job failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The message proves that `/dev/shm` was too small.
    OutOfRoom,
    /// A segment could not be given its size. The message omits the errno or the path, but the cause is seldom
    /// anything but a full `/dev/shm`.
    LikelyOutOfRoom,
    /// A process died of SIGBUS.
    BusError,
    /// The message speaks of too little space and of shared memory, but does not prove that `/dev/shm` was full.
    SizeComplaint,
    /// A step failed that fails when `/dev/shm` is full, and nothing says why.
    Unexplained,
    /// The GPU's runtime refused to pin a segment. One reason can be that `/dev/shm` has no room for its pages.
    PinningFailed,
    /// The GPU's runtime refused to pin a segment that already had all its pages.
    PinningFailedWithRoom,
    /// A segment's name was gone.
    Removed,
    /// NCCL's ranks disagree on what kind of segment they share.
    SizeZero,
    /// `/dev/shm` is missing or read-only.
    NoShm,
    /// A call on shared memory failed with another error than ENOSPC.
    OtherError(Error),
    /// A failure that the limit on open files usually causes, but whose errno is missing or may be an earlier call's.
    LikelyOutOfDescriptors,
    /// A warning from the library.
    LibraryWarning,
    /// One of the library's lines at the levels `info` and `debug`.
    LibraryInfo,
    /// The library was asked for, but not loaded.
    NotLoaded,
    /// A failure that has nothing to do with `/dev/shm`. It explains the same program's `Unexplained` failures.
    Unrelated,
    /// A line that only sounds like a failure of shared memory.
    LookAlike,
}

impl Cause {
    /// Whether the message proves that the same call would have failed in a larger `/dev/shm`.
    ///
    /// Most errors do not. A name can be missing, taken or empty because its creator died for lack of room, and it
    /// is a link only because it spilled.
    pub fn rules_out_room(self) -> bool {
        use Error::{Descriptors, Memory, Permission};
        matches!(self, Self::PinningFailedWithRoom | Self::OtherError(Descriptors | Permission | Memory))
    }
}

/// A cause, and the wording that shows it. In a wording, each name of [`PARTS`] stands for its pattern.
pub type Rule = (Cause, &'static str);

/// Patterns that several wordings share.
pub const PARTS: &[(&str, &str)] = &[
    ("{FOLDER}", r#"['"`]?/(dev|run)/shm/?['"`]?"#),
    // The path ends here, so the complaint is about the folder and not about a file in it.
    ("{END}", r"($|[^\w./-]|\.( |$))"),
    ("{SHARED}", r#"['"`]?(shared[ _-]?(mem(ory)?|storage)|(/dev/|/run/|\b)d?shm(em)?)\b['"`]?( \((shm|/dev/shm)\))?"#),
    (
        "{LACK_OF}",
        r"(insufficient|(not|n't)( have| has)? (enough|sufficient)|out of|too little|no (more|free)) ((free|available|disk) )?",
    ),
    ("{ROOM_IN}", r"(space|room|memory)( left| available)? (in|on|for|at) (the )?"),
    ("{ITS_SIZE}", r"( (size|space|limit|allocation|partition|volume|segment))*( of \d\S*( ?[KMG]i?B)?| \([^)]*\))?"),
    ("{IS_SHORT}", r"(too (small|low)|insufficient|not (large |big )?enough|full|exhausted)"),
    ("{NCCL_ATTACHING}", r"Error while attaching to shared memory segment"),
    ("{NCCL_CREATING}", r"Error while creating shared memory segment"),
    ("{GPU_FAILURE}", GPU_FAILURE),
];

/// How NCCL and RCCL report an error of the GPU's runtime.
pub const GPU_FAILURE: &str = r"(Cuda|HIP) failure:? (\d+ )?";
/// NCCL ends every failure to make a segment with this, whatever the cause.
pub const NCCL_GAVE_UP: &str = r"Error while (creating|attaching to) shared memory segment";

/// Every message in the two tables below contains one of these. They are much quicker to search for than the tables.
pub const KEYWORDS: &str = r"shm|shared[ _-]?(mem|storage)|共享内存|[NR]CCL (WARN|error|failure|version)|nccl(System|Unhandled|CommInit)|(Cuda|HIP) failure|socket(Start|Poll|Progress| interface)|ibv_|NET/|/torch_|ancdata|sem_open|total of|bus[ _](error|ADRERR)|SIGBUS|signal|(-7|\b135|CODE: 7|0:7)\b|unsafe memory|DataLoader|MEMORY_TARGET|receiving interrupted|crash|unexpected pos|PytorchStreamWriter";

/// Messages that mean what this table says, whatever error and path they hold. The first row that matches counts.
pub const KNOWN_MESSAGES: &[Rule] = {
    use Cause::*;
    &[
        // The library.
        (NotLoaded, r"libshmspill\S* from \S+ cannot be preloaded|shmspill: (command )?not found"),
        (NotLoaded, r"shmspill: \S+ is (static, and cannot load|a Go program)"),
        (LibraryInfo, r"(^|[^\w/.-])(?-i:shmspill): .*( spilled to | stays: | moved to |started a keeper|restart\w+ )"),
        (LibraryWarning, r"(^|[^\w/.-])(?-i:shmspill): "),
        // Other things that are called shared memory: a GPU's, System V's, PostgreSQL's table of
        // locks, and a slot in vLLM's queue.
        (LookAlike, r"out of resource: shared|RESOURCE_EXHAUSTED: Shared|\bptxas\b|(dynamic|static) shared mem"),
        (LookAlike, r"shared mem.*(hardware limit|per[ _](thread )?block|\bsmem\b)|\b(kernel|vulkan)\b.*shared mem"),
        (LookAlike, r"\bshm(get|at|max|all|mni)\b|mm_sysv|could not (create|map anonymous) shared memory( segment)?: "),
        (LookAlike, r"(ERROR|WARNING|FATAL): +(\d+: )?out of shared memory|max_(pred_)?locks_per_transaction"),
        (LookAlike, r"shared memory broadcast block|resource_tracker|NCCL INFO|File .*, line \d+, in \S+\s*$"),
        (LookAlike, r"PCIe Bus Error|(install|regist)\w* .*handler.*SIGBUS|SIGBUS.*handlers? (install|regist)"),
        (LookAlike, r"not enough space for /([^d]|d[^e])"),
        // From this call, ENOSPC means the limit on watches.
        (LookAlike, r"inotify_add_watch"),
        // NCCL prints whatever errno it has when it gives up, and a failed pin leaves ENOENT there.
        (PinningFailed, r"(shmutils\.cc|include/shm\.h|ShmOpen\b).* {GPU_FAILURE}"),
        (SizeZero, r"{NCCL_ATTACHING} (\S* \(size 0\)|/dev/shm/nccl- \()"),
        (Removed, r"{NCCL_ATTACHING} \S+ \(size \d+\)\W*$"),
        (OutOfRoom, r"{NCCL_CREATING} .*, error: No space left"),
        (LikelyOutOfDescriptors, r"{NCCL_CREATING} .*, error: Too many open files"),
        (Unexplained, r"{NCCL_CREATING} .*, error: "),
        (LikelyOutOfRoom, r"{NCCL_CREATING}|failed to extend /dev/shm/nccl-\S* to \d+ bytes\W*$"),
        // PyTorch prints a stale errno after `posix_fallocate`, and old releases print none.
        (OutOfRoom, r"unable to allocate shared memory\S* for file \S+ No space left"),
        (LikelyOutOfRoom, r"unable to allocate shared memory\S* for file|unable to write to file </torch_\S*>\W*$"),
        (LikelyOutOfDescriptors, r"received 0 items of ancdata|open files\. Communication with the workers"),
        (LikelyOutOfDescriptors, r"shared memory object </torch_\S*> in read-write mode\W*$"),
        (NoShm, r"lacks a functioning sem_open"),
        // Programs that have looked at the free space, or filled it.
        (OutOfRoom, r"object store is using \S+ instead of /dev/shm|not enough space for /dev/shm/"),
        (OutOfRoom, r"Not enough memory to write total of \d+ bytes"),
    ]
};

/// These are tried on a message that shows no failed call. The first row that matches counts.
pub const STATEMENTS: &[Rule] = {
    use Cause::*;
    &[
        (SizeComplaint, r"{SHARED}.*(may|might|can|could|will) (cause|lead to|result in) .{0,20}(SIGBUS|bus error)"),
        // SIGBUS by name, by number, or as Python, a shell, MPICH, Slurm or Java reports it.
        (BusError, r"(^|[^\w-])bus error|\bSIGBUS\b|\bBUS_ADRERR|\bsignal\W{0,3}7\b"),
        (
            BusError,
            r"((exit|return)(ed)?[ _]?(with )?(code|status)|(exited|ended|died) with|non-zero code)\W{0,12}(-7|135)\b",
        ),
        (
            BusError,
            r"exited \(135\)|=  +EXIT CODE: 7\b|ExitCode=0:7\b|a fault occurred in (a recent|an) unsafe memory access",
        ),
        (LikelyOutOfRoom, r"Failed to increase the shared memory pool size"),
        // A guess, or a piece of general advice.
        (
            SizeComplaint,
            r"\b(may|might|maybe|possibl[ey]|perhaps|probably|could be|if|whether|usually|often|ensure|make sure)\b[^.]*({LACK_OF}({ROOM_IN})?{SHARED}|{SHARED}{ITS_SIZE} (is|was|has) ({IS_SHORT}|(large |big )?enough|sufficient))",
        ),
        (
            OutOfRoom,
            r"({LACK_OF}{ROOM_IN}|exceeds (\w+ available in )?){FOLDER}{END}|{FOLDER}{ITS_SIZE} (is|was) {IS_SHORT}($|[^?])",
        ),
        (SizeComplaint, r"{SHARED}{ITS_SIZE}( (is|was|are|has))? ({IS_SHORT}|only|under|less than|exceed)"),
        (SizeComplaint, r"\b(increas(e|ing)|enlarge|raise) (the |your |docker |size of |container's )*{SHARED}"),
        (SizeComplaint, r#"\b(use|try|pass|set|with|add(ing)?|increase) (the )?['"`]?--shm-size"#),
        // Failures that name no cause, and what else can explain them.
        (
            Unexplained,
            r"(fail(ed|ure)?|unable|cannot|can't|couldn't|could not)( to)? (creat|allocat|resiz|extend|grow|initiali[sz])\w* (a |the |new )*{SHARED}|{SHARED} (allocation|creation) failed",
        ),
        (Unrelated, r"DataLoader (worker|process) \(pid.*(killed by signal|with exit code)|NCCL WARN"),
        (Unexplained, r"{GPU_FAILURE}'invalid argument'"),
        (Unrelated, NCCL_OTHER_FAILURES),
        (Unexplained, r"([NR]CCL (error|failure)|ncclCommInit\w* failed).*unhandled (system|cuda|hip) error"),
        (Unexplained, r"nccl(System|UnhandledCuda)Error: "),
        (Unexplained, r"DataLoader (worker \(pid\(s\) [\d, ]+\) exited|\d+ workers exit) unexpectedly"),
        (Unexplained, r"MEMORY_TARGET not supported|Worker data receiving interrupted"),
        (Unexplained, r"session deleted because of page crash|\btab crashed|Renderer process just crashed"),
        (Unexplained, r"inline_container\.cc.* unexpected pos \d+ vs|PytorchStreamWriter failed writing file"),
    ]
};

/// Words for shared memory. With [`SHORTAGE`], they make the rule for lines that no table knows.
pub const SHARED_MEMORY: &str = r"shared[ _-]?(mem|storage)|\bd?shm(em|_open)?\b|共享内存";

/// Words for a lack of space, or for a write that was cut short.
pub const SHORTAGE: &str = concat!(
    r"No space left|\bENOSPC\b|(errno|os error)\W{0,3}28\b|quota exceeded|\bStorageFull\b|不足|不够|太小",
    r"|({LACK_OF}|\b(no|low|low on|limited|lack of|lacks|short of) )(\w+ ){0,2}(space|room|storage|capacity)\b",
    r"|({LACK_OF}|\blimited )({ROOM_IN})?{SHARED}{END}",
    r"|\b(is|was|are|be|became|nearly|almost|disk|device|system|space|(9\d|100)%) {IS_SHORT}\b",
    r"|too small|(does not|doesn't|cannot) fit",
    r"|\b(only|less than) \d\S*( \w+){0,3} (free|left|available)\b|exceeds? (the )?(available|free) ",
    r"|\b(short|partial|incomplete|truncated)[ _]write|\b(wrote only|only wrote) \d|\bwrote \d+ (bytes )?(out )?of \d",
    r"|\d+ requested and \d+ written|\bonly \d+( \w+){0,4} written",
);

/// The end of a Python traceback or of a C++ exception, with an errno but no path, except perhaps a segment's name.
pub const BARE_ERROR: &str = r"(\[Errno \d+\]|what\(\):) +[a-z /-]+(: '/[^/]*')?\W*$";

/// A line of a traceback that shows which program the next [`BARE_ERROR`] comes from.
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
        frame(r"SemLock(\(|\.__init__)", SEMAPHORE, OutOfRoom, NoShm),
        frame(r"multiprocessing/shared_memory\.py", PYTHON, OutOfRoom, Removed),
        // These three sometimes use another folder than /dev/shm, so their errors prove nothing.
        frame(r"multiprocessing/heap\.py", PYTHON, Unexplained, LookAlike),
        frame(r"joblib/(_memmapping_reducer|pool)\.py", JOBLIB, Unexplained, LookAlike),
        frame(r"interprocess::interprocess_exception", BOOST, Unexplained, LookAlike),
    ]
};

/// A wording as a pattern.
pub fn expand(wording: &str) -> String {
    PARTS.iter().fold(wording.into(), |text, (name, part)| text.replace(name, &format!("(?:{part})")))
}
