//! Cutting a log of any size into lines, without what terminals, Docker and web pages have added to them.

use super::search::pattern;
use regex::bytes::{Captures, Regex};
use serde::Deserialize;
use std::borrow::Cow;
use std::io::{self, BufRead, Read};
use std::ops::Range;

/// A longer line is read in pieces, so that memory stays bounded.
const MAX_PIECE: u64 = 1 << 20;
/// A message is taken to extend at most this many bytes to either side of the keyword that was found in it.
pub const MAX_MESSAGE_RADIUS: usize = 512;

/// A line, or one piece of a very long line.
pub struct Line<'a> {
    /// Counted from 1, by line feeds alone, as an editor does.
    pub number: u64,
    /// The bytes, which need not be UTF-8.
    pub text: &'a [u8],
    /// The part of `text` in which to look for keywords. The rest overlaps the neighbouring pieces, so that a
    /// message that crosses a boundary is seen whole, and only once.
    pub own: Range<usize>,
}

/// A line of Docker's `json-file` log.
#[derive(Deserialize)]
struct DockerLine {
    log: String,
}

/// Calls `visit` with each line. A carriage return, as progress bars print, also ends one.
pub fn for_each(mut source: impl BufRead, mut visit: impl FnMut(&Line)) -> io::Result<()> {
    let markup = pattern(r"\x1b\[[0-9;?]*[a-z]|\xc2\xa0|\\n");
    let (mut buffer, mut number, mut examined) = (Vec::new(), 1, 0);
    loop {
        let length = source.by_ref().take(MAX_PIECE).read_until(b'\n', &mut buffer)?;
        let is_cut = length as u64 == MAX_PIECE && !buffer.ends_with(b"\n");
        // This also makes UTF-16 readable, as far as it is ASCII.
        buffer.retain(|&byte| byte != 0);
        let cleaned = clean(&buffer, &markup);
        let (mut parts, mut overlap) = (cleaned.split(|byte| b"\r\n".contains(byte)).peekable(), Vec::new());
        while let Some(text) = parts.next() {
            let mut own = std::mem::take(&mut examined)..text.len();
            if is_cut && parts.peek().is_none() {
                own.end = text.len().saturating_sub(MAX_MESSAGE_RADIUS).max(own.start);
                let kept_from = own.end.saturating_sub(MAX_MESSAGE_RADIUS);
                (overlap, examined) = (text[kept_from..].to_vec(), own.end - kept_from);
            }
            if !own.is_empty() {
                visit(&Line { number, text, own });
            }
        }
        if length == 0 {
            return Ok(());
        }
        number += u64::from(!is_cut);
        buffer.clear();
        buffer.append(&mut overlap);
    }
}

/// Takes the text out of a Docker JSON line, drops colour codes, and turns no-break spaces into plain ones. It also
/// breaks the line at each literal `\n`, since structured logs put a whole traceback on one line that way.
fn clean<'a>(line: &'a [u8], markup: &Regex) -> Cow<'a, [u8]> {
    let plain = |found: &Captures| match found[0][0] {
        0x1b => "",
        b'\\' => "\n",
        _ => " ",
    };
    match line.starts_with(b"{").then(|| serde_json::from_slice(line).ok()).flatten() {
        Some(DockerLine { log }) => markup.replace_all(log.as_bytes(), plain).into_owned().into(),
        None => markup.replace_all(line, plain),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_parts(log: &[u8]) -> Vec<(u64, String)> {
        let mut parts = Vec::new();
        for_each(log, |line| parts.push((line.number, String::from_utf8_lossy(&line.text[line.own.clone()]).into())))
            .unwrap();
        parts
    }

    #[test]
    fn only_line_feeds_are_counted() {
        let expected = [(1, "10%".into()), (1, "20%".into()), (3, "end".into())];
        assert_eq!(own_parts(b"10%\r20%\r\n\nend"), expected);
    }

    #[test]
    fn dockers_escapes_and_colours_are_undone() {
        let log = br#"{"log":"\u001b[31m\u003c/torch_1\u003e\u001b[0m\n","stream":"stderr"}"#;
        assert_eq!(own_parts(log), [(1, "</torch_1>".into())]);
    }

    #[test]
    fn a_traceback_on_one_line_is_taken_apart() {
        assert_eq!(own_parts(br"error=frame\nOSError"), [(1, "error=frame".into()), (1, "OSError".into())]);
    }

    #[test]
    fn each_byte_of_a_long_line_belongs_to_one_piece() {
        for length in [MAX_PIECE - 1, MAX_PIECE, MAX_PIECE + 1, 2 * MAX_PIECE + 700] {
            let line: String = ('a'..='w').cycle().take(length as usize).collect();
            let parts = own_parts(line.as_bytes());
            assert!(parts.iter().all(|(number, _)| *number == 1));
            assert!(parts.into_iter().map(|(_, part)| part).collect::<String>() == line, "{length}");
        }
    }
}
