//! NCCL settings that cost bandwidth, often left over from working around a small `/dev/shm`.

mod interfaces;
mod releases;

use super::report::{Level, Report};
use crate::output::shown;
use releases::Setting;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr;

/// A setting that can take a fast transport away.
struct CostlySetting {
    name: &'static str,
    /// Whether NCCL reads this value as turning the transport off.
    is_on: fn(&str) -> bool,
    cost: &'static str,
}

const NO_P2P: &str = "GPUs go through host memory, even with NVLink";
const NO_RDMA: &str = "hosts talk over TCP, even with InfiniBand or RoCE";
const COSTLY: [CostlySetting; 5] = [
    CostlySetting {
        name: "NCCL_SHM_DISABLE",
        is_on: |value| number(value) == Some(1),
        cost: "GPUs without peer access talk over sockets, several times slower",
    },
    CostlySetting { name: "NCCL_P2P_DISABLE", is_on: |value| number(value) == Some(1), cost: NO_P2P },
    CostlySetting { name: "NCCL_P2P_LEVEL", is_on: is_local_level, cost: NO_P2P },
    CostlySetting {
        name: "NCCL_IB_DISABLE",
        is_on: |value| number(value).is_some_and(|number| number != 0),
        cost: NO_RDMA,
    },
    CostlySetting { name: "NCCL_NET", is_on: |value| value.eq_ignore_ascii_case("Socket"), cost: NO_RDMA },
];

/// A message and its remedy.
type Problem = (String, String);

/// Adds a warning for each setting that costs bandwidth, or says that there is none.
pub fn examine(report: &mut Report) {
    let releases = releases::all();
    let mut found: Vec<(Problem, Vec<&str>)> = Vec::new();
    for release in &releases {
        for problem in problems(&release.settings()) {
            match found.iter_mut().find(|(known, _)| *known == problem) {
                Some((_, names)) => names.push(release.name),
                None => found.push((problem, vec![release.name])),
            }
        }
    }
    if found.is_empty() {
        report.ok("nccl", "NCCL: no setting that costs bandwidth".into());
    }
    for ((message, remedy), names) in found {
        let is_every_nccl = releases.iter().all(|release| release.name == "RCCL" || names.contains(&release.name));
        let only = if is_every_nccl { String::new() } else { format!(" (with {})", names.join(", or ")) };
        report.add(Level::Warning, "nccl", message + &only, remedy);
    }
}

fn problems(settings: &BTreeMap<String, Setting>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for CostlySetting { name, is_on, cost } in COSTLY {
        if let Some(Setting { value, source }) = settings.get(name).filter(|setting| is_on(&setting.value)) {
            let remedy = format!("remove it from {source}, unless this hardware needs it");
            problems.push((format!("{name}={}: {cost}", shown(value.trim_end_matches('\r'))), remedy));
        }
    }
    if let (Some(Setting { value, source }), Some(usable)) = (settings.get("NCCL_SOCKET_IFNAME"), interfaces::usable())
        && !usable.iter().any(|interface| interfaces::selects(value, interface))
    {
        let message = format!("NCCL_SOCKET_IFNAME={} matches no interface that runs and has an address", shown(value));
        problems.push((
            message,
            format!("in {source}, remove it or name one of {}", shown(Vec::from_iter(usable).join(", "))),
        ));
    }
    let mut with_carriage_return = BTreeMap::<&str, Vec<String>>::new();
    for (name, Setting { source, .. }) in settings.iter().filter(|(_, setting)| setting.value.ends_with('\r')) {
        with_carriage_return.entry(source).or_default().push(shown(name));
    }
    for (source, names) in with_carriage_return {
        let message = format!("in {source}, a carriage return is part of the value of {}", names.join(", "));
        let file = if source == releases::ENVIRONMENT { "the file that sets them" } else { "it" };
        problems.push((message, format!("save {file} with Unix line endings")));
    }
    problems
}

/// Reads a number with `strtoll`, as NCCL does: it may have a sign, be hexadecimal or octal, and have
/// anything after it. NCCL ignores one that overflows.
fn number(value: &str) -> Option<i64> {
    let text = CString::new(value).ok()?;
    // SAFETY: the text ends in a NUL, and the end pointer may be null.
    let number = unsafe { libc::strtoll(text.as_ptr(), ptr::null_mut(), 0) };
    Some(number).filter(|number| ![i64::MIN, i64::MAX].contains(number))
}

/// Whether a level allows peer access only within one GPU. A number must start with a digit.
fn is_local_level(value: &str) -> bool {
    value == "LOC" || value.starts_with('0') && number(value) == Some(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_reads(name: &str, on: &[&str], off: &[&str]) {
        let is_on = COSTLY.iter().find(|costly| costly.name == name).unwrap().is_on;
        on.iter().for_each(|value| assert!(is_on(value), "{value}"));
        off.iter().for_each(|value| assert!(!is_on(value), "{value}"));
    }

    #[test]
    fn shm_and_p2p_are_disabled_by_one_alone() {
        for name in ["NCCL_SHM_DISABLE", "NCCL_P2P_DISABLE"] {
            assert_reads(name, &["1", "0x1", "+1", "01", " 1", "1 # why"], &["", "0", "2", "-1", "10", "true", "'1'"]);
        }
    }

    #[test]
    fn infiniband_is_disabled_by_any_number_but_zero() {
        assert_reads("NCCL_IB_DISABLE", &["1", "2", "-1", "0xA"], &["", "0", "08", "yes", "99999999999999999999"]);
    }

    #[test]
    fn levels_mind_their_case_and_networks_do_not() {
        assert_reads("NCCL_P2P_LEVEL", &["LOC", "0", "0x0"], &["", "loc", "NVL", "1", "01", "+0"]);
        assert_reads("NCCL_NET", &["Socket", "socket"], &["", "IB", "Sockets"]);
    }
}
