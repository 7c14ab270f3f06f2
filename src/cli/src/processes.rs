//! Which processes hold which files, from `/proc`.

use crate::raw;
use rustix::fs::{Stat, makedev};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A file's device and inode.
pub type FileId = (u64, u64);

/// How large a file is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FileSize {
    /// Its length.
    pub size: u64,
    /// The memory that it takes.
    pub allocated: u64,
    /// Whether these are only what its mappings show, and so may be too low.
    pub is_estimate: bool,
}

impl FileSize {
    /// The exact figures.
    pub fn of(file: &Stat) -> Self {
        Self { size: file.st_size as u64, allocated: file.st_blocks as u64 * 512, is_estimate: false }
    }

    /// Combines what two processes show of one file. An exact figure beats an estimate.
    pub fn merge(self, other: Self) -> Self {
        match (self.is_estimate, other.is_estimate) {
            (false, _) => self,
            (true, false) => other,
            (true, true) => {
                Self { size: self.size.max(other.size), allocated: self.allocated.max(other.allocated), ..self }
            }
        }
    }
}

/// A file that a process has open or mapped.
#[derive(Debug, PartialEq)]
pub struct HeldFile {
    /// The kernel's name for it, which ends in " (deleted)" once it has been unlinked.
    pub path: PathBuf,
    /// Its size, as far as this process shows it.
    pub file_size: FileSize,
}

/// A process that holds some of the files looked for.
pub struct Process {
    /// Its pid in the namespace of `/proc`.
    pub pid: u32,
    /// Its arguments, separated by spaces.
    pub command: String,
    /// Each file once, however many descriptors and mappings it has.
    pub files: BTreeMap<FileId, HeldFile>,
}

/// What one pass over `/proc` found.
#[derive(Default)]
pub struct Scan {
    /// The processes that hold a wanted file, in the order of their pids.
    pub holders: Vec<Process>,
    /// The user of each process that this one may not look into.
    pub hidden_users: Vec<u32>,
}

/// Every other process: its pid, its folder in `/proc`, and its arguments, separated by spaces.
pub fn others() -> impl Iterator<Item = (u32, PathBuf, String)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut pids: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    pids.sort_unstable();
    pids.into_iter().filter(|&pid| pid != std::process::id()).map(|pid| {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let arguments = fs::read(folder.join("cmdline")).unwrap_or_default();
        (pid, folder, String::from_utf8_lossy(&arguments).replace('\0', " ").trim_end().to_owned())
    })
}

/// The files that a process has mapped, under the kernel's names for them.
pub fn mapped_files(process: &Path) -> io::Result<BTreeMap<FileId, HeldFile>> {
    Ok(mapped(&fs::read(process.join("maps"))?, &|path| path.starts_with(b"/")))
}

/// Finds the other processes that hold a file whose path `is_wanted`.
pub fn scan(is_wanted: impl Fn(&[u8]) -> bool) -> Scan {
    let mut scan = Scan::default();
    for (pid, folder, command) in others() {
        match files_of(&folder, &is_wanted) {
            Ok(files) if !files.is_empty() => scan.holders.push(Process { pid, command, files }),
            // Kernel threads and zombies have no arguments, and no files to hide.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !command.is_empty() => {
                scan.hidden_users.extend(raw::stat(&folder).map(|about| about.st_uid));
            }
            _ => {}
        }
    }
    scan
}

fn files_of(process: &Path, is_wanted: &impl Fn(&[u8]) -> bool) -> io::Result<BTreeMap<FileId, HeldFile>> {
    let maps = fs::read(process.join("maps"))?;
    let mut files = BTreeMap::new();
    for descriptor in raw::list(&process.join("fd")) {
        if let Some(path) = raw::read_link(&descriptor)
            && is_wanted(path.as_os_str().as_bytes())
            && let Some(file) = raw::stat(&descriptor)
        {
            files.insert((file.st_dev, file.st_ino), HeldFile { path, file_size: FileSize::of(&file) });
        }
    }
    // `smaps` makes the kernel walk every page table, so it is read only when there is no other way.
    if mapped(&maps, is_wanted).keys().any(|id| !files.contains_key(id)) {
        for (id, held) in mapped(&fs::read(process.join("smaps")).unwrap_or(maps), is_wanted) {
            files.entry(id).or_insert(held);
        }
    }
    Ok(files)
}

