//! Random numbers.

/// Unguessable where the kernel has `getrandom` (3.17), and unique in any case.
pub fn random() -> u64 {
    let mut bytes = [0; 8];
    match rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::NONBLOCK) {
        Ok(8) => u64::from_ne_bytes(bytes),
        _ => super::now().as_nanos() as u64 ^ (rustix::thread::gettid().as_raw_pid() as u64) << 42,
    }
}
