//! Finding the symptoms in a log's lines, some of which mean something only after another line.

use super::calls::{Calls, ERRORS, Error, FailedCall, Object};
use super::lines::{Line, REACH};
use super::pinning::Pinning;
use super::programs::{self, Program, SIGNATURES};
use super::search::pattern;
use super::symptoms::{self, Cause, EXACT, FRAMES, Frame, STATEMENTS};
use crate::output::shown;
use regex::bytes::Regex;
use spill::command;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// The lines from a traceback's frame to its error, with room for other processes' lines between.
const NEARBY: u64 = 50;
/// How many bytes of a line a finding quotes.
const MAX_QUOTE: usize = 320;

/// The first message of one kind from one program, and how many there were.
#[derive(Debug)]
pub struct Sighting {
    /// What the message says.
    pub cause: Cause,
    /// Who printed it.
    pub program: Program,
    /// What to put in `SHMSPILL_NAMES`, if the message is about an ordinary file.
    pub glob: Option<String>,
    /// Where it is.
    pub line_number: u64,
    /// The message, safe to print.
    pub quote: String,
    /// How many like it the log has, itself included.
    pub count: u64,
}

/// A table whose first matching row counts.
struct Table<T>(Vec<(T, Regex)>);

impl<T: Copy> Table<T> {
    fn new<'a>(rows: impl IntoIterator<Item = (T, &'a str)>) -> Self {
        Self(rows.into_iter().map(|(value, wording)| (value, pattern(&symptoms::expand(wording)))).collect())
    }

    fn find(&self, text: &[u8]) -> Option<T> {
        self.0.iter().find(|(_, pattern)| pattern.is_match(text)).map(|(value, _)| *value)
    }
}

/// What one message means.
struct Meaning {
    cause: Cause,
    program: Program,
    glob: Option<String>,
}

/// Takes a log line by line.
pub struct Matcher {
    /// Anything worth a closer look. Most lines meet only this.
    clue: Regex,
    exact: Table<Cause>,
    calls: Calls,
    statements: Table<Cause>,
    programs: Table<Program>,
    frames: Table<&'static Frame>,
    bare_error: Regex,
    shortage: Regex,
    shared_memory: Regex,
    /// The last frame, and its line's number, until its error comes.
    frame: Option<(&'static Frame, u64)>,
    /// How far the last piece of a long line was examined into the next one.
    read_ahead: usize,
    pinning: Pinning,
    sightings: Vec<Sighting>,
}

impl Matcher {
    /// Compiles the tables.
    pub fn new() -> Self {
        let others = ERRORS.iter().map(|&(_, words)| words).chain(FRAMES.iter().map(|frame| frame.pattern));
        let shortage = symptoms::expand(symptoms::SHORTAGE);
        let clues = others.chain([symptoms::CLUES, symptoms::BARE_ERROR, &shortage]).map(|clue| format!("(?:{clue})"));
        Self {
            clue: pattern(&clues.collect::<Vec<_>>().join("|")),
            exact: Table::new(EXACT.iter().copied()),
            calls: Calls::new(),
            statements: Table::new(STATEMENTS.iter().copied()),
            programs: Table::new(SIGNATURES.iter().copied()),
            frames: Table::new(FRAMES.iter().map(|frame| (frame, frame.pattern))),
            bare_error: pattern(symptoms::BARE_ERROR),
            shortage: pattern(&shortage),
            shared_memory: pattern(symptoms::SHARED_MEMORY),
            frame: None,
            read_ahead: 0,
            pinning: Pinning::new(),
            sightings: Vec::new(),
        }
    }

    /// Examines the text around each clue, so that words far apart in a long line are not read together.
    pub fn take(&mut self, line: &Line) {
        let mut from = line.own.start + if line.own.start > 0 { self.read_ahead } else { 0 };
        from = from.min(line.text.len());
        while let Some(clue) = self.clue.find_at(line.text, from).filter(|clue| clue.start() < line.own.end) {
            let (start, end) = (clue.start().saturating_sub(REACH), line.text.len().min(clue.start() + REACH));
            if let Some(meaning) = self.classify(&line.text[start..end], line.number) {
                // Prefixes come first and the message last, so a long line loses its start.
                let first = end.saturating_sub(MAX_QUOTE).min(clue.start().saturating_sub(MAX_QUOTE / 4));
                let first = if end - start <= MAX_QUOTE { start } else { first };
                self.note(meaning, line.number, &line.text[first..end.min(first + MAX_QUOTE)]);
            }
            from = end;
        }
        self.read_ahead = from.saturating_sub(line.own.end);
    }

