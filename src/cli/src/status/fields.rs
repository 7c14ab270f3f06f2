//! What `shmspill status` reports. These types are its JSON.

use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Live,
    Dead,
    Unreachable,
}

/// A segment that has a name.
#[derive(Serialize)]
pub struct Segment {
    pub name: String,
    pub state: State,
    pub backing: &'static str,
    pub size: Option<u64>,
    pub allocated: Option<u64>,
    pub user: u32,
    /// The spill file, or the keeper's folder.
    pub location: String,
    /// Whether a process has it open or mapped, if that can be known.
    pub held: Option<bool>,
}

#[derive(Serialize)]
pub struct KeeperRow {
    pub folder: String,
    pub state: State,
    /// Missing if it is in another pid namespace.
    pub pid: Option<u32>,
    pub user: u32,
    pub segments: usize,
}

/// Some segments, added up.
#[derive(Default, Serialize)]
pub struct Sum {
    pub segments: usize,
    pub size: u64,
    pub allocated: u64,
    /// Whether the bytes may be too low.
    pub estimated: bool,
}

/// All segments on one backing, each counted once.
#[derive(Default, Serialize)]
pub struct Total {
    pub backing: &'static str,
    #[serde(flatten)]
    pub sum: Sum,
    pub nameless: usize,
}

/// A process that has segments open or mapped.
#[derive(Serialize)]
pub struct HolderRow {
    pub pid: u32,
    pub command: String,
    #[serde(flatten)]
    pub sum: Sum,
}

#[derive(Serialize)]
pub struct Status {
    pub segments: Vec<Segment>,
    pub keepers: Vec<KeeperRow>,
    pub totals: Vec<Total>,
    pub processes: Vec<HolderRow>,
    /// How many processes could not be examined.
    pub hidden_processes: usize,
}
