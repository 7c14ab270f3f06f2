//! Examining the container that `doctor` runs in.

use super::names::{self, NameHealth};
use super::report::{Level, Report};
use super::room::{self, Fullness};
use super::{nccl, trial};
use crate::mistakes::{self, SettingProblem};
use crate::output::{io_error, shown};
use crate::preload::{BYPASS, Preload};
use crate::preload_list::LIST;
use crate::raw;
use crate::shm;
use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::getuid;
use spill::backing::Medium;
use spill::policy::settings::{Switch, VARIABLES, Variable, values};
use spill::process::settings::get as settings;
use spill::sys::Memory;
use spill::sys::text::Size;
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Whether this process can make names in `/dev/shm`. Even a spilled file needs its name there.
#[derive(Clone, Copy, PartialEq)]
enum ShmAccess {
    Usable,
    MissingOrReadOnly,
    Forbidden,
}

/// Runs every check.
pub fn examine() -> Report {
    let mut report = Report::default();
    let shm = check_shm(&mut report);
    let room = room::examine(&mut report);
    check_memory(&mut report);
    check_settings(&mut report);
    let preload = Preload::read();
    check_preload(&mut report, &preload);
    let is_preloaded = preload.has_library();
    let names = names::examine(&mut report, &preload);
    let works = shm == ShmAccess::Usable && try_backings(&mut report);
    nccl::examine(&mut report);
    report.works = Some(works);
    let works_if = if is_preloaded { "Spilling works" } else { "Spilling will work, once the library is preloaded," };
    report.summary = match room {
        _ if shm == ShmAccess::Forbidden => "Nothing can spill, since this user may not write to /dev/shm.".into(),
        _ if shm == ShmAccess::MissingOrReadOnly => {
            "Nothing can spill here, but shm_open and sem_open get a folder in /tmp.".into()
        }
        _ if !works && !has_proc() => "Spilling cannot work in this container, since /proc is hidden.".into(),
        _ if !works => "Spilling cannot work in this container.".into(),
        _ if names == NameHealth::Lost => {
            "Spilling can work, but names that had spilled have lost their memory.".into()
        }
        _ if names == NameHealth::SeenAsLinks => "Names have spilled, and some processes see only links there.".into(),
        _ if settings().mode == Switch::Off => "Spilling can work in this container, but it is turned off.".into(),
        Fullness::Exhausted => "Spilling can work, but /dev/shm is full and no semaphore can be made.".into(),
        Fullness::Scarce => "Spilling can work, but /dev/shm has little room left for semaphores.".into(),
        Fullness::Enough => format!("{works_if} for {}.", what_spills()),
    };
    report
}

/// Says in words what will spill, given `SHMSPILL_NAMES`.
fn what_spills() -> String {
    let (excluded, listed): (Vec<&[u8]>, Vec<&[u8]>) =
        settings().names.items().partition(|glob| glob.starts_with(b"!"));
    if listed.contains(&&b"**"[..]) {
        let except = if excluded.is_empty() { "" } else { " and excluded names" };
        return format!("every file in /dev/shm but semaphores{except}");
    }
    let also = if listed.is_empty() { "" } else { " and for listed names" };
    let except = if excluded.is_empty() { "" } else { ", except for excluded names" };
    format!(
        "shared memory that does not fit{also}{except}; \
         an ordinary file, even a mapped one, spills only if it is listed"
    )
}

/// Says whether this process has the library, and whether from `LD_PRELOAD` or `/etc/ld.so.preload`.
fn check_preload(report: &mut Report, preload: &Preload) {
    let how_to_preload =
        "run `shmspill enable`, start the job with `shmspill run -- COMMAND`, or set LD_PRELOAD=$(shmspill path)";
    for entry in &preload.unloadable {
        let message = format!("LD_PRELOAD has {}, which cannot be loaded", shown(entry));
        let remedy = if preload.has_library() { "remove it from LD_PRELOAD" } else { how_to_preload };
        report.add(Level::Warning, "preload", message, remedy);
    }
    if let Some(copy) = preload.enabled_copy() {
        report.ok("preload", format!("preload: on, since {LIST} lists {}. {BYPASS}", shown(copy)));
    } else if preload.has_library() {
        report.ok("preload", format!("preload: on for programs that inherit this LD_PRELOAD. {BYPASS}"));
    } else if preload.unloadable.is_empty() {
        report.add(Level::Note, "preload", "the library is not preloaded here".into(), how_to_preload);
    }
}

/// Reports the size of `/dev/shm`, or why it cannot be used.
fn check_shm(report: &mut Report) -> ShmAccess {
    let shm = match shm::examine_shm() {
        Ok(shm) => shm,
        Err(errno) => {
            let remedy = "mount a writable tmpfs of any size there. Until then nothing spills, and the library keeps \
                          the names of shm_open and sem_open in /tmp";
            report.add(Level::Error, "shm", format!("/dev/shm cannot be used: {}", io_error(errno)), remedy);
            return ShmAccess::MissingOrReadOnly;
        }
    };
    if rustix::fs::access(c"/dev/shm", Access::WRITE_OK | Access::EXEC_OK) == Err(Errno::ACCESS) {
        let owner_and_mode = raw::stat(Path::new("/dev/shm")).map_or(String::new(), |folder| {
            format!(", which belongs to user {} and has the mode {:o}", folder.st_uid, folder.st_mode & 0o7777)
        });
        let message = format!("user {} may not write to /dev/shm{owner_and_mode}", getuid().as_raw());
        let remedy = "have root run `chmod 1777 /dev/shm`, mount a tmpfs there with mode=1777, or run the job as its \
                      owner. If the mode already allows it, look for a rule of SELinux or AppArmor";
        report.add(Level::Error, "shm", message, remedy);
        return ShmAccess::Forbidden;
    }
    let size = shm.total.map_or("no size limit".into(), |total| format!("{}, {} used", Size(total), Size(shm.used)));
    report.ok("shm", format!("/dev/shm: {size}"));
    ShmAccess::Usable
}

