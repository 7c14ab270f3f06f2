//! What a program's or a library's file says about it.

use elf::ElfStream;
use elf::abi::{DT_SONAME, PT_INTERP};
use elf::endian::AnyEndian;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// How much of a script's first line the kernel reads.
const FIRST_LINE: u64 = 256;

/// Opens only a regular file, since opening a pipe or a device could block.
fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok()).flatten()
}

fn parse(path: &Path) -> Option<ElfStream<AnyEndian, File>> {
    ElfStream::open_stream(open(path)?).ok()
}

/// The program that the kernel starts for this file: a script's interpreter, or else the file itself.
pub fn interpreter_or_itself(path: PathBuf) -> PathBuf {
    let mut start = Vec::new();
    let _ = open(&path).map(|file| file.take(FIRST_LINE).read_to_end(&mut start));
    let first_word = start.strip_prefix(b"#!").and_then(|line| line.trim_ascii().split(u8::is_ascii_whitespace).next());
    first_word.map_or(path, |word| OsStr::from_bytes(word).into())
}

/// Whether it is a program that runs without the dynamic loader.
pub fn is_static(path: &Path) -> bool {
    let Some(mut file) = parse(path) else { return false };
    // The dynamic loader has no PT_INTERP either, but unlike a static program it has a SONAME.
    let is_loader = file.dynamic().ok().flatten().is_some_and(|table| table.iter().any(|it| it.d_tag == DT_SONAME));
    !is_loader && file.segments().iter().all(|segment| segment.p_type != PT_INTERP)
}

/// Whether Go's linker made it. Go code makes its own system calls, so they bypass the library even if it is loaded.
pub fn is_go(path: &Path) -> bool {
    let Some(mut file) = parse(path) else { return false };
    [".go.buildinfo", ".note.go.buildid"].iter().any(|name| matches!(file.section_header_by_name(name), Ok(Some(_))))
}

/// Whether it is a library that defines `name`.
pub fn exports(path: &Path, name: &str) -> bool {
    let Some(mut file) = parse(path) else { return false };
    let Ok(Some((symbols, names))) = file.dynamic_symbol_table() else { return false };
    symbols.iter().any(|symbol| !symbol.is_undefined() && names.get(symbol.st_name as usize).is_ok_and(|it| it == name))
}
