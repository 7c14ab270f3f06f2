//! Finding libpthread or librt when `dlopen` has brought them. Before glibc 2.34, some functions are only there.
//!
//! Those two are never unloaded, but the objects before them in the list can be, by another thread. So the list is
//! read through a pipe: for memory that has gone, the kernel then gives EFAULT where a plain read would crash.

use super::super::kernel::system_call;
use super::super::text::{Text, split_path};
use super::symbols::Version;
use super::{Object, objects};
use core::ffi::c_void;
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::pipe::{PipeFlags, pipe_with};

/// A freed entry can lead anywhere, even in a circle.
const MAX_OBJECTS: usize = 10_000;
const MAX_WALKS: usize = 8;
/// A piece of this size and alignment lies within one page.
const PIECE: usize = 128;

/// The definition of a function in either library.
#[cold]
#[inline(never)]
pub fn find_in_late_libraries(name: &[u8]) -> Option<*mut c_void> {
    let (output, input) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    let reader = Reader { input, output };
    [&b"libpthread.so.0"[..], b"librt.so.1"].into_iter().find_map(|file| {
        // A walk that met a freed entry may give a wrong answer, so only one that comes twice in a row is trusted.
        let mut last = None;
        let is_confirmed =
            |found: &Object| last.replace((found.base, found.dynamic)) == Some((found.base, found.dynamic));
        (0..MAX_WALKS).filter_map(|_| reader.find_object(file)).find(is_confirmed)?.find(name, Version::Default)
    })
}

struct Reader {
    input: OwnedFd,
    output: OwnedFd,
}

impl Reader {
    fn find_object(&self, file: &[u8]) -> Option<Object> {
        let all = core::iter::successors(objects().last().copied(), |object| self.object(object.next));
        all.take(MAX_OBJECTS).find(|object| self.file_name(object.path.addr()).is_some_and(|name| name.bytes() == file))
    }

    fn read(&self, address: usize, into: &mut [u8]) -> Option<()> {
        // SAFETY: the kernel checks the address.
        let written = unsafe { system_call!(SYS_write, self.input.as_raw_fd(), address, into.len()) }.ok()?;
        (rustix::io::read(&self.output, &mut *into) == Ok(written) && written == into.len()).then_some(())
    }

    fn object(&self, at: *const Object) -> Option<Object> {
        let mut bytes = [0; size_of::<Object>()];
        // SAFETY: any bytes are a valid `Object`.
        self.read(at.addr(), &mut bytes).map(|()| unsafe { core::mem::transmute(bytes) })
    }

    /// The last part of the path at this address.
    fn file_name(&self, mut address: usize) -> Option<Text<32>> {
        let mut name = Text::EMPTY;
        for _ in 0..=libc::PATH_MAX as usize / PIECE {
            let piece = &mut [0; PIECE][..PIECE - address % PIECE];
            self.read(address, piece)?;
            let end = piece.iter().position(|&byte| byte == 0);
            let (folder, last) = split_path(&piece[..end.unwrap_or(piece.len())]);
            if !folder.is_empty() {
                name = Text::EMPTY;
            }
            name.push(last);
            if end.is_some() {
                return Some(name);
            }
            address += piece.len();
        }
        None
    }
}
