//! The narrowest setting that makes a file spill as it is made, on the job's next run.

use super::placement::Room;
use super::settings::{Settings, values};
use crate::sys::text::{Text, split_once};
use core::fmt::{self, Display, Formatter, Write};

/// What is known of a file that found no room.
#[derive(Clone, Copy)]
pub enum Made<'a> {
    /// The table or `SHMSPILL_NAMES` has it already.
    Listed,
    /// By `shm_open`.
    AsSegment,
    /// With no name, or an unknown one.
    Nameless,
    /// At this path from `/dev/shm`. `is_private` says that its first part has a mode for its owner
    /// alone, as `mkstemp` and `mkdtemp` give to a random name.
    AtPath { path: &'a [u8], is_private: bool },
}

/// Assignments that can be pasted in front of a command.
pub struct Remedy<'a> {
    settings: &'a Settings,
    /// What to add to `SHMSPILL_NAMES`.
    glob: Option<Text<64>>,
    is_always: bool,
}

impl<'a> Remedy<'a> {
    /// For a file in a `/dev/shm` with this room.
    pub fn new(settings: &'a Settings, made: Made, room: Room) -> Self {
        let glob = match made {
            Made::Listed => return Self { settings, glob: None, is_always: true },
            Made::AsSegment => Text::of(b"*"),
            Made::Nameless => Text::of(b"**"),
            Made::AtPath { path, is_private } => glob_for(path, is_private),
        };
        let glob = if values::has_room_for(&settings.names, glob.bytes()) { glob } else { Text::of(b"**") };
        // What counts is the free space when the file is made, which may be all of /dev/shm.
        let is_always = glob.bytes() != b"**" && Room { free: room.total, ..room }.is_ample(settings);
        Self { settings, glob: Some(glob), is_always }
    }
}

/// Matches the first part of the path, and all below it. The next run may have another pid, step or random
/// letters in the name, so the glob keeps only the plain words at its start.
pub fn glob_for(path: &[u8], is_private: bool) -> Text<64> {
    let first = split_once(path, b'/').map_or(path, |(folder, _)| folder);
    let is_separator = |byte: &u8| b"._-".contains(byte);
    let is_plain = |word: &&[u8]| {
        !is_private
            && !word.starts_with(b"tmp")
            && word.iter().all(|byte| byte.is_ascii_lowercase() || is_separator(byte))
    };
    let kept = first.split_inclusive(is_separator).take_while(is_plain).map(<[u8]>::len).sum::<usize>().min(48);
    let mut glob = Text::of(&first[..kept]);
    glob.push(match (kept, kept == first.len(), first.len() < path.len()) {
        (_, true, true) => b"/**",
        (_, true, false) => b"",
        (_, false, true) => b"*/**",
        // A lone star means the names of `shm_open`.
        (0, false, false) => b"?*",
        (_, false, false) => b"*",
    });
    glob
}

impl Display for Remedy<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if let Some(glob) = &self.glob {
            f.write_str("SHMSPILL_NAMES='")?;
            for item in self.settings.names.items().filter(|item| glob.bytes() != b"**" || item.starts_with(b"!")) {
                // `?` matches the byte that it stands for, and cannot end the quotes or the line.
                let safe = |&byte: &u8| if (b' '..=b'~').contains(&byte) && byte != b'\'' { byte.into() } else { '?' };
                item.iter().map(safe).chain([',']).try_for_each(|letter| f.write_char(letter))?;
            }
            write!(f, "{glob}'{}", if self.is_always { " " } else { "" })?;
        }
        f.write_str(if self.is_always { "SHMSPILL_MODE=always" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::settings;

    fn remedy(names: &[u8], made: Made, is_host_sized: bool) -> String {
        let room = Room { total: 8 << 30, free: 0, is_host_sized };
        Remedy::new(&settings(&[("SHMSPILL_NAMES", names)]), made, room).to_string()
    }

    #[test]
    fn a_glob_keeps_what_will_be_the_same_next_time() {
        let glob = |path: &str, is_private| glob_for(path.as_bytes(), is_private).to_string();
        let paths = ["model.pt", "frames_12", "ckpt/a/b", "ckpt-500/a", ".tmpabcdef", "a1,'b", "Data/a"];
        assert_eq!(
            paths.map(|path| glob(path, false)),
            ["model.pt", "frames_*", "ckpt/**", "ckpt-*/**", ".*", "?*", "*/**"]
        );
        assert_eq!([glob("abcdef", true), glob("abcdef/a", true)], ["?*", "*/**"]);
    }

    #[test]
    fn a_shm_that_can_look_ample_needs_the_mode_too() {
        assert_eq!(remedy(b"", Made::AsSegment, true), "SHMSPILL_NAMES='*' SHMSPILL_MODE=always");
        assert_eq!(remedy(b"", Made::Listed, true), "SHMSPILL_MODE=always");
    }

    #[test]
    fn the_users_globs_stay_text_and_a_full_list_is_replaced() {
        assert_eq!(remedy(b"it's\n\xff$(x)", Made::AsSegment, false), "SHMSPILL_NAMES='it?s??$(x),*'");
        assert_eq!(remedy(b"a*,!b*", Made::Nameless, false), "SHMSPILL_NAMES='!b*,**'");
        assert_eq!(remedy("a,".repeat(64).as_bytes(), Made::AsSegment, false), "SHMSPILL_NAMES='**'");
    }
}
