//! Finding the symptoms in a log's lines, some of which mean something only after another line.

use super::lines::{Line, REACH};
use super::pinning::{NCCL_VERSION, Pinning};
use super::programs::{self, Program, SIGNATURES};
use super::search::pattern;
use super::symptoms::{self, Cause, FRAMES, Frame, OBSTACLES, Obstacle, SYMPTOMS};
use crate::output::shown;
use regex::bytes::Regex;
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
    /// Where it is.
    pub line_number: u64,
    /// The message, safe to print.
    pub quote: String,
    /// How many like it the log has, itself included.
    pub count: u64,
}

/// A table whose first matching row counts.
struct Table<T>(Vec<(T, Vec<Regex>)>);

impl<T: Copy> Table<T> {
    fn new<'a, P: IntoIterator<Item = &'a str>>(rows: impl Iterator<Item = (T, P)>) -> Self {
        Self(rows.map(|(value, patterns)| (value, patterns.into_iter().map(pattern).collect())).collect())
    }

    fn find(&self, text: &[u8]) -> Option<T> {
        self.0.iter().find(|(_, patterns)| patterns.iter().all(|each| each.is_match(text))).map(|(value, _)| *value)
    }
}

/// Takes a log line by line.
pub struct Matcher {
    /// Anything worth a closer look. Most lines meet only this.
    clue: Regex,
    symptoms: Table<Cause>,
    programs: Table<Program>,
    obstacles: Table<Obstacle>,
    frames: Table<&'static Frame>,
    bare_error: Regex,
    no_space: Regex,
    no_such_file: Regex,
    /// The last frame, and its line's number, until its error comes.
    frame: Option<(&'static Frame, u64)>,
    pinning: Pinning,
    sightings: Vec<Sighting>,
}

impl Matcher {
    /// Compiles the tables.
    pub fn new() -> Self {
        let mut clues: Vec<_> = SYMPTOMS.iter().map(|(_, patterns)| patterns[0]).collect();
        clues.extend(FRAMES.iter().map(|frame| frame.pattern).chain([symptoms::BARE_ERROR, NCCL_VERSION]));
        clues.sort_unstable();
        clues.dedup();
        Self {
            clue: pattern(&clues.join("|")),
            symptoms: Table::new(SYMPTOMS.iter().map(|(cause, patterns)| (*cause, patterns.iter().copied()))),
            programs: Table::new(SIGNATURES.iter().map(|&(program, words)| (program, [words]))),
            obstacles: Table::new(OBSTACLES.iter().map(|&(obstacle, words)| (obstacle, [words]))),
            frames: Table::new(FRAMES.iter().map(|frame| (frame, [frame.pattern]))),
            bare_error: pattern(symptoms::BARE_ERROR),
            no_space: pattern(symptoms::NO_SPACE),
            no_such_file: pattern(symptoms::NO_SUCH_FILE),
            frame: None,
            pinning: Pinning::new(),
            sightings: Vec::new(),
        }
    }

    /// Examines the text around each clue, so that words far apart in a long line are not read together.
    pub fn take(&mut self, line: &Line) {
        let mut from = line.own.start;
        while let Some(clue) = self.clue.find_at(line.text, from).filter(|clue| clue.start() < line.own.end) {
            let (start, end) = (clue.start().saturating_sub(REACH), line.text.len().min(clue.start() + REACH));
            if let Some((cause, program)) = self.classify(&line.text[start..end], line.number) {
                // Prefixes come first and the message last, so a long line loses its start.
                let first = end.saturating_sub(MAX_QUOTE).min(clue.start().saturating_sub(MAX_QUOTE / 4));
                let first = if end - start <= MAX_QUOTE { start } else { first };
                self.note(cause, program, line.number, &line.text[first..end.min(first + MAX_QUOTE)]);
            }
            from = end;
        }
    }

    fn classify(&mut self, message: &[u8], line_number: u64) -> Option<(Cause, Program)> {
        if let Some(frame) = self.frames.find(message) {
            self.frame = Some((frame, line_number));
        }
        if let Some(cause) = self.pinning.follow(message) {
            return Some((cause, programs::NCCL));
        }
        let frame = self.frame.take_if(|_| self.bare_error.is_match(message));
        let frame = frame.filter(|(_, seen)| line_number - seen <= NEARBY).map(|(frame, _)| frame);
        match self.symptoms.find(message) {
            Some(cause) => Some((cause, self.programs.find(message).unwrap_or(programs::UNKNOWN))),
            None => frame.and_then(|frame| Some((self.error_in(frame, message)?, frame.program))),
        }
    }

    fn error_in(&self, frame: &Frame, message: &[u8]) -> Option<Cause> {
        if self.no_space.is_match(message) {
            Some(frame.no_space)
        } else if self.no_such_file.is_match(message) {
            Some(frame.no_such_file)
        } else {
            self.obstacles.find(message).map(Cause::OtherError)
        }
    }

    fn note(&mut self, cause: Cause, program: Program, line_number: u64, quote: &[u8]) {
        match self.sightings.iter_mut().find(|seen| (seen.cause, seen.program) == (cause, program)) {
            Some(seen) => seen.count += 1,
            None => {
                let quote = shown(OsStr::from_bytes(quote.trim_ascii()));
                self.sightings.push(Sighting { cause, program, line_number, quote, count: 1 });
            }
        }
    }

    /// What the log showed, in the order of first appearance.
    pub fn finish(mut self) -> Vec<Sighting> {
        if self.pinning.allocates_before_pinning() {
            let blamed = self.sightings.iter_mut().filter(|seen| seen.cause == Cause::PinnedNothing);
            blamed.for_each(|seen| seen.cause = Cause::Pinning);
        }
        self.sightings
    }
}
