//! Logs, and what `doctor` should make of them.

use super::diagnose;
use crate::doctor::report::Report;

const CREATING: &str =
    "n:4:5 [0] misc/shmutils.cc:9 NCCL WARN Error while creating shared memory segment /dev/shm/nccl-k3 (size 4096)";
const ATTACHING: &str = "n:6:7 [1] x.cc:9 NCCL WARN Error while attaching to shared memory segment /dev/shm/nccl-k3";
const WILL_NOT_PIN: &str = "n:4:5 [0] misc/shmutils.cc:8 NCCL WARN Cuda failure 'invalid argument'";
const SYSTEM_ERROR: &str = "DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:19, unhandled system error";
const WORKER_GONE: &str = "RuntimeError: DataLoader worker (pid(s) 71, 72) exited unexpectedly";
const NO_SPACE: &str = "OSError: [Errno 28] No space left on device";
const SAVE_CUT_SHORT: &str = "RuntimeError: [enforce fail at inline_container.cc:603] . unexpected pos 64 vs 0";
const LOCK: &str = "    SemLock.__init__(self, SEMAPHORE, 1, 1, ctx=ctx)";

fn report(lines: &[&str]) -> Report {
    diagnose(lines.join("\n").as_bytes(), false).unwrap()
}

fn checks(lines: &[&str]) -> Vec<&'static str> {
    let mut checks: Vec<_> = report(lines).findings.iter().map(|finding| finding.check).collect();
    checks.retain(|&check| check != "transports");
    checks.dedup();
    checks
}

fn text(lines: &[&str]) -> String {
    serde_json::to_string(&report(lines)).unwrap()
}

/// Each line alone gives `check`, and its finding starts with the program's name.
#[track_caller]
fn assert_each(check: &str, cases: &[(&str, &str)]) {
    for (program, line) in cases {
        assert_eq!(checks(&[line]), [check], "{line}");
        let message = &report(&[line]).findings[0].message;
        assert!(message.starts_with(program), "{message}");
    }
}

#[test]
fn an_error_or_a_plain_statement_proves_a_lack_of_room() {
    assert_each(
        "out-of-room",
        &[
            ("NCCL", "n:1:2 [0] include/shm.h:28 NCCL WARN Call to posix_fallocate failed : No space left on device"),
            (
                "NCCL",
                "NCCL WARN Error: failed to extend /dev/shm/nccl-k3 to 9 bytes, error: No space left on device (28)",
            ),
            ("PyTorch", "RuntimeError: unable to write to file </torch_5_6_0>: No space left on device (28)"),
            (
                "PostgreSQL",
                r#"could not resize shared memory segment "/PostgreSQL.7" to 9 bytes: No space left on device"#,
            ),
            ("vLLM", "RuntimeError: Insufficient space in /dev/shm: 160 MiB required, 64 MiB free. Use --ipc=host if"),
            (
                "Open MPI",
                "It appears as if there is not enough space for /dev/shm/vader_segment.a.1 (the shared-memory",
            ),
            ("UCX", "mm_posix.c:206  UCX  ERROR Not enough memory to write total of 4292720 bytes."),
            ("Ray", "The object store is using /scratch instead of /dev/shm because it is small. You may be able to"),
            (
                "Triton",
                "Unable to initialize shared memory key '/a_0' to requested size. Error: No space left on device",
            ),
            ("libfabric", "libfabric:9:shm:core:smr_shm_space_check():1<warn> Not enough available space in /dev/shm"),
            ("a semaphore", "UserWarning: [Errno 28] No space left on device.  joblib will operate in serial mode"),
            ("a program", "cp: error writing '/dev/shm/set/7.bin': No space left on device"),
            ("a program", "Error: ENOSPC: write '/dev/shm/frames'"),
            ("a program", "cache: /DEV/SHM is too small (64 MB, need 4096 MB)"),
            ("a program", "Not enough room in /dev/shm. If this is Docker, pass --shm-size"),
            ("Ray", "store_runner.cc:83: System memory request exceeds memory available in /dev/shm."),
            ("a program", "shm_open ring: os error 28"),
            ("Ray", "The configured object store size (11.8 GB) exceeds /dev/shm size (11.7 GB). This will harm"),
        ],
    );
}

