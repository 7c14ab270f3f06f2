//! Text without the heap, and values as messages show them.

pub use filter::sys::text::*;

use crate::Errno;
use core::fmt::{self, Display, Formatter};

/// A count of bytes, printed in binary units.
pub struct Size(pub u64);

impl Display for Size {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for (shift, unit) in [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")] {
            if self.0 >> shift > 0 {
                let tenths = ((self.0 >> (shift - 10)).saturating_mul(10) + 512) >> 10;
                return match (tenths / 10, tenths % 10) {
                    (whole, 0) => write!(f, "{whole} {unit}"),
                    (whole, tenth) => write!(f, "{whole}.{tenth} {unit}"),
                };
            }
        }
        write!(f, "{} B", self.0)
    }
}

/// An errno in words. `strerror` may load a locale, which a hook cannot afford.
pub struct Why(pub Errno);

impl Display for Why {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self.0 {
            Errno::NOENT => "no such file or directory",
            Errno::NOTDIR => "not a directory",
            Errno::ACCESS => "permission denied",
            Errno::PERM => "operation not permitted",
            Errno::ROFS => "read-only file system",
            Errno::NOSPC => "no space left",
            Errno::NOMEM => "out of memory",
            Errno::MFILE | Errno::NFILE => "too many open files",
            Errno::NOSYS => "system call not available",
            Errno::AGAIN => "a process or resource limit was reached",
            Errno::TIMEDOUT | Errno::TIME => "timed out",
            Errno::XDEV => "on another mount",
            other => return write!(f, "errno {}", other.raw_os_error()),
        })
    }
}

/// Drops the mark that the kernel adds to the path of an unlinked file.
pub fn without_deleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}
