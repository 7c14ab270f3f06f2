//! Values as people type them.

use crate::sys::text::{Text, split_once};

const MAX_FOLDERS: usize = 8;
const MAX_FOLDER_BYTES: usize = 160;
const MAX_GLOBS: usize = 64;
const MAX_BYTES: usize = 1024;

/// Items in canonical form, each followed by a NUL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct List(Text<{ MAX_BYTES + 1 }>);

impl List {
    /// No items.
    pub const EMPTY: Self = Self(Text::EMPTY);

    /// The items, in the order given.
    pub fn items(&self) -> impl Iterator<Item = &[u8]> {
        self.0.bytes().split(|&byte| byte == 0).filter(|item| !item.is_empty())
    }

    fn add(&mut self, prefix: &[u8], item: &[u8], most: usize) -> Option<()> {
        for part in [prefix, item, b"\0"] {
            self.0.push(part);
        }
        (!self.0.is_cut() && self.items().count() <= most).then_some(())
    }
}

/// Drops the spaces, quotes and carriage returns that env files and YAML leave around a value.
pub fn trim(mut value: &[u8]) -> &[u8] {
    let is_stray = |byte: &u8| byte.is_ascii_whitespace() || b"\"'".contains(byte);
    while let [first, rest @ ..] = value
        && is_stray(first)
    {
        value = rest;
    }
    while let [rest @ .., last] = value
        && is_stray(last)
    {
        value = rest;
    }
    value
}

/// One of `words`, or else a yes or a no.
pub fn choice<T: Copy>(value: &[u8], words: &[(&str, T)], yes: T, no: T) -> Option<T> {
    let is = |word: &&str| value.eq_ignore_ascii_case(word.as_bytes());
    let named = words.iter().find(|(word, _)| is(word)).map(|&(_, meaning)| meaning);
    named.or_else(|| ["on", "true", "yes", "y", "1", "enable", "enabled"].iter().any(is).then_some(yes)).or_else(|| {
        ["off", "false", "no", "n", "0", "disable", "disabled", "none", "never"].iter().any(is).then_some(no)
    })
}

/// Every unit is a power of 1024, as in Docker's `--shm-size`.
pub fn size(value: &[u8]) -> Option<u64> {
    let digits = value.iter().take_while(|byte| byte.is_ascii_digit() || **byte == b'.').count();
    let (number, unit) = value.split_at(digits);
    let (whole, fraction) = split_once(number, b'.').unwrap_or((number, b""));
    let unit = unit.trim_ascii_start();
    let scale = unit.first().and_then(|first| b"kmgt".iter().position(|&u| u == first.to_ascii_lowercase()));
    let (shift, ending, endings): (_, _, &[&str]) = match scale {
        Some(at) => (10 * (at + 1), &unit[1..], &["", "b", "i", "ib"]),
        None if fraction.is_empty() => (0, unit, &["", "b"]),
        None => return None,
    };
    let digits = whole.len() + fraction.len();
    if !(1..=20).contains(&digits) || !endings.iter().any(|known| ending.eq_ignore_ascii_case(known.as_bytes())) {
        return None;
    }
    let mut scaled = 0u128;
    for &digit in whole.iter().chain(fraction) {
        scaled = scaled * 10 + u128::from(char::from(digit).to_digit(10)?);
    }
    ((scaled << shift) / 10u128.pow(fraction.len() as u32)).try_into().ok()
}

/// Absolute paths, separated by colons.
pub fn folders(value: &[u8]) -> Option<List> {
    let mut list = List::EMPTY;
    for mut folder in items(value, b':') {
        while let [rest @ .., b'/'] = folder
            && !rest.is_empty()
        {
            folder = rest;
        }
        if !folder.starts_with(b"/") || folder.len() > MAX_FOLDER_BYTES {
            return None;
        }
        list.add(b"", folder, MAX_FOLDERS)?;
    }
    Some(list)
}

/// Globs relative to `/dev/shm`, separated by commas.
pub fn globs(value: &[u8]) -> Option<List> {
    let mut list = List::EMPTY;
    for item in items(value, b',') {
        let (prefix, glob) = item.strip_prefix(b"!").map_or((&b""[..], item), |rest| (b"!", trim(rest)));
        let glob = glob.strip_prefix(b"/dev/shm/").or(glob.strip_prefix(b"/")).unwrap_or(glob);
        if glob.is_empty() {
            return None;
        }
        list.add(prefix, glob, MAX_GLOBS)?;
    }
    Some(list)
}

/// The first glob that is a path from the root, other than one in `/dev/shm` or a name as `shm_open` takes it.
pub fn absolute_glob(value: &[u8]) -> Option<&[u8]> {
    let mut globs = items(value, b',').map(|item| trim(item.strip_prefix(b"!").unwrap_or(item)));
    globs.find(|glob| matches!(glob, [b'/', rest @ ..] if rest.contains(&b'/') && !rest.starts_with(b"dev/shm/")))
}

/// Whether one more glob fits within the limits.
pub fn has_room_for(globs: &List, glob: &[u8]) -> bool {
    globs.items().count() < MAX_GLOBS && globs.0.bytes().len() + glob.len() < MAX_BYTES
}

fn items(value: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    value.split(move |&byte| byte == separator).map(trim).filter(|item| !item.is_empty())
}
