//! The status as tables, for people.

use super::fields::{HolderRow, KeeperRow, Segment, State, Status, Sum, Total};
use crate::output::shown;
use spill::sys::text::Size;
use std::io::{self, Write};

/// How many characters of a process's arguments are shown.
const MAX_COMMAND: usize = 100;

/// Prints each table that has rows.
pub fn print(status: &Status) -> io::Result<()> {
    let tables = [
        table("BACKING    NAMELESS  SEGMENTS         SIZE    ALLOCATED", &status.totals, total),
        table("                PID  SEGMENTS         SIZE    ALLOCATED  COMMAND", &status.processes, holder),
        table("      SIZE  ALLOCATED  BACKING    NAME", &status.segments, segment),
        status.keepers.iter().map(keeper).chain(notes(status)).map(|line| line + "\n").collect(),
    ];
    let mut out = io::stdout().lock();
    if status.totals.is_empty() && status.segments.is_empty() {
        writeln!(out, "No spilled segment was found.")?;
    }
    write!(out, "{}", tables.into_iter().filter(|table| !table.is_empty()).collect::<Vec<_>>().join("\n"))
}

fn table<T>(heading: &str, rows: &[T], line: fn(&T) -> String) -> String {
    let heading = (!rows.is_empty()).then(|| heading.to_owned());
    heading.into_iter().chain(rows.iter().map(line)).map(|line| line + "\n").collect()
}

fn figures(sum: &Sum) -> String {
    let bytes = |bytes| format!("{}{}", if sum.estimated { ">=" } else { "" }, Size(bytes));
    format!("{:>9} {:>12} {:>12}", sum.segments, bytes(sum.size), bytes(sum.allocated))
}

fn total(Total { backing, sum, nameless }: &Total) -> String {
    format!("{backing:9} {nameless:>9} {}", figures(sum))
}

fn holder(HolderRow { pid, command, sum }: &HolderRow) -> String {
    let start: String = command.chars().take(MAX_COMMAND).collect();
    let more = if start.len() < command.len() { "..." } else { "" };
    format!("{pid:>19} {}  {}{more}", figures(sum), shown(start))
}

fn segment(segment: &Segment) -> String {
    let [size, allocated] =
        [segment.size, segment.allocated].map(|bytes| bytes.map_or("-".into(), |bytes| Size(bytes).to_string()));
    let remark = if segment.held == Some(false) { "  (no process holds it)" } else { remark(segment.state) };
    format!("{size:>10} {allocated:>10}  {:9}  {}{remark}", segment.backing, shown(&segment.name))
}

fn keeper(&KeeperRow { state, pid, user, segments, .. }: &KeeperRow) -> String {
    let which = match (pid, state) {
        (Some(pid), _) => format!(", pid {pid}"),
        (None, State::Live) => ", in another container".into(),
        _ => String::new(),
    };
    format!("Keeper of user {user}{which}: {segments} named{}", remark(state))
}

fn remark(state: State) -> &'static str {
    match state {
        State::Live => "",
        State::Dead => "  (dead: run `shmspill clean`)",
        State::Unreachable => "  (cannot be reached from here)",
    }
}

fn notes(status: &Status) -> impl Iterator<Item = String> {
    let has_estimate = status.totals.iter().any(|total| total.sum.estimated);
    let estimate =
        has_estimate.then(|| ">=: of a segment that is only mapped, just the touched pages can be counted.".into());
    let hidden = (status.hidden_processes > 0)
        .then(|| format!("Processes that could not be examined: {}. Their own users can.", status.hidden_processes));
    estimate.into_iter().chain(hidden)
}
