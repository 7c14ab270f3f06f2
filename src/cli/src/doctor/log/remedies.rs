//! What to do about each thing that a log shows.

use super::calls::Error;
use super::matcher::Symptom;
use super::programs::Requirement;
use super::symptoms::Cause;
use crate::preload::BYPASS;

/// What the advice depends on, besides the message.
#[derive(Clone, Copy)]
pub struct Situation {
    /// The log has a line from the library, so some process of the job had loaded it.
    pub was_loaded: bool,
    /// `/etc/ld.so.preload` gives the library to every program where `doctor` runs. The log may be from elsewhere.
    pub is_enabled: bool,
}

const LIST_ORDINARY_FILES: &str = "an ordinary file in /dev/shm, such as a numpy.memmap, must also be listed in \
                                   SHMSPILL_NAMES, and the library prints how";
const RUN_HERE: &str = "run the job in this container, where the preload is on";

impl Situation {
    /// How to give the library to one job.
    fn preload_job(self) -> &'static str {
        if self.is_enabled { RUN_HERE } else { "start the job with `shmspill run -- COMMAND`" }
    }

    /// How to give the library to every process that may touch the job's files.
    fn preload_all(self) -> &'static str {
        if self.is_enabled { RUN_HERE } else { "preload the whole container (`shmspill enable`)" }
    }
}

/// The remedy for one kind of message.
pub fn of(seen: &Symptom, situation: Situation) -> String {
    let (room, preload_job) = (remedy_for_lack_of_room(seen, situation), situation.preload_job());
    match seen.cause {
        Cause::BusError if seen.program.need == Requirement::Preload || situation.was_loaded => {
            format!("{room}; {LIST_ORDINARY_FILES}. A mapped file that was truncated gives the same signal")
        }
        Cause::BusError => format!("{room}. A mapped file that was truncated gives the same signal"),
        Cause::PinningFailed => format!("{room}; if it still fails, run `shmspill doctor` there to test pinning"),
        Cause::Unexplained if seen.program.is_nccl() => format!("{room}; NCCL_DEBUG=WARN makes NCCL name the cause"),
        Cause::Unexplained if seen.program.need == Requirement::Listing => {
            format!("if the file is in /dev/shm, {room}; otherwise look for a full disk")
        }
        Cause::Unexplained => format!("{room}; if that is not it, look for a full disk or a process killed for memory"),
        Cause::PinningFailedWithRoom => "/dev/shm must be a tmpfs, and the GPU's driver must match its runtime; \
             `shmspill doctor` tests CUDA's pinning"
            .into(),
        Cause::Removed if situation.was_loaded => {
            "run `shmspill doctor` there: it names what a killed shmspill-keeper took with it".into()
        }
        Cause::Removed => "check that its creator did not die first, perhaps for lack of room, and that every process \
                           has the same /dev/shm. Names also go when shmspill-keeper is killed, and at logout under \
                           systemd's RemoveIPC"
            .into(),
        Cause::SizeZero => {
            "set NCCL_CUMEM_HOST_ENABLE=0 on every rank, since this happens when they disagree on cuMem host buffers. \
             If it goes on, look for an earlier failure in the other ranks' logs"
                .into()
        }
        // These open /dev/shm by its path, and the library redirects only shm_open and sem_open to /tmp.
        Cause::NoShm if seen.program.is_nccl() || seen.program.need == Requirement::Listing => {
            "mount a writable tmpfs of any size on /dev/shm; shmspill needs one for this too".into()
        }
        Cause::NoShm => {
            format!("{preload_job}: without a /dev/shm, the library gives sem_open and shm_open a folder in /tmp")
        }
        Cause::OtherError(error) => remedy_for_error(error, situation),
        Cause::LikelyOutOfDescriptors => remedy_for_error(Error::Descriptors, situation),
        Cause::LibraryWarning => "do as the line says".into(),
        Cause::NotLoaded => {
            format!("install shmspill where the job runs, and {preload_job}; a static or Go program cannot use it")
        }
        _ => room,
    }
}

fn remedy_for_lack_of_room(seen: &Symptom, situation: Situation) -> String {
    let (preload_job, preload_all) = (situation.preload_job(), situation.preload_all());
    match (seen.program.need, &seen.glob) {
        (Requirement::RealRoom, _) => "semaphores never spill and need a little real room: remove what fills /dev/shm \
                                (`shmspill doctor` names it), or have that spill"
            .into(),
        (Requirement::Listing, Some(glob)) => format!("{preload_all}, and set SHMSPILL_NAMES='{glob}'"),
        (Requirement::Listing, None) => format!("{preload_all}, and list the file in SHMSPILL_NAMES"),
        (Requirement::ReportFree, _) => format!("set SHMSPILL_REPORT_FREE=on and {preload_job}; {LIST_ORDINARY_FILES}"),
        _ if situation.was_loaded => {
            format!("some process had the library, but perhaps not this one: {preload_all}. {BYPASS}")
        }
        (Requirement::Preload, _) => preload_job.into(),
        (Requirement::PreloadAndMaybeListing, _) => format!("{preload_job}; {LIST_ORDINARY_FILES}"),
    }
}

fn remedy_for_error(error: Error, situation: Situation) -> String {
    let preload_all = situation.preload_all();
    match error {
        Error::Link => {
            return format!("a spilled name is a link to a process without the library: {preload_all}. {BYPASS}");
        }
        Error::Descriptors => {
            "raise the limit on open files with `ulimit -n`, or keep fewer shared tensors or segments open"
        }
        Error::Permission => "give /dev/shm the mode 1777, and run the processes that share a segment as one user",
        Error::NameTaken => "give each instance its own names, or remove the file that an earlier run left in /dev/shm",
        Error::Memory => "check the memory limit, `ulimit -v` and the sysctl vm.max_map_count",
        _ => "act on the error that the line names",
    }
    .into()
}
