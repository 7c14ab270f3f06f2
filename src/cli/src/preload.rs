//! Finding out whether this process has our library, and passing it on to a job through `LD_PRELOAD`.

use crate::library_path::{self, has_our_name};
use crate::preload_list::{self, LIST};
use anyhow::Result;
use libloading::os::unix::{Library, RTLD_LAZY};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, fs, path};

/// What no preload reaches, as a sentence for the user.
pub const BYPASS: &str = "Static and Go programs bypass the library, and so do calls that a program looks up in libc \
                          itself, as Julia's ccall does";

/// The entries of this process's `LD_PRELOAD`.
pub struct Preload {
    /// Other libraries, and any copy of our library that loaded, in their order.
    working: Vec<OsString>,
    /// The entries that name our library, but that the loader refused.
    pub unloadable: Vec<OsString>,
    /// The copy of our library that `/etc/ld.so.preload` gives to every process, if it loaded.
    enabled: Option<OsString>,
}

impl Preload {
    /// Reads `LD_PRELOAD` and `/etc/ld.so.preload`, and asks the loader which of their entries it loaded.
    pub fn read() -> Self {
        let value = env::var_os("LD_PRELOAD").unwrap_or_default();
        let entries = value.as_bytes().split(|byte| b" :".contains(byte)).filter(|entry| !entry.is_empty());
        let entries = entries.map(|entry| OsStr::from_bytes(entry).to_owned());
        let (unloadable, working) = entries.partition(|entry| has_our_name(entry) && !is_loaded(entry));
        let list = fs::read(LIST).unwrap_or_default();
        let enabled = preload_list::entries(&list).map(OsStr::from_bytes).find(|entry| is_ours(entry));
        Self { working, unloadable, enabled: enabled.map(OsStr::to_owned) }
    }

    /// Whether this process has the library, and so its children will.
    pub fn has_library(&self) -> bool {
        self.is_in_variable() || self.enabled.is_some()
    }

    /// The copy that `/etc/ld.so.preload` gives to every program here, as it does after `shmspill enable`.
    pub fn enabled_copy(&self) -> Option<&OsStr> {
        self.enabled.as_deref()
    }

    fn is_in_variable(&self) -> bool {
        self.working.iter().any(|entry| is_ours(entry))
    }

    /// The `LD_PRELOAD` to give a job. If this process has no copy of our library, `find` supplies one. It goes last,
    /// since sanitizers insist on being first.
    pub fn with_library(&self, find: impl FnOnce() -> Result<PathBuf>) -> Result<OsString> {
        let mut entries: Vec<_> =
            self.working.iter().map(|entry| made_absolute(entry).unwrap_or(entry.clone())).collect();
        if !self.is_in_variable() {
            // The loader takes a file once, however often it is named.
            entries.push(self.enabled.clone().map_or_else(|| find().map(OsString::from), Ok)?);
        }
        Ok(entries.join(OsStr::new(":")))
    }
}

/// The library that `entry` names, if this process has it.
fn loaded(entry: &OsStr) -> Option<Library> {
    // SAFETY: with RTLD_NOLOAD nothing is loaded, so no code runs.
    unsafe { Library::open(Some(entry), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
}

/// Whether this process has the library that `entry` names.
pub fn is_loaded(entry: &OsStr) -> bool {
    loaded(entry).is_some()
}

/// Whether `entry` is loaded in this process, and is a copy of our library.
fn is_ours(entry: &OsStr) -> bool {
    // SAFETY: the symbol is only looked for.
    loaded(entry).is_some_and(|it| has_our_name(entry) || unsafe { it.get::<*const u8>(library_path::SYMBOL) }.is_ok())
}

/// Our entry as an absolute path: a relative one stops working when the job changes its folder.
fn made_absolute(entry: &OsStr) -> Option<OsString> {
    let is_path = is_ours(entry) && entry.as_bytes().contains(&b'/');
    path::absolute(entry).ok().filter(|path| is_path && library_path::can_be_preloaded(path)).map(OsString::from)
}
