//! glibc's streams. Their own `open`, `write` and `close` are inside glibc, and out of the hooks' reach.

use super::{bytes, descriptor, links, open, opened_file};
use crate::shm::PathAt;
use crate::shm::descriptors::{self, Facts, Opened};
use crate::sys::Descriptor;
use crate::sys::text::Text;
use crate::{Result, sys};
use core::ffi::CStr;
use filter::concerns::{self, flags_of_mode};
use filter::fork_tracking::SequenceNumber;
use filter::links::is_link;
use rustix::fd::AsFd;
use rustix::fs::{self, Mode, OFlags, SeekFrom};

const OWNER: Mode = Mode::RUSR.union(Mode::WUSR);
const NEW_FILE: Mode = Mode::from_raw_mode(0o666);

/// A `FILE`.
pub trait Stream: Sized {
    /// `fdopen`. If that fails, it closes the descriptor.
    fn over(fd: Descriptor, mode: &CStr) -> Result<Self>;
    /// `fileno`.
    fn descriptor(&self) -> Descriptor;
    /// `fclose`.
    fn close(self);
}

/// `fopen`. If the hook has made the native call already, `tried` has the sequence number from just before it, and its
/// result.
#[inline(never)]
pub fn fopen<S: Stream>(
    (given, mode, flags): (PathAt, &CStr, OFlags),
    tried: Option<(SequenceNumber, Result<S>)>,
    native: &dyn Fn() -> Result<S>,
    native_open: open::Native,
) -> Result<S> {
    // `fdopen` would ignore a character set.
    let may_wrap = !mode.to_bytes().contains(&b',');
    let tried = match tried {
        None if !may_wrap || open::locate(given, flags).is_none() && !open::reaches_read_only_name(given, flags) => {
            open::refusal_by_mount(given, flags).map_or(Ok(()), Err)?;
            Some((SequenceNumber::now(), native()))
        }
        tried => tried,
    };
    match tried {
        None => {}
        Some((at, Ok(stream))) if !record_opened(given, &stream, flags, at) && may_wrap => stream.close(),
        Some((_, Err(errno))) if may_wrap && concerns::failure(given, errno) && is_link(given) => {}
        Some((_, opened)) => return opened.map_err(|errno| links::true_error(given, errno)),
    }
    let fd = open::open(given, flags, NEW_FILE, native_open)?;
    if flags.contains(OFlags::APPEND | OFlags::WRONLY) && !sys::loader::is_musl() {
        // glibc's `fopen` does this and `fdopen` does not, and `ftell` would show it.
        let _ = fs::seek(fd, SeekFrom::End(0));
    }
    S::over(fd, mode)
}

/// `freopen`. No call puts a descriptor into an existing stream. So in `/dev/shm` the file is made or found
/// first, and glibc then opens it through `/proc`.
pub fn freopen<S: Stream>(
    (given, mode, old): (Option<PathAt>, &CStr, Descriptor),
    native: &dyn Fn(Option<&CStr>, &CStr) -> Result<S>,
    native_open: open::Native,
    close: &dyn Fn(Descriptor),
) -> Result<S> {
    let (at, flags) = (SequenceNumber::now(), flags_of_mode(mode.to_bytes()).unwrap_or(OFlags::empty()));
    let through_proc = sys::proc_path(old.as_fd());
    if let Some(errno) = open::refusal_by_mount(given.unwrap_or(PathAt::new(through_proc.c_str())), flags) {
        // A failed `freopen` closes the stream, and it fails on an empty path.
        let _ = descriptor::close(old, || native(Some(c""), mode));
        return Err(errno);
    }
    let is_special = |given: PathAt| fs::stat(given.path).is_ok_and(|file| !sys::is_regular(&file));
    let in_shm = given.filter(|&given| open::locate(given, flags).is_some() && !is_special(given));
    // Truncating is left to glibc, which flushes the stream first. It may be on this same file.
    let first_flags = (flags - OFlags::TRUNC) | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let first = in_shm.and_then(|given| open::open(given, first_flags, NEW_FILE, native_open).ok());
    let stream = descriptor::close(old, || match first {
        Some(first) => reopen(first, given, mode, flags, native),
        // glibc then fails in the same way, and closes the stream as it must.
        None => native(given.map(|given| given.path), mode),
    });
    // If the stream's descriptor was already closed, `first` may have got its number. It is then the stream's, and must
    // stay open.
    first.filter(|&first| !stream.as_ref().is_ok_and(|stream| stream.descriptor() == first)).map(close);
    stream.inspect(|stream| _ = record_opened(given.unwrap_or(PathAt::new(c"")), stream, flags, at))
}

#[inline(never)]
fn reopen<S>(
    fd: Descriptor,
    given: Option<PathAt>,
    mode: &CStr,
    flags: OFlags,
    native: &dyn Fn(Option<&CStr>, &CStr) -> Result<S>,
) -> Result<S> {
    // The file exists by now, so `x` has done its work.
    let mut plain_mode = Text::<80>::EMPTY;
    let (letters, charset) = mode.to_bytes().split_at(mode.to_bytes().iter().take_while(|&&byte| byte != b',').count());
    letters.split(|&letter| letter == b'x').chain([charset]).for_each(|part| plain_mode.push(part));
    // The call that creates a file may use it whatever the umask leaves of its mode, but a second call may not.
    let new_file = fs::fstat(fd).ok().filter(|file| flags.contains(OFlags::CREATE) && file.st_size == 0);
    let strict_mode = new_file.map(|file| Mode::from_raw_mode(file.st_mode));
    let strict_mode = strict_mode.filter(|&mode| !mode.contains(OWNER) && fs::fchmod(fd, mode | OWNER).is_ok());
    let through_proc = sys::proc_path(fd.as_fd());
    let has_proc = fs::lstat(through_proc.c_str()).is_ok();
    let stream =
        native(if has_proc { Some(through_proc.c_str()) } else { given.map(|given| given.path) }, plain_mode.c_str());
    strict_mode.map(|mode| fs::fchmod(fd, mode));
    stream
}

/// Records a stream that glibc has opened. False if a move may have left its file behind.
fn record_opened(given: PathAt, stream: &impl Stream, flags: OFlags, at: SequenceNumber) -> bool {
    let fd = stream.descriptor();
    opened_file::is_worth_examining(given, flags).then(|| opened_file::examine(fd.as_fd())).flatten().is_none_or(
        |examined| {
            examined.record(given, fd, flags, Opened { at, facts: Facts::USED_BY_LIBC, ..Opened::default() });
            !examined.is_left_behind(given, fd.as_fd(), flags)
        },
    )
}

/// `fclose`. A stream's writes bypass the hooks, so if one `has_failed`, this is the first chance to say why.
#[inline]
pub fn fclose<T>(fd: Descriptor, has_failed: impl FnOnce() -> bool, native: impl FnOnce() -> T) -> T {
    if descriptors::get(fd).is_some() && has_failed() {
        bytes::explain_if_full(fd);
    }
    descriptor::close(fd, native)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_is_read_up_to_its_character_set() {
        assert_eq!(flags_of_mode(b"rb+e"), Some(OFlags::RDWR | OFlags::CLOEXEC));
        assert_eq!(flags_of_mode(b"w,ccs=extra+"), Some(OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC));
        assert_eq!([&b""[..], b"+r", b",w"].map(flags_of_mode), [None; 3]);
    }
}
