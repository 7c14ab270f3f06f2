//! `mkstemp`, whose own `open` is inside glibc and out of the hooks' reach.

use super::creation::{self, CreationPlan};
use super::opening::MAX_ROUNDS;
use super::{opened_file, resolving};
use crate::backing::Failure;
use crate::policy::families::CreatedBy;
use crate::report::advice;
use crate::shm::descriptors::{Facts, Opened};
use crate::shm::{self, PathAt};
use crate::sys::Descriptor;
use crate::{Errno, Result, sys};
use core::ffi::CStr;
use filter::fork_tracking::SequenceNumber;
use rustix::fd::AsFd;
use rustix::fs::{self, Mode, OFlags};

const LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

fn name(template: &[u8]) -> PathAt<'_> {
    PathAt::new(CStr::from_bytes_until_nul(template).unwrap_or_default())
}

/// `template` includes its NUL, and has `suffix` bytes after the six X's. `native` fills it in.
pub fn mkstemp(
    template: &mut [u8],
    suffix: usize,
    flags: OFlags,
    native: &dyn Fn(&mut [u8]) -> Result<Descriptor>,
) -> Result<Descriptor> {
    let letters_at = template.len().checked_sub(suffix + 7).filter(|&at| template[at..].starts_with(b"XXXXXX"));
    let Some(letters_at) = letters_at else { return native(template) };
    let located = resolving::locate_if(filter::concerns::may_be_listed(name(template)), name(template));
    let is_in_shm = located.is_some();
    let mut plan = located.map_or_else(
        || CreationPlan::for_existing(CreatedBy::Mkstemp),
        |name| CreationPlan::for_new(name, CreatedBy::Mkstemp, true),
    );
    if let Some(fd) = plan.spills.then(|| spill(template, letters_at, plan, flags)).flatten() {
        return Ok(fd);
    }
    let fd = native(template).inspect_err(|&errno| {
        if errno == Errno::ACCESS
            && plan.opened.facts.contains(Facts::LISTED)
            && let Some(name) = shm::locate(name(template))
        {
            advice::refused_creation(name);
        }
    })?;
    plan.opened.facts |= Facts::CREATED;
    if is_in_shm && let (Some(name), Ok(file)) = (shm::locate(name(template)), fs::fstat(fd)) {
        creation::record(name, fd, &file, plan.opened);
    } else {
        after_native(name(template), fd, plan.opened.at);
    }
    Ok(fd)
}

/// Records a file that glibc has made, if it is in `/dev/shm` although its path did not show that. `at` is the sequence
/// number from just before that call.
#[inline(never)]
pub fn after_native(given: PathAt, fd: Descriptor, at: SequenceNumber) {
    if let Some(examined) = opened_file::examine(fd.as_fd()) {
        examined.record(given, fd, OFlags::RDWR, Opened { at, facts: Facts::CREATED, ..Opened::default() });
    }
}

/// Tries random letters until the name is free. If no backing works, it puts the X's back.
#[inline(never)]
fn spill(template: &mut [u8], letters_at: usize, plan: CreationPlan, flags: OFlags) -> Option<Descriptor> {
    let flags = (flags - OFlags::ACCMODE) | OFlags::RDWR;
    for _ in 0..MAX_ROUNDS {
        let mut random = sys::random();
        for letter in &mut template[letters_at..][..6] {
            *letter = LETTERS[(random % 62) as usize];
            random /= 62;
        }
        match shm::locate(name(template)).map(|name| plan.create(name, flags, Mode::RUSR | Mode::WUSR)) {
            Some(Ok(fd)) => return Some(fd),
            Some(Err(Failure::Name(Errno::EXIST))) => {}
            _ => break,
        }
    }
    template[letters_at..][..6].fill(b'X');
    None
}
