//! Recognising *our links*, the symbolic links that stand for spilled files, and following users' links to them.

use crate::path::PathAt;
use crate::sys::text::{contains, split_path};
use crate::sys::{self, LongPath};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// True of the text of each of our links, and of hardly any other. The engine checks the rest of the format.
pub fn looks_like_ours(text: &[u8]) -> bool {
    text.starts_with(b"/proc/") && contains(text, b"/cwd/1-") || split_path(text).1.starts_with(b"shmspill-1-")
}

/// Whether a path ends in a symbolic link of any kind.
#[inline(never)]
pub fn is_link(given: PathAt) -> bool {
    given.lstat().is_ok_and(|entry| sys::is_link(&entry))
}

/// Whether a path ends in a link that looks like one of our links.
pub fn may_be_ours(given: PathAt) -> bool {
    sys::with_link_text(given.at, given.path, |text| Some(looks_like_ours(text))) == Some(true)
}

/// Follows the links at the end of a path. If one of them looks like our links, calls `found` with its path.
#[inline(never)]
pub fn follow<T>(start: PathAt, found: &mut dyn FnMut(PathAt) -> Option<T>) -> Option<T> {
    if !is_link(start) {
        return None;
    } else if may_be_ours(start) {
        return found(start);
    }
    let mut path = LongPath::of(&[start.path.to_bytes()]).ok()?;
    for _ in 0..MAX_LINKS {
        let target = LongPath::read_link(start.at, path.c_str()).ok()?;
        if looks_like_ours(target.bytes()) {
            return found(PathAt { path: path.c_str(), ..start });
        }
        let folder = if target.bytes().starts_with(b"/") { b"" } else { split_path(path.bytes()).0 };
        path = LongPath::of(&[folder, target.bytes()]).ok()?;
    }
    None
}

/// Whether following a path reaches a link that looks like one of our links.
#[inline]
pub fn may_lead_to_ours(given: PathAt) -> bool {
    follow(given, &mut |_| Some(())).is_some()
}
