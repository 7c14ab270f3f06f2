//! Proving that `/etc` is a container's own. deploy/entrypoint.sh has the same rules.
//!
//! Marks such as `/.dockerenv` prove nothing: BuildKit makes none, and a machine whose disk was made from
//! an image has one. Nor do namespaces, which can have the host's files. So the mount table decides.

use super::{COPY, LIST};
use anyhow::{Context, Result, bail, ensure};
use std::fs;

/// One line of `/proc/self/mountinfo`.
struct Mount<'a> {
    /// What is mounted, as a path within its file system.
    source: &'a str,
    place: &'a str,
    file_system: &'a str,
}

impl<'a> Mount<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split(' ').skip(3);
        let (source, place) = (fields.next()?, fields.next()?);
        Some(Self { source, place, file_system: fields.skip_while(|&field| field != "-").nth(1)? })
    }

    /// Whether writes go to a container's own layer above the image. A chroot's folder, or Enroot's, outlasts the job
    /// and is shared.
    fn is_layer(&self) -> bool {
        self.source == "/" && matches!(self.file_system, "overlay" | "fuse.fuse-overlayfs")
    }

    /// Whether a container engine has mounted this file. A diskless host runs from an overlay too, but has no such
    /// mount. Apptainer, Enroot and `ip netns exec` mount these files from the host's `/etc`, which does not count. If
    /// `/etc` is a link, the mount table has them under another path.
    fn is_from_engine(&self) -> bool {
        matches!(self.place, "/etc/hosts" | "/etc/hostname") && !self.source.contains("/etc/")
    }
}

/// Succeeds if `/etc` is a container's own, and otherwise fails with the reason for doubt.
pub fn prove() -> Result<()> {
    let table = fs::read("/proc/self/mountinfo").context("cannot read /proc/self/mountinfo")?;
    let table = String::from_utf8_lossy(&table);
    let mounts: Vec<_> = table.lines().filter_map(Mount::parse).collect();
    if let Some(mount) = mounts.iter().find(|mount| ["/etc", LIST, COPY].contains(&mount.place)) {
        bail!("{} is mounted from elsewhere", mount.place);
    }
    let roots: Vec<_> = mounts.iter().filter(|mount| mount.place == "/").collect();
    ensure!(!roots.is_empty() && roots.iter().all(|root| root.is_layer()), "the root is not a container's overlay");
    ensure!(mounts.iter().any(Mount::is_from_engine), "no container engine has mounted /etc/hosts or /etc/hostname");
    Ok(())
}
