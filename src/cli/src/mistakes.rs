//! Mistakes in the settings, as `run` and `doctor` point them out.

use crate::output::shown;
use spill::policy::settings::{Mistake, VARIABLES, Variable};
use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// One mistake.
pub struct SettingProblem {
    /// Its name in `doctor`'s JSON.
    pub check: &'static str,
    /// What is wrong.
    pub message: String,
    /// What to do.
    pub remedy: String,
}

/// The mistakes in this process's environment, once `options` have been set in it.
pub fn in_environment(options: &[(&str, OsString)]) -> Vec<SettingProblem> {
    let options = options.iter().map(|(name, value)| (name.into(), value.clone()));
    let variables: BTreeMap<OsString, OsString> = env::vars_os().chain(options).collect();
    variables.iter().filter_map(|(name, value)| examine(name, value)).collect()
}

fn examine(name: &OsStr, value: &OsStr) -> Option<SettingProblem> {
    let mistake = Mistake::find(name.as_bytes(), value.as_bytes());
    let name = shown(name);
    if let Some(mistake @ (Mistake::Invalid(..) | Mistake::AbsoluteGlob(_))) = &mistake {
        let remedy = format!("correct or unset {name}");
        return Some(SettingProblem { check: "invalid-setting", message: mistake.to_string(), remedy });
    }
    // The library notices an unknown name only if its prefix is right. Edit distance also finds typos in the prefix.
    let distance = |known: &&str| strsim::damerau_levenshtein(known, &name.to_uppercase());
    let nearest = VARIABLES.iter().map(Variable::name).min_by_key(distance)?;
    (mistake.is_some() || name != nearest && distance(&nearest) <= 2).then(|| SettingProblem {
        check: "unknown-setting",
        message: format!("{name} is not a setting, and is ignored"),
        remedy: match distance(&nearest) {
            0..=4 => format!("did you mean {nearest}?"),
            _ => format!("the settings are {}", VARIABLES.iter().map(Variable::name).collect::<Vec<_>>().join(", ")),
        },
    })
}
