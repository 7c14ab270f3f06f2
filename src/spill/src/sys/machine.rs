//! The machine's memory and pages.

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