#[test]
fn a_guess_or_a_vague_complaint_is_a_maybe() {
    assert_each(
        "maybe-out-of-room",
        &[
            ("DeepSpeed", "[WARNING] /dev/shm size might be too small, if running in docker increase it"),
            (
                "Chromium",
                "discardable_shared_memory_manager.cc(197)] Less than 64MB of free space in temporary directory",
            ),
            ("MXNet", "Please consider reduce `num_workers` or increase shared_memory in system."),
            ("MPICH", "MPIDU_Init_shm_init(180): unable to allocate shared memory"),
            ("Triton", "Unable to initialize shared memory key 'triton_python_backend_shm_region_1'"),
            ("Triton", "Unable to initialize shared memory key '/a' to requested size. Error: No such file"),
            ("DALI", "RuntimeError: Worker data receiving interrupted"),
            ("PyTorch", WORKER_GONE),
            ("PaddlePaddle", "RuntimeError: DataLoader 2 workers exit unexpectedly, pids: 8, 9"),
            ("NCCL", SYSTEM_ERROR),
            ("NCCL", &format!("{CREATING}, error: No such file or directory (2)")),
            ("Chromium", "We detected that the Chromium Renderer process just crashed."),
            ("torch.save", SAVE_CUT_SHORT),
            ("a program", "NOTE: The SHMEM allocation limit is set to the default of 64MB.  This may be insufficient"),
            ("a program", "The current SHM size of 64MB is too small, recommend increasing it"),
            ("a program", "shm is under 1 GB, which can cause bus errors"),
            ("a program", "check whether /dev/shm is full"),
            ("a program", "please restart the container with --shm-size=8g"),
            ("a program", r#"Usage of EmptyDir volume "dshm" exceeds the limit "1Gi"."#),
            ("a program", "tar: /dev/shm/a.jpg: Wrote only 4096 of 10240 bytes"),
        ],
    );
}

#[test]
fn any_line_that_names_shared_memory_and_a_shortage_is_a_maybe() {
    for line in [
        "BusException: insufficient usable storage for a ring of length=5033 in /dev/shm (tmpfs)",
        "no space for the batch in /dev/shm/queue",
        "/dev/shm mounted, disk is full",
        "/dev/shm is 100% full",
        "cache is /dev/shm; saving failed: No space left on device",
        "ENOSPC while growing /psm_0a1b",
        "short write to /dev/shm/ring: Input/output error",
        "frames: wrote 4096 of 65536 bytes to </torch_1_2_3>",
        "OSError: 1000 requested and 496 written (/dev/shm/a.npy)",
        "the shared-memory arena has only 12 MB free",
        "the model does not fit into shm",
        "insufficient shared memory",
        "n:1:2 [0] new.cc:1 NCCL WARN the pool in /dev/shm lacks space",
        "共享内存不足",
    ] {
        assert_eq!(checks(&[line]), ["maybe-out-of-room"], "{line}");
    }
    assert!(text(&["short write to /dev/shm/ring."]).contains("SHMSPILL_NAMES='ring'"));
}

#[test]
fn sigbus_is_known_by_name_number_and_exit_status() {
    assert_each(
        "bus-error",
        &[
            (
                "PyTorch",
                "Unexpected bus error encountered in worker. This might be caused by insufficient shared memory",
            ),
            ("PaddlePaddle", "ERROR: Unexpected BUS error encountered in DataLoader worker. This might be"),
            ("DeepSpeed", "[launch.py:321:sigkill_handler] ['train.py'] exits with return code = -7"),
            ("Open MPI", "mpirun noticed that process rank 1 with PID 0 on node a exited on signal 7 (Bus error)."),
            ("MPICH", "=   EXIT CODE: 7"),
            ("Java", "java.lang.InternalError: a fault occurred in an unsafe memory access operation"),
            ("a program", "run.sh: line 3:    41 Bus error               (core dumped) ./solver"),
            ("a program", "  exitcode  : -7 (pid: 41)"),
            ("a program", "srun: error: gpu3: task 0: Exited with exit code 135"),
            ("a program", "      Exit Code:    135"),
            ("a program", "The exit codes of the workers are {SIGBUS(-7)}"),
        ],
    );
}

#[test]
fn other_errors_get_their_own_remedies() {
    for (line, remedy) in [
        (
            "unable to open shared memory object </torch_1_2_3> in read-write mode: Too many open files (24)",
            "ulimit -n",
        ),
        ("RuntimeError: received 0 items of ancdata", "ulimit -n"),
        ("unable to mmap 64 bytes from file </torch_1_2_3>: Cannot allocate memory (12)", "max_map_count"),
        ("Unable to initialize shared memory key '/a'. Use --shm-size, at least 64MB. Error: File exists", "own names"),
        ("Creating shared memory in /dev/shm/.org.chromium.Chromium.x failed: Permission denied (13)", "1777"),
        (
            "failed to extend /dev/shm/nccl-k3 to 9 bytes, error: Input/output error (5)",
            "the error that the line names",
        ),
        ("OSError: [Errno 40] Too many levels of symbolic links: '/psm_0a1b'", "preload the whole container"),
        ("shm_open(/ring) failed: Symbolic link loop", "preload the whole container"),
        ("cat: /dev/shm/frames: Too many levels of symbolic links", "preload the whole container"),
    ] {
        assert_eq!(checks(&[line]), ["other-error"], "{line}");
        assert!(text(&[line]).contains(remedy), "{line}");
    }
}

#[test]
fn look_alikes_and_healthy_lines_are_no_finding() {
    for line in [
        "OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 101376.",
        "ptxas error   : Entry function 'f' uses too much shared data, exceeds shared memory",
        "ERROR:  out of shared memory",
        "FATAL:  could not create shared memory segment: No space left on device",
        "shmget() failed: No space left on device",
        "[shm_broadcast.py:466] No available shared memory broadcast block found in 60 seconds.",
        "resource_tracker: '/psm_0a1b': [Errno 2] No such file or directory: '/psm_0a1b'",
        "pcieport 0000:00:1c.5: PCIe Bus Error: severity=Corrected",
        "RESOURCE_EXHAUSTED: Shared memory size limit exceeded: requested 9, available: 8",
        "deadline exceeded while loading /dev/shm/model.bin",
        "OSError: [Errno 28] No space left on device: '/data/shm_cache/7'",
        "D-Bus error: no session",
        "OSError: [Errno 40] Too many levels of symbolic links: '/data/loop'",
        "inotify_add_watch for shared memory watcher failed: No space left on device",
        "using /dev/shm as the cache; not enough workers",
        "short write to /data/out: wrote 4 of 9 bytes",
        "insufficient permissions for /dev/shm",
        "/dev/shm is 3% full",
        "docker run --shm-size=1g trainer --mode full",
        "no space for segment 12 of the index",
        "shared memory enabled, failed to create the log",
        "shmspill: restarting Python with the library, so the code before activate() runs again",
        "installed a handler for SIGSEGV, SIGBUS and SIGILL",
        "OSError: [Errno 28] No space left on device: '/checkpoints/7'",
        "OSError: [Errno 28] No space left on device: '/dev/shm/out' -> '/data/out'",
        "It appears as if there is not enough space for /tmp/ompi.1/pool (the shared-memory backing",
        "rm: cannot remove '/dev/shm/nccl-*': No such file or directory",
        "shm              64M     0   64M   0% /dev/shm",
        "shared memory (/dev/shm) size .... 503.77 GB",
        "+ docker run --gpus all --shm-size=16g trainer",
        "curl: exit code 7",
        "step 135, loss -7.1, signal 70",
        "bash: /opt/shmspill: Is a directory",
        "shmspill: /dev/shm/psm_1 stays: it is too small to be worth moving",
    ] {
        assert_eq!(checks(&[line]), [""; 0], "{line}");
    }
}

#[test]
fn a_bare_error_belongs_to_the_frame_before_it() {
    let missing = "FileNotFoundError: [Errno 2] No such file or directory";
    let joblib = r#"  File "/lib/joblib/_memmapping_reducer.py", line 4, in __call__"#;
    assert_eq!(checks(&[LOCK, NO_SPACE]), ["out-of-room"]);
    assert_eq!(checks(&[LOCK, missing]), ["no-dev-shm"]);
    assert_eq!(checks(&[LOCK, "PermissionError: [Errno 13] Permission denied"]), ["other-error"]);
    assert_eq!(checks(&["self._semlock = _multiprocessing.SemLock._rebuild(*state)", missing]), ["segment-removed"]);
    assert_eq!(checks(&[joblib, "dump(a, filename)", NO_SPACE]), ["maybe-out-of-room"]);
    assert_eq!(checks(&[joblib, &"epoch\n".repeat(60), NO_SPACE]), [""; 0]);
    assert_eq!(checks(&[LOCK, "OSError: [Errno 4] Interrupted system call", NO_SPACE]), [""; 0]);
    assert_eq!(checks(&[LOCK, &format!("{NO_SPACE}: '/data/out'")]), [""; 0]);
}

#[test]
fn a_failed_pin_may_be_room_unless_the_release_allocates_first() {
    assert_eq!(checks(&[WILL_NOT_PIN, CREATING]), ["maybe-out-of-room"]);
    assert!(!text(&[WILL_NOT_PIN, CREATING]).contains("will not"));
    assert_eq!(checks(&["NCCL version 2.18.3+cuda12.1", WILL_NOT_PIN, CREATING]), ["maybe-out-of-room"]);
    assert_eq!(checks(&["NCCL version 2.21.5+cuda12.4", WILL_NOT_PIN, CREATING]), ["cuda-pinning"]);
    assert_eq!(
        checks(&["n:4:5 [0] os/linux.cc:8 NCCL WARN Cuda failure 'out of memory'", CREATING]),
        ["maybe-out-of-room"]
    );
    assert_eq!(checks(&["n:8:9 [0] init.cc:8 NCCL WARN Cuda failure 'out of memory'", CREATING]), ["out-of-room"]);
}

#[test]
fn room_is_ruled_out_only_on_proof() {
    let rules_out = |lines: &[&str]| ["will not", "another reason"].iter().any(|words| text(lines).contains(words));
    let denied = "shm_open(/ring) failed: Permission denied";
    for lines in [
        &["NCCL version 2.21.5+cuda12.4", WILL_NOT_PIN, CREATING][..],
        &["unable to open shared memory object </torch_1_2_3> in read-write mode: Too many open files (24)"],
        &["unable to mmap 64 bytes from file </torch_1_2_3>: Cannot allocate memory (12)"],
        &[denied],
    ] {
        assert!(report(lines).summary.contains("will not fix"), "{lines:?}");
    }
    for lines in [
        &["RCCL version : 2.26.6", "n:4:5 [0] x.h:1 NCCL ERROR HIP failure: 'invalid argument'", CREATING][..],
        &["NCCL error, NCCL version 2.26.6", "ncclUnhandledCudaError: Call failed.", "Last error:", CREATING],
        &["NCCL version 2.21.5+cuda12.4", "NCCL version 2.14.3+cuda11.7", WILL_NOT_PIN, CREATING],
        &["n:4:5 [0] misc/shmutils.cc:8 NCCL WARN Cuda failure 'out of memory'", CREATING],
        &["Unable to initialize shared memory key '/a_0' to requested size (9 bytes). Error: No such file"],
        &[&format!("{ATTACHING} (size 4096), error: No such file or directory (2)")],
        &[&format!("{ATTACHING} (size 0)")],
        &[&format!("{CREATING}, error: Too many open files (24)")],
        &["SemLock._rebuild(*state)", "FileNotFoundError: [Errno 2] No such file or directory"],
        &["unable to open shared memory object </torch_1_2_3> in read-write mode"],
        &["unable to mmap 0 bytes from file </torch_1_2_3>: Invalid argument (22)"],
        &["shm_open(/ring) failed: File exists"],
        &["shm_open(/ring) failed: Symbolic link loop"],
    ] {
        assert!(!checks(lines).is_empty() && !rules_out(lines), "{}", text(lines));
    }
    for other in ["could not allocate shared memory", "shm_open(/queue) failed: No such file or directory"] {
        assert!(!report(&[denied, other]).summary.contains("will not"), "{other}");
    }
}

#[test]
fn a_cause_hides_its_consequences() {
    let lost = format!("{ATTACHING} (size 4096), error: No such file or directory (2)");
    assert_eq!(checks(&[&lost]), ["segment-removed"]);
    assert_eq!(checks(&[CREATING, &lost, SYSTEM_ERROR]), ["out-of-room"]);
    assert_eq!(checks(&[SYSTEM_ERROR, "Last error:", "socketStartConnect: Connect to 10.0.0.2<7> failed"]), [""; 0]);
    assert_eq!(checks(&["n:1:2 [0] ibvwrap.cc:1 NCCL WARN Call to ibv_reg_mr failed", SYSTEM_ERROR]), [""; 0]);
    assert_eq!(checks(&["DataLoader worker (pid 71) is killed by signal: Killed.", WORKER_GONE]), [""; 0]);
    assert_eq!(checks(&["DataLoader worker (pid 71) is killed by signal: Bus error.", WORKER_GONE]), ["bus-error"]);
}

#[test]
fn a_fix_is_promised_only_on_proof_and_for_a_known_program() {
    let promises = |lines: &[&str]| report(lines).summary.contains("shmspill fixes");
    let proof = format!("{CREATING}, error: No space left on device (28)");
    assert!(promises(&[&proof]));
    assert!(!promises(&[CREATING]) && !promises(&["Bus error"]) && !promises(&[LOCK, NO_SPACE]));
    assert!(!promises(&["shmspill: /dev/shm/a spilled to memfd", &proof]));
}

#[test]
fn the_summary_says_when_a_setting_is_needed_too() {
    for line in ["cp: error writing '/dev/shm/nccl-backup': No space left on device", "/dev/shm is too small"] {
        assert!(report(&[line]).summary.contains("needs a setting"), "{line}");
    }
}

#[test]
fn the_preload_alone_is_not_promised_for_what_may_be_an_ordinary_file() {
    for line in [
        "Bus error (core dumped)",
        "DataLoader worker (pid 71) is killed by signal: Bus error.",
        "java.lang.InternalError: a fault occurred in an unsafe memory access operation",
        "RuntimeError: unable to write to file </dev/shm/tensor.bin>: No space left on device (28)",
        "fallocate /dev/shm/data.mdb: No space left on device",
        "no space for the array in /dev/shm/a.npy",
    ] {
        let said = text(&[line]);
        assert!(said.contains("SHMSPILL_NAMES") && !said.contains("shmspill fixes"), "{said}");
    }
}

#[test]
fn a_log_with_nothing_known_is_not_called_healthy() {
    assert!(report(&["Segmentation fault", NO_SPACE]).summary.starts_with("No message in this log was recognised"));
}

#[test]
fn without_dev_shm_the_library_helps_semaphores_and_segments_but_no_files() {
    for (lines, remedy) in [
        (&[LOCK, "OSError: [Errno 38] Function not implemented"][..], "shmspill run"),
        (&["UserWarning: [Errno 2] No such file or directory.  joblib will operate in serial mode"], "shmspill run"),
        (&["shm_open(/ring): Read-only file system"], "shmspill run"),
        (&["df: /dev/shm: No such file or directory"], "mount a writable tmpfs"),
        (
            &["NCCL WARN Error: failed to create shared memory file /dev/shm/nccl-k3, error No such file", CREATING],
            "mount a writable tmpfs",
        ),
    ] {
        assert_eq!(checks(lines), ["no-dev-shm"], "{lines:?}");
        assert!(text(lines).contains(remedy), "{lines:?}");
    }
}

#[test]
fn nccls_errno_is_not_believed_after_a_failed_pin() {
    for verb in ["creating", "attaching to"] {
        let last = format!("Error while {verb} shared memory segment /dev/shm/nccl-k3 (size 9), error: No such file");
        let lines = ["ncclUnhandledCudaError: Call to CUDA function failed.", "Last error:", &last];
        assert_eq!(checks(&lines), ["maybe-out-of-room"]);
    }
}

#[test]
fn rccl_is_known_by_its_version_and_its_gpus_errors() {
    for failure in [
        "n:4:5 [0] [FATAL ERROR]: HIP failure: 'invalid argument'",
        "n:4:5 [0] x:1 NCCL WARN HIP failure 'invalid argument'",
    ] {
        assert_eq!(checks(&[failure, CREATING]), ["maybe-out-of-room"]);
        assert_eq!(checks(&["RCCL version : 2.21.5-HEAD:1", failure, CREATING]), ["maybe-out-of-room"]);
    }
    let said = text(&["RCCL version : 2.21.5-HEAD:1", &format!("{CREATING}, error: No space left on device")]);
    assert!(said.contains("RCCL ran out of room"), "{said}");
}

#[test]
fn a_name_that_is_gone_is_not_blamed_on_systemd_where_the_library_was_loaded() {
    let gone = r#"FATAL:  could not open shared memory segment "/PostgreSQL.7": No such file or directory"#;
    assert!(text(&[gone]).contains("shmspill-keeper") && text(&[gone]).contains("RemoveIPC"));
    assert!(!text(&["shmspill: /dev/shm/PostgreSQL.7 is gone: its containers ended", gone]).contains("RemoveIPC"));
}

#[test]
fn the_remedy_is_the_programs_own() {
    assert!(!text(&[CREATING]).contains("SHMSPILL_NAMES"));
    assert!(text(&["(RayTrainWorker pid=7) cp: /dev/shm/a: No space left"]).contains("SHMSPILL_NAMES='a'"));
    assert!(text(&[SAVE_CUT_SHORT]).contains("SHMSPILL_NAMES"));
    assert!(text(&["libfabric:9: Not enough available space in /dev/shm."]).contains("SHMSPILL_REPORT_FREE=on"));
    assert!(text(&[LOCK, NO_SPACE]).contains("semaphores never spill"));
    assert!(text(&[SYSTEM_ERROR]).contains("NCCL_DEBUG") && !text(&[WORKER_GONE]).contains("NCCL"));
}

#[test]
fn no_advice_is_to_preload_where_that_is_done() {
    for line in [
        CREATING,
        WILL_NOT_PIN,
        SYSTEM_ERROR,
        SAVE_CUT_SHORT,
        "Bus error",
        "/dev/shm is too small",
        "cp: /dev/shm/a: No space left",
        "shm_open(/ring): Read-only file system",
        "shm_open(/ring) failed: Symbolic link loop",
        "shmspill: /dev/shm/a spilled to memfd\nBus error",
        "shmspill: command not found",
    ] {
        let advises_preload = |is_enabled| {
            let said = serde_json::to_string(&diagnose(line.as_bytes(), is_enabled).unwrap()).unwrap();
            said.contains("shmspill run") || said.contains("shmspill enable")
        };
        assert!(advises_preload(false) && !advises_preload(true), "{line}");
    }
}

#[test]
fn the_librarys_own_lines_are_known() {
    assert_eq!(checks(&["[rank0]: shmspill: /dev/shm has no room for a"]), ["library-warning"]);
    let refused = "ERROR: ld.so: object '/x/libshmspill.so' from LD_PRELOAD cannot be preloaded: ignored.";
    assert_eq!(checks(&[refused]), ["preload"]);
    assert_eq!(checks(&["shmspill: /bin/rclone is a Go program, and makes its own system calls"]), ["preload"]);
}

#[test]
fn a_message_anywhere_in_a_very_long_line_is_seen_whole_and_once() {
    let message = format!(" {CREATING}, error: Too many open files (24) ");
    for before in ((1 << 20) - 1200..(1 << 20) + 100).step_by(97) {
        let found = report(&[&["#".repeat(before), message.clone(), "#".repeat(2000)].concat()]);
        let said = &found.findings[0].message;
        assert!(found.findings[0].check == "other-error" && said.contains("(line 1)"), "{before}: {said}");
    }
}

#[test]
fn words_far_apart_are_not_read_together() {
    assert_eq!(checks(&[&format!("cache=/dev/shm {} {NO_SPACE}", "-".repeat(2000))]), [""; 0]);
}
