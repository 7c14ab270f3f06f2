//! Where each release of NCCL finds its settings. Which one the job will load cannot be known from here.

use crate::output::shown;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, fs};

/// The source of a setting that is in no file.
pub const ENVIRONMENT: &str = "the environment";

/// A range of releases that read their settings in the same way.
pub struct Release {
    /// The range, as a finding names it.
    pub name: &'static str,
    /// The files that they read after the environment, in order.
    files: [Option<PathBuf>; 2],
    /// Whether a carriage return at the end of a file's line becomes part of the value.
    keeps_carriage_return: bool,
}

/// A value, and where it is set.
pub struct Setting {
    /// The value as that release reads it.
    pub value: String,
    /// A path, or [`ENVIRONMENT`].
    pub source: String,
}

/// Three ranges of NCCL, and then RCCL.
pub fn all() -> [Release; 4] {
    let named = env::var_os("NCCL_CONF_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let in_env_home = env::var_os("HOME").map(|home| PathBuf::from(home).join(".nccl.conf"));
    let in_passwd_home = |name| passwd_home().map(|home| home.join(name));
    let nccl = |name, own, keeps_carriage_return| Release {
        name,
        files: [own, Some("/etc/nccl.conf".into())],
        keeps_carriage_return,
    };
    [
        nccl("NCCL up to 2.22", in_passwd_home(".nccl.conf"), true),
        nccl("NCCL 2.23 to 2.29", named.clone().or(in_passwd_home(".nccl.conf")), true),
        nccl("NCCL from 2.30", named.or(in_env_home), false),
        Release {
            name: "RCCL",
            files: [in_passwd_home(".rccl.conf"), Some("/etc/rccl.conf".into())],
            keeps_carriage_return: true,
        },
    ]
}

/// The home folder in the user's account, whatever `HOME` says.
fn passwd_home() -> Option<PathBuf> {
    // SAFETY: the command has one thread, so the entry stays as it is until it has been copied.
    unsafe {
        let account = libc::getpwuid(libc::getuid()).as_ref()?;
        Some(OsStr::from_bytes(CStr::from_ptr(account.pw_dir.as_ref()?).to_bytes()).into())
    }
}

impl Release {
    /// Its settings by name. If several places set one, the first counts.
    pub fn settings(&self) -> BTreeMap<String, Setting> {
        let mut settings = BTreeMap::new();
        let mut add = |name: &str, value: &str, source: &str| {
            if name.starts_with("NCCL_") || name.starts_with("RCCL_") {
                settings.entry(name.to_owned()).or_insert(Setting { value: value.into(), source: source.into() });
            }
        };
        for (name, value) in env::vars_os() {
            add(&name.to_string_lossy(), &value.to_string_lossy(), ENVIRONMENT);
        }
        for path in self.files.iter().flatten() {
            for line in String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).split('\n') {
                let line = line.strip_suffix('\r').filter(|_| !self.keeps_carriage_return).unwrap_or(line);
                if let Some((name, value)) = line.split_once('=') {
                    add(name, value, &shown(path));
                }
            }
        }
        settings
    }
}
