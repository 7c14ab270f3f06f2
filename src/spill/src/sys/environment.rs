//! What the process was started with.

use super::text::split_once;
use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_SECOND_COPY: AtomicBool = AtomicBool::new(false);

/// Shows `read` an environment variable, which is empty if it is not set.
pub fn with_variable<T>(name: &CStr, read: impl FnOnce(&[u8]) -> T) -> T {
    // SAFETY: `getenv` returns null or a C string. Only unsafe code can change that while `read` runs.
    read(unsafe { libc::getenv(name.as_ptr()).as_ref().map_or(b"", |value| CStr::from_ptr(value).to_bytes()) })
}

/// Shows `read` the name and the value of every environment variable.
pub fn for_each_variable(mut read: impl FnMut(&[u8], &[u8])) {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    // SAFETY: it is null, or a list of C strings that ends in null. Only unsafe code can change that meanwhile.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            if let Some((name, value)) = split_once(CStr::from_ptr(*entry).to_bytes(), b'=') {
                read(name, value);
            }
            entry = entry.add(1);
        }
    }
}

/// Has `exit` call `handler`. One that a library's constructor adds runs after the program's, and all destructors.
pub fn at_exit(handler: extern "C" fn()) {
    unsafe extern "C" {
        fn __cxa_atexit(handler: extern "C" fn(), argument: *const u8, library: *const u8) -> c_int;
    }
    // SAFETY: the handler ignores its argument, and the library is never unloaded.
    unsafe { __cxa_atexit(handler, core::ptr::null(), core::ptr::null()) };
}

/// Notes that another copy of the library comes before this one in the process, and does all the work.
pub fn step_aside() {
    IS_SECOND_COPY.store(true, Relaxed);
}

/// Whether this copy of the library is to do nothing.
pub fn is_inert() -> bool {
    IS_SECOND_COPY.load(Relaxed) || is_privileged()
}

/// Whether this is a setuid, setgid or file-capability program.
pub fn is_privileged() -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The machine's memory, in bytes.
pub fn machine_memory() -> u64 {
    let machine = rustix::system::sysinfo();
    machine.totalram * u64::from(machine.mem_unit)
}

/// The size of a small page.
pub fn page_size() -> usize {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}
