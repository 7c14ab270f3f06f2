//! Reading from a message which call failed, on what, and with which error.
//!
//! An error is attributed only to the path or call that the message's grammar ties it to. A line that merely
//! mentions shared memory somewhere else is no proof.

use super::search::pattern;
use crate::shm;
use regex::bytes::Regex;

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Error {
    /// ENOSPC
    NoSpace,
    /// ENOENT
    Missing,
    /// ENOSYS or EROFS
    Unusable,
    /// ELOOP
    Link,
    /// EMFILE or ENFILE
    Descriptors,
    /// EACCES or EPERM
    Permission,
    /// EEXIST
    NameTaken,
    /// ENOMEM
    Memory,
    /// EIO, EFBIG or EINVAL
    Other,
}

/// How messages spell each error.
pub const ERRORS: &[(Error, &str)] = &[
    (Error::NoSpace, r"No space left|\bENOSPC\b|(errno|os error)\W{0,3}28\b"),
    (Error::Missing, r"No such file|\bENOENT\b"),
    (Error::Unusable, r"Function not implemented|Read-only file system|\bE(NOSYS|ROFS)\b"),
    (Error::Link, r"Too many levels of symbolic links|Symbolic link loop|\bELOOP\b"),
    (Error::Descriptors, r"Too many open files|No file descriptors available|\bE[MN]FILE\b"),
    (Error::Permission, r"Permission denied|Operation not permitted|\bE(ACCES|PERM)\b"),
    (Error::NameTaken, r"File exists|\bEEXIST\b"),
    (Error::Memory, r"Cannot allocate memory|\bENOMEM\b"),
    (Error::Other, r"(?-i)Input/output error|File too large|Invalid argument"),
];

/// What a call failed on.
#[derive(Clone, Debug, PartialEq)]
pub enum FailedOn {
    /// `/dev/shm` itself.
    Folder,
    /// A named semaphore.
    Semaphore,
    /// A name given to `shm_open`, or a file that a known program maps.
    Segment,
    /// Something that the message calls shared memory, without saying where it is.
    SharedMemory,
    /// Any other file, by its path relative to `/dev/shm`.
    File(Vec<u8>),
    /// A file outside `/dev/shm`.
    Elsewhere,
}

/// What a message says of a call.
#[derive(Debug, PartialEq)]
pub struct FailedCall {
    /// Why it failed.
    pub error: Error,
    /// What it failed on, if the message says.
    pub object: Option<FailedOn>,
    /// Whether the call was meant to create the object.
    pub creates: bool,
}

/// Messages whose wording alone shows the kind of object, wherever in them the error comes.
const OBJECT_BY_WORDING: &[(FailedOn, &str)] = &[
    (FailedOn::Semaphore, r"joblib will operate in serial mode"),
    (FailedOn::Segment, r"NCCL WARN Call to (posix_fallocate|shm_open|mkstemp) failed"),
    (FailedOn::Segment, r"Unable to initialize shared memory key '|Failed to increase the shared memory pool size"),
    (FailedOn::Segment, r"Failed to allocate shared memory for multimodal"),
];
/// Python's, Node's and C++'s errors, which end in the path, or in a source and a destination.
const PATH_AFTER: &str = r#"(?:\[Errno \d+\] [a-z /-]+: b?|\bE[A-Z]+: (?:[a-z -]+, )?\w+ |filesystem error: [^\[]*)['"\[](?<first>[^'"\]]*)['"\]](?: (?:-> b?)?['"\[](?<second>[^'"\]]*))?"#;
/// A quoted path, or one that starts a word. The group `kind` matches if the words before it call it a segment.
const PATH: &str = r#"(?<kind>shared[ _]memory(?: \w+)?:? ?|\bshm_(?:open|unlink)\W{0,2}(?:\w+=)?)?(?:(?:['"`<]|‘)(?<quoted>/[^'"`>\xe2]*)(?:['"`>]|’)|(?:^|[ (=:])(?<bare>/[^ '",:;()<>]*))"#;
/// A call that needs no path to show what it was made on.
const CALL: &str = r"\b(?:(?<semaphore>sem_(?:open|unlink))|(?<segment>shm_(?:open|unlink)))(?:\([^)]*\)| [^ :]+)?|\b(?:creat|alloc|resiz|extend|grow|open|attach|unlink|m?map|initiali[sz]|f?truncat)\w*(?: to| of| a| the| new| POSIX)* shared[ _]memory(?: segment| object| file| region)?(?: ?\(shm\))?";
/// The only text that may come between a path or a call and its error.
const FILLER: &str = r"(?:(?:,? [\w|=]+){0,4}\)| to \d+ bytes| size \d+| ?\(size \d+\)| in read-\w+ mode| for (?:writing|reading)| failed(?: with)?|: Cannot \w+)*?[ :,.(\[-]*(?:(?:error|reason|detail|errno)[ :=]*)?[ (\[]*(?:(?:Errno )?\d+[\]), :]+)?$";
/// Files in `/dev/shm` that the library rescues, but that `shm::is_known_file` does not know.
const OTHER_SEGMENTS: &str = r"(?-i)^(\.org\.chromium\.|\.com\.google\.Chrome\.|Intel_MPI_|plasma|mpich_shar_tmp)";
/// Names that programs give to `shm_open`, but that `shm::is_known_segment` does not know.
const OTHER_NAMES: &str = r"(?-i)^(paddle_\d|mx_[0-9a-f])";

