//! The dynamic loader's list of loaded objects, read as a debugger reads it: with no lock, no heap and no libdl.
//!
//! `dlsym` takes the loader's lock and may allocate, so it is not safe in a signal handler or a forked child. And
//! looking every function up at load would slow the start of every process.
//!
//! Objects that were loaded with the program stay for good, and so can be read at any time. One that `dlopen` has
//! brought may be freed while we read it: see [`late`].

mod late;
mod symbols;

pub use late::find_in_late_libraries;

use super::text::split_path;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use symbols::{Dynamic, Version};

/// The start of `struct link_map`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct Object {
    base: usize,
    path: *const c_char,
    dynamic: *const Dynamic,
    next: *const Object,
}

/// `struct r_debug`.
#[repr(C)]
struct DebugInfo {
    version: c_int,
    first: *const Object,
    function_in_loader: usize,
    state: c_int,
    loader_base: usize,
}

/// glibc and musl each define one of these symbols. The other is null.
#[repr(C)]
struct DebugSymbols {
    glibc: *const DebugInfo,
    musl: *const *const DebugInfo,
}

// Rust has no weak references.
core::arch::global_asm!(
    ".weak _r_debug, _dl_debug_addr",
    ".pushsection .data.rel.ro.shmspill_debug_symbols, \"aw\"",
    ".balign 8",
    ".globl shmspill_debug_symbols",
    ".hidden shmspill_debug_symbols",
    "shmspill_debug_symbols: .quad _r_debug, _dl_debug_addr",
    ".popsection"
);

unsafe extern "C" {
    safe static shmspill_debug_symbols: DebugSymbols;
    /// This library's own dynamic section.
    static _DYNAMIC: Dynamic;
}

/// How many objects were loaded with the program. Until our constructor has run, all count as such.
static FIRST_OBJECTS: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Whether the C library is musl.
pub fn is_musl() -> bool {
    !shmspill_debug_symbols.musl.is_null()
}

fn debug_info() -> Option<&'static DebugInfo> {
    // SAFETY: each pointer is null, or leads to a variable of the loader's.
    unsafe { shmspill_debug_symbols.musl.as_ref().copied().unwrap_or(shmspill_debug_symbols.glibc).as_ref() }
}

/// The objects that were loaded with the program, in the order in which the loader searches them.
fn objects() -> impl Iterator<Item = &'static Object> + Clone {
    let mut next = debug_info().map_or(core::ptr::null(), |info| info.first);
    // SAFETY: none of these is ever freed, and the count stops before any other is read.
    (0..FIRST_OBJECTS.load(Relaxed)).map_while(move |_| unsafe { next.as_ref() }.inspect(|object| next = object.next))
}

/// To be called at load.
pub fn count_objects() {
    FIRST_OBJECTS.store(objects().count(), Relaxed);
}

impl Object {
    fn is_ours(&self) -> bool {
        self.dynamic == &raw const _DYNAMIC
    }

    fn path(&self) -> &'static CStr {
        // SAFETY: it is null or a C string, and the object is never freed.
        unsafe { self.path.as_ref().map_or(c"", |path| CStr::from_ptr(path)) }
    }

    fn is_glibc(&self) -> bool {
        split_path(self.path().to_bytes()).1 == b"libc.so.6"
    }

    fn find(&self, name: &[u8], version: Version) -> Option<*mut c_void> {
        // SAFETY: the object is loaded, and stays so.
        unsafe { symbols::find(self.base, self.dynamic, name, version) }
    }
}

/// The definition of a function that the program would have got without this library.
pub fn find_next(name: &[u8]) -> Option<*mut c_void> {
    // If this library came by `dlopen`, the C library is before it.
    let candidates = || objects().skip_while(|it| !it.is_ours()).skip(1).chain(objects().filter(|it| it.is_glibc()));
    // glibc keeps some functions, such as `__xstat`, only for programs that were built long ago.
    [Version::Default, Version::Any].into_iter().find_map(|version| candidates().find_map(|it| it.find(name, version)))
}

/// The first definition in the program, or in a library that was loaded with it.
pub fn find_first(name: &[u8]) -> Option<*mut c_void> {
    objects().find_map(|object| object.find(name, Version::Default))
}

/// Whether the program or a library that comes before this one defines a symbol.
pub fn is_defined_earlier(name: &[u8]) -> bool {
    objects().take_while(|it| !it.is_ours()).any(|object| object.find(name, Version::Default).is_some())
}

/// A loaded file: its path as the loader was given it, and an address in its code.
pub struct LoadedFile(pub &'static CStr, pub usize);

/// This library's own file.
pub fn own_file() -> LoadedFile {
    LoadedFile(objects().find(|it| it.is_ours()).map_or(c"", Object::path), (own_file as fn() -> _) as usize)
}

/// The dynamic loader's file.
pub fn loader_file() -> LoadedFile {
    let (base, code) = debug_info().map_or((0, 0), |info| (info.loader_base, info.function_in_loader));
    LoadedFile(objects().find(|it| it.base == base).map_or(c"", Object::path), code)
}

/// The folder that glibc was loaded from, with its last slash. It is empty under musl.
pub fn glibc_folder() -> &'static [u8] {
    objects().find(|it| it.is_glibc()).map_or(b"", |libc| split_path(libc.path().to_bytes()).0)
}