    fn classify(&mut self, message: &[u8], line_number: u64) -> Option<Meaning> {
        if let Some(frame) = self.frames.find(message) {
            self.frame = Some((frame, line_number));
        }
        if self.pinning.reports_failed_pin(message, line_number) {
            return Some(Meaning { cause: Cause::PinningFailed, program: programs::NCCL, glob: None });
        }
        let frame = self.frame.take_if(|_| self.bare_error.is_match(message));
        let frame = frame.filter(|(_, seen)| line_number - seen <= NEARBY).map(|(frame, _)| frame);
        let program = self.programs.find(message).unwrap_or(programs::UNKNOWN);
        let by_wording = |table: &Table<Cause>| Some(Meaning { cause: table.find(message)?, program, glob: None });
        if let Some(meaning) = by_wording(&self.exact) {
            return Some(meaning);
        }
        match (self.calls.read(message), frame) {
            (Some(FailedCall { error, .. }), Some(frame)) => Some(error_in(frame, error)),
            (Some(FailedCall { error: Error::NoSpace, object: Some(Object::Elsewhere), .. }), _) => None,
            (Some(FailedCall { error, object: Some(object), creates }), _) => {
                let Some(meaning) = error_on(object, error, creates, program) else {
                    return self.possible_shortage(message, program);
                };
                if !matches!(meaning.cause, Cause::Removed | Cause::OtherError(Error::Other)) {
                    return Some(meaning);
                }
                // These errnos are often left over from an earlier call. If the line also blames the size, believe that.
                let blames_size = |other: &Meaning| matches!(other.cause, Cause::SizeComplaint | Cause::Unexplained);
                let complaint =
                    by_wording(&self.statements).filter(|other| meaning.cause == Cause::Removed && blames_size(other));
                complaint.or_else(|| self.possible_shortage(message, program)).or(Some(meaning))
            }
            _ => match by_wording(&self.statements) {
                Some(meaning) if meaning.cause != Cause::Unrelated => Some(meaning),
                unrelated => self.possible_shortage(message, program).or(unrelated),
            },
        }
    }

    /// The rule for any wording: a line that names `/dev/shm` or a segment, and also a lack of space or a short
    /// write, may mean that `/dev/shm` was full. Nothing ties the two together, so it is no proof.
    fn possible_shortage(&self, message: &[u8], author: Program) -> Option<Meaning> {
        if !self.shortage.is_match(message) {
            return None;
        }
        let (program, glob) = match self.calls.mentioned(message) {
            Some(Object::Folder) => (author, None),
            Some(object) => owner_of(object, author),
            None if self.shared_memory.is_match(message) => (author, None),
            None => return None,
        };
        Some(Meaning { cause: Cause::SizeComplaint, program, glob })
    }

    fn note(&mut self, Meaning { cause, program, glob }: Meaning, line_number: u64, quote: &[u8]) {
        match self.sightings.iter_mut().find(|seen| (seen.cause, seen.program) == (cause, program)) {
            Some(seen) => seen.count += 1,
            None => {
                let quote = shown(OsStr::from_bytes(quote.trim_ascii()));
                self.sightings.push(Sighting { cause, program, glob, line_number, quote, count: 1 });
            }
        }
    }

    /// What the log showed, in the order of first appearance.
    pub fn finish(mut self) -> Vec<Sighting> {
        for seen in &mut self.sightings {
            if seen.cause == Cause::PinningFailed && self.pinning.allocates_before_pinning() {
                seen.cause = Cause::PinningFailedWithRoom;
            }
            if seen.program == programs::NCCL && self.pinning.is_rccl {
                seen.program = programs::RCCL;
            }
        }
        self.sightings
    }
}

/// What an error means that comes out of a frame.
fn error_in(frame: &Frame, error: Error) -> Meaning {
    let cause = match error {
        Error::NoSpace => frame.no_space,
        Error::Missing => frame.no_such_file,
        Error::Unusable => Cause::NoShm,
        other => Cause::OtherError(other),
    };
    Meaning { cause, program: frame.program, glob: None }
}

/// What an error on an object means, in a message whose wording is that of `author`.
fn error_on(object: Object, error: Error, creates: bool, author: Program) -> Option<Meaning> {
    let cause = match (&object, error) {
        (Object::Elsewhere, _) => return None,
        (Object::SharedMemory, Error::NoSpace) => Cause::LikelyOutOfRoom,
        (_, Error::NoSpace) => Cause::OutOfRoom,
        (_, Error::Unusable) | (Object::Folder, Error::Missing) => Cause::NoShm,
        (Object::File(_), Error::Link) => Cause::OtherError(error),
        // An ordinary file's other errors are the same in any folder.
        (Object::File(_), _) => return None,
        (_, Error::Missing) if creates => Cause::NoShm,
        (_, Error::Missing) => Cause::Removed,
        (_, other) => Cause::OtherError(other),
    };
    let (program, glob) = owner_of(object, author);
    Some(Meaning { cause, program, glob })
}

/// The program whose remedy applies to an object, and the glob that would list an ordinary file. The object counts
/// for more than the message's author, since anybody can copy a file whose name is like NCCL's.
fn owner_of(object: Object, author: Program) -> (Program, Option<String>) {
    match object {
        Object::Semaphore => (programs::SEMAPHORE, None),
        Object::Folder => (programs::FILE_WRITER, None),
        Object::File(path) => (programs::FILE_WRITER, Some(command::glob_for(&path, false).to_string())),
        _ if author.is_unknown() => (programs::UNKNOWN, None),
        _ => (author, None),
    }
}
