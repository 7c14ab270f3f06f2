//! A glob for a file that also fits the job's next run, when its name may have another pid, step or random letters.

use crate::sys::text::{Text, split_once};

/// A glob keeps at most this many bytes of a name.
const MAX_KEPT: usize = 48;
/// Python's `tempfile` ends a name with this many random characters, and any of them can be an underscore.
const RANDOM_TAIL: usize = 8;

/// Matches the first part of a path, and all below it.
///
/// `is_private` says that only its owner may use that first part. `mkstemp` and `mkdtemp` give such a mode to their
/// random names, so the name is then trusted only if it reads as words.
pub fn glob_for(path: &[u8], is_private: bool) -> Text<128> {
    let first = split_once(path, b'/').map_or(path, |(folder, _)| folder);
    let (stem, extension) = split_extension(first);
    let kept = stable_start(stem, is_private).min(MAX_KEPT);
    let mut glob = Text::of(&stem[..kept]);
    match (kept, extension) {
        _ if kept == stem.len() => {}
        (0, b"") if starts_with_number(stem) => glob.push(b"[0-9]*"),
        // A random name has the same length each time.
        (0, b"") => {
            stem.iter().take(2 * MAX_KEPT).for_each(|_| glob.push(b"?"));
            glob.push(if stem.len() > 2 * MAX_KEPT { b"*" } else { b"" });
        }
        _ => glob.push(b"*"),
    }
    glob.push(extension);
    glob.push(if first.len() < path.len() { b"/**" } else { b"" });
    glob
}

fn is_separator(byte: &u8) -> bool {
    b"._-".contains(byte)
}

/// The extension includes its dot, and is empty unless it is a short word.
fn split_extension(name: &[u8]) -> (&[u8], &[u8]) {
    let is_extension = |&at: &usize| {
        let word = &name[at + 1..];
        at > 0 && (1..=16).contains(&word.len()) && !word.starts_with(b"tmp") && word.iter().all(u8::is_ascii_lowercase)
    };
    name.split_at(name.iter().rposition(|&byte| byte == b'.').filter(is_extension).unwrap_or(name.len()))
}

/// Whether a name starts with a short number such as a pid or a port, and not with a random hexadecimal string.
fn starts_with_number(name: &[u8]) -> bool {
    name.split(is_separator).next().is_some_and(|word| (1..8).contains(&word.len()) && is_number(word))
}

fn is_number(word: &[u8]) -> bool {
    word.iter().all(u8::is_ascii_digit)
}

/// Letters in lower case, in capitals, or with only the first a capital.
fn is_word(word: &[u8]) -> bool {
    word.iter().all(u8::is_ascii_uppercase)
        || word.iter().all(u8::is_ascii_alphabetic) && word[1..].iter().all(u8::is_ascii_lowercase)
}

fn has_five_consonants_in_a_row(word: &[u8]) -> bool {
    word.split(|letter| b"aeiouy".contains(&letter.to_ascii_lowercase())).any(|consonants| consonants.len() >= 5)
}

/// How many bytes at the start of a name are likely to be the same next time.
fn stable_start(name: &[u8], is_private: bool) -> usize {
    let is_plain = |word: &[u8]| is_word(word) && !(is_private && has_five_consonants_in_a_row(word));
    let may_be_random = is_private && !name.split(is_separator).all(|word| is_plain(word) || is_number(word));
    let mut kept = 0;
    for word in name.split(is_separator) {
        let end = kept + word.len();
        let is_in_random_tail = may_be_random && name.get(end) == Some(&b'_') && end + RANDOM_TAIL >= name.len();
        if word.starts_with(b"tmp") {
            return kept + 3;
        } else if !is_plain(word) || is_in_random_tail {
            // Of a word with a number after it, such as `shard12`, the word stays. `ab12` could be hexadecimal.
            let (letters, rest) = word.split_at(word.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
            let is_numbered = is_word(letters) && is_number(rest) && !letters.iter().all(u8::is_ascii_hexdigit);
            return if is_numbered && !may_be_random { kept + letters.len() } else { kept };
        }
        kept = end + 1;
    }
    name.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_keeps_what_will_be_the_same_next_time() {
        let table = [
            ("model.pt", false, "model.pt"),
            ("model-00001.safetensors", false, "model-*.safetensors"),
            ("frames_12", true, "frames_*"),
            ("shard12", false, "shard*"),
            ("29500-cpushm_0", false, "[0-9]*"),
            ("ckpt/a/b", true, "ckpt/**"),
            ("ckpt-500/a", false, "ckpt-*/**"),
            ("Data/a", false, "Data/**"),
            ("proxy_cache/0/1f", true, "proxy_cache/**"),
            (".tmpAbc123", true, ".tmp*"),
            ("tmp.abcdefGhi1/a", true, "tmp*/**"),
            ("tmpab_cd3fg.npy", true, "tmp*.npy"),
            ("job_ab_3cdef/a", true, "job_*/**"),
            ("psm_0a1b2c3d", true, "psm_*"),
            ("aB3dEf", true, "??????"),
            ("xkqzwvab/a", true, "????????/**"),
            ("0a1b2c3d", false, "????????"),
            ("it's", false, "????"),
        ];
        for (path, is_private, expected) in table {
            assert_eq!(glob_for(path.as_bytes(), is_private).to_string(), expected, "{path}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_glob_matches_its_own_path_and_holds_none_of_its_special_bytes(path in "[-a-cA-C0-2._,'*!\\[ é]{1,120}(/x)?", is_private: bool) {
            let glob = glob_for(path.as_bytes(), is_private);
            assert!(super::super::glob::matches(glob.bytes(), path.as_bytes()), "{glob}");
            assert!(!glob.bytes().iter().any(|byte| b",'! ".contains(byte)) && glob.bytes() != b"*");
        }
    }
}
