//! Finding `libshmspill.so`: beside the command, in `/etc/ld.so.preload`, or else unpacked from inside the command.

use crate::library_path::can_be_preloaded;
use crate::output::shown;
use crate::preload::Preload;
use crate::raw;
use anyhow::{Context, Result, bail, ensure};
use rustix::process::geteuid;
use std::borrow::Cow;
use std::ffi::{CStr, OsStr, c_char};
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io, process};

const NAME: &str = "libshmspill.so";
const EMBEDDED: &[u8] = include_bytes!(env!("LIBRARY"));

/// The absolute path of a library that can be preloaded.
pub fn path() -> Result<PathBuf> {
    let enabled = || Preload::read().enabled_copy().map(PathBuf::from).filter(|path| can_be_preloaded(path));
    if let Some(path) = installed().or_else(enabled) {
        return Ok(path);
    }
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cache")));
    let per_user = format!("shmspill-{}", geteuid().as_raw());
    let folders = cache
        .map(|cache| cache.join("shmspill"))
        .into_iter()
        .chain([env::temp_dir().join(&per_user), Path::new("/var/tmp").join(&per_user)]);
    with_first_usable(folders, unpack)
}

/// A library that can be preloaded, and that leaves no file behind.
pub struct Temporary {
    /// Its absolute path.
    pub path: PathBuf,
    /// The folder that was made for it, unless it is installed.
    folder: Option<PathBuf>,
}

impl Temporary {
    /// Finds the installed library, or else unpacks it into a new folder.
    pub fn new() -> Result<Self> {
        if let Some(path) = installed() {
            return Ok(Self { path, folder: None });
        }
        let name = format!("shmspill-{:x}", RandomState::new().hash_one(()));
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(env::home_dir());
        let parents = [env::temp_dir(), "/var/tmp".into()].into_iter().chain(cache);
        with_first_usable(parents.map(|parent| parent.join(&name)), |folder| {
            DirBuilder::new().mode(0o755).create(folder)?;
            let mut made = Self { path: PathBuf::new(), folder: Some(folder.into()) };
            made.path = unpack(folder)?;
            Ok(made)
        })
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = self.folder.as_ref().map(fs::remove_dir_all);
    }
}

fn with_first_usable<T>(folders: impl Iterator<Item = PathBuf>, attempt: impl Fn(&Path) -> Result<T>) -> Result<T> {
    let mut problems = String::new();
    for folder in folders {
        match attempt(&folder) {
            Ok(done) => return Ok(done),
            Err(error) => problems += &format!("\n  {}: {error:#}", shown(&folder)),
        }
    }
    bail!("found no place for {NAME}. Put it beside this command, or set XDG_CACHE_HOME to a writable folder{problems}")
}

/// The bytes of the library that came with this command: the installed file, or else the embedded copy.
pub fn bytes() -> Result<Cow<'static, [u8]>> {
    let Some(path) = installed() else { return Ok(EMBEDDED.into()) };
    Ok(fs::read(&path).with_context(|| format!("cannot read {}", shown(&path)))?.into())
}

/// This command's own file. Without `/proc`, that is the path by which it was started.
pub fn own_path() -> io::Result<PathBuf> {
    env::current_exe().or_else(|_| {
        // SAFETY: Linux gives every process this entry, which points to a string that lasts as long as the process.
        let started_as = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const c_char) };
        fs::canonicalize(OsStr::from_bytes(started_as.to_bytes()))
    })
}

/// The library beside this command, where a build leaves it, or in `../lib`, where the wheel installs it. It must
/// have the command's owner, since another user could have planted it.
pub fn installed() -> Option<PathBuf> {
    let command = own_path().ok()?;
    let (owner, folder) = (command.metadata().ok()?.uid(), command.parent()?);
    let candidates = [Some(folder.join(NAME)), folder.parent().map(|prefix| prefix.join("lib").join(NAME))];
    candidates.into_iter().flatten().find(|path| {
        can_be_preloaded(path) && path.symlink_metadata().is_ok_and(|file| file.uid() == owner) && path.is_file()
    })
}

fn unpack(folder: &Path) -> Result<PathBuf> {
    // Each build has a file name of its own, so that an upgrade does not replace the file that running jobs use.
    let path = folder
        .join(format!("libshmspill-{:08x}.so", BuildHasherDefault::<DefaultHasher>::new().hash_one(EMBEDDED) as u32));
    ensure!(can_be_preloaded(&path), "LD_PRELOAD needs an absolute path with no space, colon or dollar sign");
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let metadata = folder.symlink_metadata()?;
    ensure!(
        metadata.is_dir() && metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o002 == 0,
        "other users can change it"
    );
    let mount = raw::statfs(folder);
    ensure!(mount.is_some_and(|mount| mount.f_flags as u64 & libc::ST_NOEXEC == 0), "it is mounted noexec");
    if !fs::read(&path).is_ok_and(|bytes| bytes == EMBEDDED) {
        // Several ranks may unpack it at once, so rename it into place: none must load a half-written file.
        let temporary = path.with_extension(format!("{}-{:x}", process::id(), RandomState::new().hash_one(())));
        let written = fs::write(&temporary, EMBEDDED)
            .and_then(|()| fs::set_permissions(&temporary, Permissions::from_mode(0o644)))
            .and_then(|()| fs::rename(&temporary, &path));
        written.inspect_err(|_| drop(fs::remove_file(&temporary))).context("cannot write there")?;
    }
    Ok(path)
}