/// The compiled patterns for parsing failed calls.
pub struct Calls {
    errors: Vec<(Error, Regex)>,
    wordings: Vec<(FailedOn, Regex)>,
    any_path: Regex,
    path_after: Regex,
    path_before: Regex,
    call_before: Regex,
    other_segments: Regex,
    other_names: Regex,
    creation: Regex,
    nccl_call: Regex,
}

impl Calls {
    /// Compiles the patterns.
    pub fn new() -> Self {
        Self {
            errors: ERRORS.iter().map(|&(error, words)| (error, pattern(words))).collect(),
            wordings: OBJECT_BY_WORDING.iter().map(|(object, words)| (object.clone(), pattern(words))).collect(),
            any_path: pattern(r#"(?:^|[^\w./-])(/[^ '"`,:;()<>\[\]\xe2]*[\w/])"#),
            path_after: pattern(PATH_AFTER),
            path_before: pattern(&format!("{PATH}{FILLER}")),
            call_before: pattern(&format!("(?:{CALL}){FILLER}")),
            other_segments: pattern(OTHER_SEGMENTS),
            other_names: pattern(OTHER_NAMES),
            creation: pattern(r"\bcreat(e|ing)\b|mkstemp|joblib will operate"),
            nccl_call: pattern(r"(failed to extend|shared memory( file| segment)?|Could not map) /dev/shm/nccl-"),
        }
    }

    /// Parses the failed call. Returns `None` if the message names no error.
    pub fn read(&self, message: &[u8]) -> Option<FailedCall> {
        let found = self.errors.iter().filter_map(|(error, words)| Some((words.find(message)?.start(), *error)));
        let (start, error) = found.min_by_key(|&(start, _)| start)?;
        let worded = self.wordings.iter().find(|(_, words)| words.is_match(message)).map(|(object, _)| object.clone());
        let object =
            worded.or_else(|| self.named_after(message, error)).or_else(|| self.named_before(&message[..start]));
        Some(FailedCall { error, object, creates: self.creation.is_match(message) })
    }

    /// The first thing in `/dev/shm` that the message names by a path, whatever it says about it.
    pub fn mentioned(&self, message: &[u8]) -> Option<FailedOn> {
        let mut objects = self.any_path.captures_iter(message).filter_map(|found| self.object_at(&found[1], false));
        objects.find(|object| *object != FailedOn::Elsewhere)
    }

    fn named_after(&self, message: &[u8], error: Error) -> Option<FailedOn> {
        let found = self.path_after.captures(message)?;
        // It is the destination that has no room.
        let path = found.name("second").filter(|_| error == Error::NoSpace).or(found.name("first"))?;
        self.object_at(path.as_bytes(), false)
    }

    fn named_before(&self, words: &[u8]) -> Option<FailedOn> {
        if let Some(found) = self.path_before.captures(words) {
            let path = found.name("quoted").or(found.name("bare"))?;
            let object = self.object_at(path.as_bytes(), found.name("kind").is_some());
            // A path like NCCL's counts as a segment only in one of NCCL's own messages.
            let object = if self.nccl_call.is_match(words) { Some(FailedOn::Segment) } else { object };
            if object.is_some() {
                return object;
            }
        }
        let found = self.call_before.captures(words)?;
        Some(match (found.name("semaphore"), found.name("segment")) {
            (Some(_), _) => FailedOn::Semaphore,
            (_, Some(_)) => FailedOn::Segment,
            _ => FailedOn::SharedMemory,
        })
    }

    /// What a path names. `/word` is ambiguous: it may be a file in the root folder, or a name given to `shm_open`.
    fn object_at(&self, path: &[u8], is_called_segment: bool) -> Option<FailedOn> {
        if let Some(inner) = path.strip_prefix(b"/dev/shm").or(path.strip_prefix(b"/run/shm")) {
            return Some(match inner {
                b"" | b"/" => FailedOn::Folder,
                [b'/', name @ ..] if name.starts_with(b"sem.") => FailedOn::Semaphore,
                [b'/', name @ ..] if shm::is_known_file(name) || self.other_segments.is_match(name) => {
                    FailedOn::Segment
                }
                [b'/', name @ ..] => FailedOn::File(name.into()),
                _ => FailedOn::Elsewhere,
            });
        }
        match path {
            [b'/', name @ ..] if name.contains(&b'/') => Some(FailedOn::Elsewhere),
            [b'/', name @ ..] => {
                let is_known = shm::is_known_segment(name) || self.other_names.is_match(name);
                (is_known || is_called_segment).then_some(FailedOn::Segment)
            }
            _ => Some(FailedOn::Elsewhere),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use FailedOn::*;

    #[test]
    fn an_error_belongs_to_the_path_that_the_grammar_gives() {
        let (calls, file) = (Calls::new(), || Some(File(b"a b".into())));
        for (message, object) in [
            ("OSError: [Errno 28] No space left on device: '/dev/shm/a b'", file()),
            ("OSError: [Errno 28] No space left on device: '/data/a' -> '/dev/shm/a b'", file()),
            ("OSError: [Errno 28] No space left on device: '/dev/shm/a' -> 'out'", Some(Elsewhere)),
            ("Error: ENOSPC: no space left on device, copyfile '/x/a' -> '/dev/shm/a b'", file()),
            ("filesystem error: cannot copy file: No space left on device [/x/a] [/dev/shm/a b]", file()),
            ("cp: error writing ‘/dev/shm/a b’: No space left on device", file()),
            ("rsync: [receiver] write failed on \"/dev/shm/a b\": No space left on device (28)", file()),
            ("Failed to open local file '/dev/shm/a b'. Detail: [errno 28] No space left on device", file()),
            ("tar: /dev/shm/a: Cannot write: No space left on device", Some(File(b"a".into()))),
            ("java.io.FileNotFoundException: /dev/shm/a (No space left on device)", Some(File(b"a".into()))),
            ("open(/dev/shm/a, O_RDWR) failed: ENOSPC", Some(File(b"a".into()))),
            ("cp: error writing '/dev/shm/nccl-backup': No space left on device", Some(File(b"nccl-backup".into()))),
            ("ftruncate /dev/shm/sem.lock: No space left on device", Some(Semaphore)),
            ("sem_open(\"/lock\") failed: No space left on device", Some(Semaphore)),
            ("shm_open(file_name=/ring flags=0x0) failed: No space left on device", Some(Segment)),
            ("could not resize shared memory segment \"/ring\" to 9 bytes: No space left on device", Some(Segment)),
            ("failed to create shared memory: No space left on device", Some(SharedMemory)),
            ("copying /dev/shm/a to /data/a: No space left on device", Some(Elsewhere)),
            ("write /dev/shmem/a: no space left on device", Some(Elsewhere)),
            ("write /data/dev/shm/a: no space left on device", Some(Elsewhere)),
            ("cp: error copying '/dev/shm/a' to 'out': No space left on device", None),
            ("cache is /dev/shm; saving the log failed: No space left on device", None),
            ("cache is /dev/shm and the log (rank 3) failed: No space left on device", None),
            ("No space left on device, falling back to '/dev/shm/a'", None),
            ("inotify_add_watch for shared memory watcher failed: No space left on device", None),
        ] {
            let call = calls.read(message.as_bytes()).unwrap();
            assert_eq!((call.error, call.object), (Error::NoSpace, object), "{message}");
        }
    }
}
