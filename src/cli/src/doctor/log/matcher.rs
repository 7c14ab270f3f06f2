//! Finding the symptoms in a log's lines, some of which mean something only after another line.

use super::calls::{Calls, ERRORS, Error, FailedCall, FailedOn};
use super::lines::{Line, MAX_MESSAGE_RADIUS};
use super::pinning::Pinning;
use super::programs::{self, Program, SIGNATURES};
use super::search::pattern;
use super::symptoms::{self, Cause, FRAMES, Frame, KNOWN_MESSAGES, STATEMENTS};
use crate::output::shown;
use regex::bytes::Regex;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// How many lines after a traceback's frame its error may come. Other processes' lines can lie between them.
const MAX_LINES_TO_ERROR: u64 = 50;
/// How many bytes of a line a finding quotes.
const MAX_QUOTE: usize = 320;

/// One kind of message from one program: its first occurrence, and how many there were.
#[derive(Debug)]
pub struct Symptom {
    /// What the message says.
    pub cause: Cause,
    /// Who printed it.
    pub program: Program,
    /// What to put in `SHMSPILL_NAMES`, if the message is about an ordinary file.
    pub glob: Option<String>,
    /// The line of the first occurrence.
    pub line_number: u64,
    /// The message, safe to print.
    pub quote: String,
    /// How many such messages the log has.
    pub count: u64,
}

/// Patterns, each with a value. The first pattern that matches gives the result.
struct Patterns<T>(Vec<(T, Regex)>);

impl<T: Copy> Patterns<T> {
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

/// Takes a log line by line, and collects its symptoms.
pub struct Matcher {
    /// A quick filter. Most lines do not match it, and are tested against nothing else.
    keyword: Regex,
    known_messages: Patterns<Cause>,
    calls: Calls,
    statements: Patterns<Cause>,
    programs: Patterns<Program>,
    frames: Patterns<&'static Frame>,
    bare_error: Regex,
    shortage: Regex,
    shared_memory: Regex,
    /// The last known traceback frame and its line number. It is kept until the traceback's error is read.
    frame: Option<(&'static Frame, u64)>,
    /// How many bytes of the next piece of a long line were already examined with the previous piece.
    read_ahead: usize,
    pinning: Pinning,
    symptoms: Vec<Symptom>,
}

impl Matcher {
    /// Compiles the tables.
    pub fn new() -> Self {
        let others = ERRORS.iter().map(|&(_, words)| words).chain(FRAMES.iter().map(|frame| frame.pattern));
        let shortage = symptoms::expand(symptoms::SHORTAGE);
        let keywords =
            others.chain([symptoms::KEYWORDS, symptoms::BARE_ERROR, &shortage]).map(|keyword| format!("(?:{keyword})"));
        Self {
            keyword: pattern(&keywords.collect::<Vec<_>>().join("|")),
            known_messages: Patterns::new(KNOWN_MESSAGES.iter().copied()),
            calls: Calls::new(),
            statements: Patterns::new(STATEMENTS.iter().copied()),
            programs: Patterns::new(SIGNATURES.iter().copied()),
            frames: Patterns::new(FRAMES.iter().map(|frame| (frame, frame.pattern))),
            bare_error: pattern(symptoms::BARE_ERROR),
            shortage: pattern(&shortage),
            shared_memory: pattern(symptoms::SHARED_MEMORY),
            frame: None,
            read_ahead: 0,
            pinning: Pinning::new(),
            symptoms: Vec::new(),
        }
    }