/// The wanted files in the text of `maps` or `smaps`. Only the latter shows any memory as allocated.
fn mapped(text: &[u8], is_wanted: &impl Fn(&[u8]) -> bool) -> BTreeMap<FileId, HeldFile> {
    let (mut files, mut current) = (BTreeMap::new(), None);
    for line in text.split(|&byte| byte == b'\n') {
        if let Some((id, end, path)) = parse_mapping(line) {
            current = is_wanted(path).then_some(id);
            if current.is_some() {
                let file_size = FileSize { is_estimate: true, ..FileSize::default() };
                let held =
                    files.entry(id).or_insert_with(|| HeldFile { path: OsStr::from_bytes(path).into(), file_size });
                held.file_size.size = held.file_size.size.max(end);
            }
        } else if let Some(HeldFile { file_size, .. }) = current.and_then(|id| files.get_mut(&id)) {
            // Two mappings may show the same pages.
            file_size.allocated = file_size.size.min(file_size.allocated + parse_resident(line).unwrap_or(0));
        }
    }
    files
}

/// From `START-END PERMISSIONS OFFSET MAJOR:MINOR INODE PATH`: the file, how far into it the mapping
/// reaches, and its path.
fn parse_mapping(line: &[u8]) -> Option<(FileId, u64, &[u8])> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), _, offset) = (next()?.split_once('-')?, next()?, next()?);
    let ((major, minor), inode) = (next()?.split_once(':')?, next()?.parse().ok()?);
    let device = makedev(hex(major)? as u32, hex(minor)? as u32);
    let end_offset = hex(offset)?.saturating_add(hex(end)?.checked_sub(hex(start)?)?);
    Some(((device, inode), end_offset, fields.next().unwrap_or_default().trim_ascii_start()))
}

/// The bytes in a line of `smaps` that counts a mapping's pages in memory.
fn parse_resident(line: &[u8]) -> Option<u64> {
    let (key, value) = str::from_utf8(line).ok()?.split_once(':')?;
    let kibibytes: u64 = value.trim().strip_suffix(" kB")?.parse().ok()?;
    ["Rss", "Shared_Hugetlb", "Private_Hugetlb"].contains(&key).then_some(kibibytes << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_of_one_file_are_taken_together() {
        let smaps = b"1000-3000 rw-s 00000000 00:1a 7          /pool/a b (deleted)\nSize: 8 kB\nRss:    4 kB\n\
                      3000-4000 rw-p 00000000 00:00 0 \nRss: 4 kB\n\
                      4000-5000 r--p 00000000 08:01 9          /lib/libc.so\nRss: 4 kB\n\
                      5000-6000 rw-s 00004000 00:1a 7          /pool/a b (deleted)\nRss: 4 kB\n";
        let file_size = FileSize { size: 0x5000, allocated: 0x2000, is_estimate: true };
        let expected = [((makedev(0, 0x1a), 7), HeldFile { path: "/pool/a b (deleted)".into(), file_size })];
        assert_eq!(mapped(smaps, &|path| path.starts_with(b"/pool/")), BTreeMap::from(expected));
    }

    #[test]
    fn an_exact_figure_beats_an_estimate() {
        let exact = FileSize { size: 5, allocated: 4096, is_estimate: false };
        let estimate = FileSize { size: 4096, allocated: 0, is_estimate: true };
        assert_eq!((exact.merge(estimate), estimate.merge(exact)), (exact, exact));
    }
}
