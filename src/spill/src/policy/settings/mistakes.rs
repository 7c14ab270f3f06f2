//! What can be wrong with a variable that was meant as a setting.

use super::{VARIABLES, Variable, values};
use crate::sys::looks_like_setting;
use crate::sys::text::{Escaped, Text};
use core::fmt::{self, Display, Formatter};

/// A variable that does not do what its user meant.
pub enum Mistake<'a> {
    /// No setting has this name.
    UnknownName(&'a [u8]),
    /// The value cannot be read, so the default holds.
    Invalid(&'static Variable, &'a [u8]),
    /// This glob of `SHMSPILL_NAMES` looks like a path outside `/dev/shm`.
    AbsoluteGlob(&'a [u8]),
}

impl<'a> Mistake<'a> {
    /// What is wrong with one variable of the environment, if anything.
    pub fn find(name: &'a [u8], value: &'a [u8]) -> Option<Self> {
        match VARIABLES.iter().find(|variable| variable.name.to_bytes() == name) {
            Some(variable) if !variable.reads(value) => Some(Self::Invalid(variable, value)),
            Some(variable) if variable.name == c"SHMSPILL_NAMES" => {
                values::absolute_glob(value).map(Self::AbsoluteGlob)
            }
            Some(_) => None,
            // A name that starts with an underscore is the library's own.
            None => (!name.starts_with(b"_") && looks_like_setting(name)).then_some(Self::UnknownName(name)),
        }
    }
}

impl Display for Mistake<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match *self {
            Self::UnknownName(name) => {
                write!(f, "{} is not a setting, and is ignored. The settings are", Escaped(name))?;
                VARIABLES.iter().try_for_each(|variable| write!(f, " {}", variable.name()))
            }
            Self::Invalid(variable @ Variable { default, accepts, .. }, value) => {
                write!(f, "{}=\"{}\" is not valid: use {accepts}; ", variable.name(), Text::<48>::of(value))?;
                if default.is_empty() { f.write_str("ignoring it") } else { write!(f, "using {default}") }
            }
            Self::AbsoluteGlob(glob) => write!(
                f,
                "SHMSPILL_NAMES has the absolute path {0}, which is taken as /dev/shm{0}: globs are relative to \
                 /dev/shm, and no file outside it spills",
                Escaped(glob)
            ),
        }
    }
}
