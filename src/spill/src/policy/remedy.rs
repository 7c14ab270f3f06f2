//! The narrowest setting that gives a file its room on the job's next run.

use super::name_pattern::glob_for;
use super::room::Room;
use super::settings::{Settings, values};
use crate::sys::text::Text;
use core::fmt::{self, Display, Formatter, Write};

/// What is known of a file that found no room.
#[derive(Clone, Copy)]
pub enum Made<'a> {
    /// It would have spilled as it was made, but `/dev/shm` had enough room at that time.
    OnLargeShm,
    /// By `shm_open`, with this name.
    AsSegment(&'a [u8]),
    /// By `O_TMPFILE`, directly in `/dev/shm`.
    AsTmpfile,
    /// In a way that cannot be found out.
    Unknown,
    /// By `open`, `mkstemp` or their like.
    AtPath {
        /// The path from `/dev/shm`.
        path: &'a [u8],
        /// Its first part has a mode for its owner alone, as `mkstemp` and `mkdtemp` give to a random name.
        is_private: bool,
    },
}

/// Assignments that can be pasted in front of a command.
pub enum Remedy<'a> {
    /// Makes known programs' segments spill, which leaves `/dev/shm` to the file. The value is in GiB.
    MinFree(u64),
    /// Makes the file spill as it is made.
    Spill {
        /// The settings in force.
        settings: &'a Settings,
        /// What to add to `SHMSPILL_NAMES`.
        glob: Option<Text<128>>,
        /// Whether it takes `SHMSPILL_MODE=always` too.
        is_always: bool,
    },
}

impl<'a> Remedy<'a> {
    /// Makes a file spill from a `/dev/shm` with this room.
    pub fn spill(settings: &'a Settings, made: Made, room: Room) -> Self {
        let glob = match made {
            Made::OnLargeShm => return Self::Spill { settings, glob: None, is_always: true },
            Made::AsSegment(name) => match glob_for(name, true) {
                // A lone star takes every segment and no ordinary file, which is safer than a guess at a length.
                glob if glob.bytes().starts_with(b"?") => Text::of(b"*"),
                glob => glob,
            },
            // That is how the kernel names such a file.
            Made::AsTmpfile => Text::of(b"#[0-9]*"),
            Made::Unknown => Text::of(b"**"),
            Made::AtPath { path, is_private } => glob_for(path, is_private),
        };
        let glob = if values::has_room_for(&settings.names, glob.bytes()) { glob } else { Text::of(b"**") };
        // The library goes by the free space when the file is made, and on the next run all of /dev/shm may be free
        // then.
        let is_always = glob.bytes() != b"**" && Room { free: room.total, ..room }.is_large_enough(settings);
        Self::Spill { settings, glob: Some(glob), is_always }
    }

    /// The remedy that keeps an ordinary file in `/dev/shm` by making known programs' segments spill. It applies only
    /// if the `taken` bytes of those segments are why the file lacks its `needed` bytes. For a file that is being
    /// written, `needed` is unknown and counts as 0.
    pub fn keep_room(settings: &Settings, room: Room, needed: u64, taken: u64) -> Option<Self> {
        // With a minimum above its size, /dev/shm always has less than that free.
        let is_set_already = Room { free: room.total, ..room }.is_below_min_free(settings);
        let would_fit = taken > room.reserve() && needed <= room.free.saturating_add(taken);
        (would_fit && !is_set_already).then_some(Self::MinFree((room.total >> 30) + 1))
    }
}

impl Display for Remedy<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (settings, glob, is_always) = match self {
            Self::MinFree(gib) => return write!(f, "SHMSPILL_MIN_FREE={gib}G"),
            Self::Spill { settings, glob, is_always } => (settings, glob, *is_always),
        };
        if let Some(glob) = glob {
            f.write_str("SHMSPILL_NAMES='")?;
            for item in settings.names.items().filter(|item| glob.bytes() != b"**" || item.starts_with(b"!")) {
                // `?` matches the byte that it stands for, and cannot end the quotes or the line.
                let safe = |&byte: &u8| if (b' '..=b'~').contains(&byte) && byte != b'\'' { byte.into() } else { '?' };
                item.iter().map(safe).chain([',']).try_for_each(|letter| f.write_char(letter))?;
            }
            write!(f, "{glob}'{}", if is_always { " " } else { "" })?;
        }
        f.write_str(if is_always { "SHMSPILL_MODE=always" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{MIB, room, settings};

    fn remedy(names: &[u8], made: Made, is_host_sized: bool) -> String {
        let room = Room { total: 8 << 30, free: 0, is_host_sized };
        Remedy::spill(&settings(&[("SHMSPILL_NAMES", names)]), made, room).to_string()
    }

    #[test]
    fn the_room_is_kept_for_a_file_only_if_that_would_be_enough() {
        let keep = |min_free: &[u8], needed, taken| {
            let settings = settings(&[("SHMSPILL_MIN_FREE", min_free)]);
            Remedy::keep_room(&settings, room(64, 4), needed * MIB, taken * MIB).map(|remedy| remedy.to_string())
        };
        assert_eq!(keep(b"", 20, 50).as_deref(), Some("SHMSPILL_MIN_FREE=1G"));
        assert_eq!([keep(b"", 55, 50), keep(b"", 0, 4), keep(b"1G", 20, 50)], [None, None, None]);
    }

    #[test]
    fn a_shm_that_can_count_as_large_enough_needs_the_mode_too() {
        assert_eq!(remedy(b"", Made::AsSegment(b"0a1b2c3d"), true), "SHMSPILL_NAMES='*' SHMSPILL_MODE=always");
        assert_eq!(remedy(b"", Made::OnLargeShm, true), "SHMSPILL_MODE=always");
    }

    #[test]
    fn the_users_globs_stay_text_and_a_full_list_is_replaced() {
        assert_eq!(remedy(b"it's\n\xff$(x)", Made::AsSegment(b"0a1b2c3d"), false), "SHMSPILL_NAMES='it?s??$(x),*'");
        assert_eq!(remedy(b"a*,!b*", Made::Unknown, false), "SHMSPILL_NAMES='!b*,**'");
        assert_eq!(remedy("a,".repeat(64).as_bytes(), Made::AsSegment(b"0a1b2c3d"), false), "SHMSPILL_NAMES='**'");
    }
}
