//! The line for a file that has no room: why it did not spill, and the setting that will work on the next run.

use super::advice::{mistakes_in_settings, out_of_descriptors};
use super::occupants;
use crate::keeper::Obstacle;
use crate::moving::Refusal;
use crate::policy::families::CreatedBy;
use crate::policy::placement::{self, Stay};
use crate::policy::relocation::Kind;
use crate::policy::remedy::{Made, Remedy};
use crate::policy::room::Room;
use crate::process::log::{Once, warning, warning_once};
use crate::process::settings;
use crate::shm::descriptors::Facts;
use crate::shm::{self, KernelPath, ShmFile, room};
use crate::sys::text::Size;
use crate::sys::{self, Memory};
use core::fmt::{self, Display, Formatter};
use rustix::fd::AsFd;
use rustix::fs::{self, OFlags};
use rustix::io::{FdFlags, fcntl_getfd};

/// How a file came to lack room. A process warns at most once for each kind.
#[derive(Clone, Copy)]
enum Occasion {
    /// A call that writes or allocates has failed.
    Failed,
    /// An ordinary file has been mapped at this size.
    Mapped(u64),
    /// A segment of this size could not move.
    Refused(u64, Refusal),
}

/// A call that writes or allocates has found `/dev/shm` full. `needed` is how many more bytes the file needs, or 0 if
/// that is unknown.
pub fn full(file: &ShmFile, needed: u64) {
    explain(file, Occasion::Failed, needed.max(sys::holes(&file.stat)));
}

/// A call that writes or allocates has found a `SHMSPILL_DIR` folder full.
pub fn folder_is_full(_: &ShmFile) {
    warning_once!(
        "the SHMSPILL_DIR folder has no room for a file that is being written. Enlarge it, or unset SHMSPILL_DIR"
    );
}

/// A file does not fit where it is, and has not moved.
pub fn could_not_move(file: &ShmFile, size: u64, refusal: Refusal) {
    let needed = size.saturating_sub(sys::allocated(&file.stat));
    match refusal {
        Refusal::NoMemory => no_memory(size),
        Refusal::NoBacking(Obstacle::NoDescriptors) => out_of_descriptors(),
        _ if !file.is_in_dev_shm() => warning!(
            "the SHMSPILL_DIR folder has no room for a segment of {}, which cannot move because {refusal}. \
             Enlarge the folder, or unset SHMSPILL_DIR",
            Size(size)
        ),
        Refusal::Stays(Stay::Ordinary) => explain(file, Occasion::Mapped(size), needed),
        _ => explain(file, Occasion::Refused(size, refusal), needed),
    }
}

#[inline(never)]
fn no_memory(size: u64) {
    let (size, memory) = (Size(size), Memory::read());
    let available = Size(memory.map_or(0, |memory| memory.available));
    let limit = Size(memory.map_or(0, |memory| memory.limit.unwrap_or(memory.total)));
    warning!("no memory for a segment of {size}: {available} is left of {limit}. Raise the container's memory limit");
}

#[inline(never)]
fn explain(file: &ShmFile, occasion: Occasion, needed: u64) {
    static SAID: Once = Once::new();
    let which = match occasion {
        Occasion::Failed => 0,
        Occasion::Mapped(_) => 1,
        Occasion::Refused(..) => 2,
    };
    if SAID.first(which)
        && let Ok(room) = room::in_shm()
    {
        // Finding the remedy takes more stack than the calling thread may have.
        let _ = sys::on_own_stack(|| {
            mistakes_in_settings();
            let path = KernelPath::read(file.fd.as_fd(), &file.stat);
            match path.as_ref().and_then(|path| path.locate(&file.stat)) {
                Some(name) => {
                    name.with_inner_path(|path| Warning { file, occasion, needed, room, name: &name, path }.say())
                }
                None => Warning { file, occasion, needed, room, name: &"a file", path: b"" }.say(),
            }
        });
    }
}

/// All that the line depends on.
struct Warning<'a> {
    file: &'a ShmFile,
    occasion: Occasion,
    needed: u64,
    room: Room,
    name: &'a dyn Display,
    /// The file's path relative to `/dev/shm`. It is empty if it cannot be found.
    path: &'a [u8],
}

/// The first sentence: what has happened.
impl Display for Warning<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let name = self.name;
        match self.occasion {
            Occasion::Failed => write!(f, "/dev/shm has no room for {name}"),
            Occasion::Mapped(size) => {
                write!(
                    f,
                    "/dev/shm has no room for {name} ({}), so filling its mapping will be a bus error",
                    Size(size)
                )
            }
            Occasion::Refused(size, _) => write!(f, "/dev/shm has no room for {name} ({})", Size(size)),
        }
    }
}

