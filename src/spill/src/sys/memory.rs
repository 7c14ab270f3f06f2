//! How much memory this process can really have, from its cgroups (v1 or v2) and the host.

use super::lines;
use super::text::{Text, number, split_once, split_path};
use core::ffi::CStr;

/// Amounts of memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    /// The tightest cgroup limit, if one is below the host's memory.
    pub limit: Option<u64>,
    /// The host's memory.
    pub total: u64,
    /// What is free, and the cache that would be dropped to make room.
    pub available: u64,
}

/// This much memory is never counted as available, so that the program survives to report the ENOSPC.
const HEADROOM: u64 = 8 << 20;

/// The names of the files in one version of cgroups.
#[derive(Debug, PartialEq)]
struct Hierarchy {
    mount: &'static str,
    limit: &'static str,
    /// The line of `memory.stat` with the tightest limit of a cgroup and its parents.
    inherited: Option<&'static str>,
    usage: &'static str,
    cache: &'static [&'static str],
    /// The kernel's own memory, where `cache` leaves out the part that can be dropped.
    kernel: Option<&'static str>,
}

const V1: Hierarchy = Hierarchy {
    mount: "/sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    inherited: Some("hierarchical_memory_limit"),
    usage: "memory.usage_in_bytes",
    cache: &["total_active_file", "total_inactive_file"],
    kernel: Some("memory.kmem.usage_in_bytes"),
};

const V2: Hierarchy = Hierarchy {
    mount: "/sys/fs/cgroup",
    limit: "memory.max",
    inherited: None,
    usage: "memory.current",
    cache: &["active_file", "inactive_file", "slab_reclaimable"],
    kernel: None,
};

type CgroupPath = Text<512>;

impl Memory {
    /// The figures now, unless there is no `/proc`.
    pub fn read() -> Option<Self> {
        Self::read_until(u64::MAX)
    }

    /// Like [`Self::read`], but skips the slow count of a cgroup's cache if `enough` is free anyway.
    #[inline(never)]
    pub fn read_until(enough: u64) -> Option<Self> {
        let (mut total, mut available, mut free, mut kernel_cache) = (None, None, None, 0);
        lines(c"/proc/meminfo", &mut |line| {
            let bytes = |key| value(line, key).map(|kib| kib << 10);
            total = total.or(bytes("MemTotal:"));
            available = available.or(bytes("MemAvailable:"));
            kernel_cache += bytes("SReclaimable:").unwrap_or(0);
            // Kernels before 3.14 have no MemAvailable.
            if let Some(bytes) = bytes("MemFree:").or(bytes("Active(file):")).or(bytes("Inactive(file):")) {
                *free.get_or_insert(0) += bytes;
            }
        })
        .ok()?;
        let mut memory = Self { limit: None, total: total?, available: available.or(free)? };
        if let Some((hierarchy, path)) = own_cgroup() {
            // In a container the mount may start anywhere along the path, so missing levels are skipped.
            let mut level = path.bytes();
            loop {
                memory.narrow(hierarchy, level, enough.saturating_add(HEADROOM), kernel_cache);
                let [parent @ .., b'/'] = split_path(level).0 else { break };
                level = parent;
            }
        }
        memory.available = memory.available.saturating_sub(HEADROOM);
        Some(memory)
    }

    /// Lowers the figures to those of one cgroup on the way to the root. `kernel_cache` is the whole host's.
    fn narrow(&mut self, hierarchy: &Hierarchy, level: &[u8], enough: u64, kernel_cache: u64) {
        let read = |name: &str, keys: &[&str]| {
            let mut path = CgroupPath::of(hierarchy.mount.as_bytes());
            path.push(level);
            path.append(format_args!("/{name}"));
            sum(path.c_str(), keys)
        };
        // The top of the mount has parents that cannot be seen. ECS puts a task's limit on one.
        let inherited = hierarchy.inherited.filter(|_| level.is_empty()).and_then(|key| read("memory.stat", &[key]));
        let limit = inherited.or_else(|| read(hierarchy.limit, &[""]));
        let Some(limit) = limit.filter(|&limit| limit < self.total) else { return };
        let mut used = read(hierarchy.usage, &[""]).unwrap_or(0);
        if limit.saturating_sub(used) < enough {
            used = used.saturating_sub(read("memory.stat", hierarchy.cache).unwrap_or(0));
            // v1 does not say how much of this is cached names and inodes. Where it is large, most of it is.
            let kernel = hierarchy.kernel.and_then(|name| read(name, &[""]));
            used = used.saturating_sub(kernel.unwrap_or(0).min(kernel_cache));
        }
        self.limit = Some(self.limit.map_or(limit, |other| other.min(limit)));
        self.available = self.available.min(limit.saturating_sub(used));
    }
}

