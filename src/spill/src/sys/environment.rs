//! What the process was started with.

use core::ffi::CStr;

/// Shows `read` an environment variable, which is empty if it is not set.
pub fn with_variable<T>(name: &CStr, read: impl FnOnce(&[u8]) -> T) -> T {
    // SAFETY: `getenv` returns null or a C string. Only unsafe code can change that while `read` runs.
    read(unsafe { libc::getenv(name.as_ptr()).as_ref().map_or(b"", |value| CStr::from_ptr(value).to_bytes()) })
}

/// Whether this is a setuid, setgid or file-capability program, where the library does nothing.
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
