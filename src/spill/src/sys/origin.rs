//! Where this library, glibc and the dynamic loader were loaded from: what it takes to start a keeper.

use super::kernel::system_call;
use super::text::{Text, split_path};
use crate::{Errno, Result};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicPtr, Ordering};
use once_cell::race::OnceRef;
use rustix::fd::OwnedFd;
use rustix::fs::{self, Mode, OFlags};

/// Three paths, as the loader has them.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    library: &'static CStr,
    /// glibc.
    pub libc: &'static CStr,
    /// The dynamic loader.
    pub loader: &'static CStr,
}

/// The working directory at load, if the library's path is relative to it.
static FIRST_FOLDER: OnceRef<Text<4096>> = OnceRef::new();
static PATHS: [AtomicPtr<c_char>; 3] = [const { AtomicPtr::new(core::ptr::null_mut()) }; 3];

impl Origin {
    /// Called at load: later the program may have changed directory, and a forked child may find the
    /// loader's lock taken for good.
    pub fn remember() {
        let origin = Self::find();
        for (slot, path) in PATHS.iter().zip([origin.library, origin.libc, origin.loader]) {
            slot.store(path.as_ptr().cast_mut(), Ordering::Release);
        }
        if !origin.library.to_bytes().starts_with(b"/") {
            remember_folder();
        }
    }

    /// The paths remembered at load, or else found now.
    pub fn get() -> Self {
        let paths = PATHS.each_ref().map(|slot| slot.load(Ordering::Acquire));
        if paths.iter().any(|path| path.is_null()) {
            return Self::find();
        }
        // SAFETY: they came from `find`.
        let [library, libc, loader] = paths.map(|path| unsafe { CStr::from_ptr(path) });
        Self { library, libc, loader }
    }

    /// Whether the C library is musl.
    pub fn is_musl(&self) -> bool {
        split_path(self.loader.to_bytes()).1.starts_with(b"ld-musl")
    }

    /// Opens this library's file.
    pub fn open_library(&self) -> Result<OwnedFd> {
        let folder = FIRST_FOLDER.get().map(|folder| super::open_reference(fs::CWD, folder.c_str())).transpose()?;
        let at = folder.as_ref().map_or(fs::CWD, rustix::fd::AsFd::as_fd);
        fs::openat(at, self.library, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
    }

    fn find() -> Self {
        let mut origin = Self::default();
        // SAFETY: `visit` takes the pointer for what it is.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut origin).cast()) };
        origin
    }
}

#[cold]
#[inline(never)]
fn remember_folder() {
    let _ = FIRST_FOLDER.get_or_try_init(|| {
        let mut buffer = [0u8; 4096];
        // SAFETY: the buffer is writable for its length.
        let len = unsafe { system_call!(SYS_getcwd, buffer.as_mut_ptr(), buffer.len()) }?;
        let [folder] = super::leak(|| Text::EMPTY)?;
        folder.push(buffer.get(..len.wrapping_sub(1)).ok_or(Errno::NOENT)?);
        Ok::<_, Errno>(&*folder)
    });
}

unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, origin: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid record, and the three objects that we keep are never unloaded.
    let (object, origin, path, headers) = unsafe {
        let object = &*object;
        let headers = core::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let path = object.dlpi_name.as_ref().map_or(c"", |name| CStr::from_ptr(name));
        (object, &mut *origin.cast::<Origin>(), path, headers)
    };
    let own_offset = ((&raw const PATHS).addr() as u64).wrapping_sub(object.dlpi_addr);
    let file = split_path(path.to_bytes()).1;
    if headers
        .iter()
        .any(|header| header.p_type == libc::PT_LOAD && own_offset.wrapping_sub(header.p_vaddr) < header.p_memsz)
    {
        origin.library = path;
    } else if file == b"libc.so.6" {
        origin.libc = path;
    } else if file.starts_with(b"ld-") || file == b"ld.so" {
        origin.loader = path;
    }
    0
}
