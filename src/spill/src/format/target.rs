//! Where links point.

use super::names::VERSION;
use super::{KeeperId, MemfdId, SpillFileName};
use crate::sys::text::{Path, number, split_once, split_path, text};

/// Where one of our links points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target<'a> {
    /// `/proc/PID/cwd/1-SCOPE-TOKEN/ID`
    Memfd {
        /// The keeper's pid.
        pid: u32,
        /// The keeper and the id.
        memfd: MemfdId,
    },
    /// `FOLDER/shmspill-1-...`
    File {
        /// With its last slash.
        folder: &'a [u8],
        /// The last part of the path.
        file_name: SpillFileName,
    },
}

impl<'a> Target<'a> {
    /// Reads a link's text, if it is one of ours.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (folder, last) = split_path(text);
        if let Some(rest) = folder.strip_prefix(b"/proc/") {
            let (pid, rest) = split_once(rest, b'/')?;
            let keeper = rest.strip_prefix(b"cwd/")?.strip_prefix(VERSION.as_bytes())?.strip_suffix(b"/")?;
            let memfd = MemfdId { keeper: KeeperId::parse(keeper)?, id: number(last, 16)? };
            return Some(Self::Memfd { pid: number(pid, 10)?, memfd });
        }
        let is_path = folder.starts_with(b"/") && text.len() < 256 && !text.contains(&0);
        SpillFileName::parse(last).filter(|_| is_path).map(|file_name| Self::File { folder, file_name })
    }

    /// The segment's random number.
    pub fn id(&self) -> u64 {
        match self {
            Self::Memfd { memfd, .. } => memfd.id,
            Self::File { file_name, .. } => file_name.id,
        }
    }

    /// The link's text.
    pub fn text(&self) -> Path {
        match self {
            Self::Memfd { pid, memfd } => text!("/proc/{pid}/cwd/{}/{:x}", memfd.keeper.entries(), memfd.id),
            Self::File { folder, file_name } => {
                let mut path = Path::of(folder);
                path.append(format_args!("{file_name}"));
                path
            }
        }
    }
}
