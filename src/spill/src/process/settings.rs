//! The settings in force.

use crate::policy::settings::{DEFAULTS, INERT, Settings, VARIABLES};
use crate::sys;
use core::ffi::CStr;
use once_cell::race::OnceRef;

static SETTINGS: OnceRef<Settings> = OnceRef::new();

/// The variable with which `shmspill doctor` marks the processes that try a backing.
pub const TRIAL: &CStr = c"_SHMSPILL_TRIAL";

/// Whether this process is a trial of `shmspill doctor`. It must not clean up, since dead names are evidence.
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
    filter::check_settings();
    Ok(settings)
}
