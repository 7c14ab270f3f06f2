//! Who this process is.

use super::kernel::system_call;
use super::text::{Text, text};
use crate::Errno;
use core::ffi::{CStr, c_ulong};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rustix::fd::AsRawFd;
use rustix::fs::{self, Mode, OFlags};

/// The effective user.
pub fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether this process could remove what `owner` left in a sticky folder.
pub fn may_remove(owner: u32) -> bool {
    [owner, 0].contains(&user())
}

/// Whether this process has more than one thread, or may have.
pub fn has_threads() -> bool {
    // The folder has two links, and one more for each thread.
    !fs::stat(c"/proc/self/task").is_ok_and(|tasks| tasks.st_nlink == 3)
}

/// The name of a process, and the digits of its start time, unless it has ended.
pub fn name_and_start(pid: u32) -> Option<(Text<20>, Text<24>)> {
    let (path, mut found): (Text<32>, _) = (text!("/proc/{pid}/stat"), None);
    let _ = super::lines(path.c_str(), &mut |line| {
        let mut parts = line.rsplitn(2, |&byte| byte == b')');
        let mut fields = parts.next().unwrap_or_default().trim_ascii().split(|&byte| byte == b' ');
        let name = parts.next().and_then(|before| super::text::split_once(before, b'(')).unwrap_or_default().1;
        let start = fields.next().filter(|state| *state != b"Z").and(fields.nth(18));
        found = start.map(|start| (Text::of(name), Text::of(start)));
    });
    found
}

/// The number of this pid namespace, or 0 without `/proc`.
pub fn pid_namespace() -> u64 {
    static HAS_STABLE_NAMESPACES: AtomicBool = AtomicBool::new(false);
    let read = || fs::stat(c"/proc/self/ns/pid");
    let Ok(namespace) = read() else { return 0 };
    if HAS_STABLE_NAMESPACES.load(Relaxed) || read().is_ok_and(|again| again.st_ino == namespace.st_ino) {
        HAS_STABLE_NAMESPACES.store(true, Relaxed);
        return namespace.st_ino;
    }
    // gVisor makes up a new number at each `stat`. There, each namespace's /proc has a device of its own.
    fs::stat(c"/proc").map_or(0, |proc| proc.st_dev)
}

/// The pid namespace that this thread's next child would be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChildNamespace {
    /// The thread's own. That is also assumed before Linux 4.12, which does not say.
    Same,
    /// Another, by its number.
    Other(u64),
    /// A new one. The next child will be its init, and when that exits, every later `fork` fails.
    Empty,
}

/// Where children go, which `unshare` and `setns` can change.
pub fn child_namespace() -> ChildNamespace {
    let path = c"/proc/thread-self/ns/pid_for_children";
    match fs::stat(path) {
        Ok(namespace) if namespace.st_ino == pid_namespace() => ChildNamespace::Same,
        Ok(_) if lacks_init(path) => ChildNamespace::Empty,
        Ok(namespace) => ChildNamespace::Other(namespace.st_ino),
        // On most kernels, the link leads nowhere until there is an init.
        Err(Errno::NOENT) if fs::lstat(path).is_ok() => ChildNamespace::Empty,
        Err(_) => ChildNamespace::Same,
    }
}

/// Asks for the namespace's pid 1, which works from Linux 6.11 on.
fn lacks_init(namespace: &CStr) -> bool {
    const NS_GET_PID_FROM_PIDNS: c_ulong = 0x8004_b706;
    fs::open(namespace, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).is_ok_and(|namespace| {
        // SAFETY: this request takes a number, and touches no memory.
        unsafe { system_call!(SYS_ioctl, namespace.as_raw_fd(), NS_GET_PID_FROM_PIDNS, 1) == Err(Errno::SRCH) }
    })
}
