//! Testing that spilling really works. This command starts itself again with the library preloaded. That process
//! makes a segment as NCCL does, and starts a second one that attaches to it.

use crate::output::shown;
use crate::preload::Preload;
use crate::{library, raw};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use spill::policy::settings::{VARIABLES, Variable};
use spill::process::settings::{TRIAL, get as settings};
use std::ffi::{CStr, OsStr, c_int, c_uint, c_void};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::{io, ptr};

const SIZE: usize = (4 << 20) + 4;
const WRITTEN_BY_FIRST: u8 = 0x5a;
const WRITTEN_BY_SECOND: u8 = 0xa5;

/// What a trial that succeeded found out.
#[derive(Deserialize, Serialize)]
pub struct TrialResult {
    /// Whether the segment was mapped with transparent huge pages.
    pub has_huge_pages: bool,
    /// What pinning returned, if there is a driver and a GPU.
    pub cuda_status: Option<c_uint>,
}

/// Tries spilling to a `SHMSPILL_DIR` folder, or to a memfd if `folder` is `None`.
pub fn run(folder: Option<&OsStr>) -> Result<TrialResult> {
    let mut command = Command::new(library::own_path().context("cannot find this command")?);
    for name in VARIABLES.iter().map(Variable::name).filter(|&name| name != "SHMSPILL_HUGEPAGES") {
        command.env_remove(name);
    }
    let mut temporary = None;
    let preload = Preload::read().with_library(|| Ok(temporary.insert(library::Temporary::new()?).path.clone()))?;
    // The segment fits, so it spills only because the mode says so and its name is a known program's.
    command.arg("trial").env("LD_PRELOAD", preload).env("SHMSPILL_MODE", "always");
    // `doctor` must change nothing, so turn off the library's clean-up of dead names and CUDA's cache on disk.
    command.env(TRIAL.to_str()?, "1").env("CUDA_CACHE_DISABLE", "1");
    let output = command.envs(folder.map(|folder| ("SHMSPILL_DIR", folder))).output()?;
    if !output.status.success() {
        let reason = output.stderr.split(|&byte| byte == b'\n').next().filter(|line| !line.is_empty());
        let reason = reason.map_or(output.status.to_string(), |line| shown(OsStr::from_bytes(line)));
        bail!("{}", reason.trim_start_matches("shmspill: "));
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Acts as the process that makes the segment, or as the one that attaches to it.
pub fn run_as_child(attach: Option<&Path>) -> Result<()> {
    if let Some(path) = attach {
        let bytes = map(&File::options().read(true).write(true).open(path)?)?;
        ensure!(bytes.iter().all(|&byte| byte == WRITTEN_BY_FIRST), "the second process saw other bytes");
        bytes.fill(WRITTEN_BY_SECOND);
        return Ok(());
    }
    let mut template = *b"/dev/shm/nccl-XXXXXX\0";
    // SAFETY: the template ends in a NUL.
    let file = match unsafe { libc::mkstemp(template.as_mut_ptr().cast()) } {
        -1 => return Err(io::Error::last_os_error()).context("cannot create a segment"),
        // SAFETY: nothing else owns the new descriptor.
        descriptor => unsafe { File::from_raw_fd(descriptor) },
    };
    let path = CStr::from_bytes_with_nul(&template)?.to_str()?;
    let outcome = share(&file, path);
    fs::remove_file(path)?;
    crate::output::print_json(&outcome?)
}

fn share(file: &File, path: &str) -> Result<TrialResult> {
    file.set_len(SIZE as u64).context("cannot allocate a segment")?;
    let target = raw::read_link(Path::new(path)).context("the segment did not spill")?;
    ensure!(
        settings().folders.items().all(|folder| target.starts_with(OsStr::from_bytes(folder))),
        "the segment went elsewhere"
    );
    let bytes = map(file)?;
    bytes.fill(WRITTEN_BY_FIRST);
    let status = Command::new(library::own_path()?).args(["trial", path]).status()?;
    // SAFETY: these are bytes of the mapping, which the other process has changed.
    let sees_second_write = bytes.iter().all(|byte| unsafe { ptr::read_volatile(byte) } == WRITTEN_BY_SECOND);
    ensure!(status.success() && sees_second_write, "a second process could not share the segment");
    let totals = fs::read_to_string("/proc/self/smaps_rollup").unwrap_or_default();
    let has_huge_pages = totals.lines().any(|line| line.starts_with("ShmemPmdMapped:") && !line.ends_with(" 0 kB"));
    Ok(TrialResult { has_huge_pages, cuda_status: pin(bytes) })
}

fn map(file: &File) -> io::Result<&'static mut [u8]> {
    // SAFETY: the file has this size, and the mapping is never removed.
    unsafe {
        let start = libc::mmap(
            ptr::null_mut(),
            SIZE,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        );
        if start == libc::MAP_FAILED {
            Err(io::Error::last_os_error())
        } else {
            Ok(std::slice::from_raw_parts_mut(start.cast(), SIZE))
        }
    }
}

/// Pins the mapping for the GPU, as NCCL does. Returns CUDA's status, or `None` without a driver and a GPU.
fn pin(bytes: &mut [u8]) -> Option<c_uint> {
    const PORTABLE_AND_MAPPED: c_uint = 3;
    // SAFETY: these are the driver API's signatures, and the driver stays loaded.
    unsafe {
        let driver = Box::leak(Box::new(libloading::Library::new("libcuda.so.1").ok()?));
        let init = driver.get::<unsafe extern "C" fn(c_uint) -> c_uint>("cuInit").ok()?;
        let retain =
            driver.get::<unsafe extern "C" fn(*mut *mut c_void, c_int) -> c_uint>("cuDevicePrimaryCtxRetain").ok()?;
        let enter = driver.get::<unsafe extern "C" fn(*mut c_void) -> c_uint>("cuCtxSetCurrent").ok()?;
        let register =
            driver.get::<unsafe extern "C" fn(*mut u8, usize, c_uint) -> c_uint>("cuMemHostRegister_v2").ok()?;
        let mut context = ptr::null_mut();
        let has_gpu = init(0) == 0 && retain(&mut context, 0) == 0 && enter(context) == 0;
        has_gpu.then(|| register(bytes.as_mut_ptr(), bytes.len(), PORTABLE_AND_MAPPED))
    }
}