/// Whether `/proc` shows this process. One that was mounted for another pid namespace does not.
fn has_proc() -> bool {
    raw::stat(Path::new("/proc/self/fd")).is_some()
}

fn check_memory(report: &mut Report) {
    let Some(Memory { limit, total, available }) = Memory::read() else {
        return report.add(Level::Warning, "memory", "memory: cannot read /proc/meminfo".into(), "mount /proc");
    };
    let of = limit.map_or_else(
        || format!("the host's {}, with no container limit", Size(total)),
        |limit| format!("a limit of {}", Size(limit)),
    );
    let message = format!("memory: {} available of {of}", Size(available));
    if available < 512 << 20 {
        report.add(Level::Warning, "memory", message, "raise the memory limit: spilled segments count against it");
    } else {
        report.ok("memory", message);
    }
}

fn check_settings(report: &mut Report) {
    let effective_value = |variable: &Variable| {
        let given = env::var_os(variable.name()).unwrap_or_default();
        let value = Some(values::trim(given.as_bytes())).filter(|value| !value.is_empty() && variable.reads(value));
        let value = shown(OsStr::from_bytes(value.unwrap_or(variable.default.as_bytes())));
        format!("{}={value}", variable.name().trim_start_matches("SHMSPILL_"))
    };
    report.ok("settings", format!("settings: {}", VARIABLES.iter().map(effective_value).collect::<Vec<_>>().join(" ")));
    for SettingProblem { check, message, remedy } in mistakes::in_environment(&[]) {
        report.add(Level::Warning, check, message, remedy);
    }
    if settings().mode == Switch::Off {
        report.add(Level::Warning, "mode-off", "SHMSPILL_MODE is off, so nothing spills".into(), "unset SHMSPILL_MODE");
    }
}

/// Tries each place that can hold spilled bytes: every `SHMSPILL_DIR` folder, then memfd. Returns whether any works.
fn try_backings(report: &mut Report) -> bool {
    let (mut works, mut has_huge_pages) = (false, None);
    for path in settings().folders.items().map(Some).chain([None]) {
        let title = path.map_or("memfd".into(), |path| format!("folder {}", shown(OsStr::from_bytes(path))));
        let level_of_failure = if works || path.is_some() { Level::Warning } else { Level::Error };
        if path.is_none() && !has_proc() {
            let message = "memfd: it needs /proc, which is not mounted, or is that of another pid namespace".into();
            report.add(level_of_failure, "backing", message, "mount /proc, or put a second tmpfs in SHMSPILL_DIR");
            continue;
        }
        let medium = match path.map_or(Ok(Medium::Memfd), shm::examine_folder) {
            Ok(medium) => medium,
            Err(unfit) => {
                let unfit = unfit.to_string();
                let (cause, remedy) = unfit.split_once(": ").unwrap_or((&unfit, "change SHMSPILL_DIR"));
                report.add(Level::Warning, "backing", format!("{title} {cause}"), remedy);
                continue;
            }
        };
        let title = if path.is_some() { format!("{title} ({})", medium.name()) } else { title };
        match trial::run(path.map(OsStr::from_bytes)) {
            Ok(outcome) => {
                works = true;
                if !matches!(medium, Medium::Hugetlbfs { .. }) {
                    has_huge_pages = has_huge_pages.max(Some(outcome.has_huge_pages));
                }
                let pins = if outcome.cuda_status == Some(0) { ", and CUDA can pin it" } else { "" };
                report.ok("backing", format!("{title}: two processes shared a segment{pins}"));
                if let Some(status @ 1..) = outcome.cuda_status {
                    let message = format!("{title}: CUDA cannot pin it (error {status}), which NCCL needs");
                    report.add(Level::Warning, "cuda", message, "look for the driver's reason in the kernel's log");
                }
            }
            Err(error) => {
                let remedy = match path {
                    Some(_) => "mend the folder, or drop it from SHMSPILL_DIR",
                    None => "remove the cause that the message names, or enlarge /dev/shm",
                };
                report.add(level_of_failure, "backing", format!("{title}: {error:#}"), remedy);
            }
        }
    }
    match has_huge_pages {
        Some(true) => report.ok("huge-pages", "transparent huge pages: in use".into()),
        Some(false) => {
            let remedy = match settings().huge_pages {
                true => "they only add speed, and need Linux 6.1, free memory and a shmem_enabled other than deny",
                false => "unset SHMSPILL_HUGEPAGES for faster segments",
            };
            report.add(Level::Note, "huge-pages", "transparent huge pages: not in use".into(), remedy);
        }
        None => {}
    }
    works
}