impl Warning<'_> {
    fn say(&self) {
        let (settings, facts) = (settings::get(), self.file.facts);
        let created_by = if facts.contains(Facts::BY_SHM_OPEN) { CreatedBy::ShmOpen } else { CreatedBy::OpenOneWay };
        let would_spill_as_made = match placement::match_name(settings, self.path, created_by, true) {
            Err(Stay::Excluded) => return warning!("{self}. To let it spill, drop its exclusion from SHMSPILL_NAMES"),
            Err(Stay::Unlisted) => facts & (Facts::LISTED | Facts::CAN_MOVE_LATER) == Facts::LISTED,
            Err(_) => return,
            Ok(matched) => !matched.can_move_later,
        };
        if self.file.kind() == Kind::Ordinary
            && let taken = occupants::taken_by_known_segments(self.room)
            && let Some(remedy) = Remedy::keep_room(settings, self.room, self.needed, taken)
        {
            let taken = Size(taken);
            return warning!(
                "{self}. Segments that could have spilled take {taken}. To keep that for files, set {remedy}"
            );
        }
        let remedy =
            Remedy::spill(settings, if would_spill_as_made { Made::OnLargeShm } else { self.made() }, self.room);
        let no_memfd = match self.occasion {
            Occasion::Refused(_, Refusal::NoBacking(obstacle)) => Obstacle::of_system().or(Some(obstacle)),
            _ => Obstacle::of_system().filter(|_| settings.folders.items().next().is_none()),
        };
        let is_always_small = !Room { free: self.room.total, ..self.room }.is_large_enough(settings);
        let preload = "Preload the whole container, and set";
        match (self.occasion, no_memfd) {
            (_, Some(obstacle)) if obstacle.spares_folders() => {
                warning!("{self}: {obstacle}. If there is a second tmpfs, put it in SHMSPILL_DIR and set {remedy}")
            }
            (_, Some(obstacle)) => warning!("{self}: {obstacle}"),
            _ if was_opened_past_the_hooks(self.file) => warning!(
                "{self}. It was opened without the library, by a process that lacks it or by a call that bypasses it, \
                 so no setting can help. Enlarge /dev/shm"
            ),
            // With these settings the file would have spilled as it was made, so its creator must have had other
            // settings.
            _ if would_spill_as_made
                && !facts.contains(Facts::LISTED)
                && (is_always_small || settings.spills_everything()) =>
            {
                warning!("{self}. Remove it, and give the process that makes it the same LD_PRELOAD and SHMSPILL_NAMES")
            }
            (Occasion::Refused(_, refusal), _) => {
                warning!("{self}, which cannot move because {refusal}. {preload} {remedy}")
            }
            _ if self.file.kind() == Kind::Ordinary => {
                warning!(
                    "{self}. It is an ordinary file, which spills only if it is listed. Remove it. {preload} {remedy}"
                )
            }
            _ => warning!("{self}, which is being written and has no size to go by. Remove it. {preload} {remedy}"),
        }
    }

    fn made(&self) -> Made<'_> {
        let (path, has_name) = (self.path, self.file.stat.st_nlink > 0);
        let first = path.split(|&byte| byte == b'/').next().unwrap_or_default();
        match first {
            b"" if self.file.facts.contains(Facts::BY_SHM_OPEN) => Made::AsSegment(b"?"),
            b"" => Made::Unknown,
            _ if self.file.facts.contains(Facts::BY_SHM_OPEN) => Made::AsSegment(path),
            [b'#', ..] if first == path && !has_name => Made::AsTmpfile,
            _ => {
                let entry = sys::with_path(&[shm::PREFIX, first], |first| fs::lstat(first));
                Made::AtPath { path, is_private: entry.unwrap_or(self.file.stat).st_mode & 0o77 == 0 }
            }
        }
    }
}

/// Whether the file was opened without the library, so that no setting can help. A missing record does not prove that,
/// since the descriptor may have been inherited from a process that has the library. But a close-on-exec descriptor was
/// not inherited, and the library opens files in `/dev/shm` with `O_NOFOLLOW`. Descriptors 0 to 2 are nearly
/// always inherited, so they do not count.
fn was_opened_past_the_hooks(file: &ShmFile) -> bool {
    file.record().is_none()
        && file.fd.number() > 2
        && (fcntl_getfd(file.fd) == Ok(FdFlags::CLOEXEC)
            || fs::fcntl_getfl(file.fd).is_ok_and(|flags| !flags.contains(OFlags::NOFOLLOW)))
}