fn own_cgroup() -> Option<(&'static Hierarchy, CgroupPath)> {
    let mut found = None;
    let _ = lines(c"/proc/self/cgroup", &mut |line| match memory_cgroup(line) {
        // A host with both versions keeps memory in v1.
        Some((hierarchy, path)) if *hierarchy == V1 || found.is_none() => found = Some((hierarchy, Text::of(path))),
        _ => {}
    });
    found
}

/// The cgroup that a line of `/proc/self/cgroup` names, if it can have a memory limit.
fn memory_cgroup(line: &[u8]) -> Option<(&'static Hierarchy, &[u8])> {
    let (controllers, path) = split_once(split_once(line, b':')?.1, b':')?;
    let path = path.strip_suffix(b"/").unwrap_or(path);
    if controllers.is_empty() {
        return Some((&V2, path));
    }
    controllers.split(|&byte| byte == b',').any(|controller| controller == b"memory").then_some((&V1, path))
}

/// The sum of the numbers on the lines that start with one of `keys`.
fn sum(path: &CStr, keys: &[&str]) -> Option<u64> {
    let mut total = None;
    let _ = lines(path, &mut |line| {
        if let Some(number) = keys.iter().find_map(|key| value(line, key)) {
            total = Some(number.saturating_add(total.unwrap_or(0)));
        }
    });
    total
}

/// The number after `key`, if the line starts with that.
fn value(line: &[u8], key: &str) -> Option<u64> {
    let rest = line.strip_prefix(key.as_bytes())?.trim_ascii_start();
    number(rest.split(|&byte| byte == b' ').next()?, 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cgroups_that_can_limit_memory_count() {
        assert_eq!(memory_cgroup(b"0::/pod/job:1"), Some((&V2, &b"/pod/job:1"[..])));
        assert_eq!(memory_cgroup(b"0::/"), Some((&V2, &b""[..])));
        assert_eq!(memory_cgroup(b"4:cpu,memory:/docker/1f"), Some((&V1, &b"/docker/1f"[..])));
        assert_eq!(memory_cgroup(b"1:name=memory:/"), None);
        assert_eq!(memory_cgroup(b"nonsense"), None);
    }

    #[test]
    fn the_top_of_a_v1_mount_has_the_limit_of_its_parents() {
        let mount: &str = format!("{}/cgroup-{}", std::env::temp_dir().display(), std::process::id()).leak();
        std::fs::create_dir(mount).unwrap();
        std::fs::write(format!("{mount}/memory.stat"), "hierarchical_memory_limit 512\n").unwrap();
        let mut memory = Memory { limit: None, total: 4096, available: 2048 };
        memory.narrow(&Hierarchy { mount, ..V1 }, b"", 0, 0);
        std::fs::remove_dir_all(mount).unwrap();
        assert_eq!((memory.limit, memory.available), (Some(512), 512));
    }

    #[test]
    fn a_figure_needs_its_whole_key() {
        assert_eq!(value(b"MemTotal:    24576 kB", "MemTotal:"), Some(24576));
        assert_eq!(value(b"active_file 0", "active_file"), Some(0));
        assert_eq!(value(b"inactive_file 7", "active_file"), None);
        assert_eq!(value(b"active_file_huge 7", "active_file"), None);
    }

    #[test]
    fn no_limit_is_no_number() {
        assert_eq!(value(b"max", ""), None);
        assert_eq!(value(b"9223372036854771712", ""), Some(0x7fff_ffff_ffff_f000));
    }
}
