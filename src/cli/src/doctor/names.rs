//! The names that have spilled: whether their memory is there, and whether every process sees it.

use super::report::{Level, Report};
use crate::output::shown;
use crate::preload::Preload;
use crate::processes::{self, FileId};
use crate::shm::{self, Liveness, NamedSegment};
use crate::{binary, library_path, raw};
use spill::backing::Medium;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// How many names or processes a finding lists.
const MAX_LISTED: usize = 8;
/// Our library is far smaller, even with debugging information. Larger files are not worth opening.
const MAX_LIBRARY: u64 = 32 << 20;

/// What a process without the library makes of a spilled name.
const SEEN_AS_LINK: &str =
    "to them a spilled name is a link, so their shm_open fails and their cp -r, mv and tar lose the bytes";

/// The worst problem that was found with spilled names.
#[derive(Clone, Copy, PartialEq)]
pub enum NameHealth {
    /// There is no problem.
    Healthy,
    /// A process without the library can reach a spilled name.
    SeenAsLinks,
    /// A name has lost its memory.
    Lost,
}

/// Warns of names that have lost their memory, and of processes that see spilled names as links.
pub fn examine(report: &mut Report, preload: &Preload) -> NameHealth {
    let (lost, surviving): (Vec<_>, Vec<_>) =
        shm::named_segments().into_iter().partition(|it| it.state == Liveness::Dead);
    let mut worst = NameHealth::Healthy;
    if !surviving.is_empty() {
        let WithoutLibrary { mut not_preloaded, own_system_calls } = processes_without_library();
        not_preloaded.extend((!preload.has_library()).then(|| "this command".into()));
        if !not_preloaded.is_empty() {
            let message = format!(
                "{} spilled, and these lack the library: {}",
                list_names(&surviving),
                short_list(not_preloaded)
            );
            let action = match preload.enabled_copy() {
                Some(_) => "Restart them, since they started before `shmspill enable` ran or outside this container",
                None => "Run `shmspill enable` and restart them, or set LD_PRELOAD for the whole container",
            };
            let remedy = format!("{SEEN_AS_LINK}. {action}");
            report.add(Level::Warning, "partly-preloaded", message, remedy);
            worst = NameHealth::SeenAsLinks;
        }
        if !own_system_calls.is_empty() {
            let message = format!(
                "{} spilled, and these are without the library, since they make their own system calls: {}",
                list_names(&surviving),
                short_list(own_system_calls)
            );
            let remedy = "to them a spilled name is a link, which they may skip or copy without its bytes, and no \
                          preload changes that. Give them a copy made with a preloaded cp, or keep their files from \
                          spilling with SHMSPILL_NAMES='!NAME'";
            report.add(Level::Warning, "partly-preloaded", message, remedy);
            worst = NameHealth::SeenAsLinks;
        }
    }
    let (of_keepers, of_folders): (Vec<_>, Vec<_>) = lost.into_iter().partition(|it| it.medium == Some(Medium::Memfd));
    for (names, cause, prevention) in [
        (
            of_keepers,
            "their keeper has ended",
            "keep a container that uses them running, and do not kill shmspill-keeper",
        ),
        (of_folders, "their spill file was removed", "leave the files in SHMSPILL_DIR alone"),
    ] {
        if !names.is_empty() {
            let message = format!("these have lost their memory, since {cause}: {}", list_names(&names));
            let remedy =
                format!("restart what made them; `shmspill clean` removes the names. From now on, {prevention}");
            report.add(Level::Warning, "lost-names", message, remedy);
            worst = NameHealth::Lost;
        }
    }
    worst
}

fn list_names(segments: &[NamedSegment]) -> String {
    short_list(segments.iter().map(|segment| shown(OsStr::from_bytes(&segment.name))).collect())
}

fn short_list(mut items: Vec<String>) -> String {
    let rest = items.split_off(items.len().min(MAX_LISTED));
    items.join(", ") + &if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) }
}

/// Processes that can be seen not to use the library, each as its pid and program.
///
/// A process that is in neither list may still bypass it: nothing in `/proc` shows a call that is looked up in libc's
/// own handle, or made from a library that was loaded with `RTLD_DEEPBIND`.
#[derive(Default)]
struct WithoutLibrary {
    /// They would use it if they were preloaded.
    not_preloaded: Vec<String>,
    /// Static and Go programs, for which a preload changes nothing.
    own_system_calls: Vec<String>,
}

/// Examines the other processes that have the same `/dev/shm`.
fn processes_without_library() -> WithoutLibrary {
    let shm_under = |root: &Path| raw::stat(&root.join("dev/shm")).map(|shm| (shm.st_dev, shm.st_ino));
    let (own_shm, mut known) = (shm_under(Path::new("/")), BTreeMap::<FileId, bool>::new());
    let mut without = WithoutLibrary::default();
    for (pid, folder, command) in processes::others() {
        let root = folder.join("root");
        let Ok(files) = processes::mapped_files(&folder) else { continue };
        if files.is_empty() || shm_under(&root) != own_shm {
            continue;
        }
        let (exe, program) = (folder.join("exe"), shown(command.split(' ').next().unwrap_or_default()));
        if binary::is_go(&exe) {
            without.own_system_calls.push(format!("pid {pid} ({program}, a Go program)"));
        } else if binary::is_static(&exe) {
            // A static first process is an init such as tini, which uses no files.
            without.own_system_calls.extend((pid != 1).then(|| format!("pid {pid} ({program}, a static program)")));
        } else if !files.iter().any(|(&id, file)| *known.entry(id).or_insert_with(|| is_our_library(&root, &file.path)))
        {
            without.not_preloaded.push(format!("pid {pid} ({program})"));
        }
    }
    without
}

/// Whether a mapped file is our library. Its file name is enough, since an upgrade may have replaced the file.
fn is_our_library(root: &Path, path: &Path) -> bool {
    let Ok(relative) = path.strip_prefix("/") else { return false };
    let file = root.join(relative);
    // Skip /dev: opening a spilled name would make a keeper in this container hold its memory too.
    let may_be_library =
        || !path.starts_with("/dev") && raw::stat(&file).is_some_and(|about| (about.st_size as u64) < MAX_LIBRARY);
    library_path::has_our_name(path.as_os_str()) || may_be_library() && binary::exports(&file, library_path::SYMBOL)
}
