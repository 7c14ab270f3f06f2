//! What the unit tests share.

use crate::policy::room::Room;
use crate::policy::settings::{DEFAULTS, Settings, VARIABLES};
use proptest::test_runner::{Config, RngSeed};

/// A mebibyte.
pub const MIB: u64 = 1 << 20;

/// A file system with these figures in MiB, on a machine with 16 GiB of memory.
pub fn room(total: u64, free: u64) -> Room {
    Room { total: total * MIB, free: free * MIB, is_host_sized: total >= 8192 }
}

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
