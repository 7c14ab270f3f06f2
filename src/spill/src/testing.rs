//! What the unit tests share.

use crate::policy::settings::{DEFAULTS, Settings, VARIABLES};
use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
pub fn seeded() -> Config {
    Config { cases: 2000, rng_seed: RngSeed::Fixed(64), failure_persistence: None, ..Config::default() }
}

/// The settings that these variables give.
pub fn settings(pairs: &[(&str, &[u8])]) -> Settings {
    let mut settings = DEFAULTS;
    for (name, value) in pairs {
        VARIABLES.iter().find(|variable| variable.name() == *name).unwrap().set(&mut settings, value);
    }
    settings
}
