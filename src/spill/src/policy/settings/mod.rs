//! The `SHMSPILL_` variables. One table drives parsing, `shmspill run --help` and `shmspill doctor`.

mod mistakes;
#[cfg(test)]
mod tests;
pub mod values;

pub use mistakes::Mistake;

use core::ffi::CStr;
use values::{List, choice};

/// How much goes to stderr. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Nothing.
    Off,
    /// Failures, with their remedies.
    Warn,
    /// A line for each spill.
    Info,
    /// The reason that each name stays.
    Debug,
}

/// A setting with three positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// The library decides.
    Auto,
    /// Always.
    On,
    /// Never.
    Off,
}

/// The value of every variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// `SHMSPILL_MODE`
    pub mode: Switch,
    /// `SHMSPILL_MIN_FREE`, in bytes, unless it is `auto`.
    pub min_free: Option<u64>,
    /// `SHMSPILL_DIR`
    pub folders: List,
    /// `SHMSPILL_NAMES`
    pub names: List,
    /// `SHMSPILL_HUGEPAGES`
    pub huge_pages: bool,
    /// `SHMSPILL_REPORT_FREE`
    pub report_free: Switch,
    /// `SHMSPILL_LOG`
    pub log: Level,
}

/// One environment variable.
pub struct Variable {
    /// Its name.
    pub name: &'static CStr,
    /// Its default, as a user would type it.
    pub default: &'static str,
    /// The values that it takes, in words.
    pub accepts: &'static str,
    /// What it does, in one line.
    pub meaning: &'static str,
    apply: fn(&mut Settings, &[u8]) -> Option<()>,
}

/// Every variable.
pub static VARIABLES: [Variable; 7] = [
    Variable {
        name: c"SHMSPILL_MODE",
        default: "auto",
        accepts: "auto, always or off",
        meaning: "When new segments spill",
        apply: |settings, value| {
            let words = [("auto", Switch::Auto), ("always", Switch::On)];
            choice(value, &words, Switch::Auto, Switch::Off).map(|mode| settings.mode = mode)
        },
    },
    Variable {
        name: c"SHMSPILL_MIN_FREE",
        default: "auto",
        accepts: "auto, or a size such as 512M, 1G or 1.5GiB",
        meaning: "With less than this free, known programs' segments spill even if they fit",
        apply: |settings, value| match value.eq_ignore_ascii_case(b"auto") {
            true => Some(()),
            false => values::size(value).map(|size| settings.min_free = Some(size)),
        },
    },
    Variable {
        name: c"SHMSPILL_DIR",
        default: "",
        accepts: "up to 8 absolute paths separated by colons, 160 bytes each and 1023 in all",
        meaning: "tmpfs or hugetlbfs folders, tried in order before memfd",
        apply: |settings, value| values::folders(value).map(|folders| settings.folders = folders),
    },
    Variable {
        name: c"SHMSPILL_NAMES",
        default: "",
        accepts: "up to 64 globs separated by commas, 1023 bytes in all",
        meaning: "More names to spill; !glob excludes; * is every shm_open name; ** is every file",
        apply: |settings, value| values::globs(value).map(|names| settings.names = names),
    },
    Variable {
        name: c"SHMSPILL_HUGEPAGES",
        default: "auto",
        accepts: "auto or off",
        meaning: "Transparent huge pages for allocated segments",
        apply: |settings, value| choice(value, &[("auto", true)], true, false).map(|on| settings.huge_pages = on),
    },
    Variable {
        name: c"SHMSPILL_REPORT_FREE",
        default: "auto",
        accepts: "auto, on or off",
        meaning: "Whether statvfs on /dev/shm counts the memory that segments can spill to",
        apply: |settings, value| {
            let words = [("auto", Switch::Auto), ("always", Switch::On)];
            choice(value, &words, Switch::On, Switch::Off).map(|report| settings.report_free = report)
        },
    },
    Variable {
        name: c"SHMSPILL_LOG",
        default: "warn",
        accepts: "off, warn, info or debug",
        meaning: "What goes to stderr; info is a line per spill",
        apply: |settings, value| {
            let words =
                [("warn", Level::Warn), ("warning", Level::Warn), ("info", Level::Info), ("debug", Level::Debug)];
            choice(value, &words, Level::Info, Level::Off).map(|level| settings.log = level)
        },
    },
];

impl Variable {
    /// Its name, as text.
    pub fn name(&self) -> &'static str {
        self.name.to_str().unwrap_or_default()
    }

    /// Whether `value` can be read. An empty one means the default.
    #[inline(never)]
    pub fn reads(&self, value: &[u8]) -> bool {
        self.set(&mut DEFAULTS.clone(), value).is_some()
    }

    /// Puts `value` in force, or changes nothing if it cannot be read.
    pub(crate) fn set(&self, settings: &mut Settings, value: &[u8]) -> Option<()> {
        match values::trim(value) {
            [] => Some(()),
            value => (self.apply)(settings, value),
        }
    }
}

/// The settings when no variable is set.
pub const DEFAULTS: Settings = Settings {
    mode: Switch::Auto,
    min_free: None,
    folders: List::EMPTY,
    names: List::EMPTY,
    huge_pages: true,
    report_free: Switch::Auto,
    log: Level::Warn,
};

/// The settings of a copy of the library that is to do nothing: a second copy in the process, or one in a setuid
/// program, which must not act on its caller's environment.
pub const INERT: Settings =
    Settings { mode: Switch::Off, huge_pages: false, report_free: Switch::Off, log: Level::Off, ..DEFAULTS };

impl Settings {
    /// Whether `SHMSPILL_NAMES` has `**`.
    pub fn spills_everything(&self) -> bool {
        self.names.items().any(|item| item == b"**")
    }
}
