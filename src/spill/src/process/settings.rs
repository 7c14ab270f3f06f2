//! The settings in force.

use crate::policy::settings::{DEFAULTS, INERT, Settings, VARIABLES};
use crate::sys;
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use once_cell::race::OnceRef;

static LISTS_NAMES: AtomicBool = AtomicBool::new(false);
static HAS_FOLDERS: AtomicBool = AtomicBool::new(false);
static SETTINGS: OnceRef<Settings> = OnceRef::new();

/// Whether `SHMSPILL_NAMES` is set. Then any new file may be a listed one, whatever its path looks like.
#[inline]
pub fn lists_names() -> bool {
    LISTS_NAMES.load(Relaxed)
}

/// Whether `SHMSPILL_DIR` is set. Then any file on a tmpfs may be a spill file.
#[inline]
pub fn has_folders() -> bool {
    HAS_FOLDERS.load(Relaxed)
}

/// Called at load, and with the other settings if a hook needs those before that.
pub fn glance() {
    for (is_set, name) in [(&LISTS_NAMES, c"SHMSPILL_NAMES"), (&HAS_FOLDERS, c"SHMSPILL_DIR")] {
        is_set.store(!sys::variable(name).is_empty(), Relaxed);
    }
}

/// The variable with which `shmspill doctor` marks the processes that try a backing.
pub const TRIAL: &CStr = c"_SHMSPILL_TRIAL";

/// Whether this is such a process. It must leave what it finds as it is, since dead names are evidence.
pub fn is_trial() -> bool {
    !sys::variable(TRIAL).is_empty()
}

/// This process's settings, read at the first need. Threads that race each read their own copy.
pub fn get() -> &'static Settings {
    if sys::is_inert() { &INERT } else { SETTINGS.get_or_try_init(read).unwrap_or(&DEFAULTS) }
}

#[inline(never)]
fn read() -> crate::Result<&'static Settings> {
    let [settings] = sys::leak(|| DEFAULTS)?;
    for variable in &VARIABLES {
        variable.set(settings, sys::variable(variable.name));
    }
    glance();
    Ok(settings)
}