    /// Examines the text around each keyword, so that words far apart in a long line are not read together.
    pub fn take(&mut self, line: &Line) {
        let mut from = line.own.start + if line.own.start > 0 { self.read_ahead } else { 0 };
        from = from.min(line.text.len());
        while let Some(keyword) = self.keyword.find_at(line.text, from).filter(|keyword| keyword.start() < line.own.end)
        {
            let (start, end) = (
                keyword.start().saturating_sub(MAX_MESSAGE_RADIUS),
                line.text.len().min(keyword.start() + MAX_MESSAGE_RADIUS),
            );
            if let Some(meaning) = self.classify(&line.text[start..end], line.number) {
                // Prefixes come first and the message last, so a long line loses its start.
                let first = end.saturating_sub(MAX_QUOTE).min(keyword.start().saturating_sub(MAX_QUOTE / 4));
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
        let frame = frame.filter(|(_, seen)| line_number - seen <= MAX_LINES_TO_ERROR).map(|(frame, _)| frame);
        let program = self.programs.find(message).unwrap_or(programs::UNKNOWN);
        let by_wording = |table: &Patterns<Cause>| Some(Meaning { cause: table.find(message)?, program, glob: None });
        if let Some(meaning) = by_wording(&self.known_messages) {
            return Some(meaning);
        }
        match (self.calls.read(message), frame) {
            (Some(FailedCall { error, .. }), Some(frame)) => Some(meaning_in_frame(frame, error)),
            (Some(FailedCall { error: Error::NoSpace, object: Some(FailedOn::Elsewhere), .. }), _) => None,
            (Some(FailedCall { error, object: Some(object), creates }), _) => {
                let Some(meaning) = meaning_for_object(object, error, creates, program) else {
                    return self.possible_shortage(message, program);
                };
                if !matches!(meaning.cause, Cause::Removed | Cause::OtherError(Error::Other)) {
                    return Some(meaning);
                }
                // These errnos are often left over from an earlier call, so a complaint about size counts for more.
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
            Some(FailedOn::Folder) => (author, None),
            Some(object) => owner_of(object, author),
            None if self.shared_memory.is_match(message) => (author, None),
            None => return None,
        };
        Some(Meaning { cause: Cause::SizeComplaint, program, glob })
    }

    fn note(&mut self, Meaning { cause, program, glob }: Meaning, line_number: u64, quote: &[u8]) {
        match self.symptoms.iter_mut().find(|seen| (seen.cause, seen.program) == (cause, program)) {
            Some(seen) => seen.count += 1,
            None => {
                let quote = shown(OsStr::from_bytes(quote.trim_ascii()));
                self.symptoms.push(Symptom { cause, program, glob, line_number, quote, count: 1 });
            }
        }
    }

    /// What the log showed, in the order of first appearance.
    pub fn finish(mut self) -> Vec<Symptom> {
        for seen in &mut self.symptoms {
            if seen.cause == Cause::PinningFailed && self.pinning.allocates_before_pinning() {
                seen.cause = Cause::PinningFailedWithRoom;
            }
            if seen.program == programs::NCCL && self.pinning.is_rccl {
                seen.program = programs::RCCL;
            }
        }
        self.symptoms
    }
}

/// What an error means when it ends a traceback that has this frame.
fn meaning_in_frame(frame: &Frame, error: Error) -> Meaning {
    let cause = match error {
        Error::NoSpace => frame.no_space,
        Error::Missing => frame.no_such_file,
        Error::Unusable => Cause::NoShm,
        other => Cause::OtherError(other),
    };
    Meaning { cause, program: frame.program, glob: None }
}

/// What an error on an object means. `author` is the program that printed the message.
fn meaning_for_object(object: FailedOn, error: Error, creates: bool, author: Program) -> Option<Meaning> {
    let cause = match (&object, error) {
        (FailedOn::Elsewhere, _) => return None,
        (FailedOn::SharedMemory, Error::NoSpace) => Cause::LikelyOutOfRoom,
        (_, Error::NoSpace) => Cause::OutOfRoom,
        (_, Error::Unusable) | (FailedOn::Folder, Error::Missing) => Cause::NoShm,
        (FailedOn::File(_), Error::Link) => Cause::OtherError(error),
        // An ordinary file's other errors are the same in any folder.
        (FailedOn::File(_), _) => return None,
        (_, Error::Missing) if creates => Cause::NoShm,
        (_, Error::Missing) => Cause::Removed,
        (_, other) => Cause::OtherError(other),
    };
    let (program, glob) = owner_of(object, author);
    Some(Meaning { cause, program, glob })
}

/// The program whose remedy applies to an object, and the glob that would list an ordinary file. The object counts
/// for more than the message's author, since anybody can copy a file whose name is like NCCL's.
fn owner_of(object: FailedOn, author: Program) -> (Program, Option<String>) {
    match object {
        FailedOn::Semaphore => (programs::SEMAPHORE, None),
        FailedOn::Folder => (programs::FILE_WRITER, None),
        FailedOn::File(path) => {
            (programs::FILE_WRITER, Some(spill::policy::name_pattern::glob_for(&path, false).to_string()))
        }
        _ if author.is_unknown() => (programs::UNKNOWN, None),
        _ => (author, None),
    }
}
