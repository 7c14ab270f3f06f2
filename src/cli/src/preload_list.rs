//! The text of `/etc/ld.so.preload`: paths between spaces, tabs, colons or newlines, and comments after `#`.

/// The loader preloads what this file lists into every process.
pub const LIST: &str = "/etc/ld.so.preload";

fn is_separator(byte: &u8) -> bool {
    b" \t:\n".contains(byte)
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// A line's entries, and its comment.
fn split_comment(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(line.iter().position(|&byte| byte == b'#').unwrap_or(line.len()))
}

/// The libraries that `text` names.
pub fn entries(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines(text).flat_map(|line| split_comment(line).0.split(is_separator)).filter(|entry| !entry.is_empty())
}

/// Adds `path` to `text`, unless it is there. It goes last, since sanitizers insist on being first.
pub fn with(text: &[u8], path: &str) -> Vec<u8> {
    if entries(text).any(|entry| entry == path.as_bytes()) {
        return text.into();
    }
    let line_end: &[u8] = if text.is_empty() || text.ends_with(b"\n") { b"" } else { b"\n" };
    [text, line_end, path.as_bytes(), b"\n"].concat()
}

/// Removes `path` from `text`, with its line if that held nothing else. Every other byte stays.
pub fn without(text: &[u8], path: &str) -> Vec<u8> {
    let mut kept = Vec::new();
    for line in lines(text).filter(|line| line.strip_suffix(b"\n") != Some(path.as_bytes())) {
        let (words, comment) = split_comment(line);
        for word in words.split_inclusive(is_separator) {
            let separator = word.strip_prefix(path.as_bytes()).filter(|rest| rest.iter().all(is_separator));
            kept.extend(separator.unwrap_or(word));
        }
        kept.extend(comment);
    }
    kept
}
