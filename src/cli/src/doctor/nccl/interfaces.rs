//! Which network interfaces NCCL can use, and which of them `NCCL_SOCKET_IFNAME` selects.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int};
use std::{iter, ptr};

/// The interfaces that are running and have an IP address, other than IPv6's loopback address.
pub fn usable() -> Option<BTreeSet<String>> {
    let mut first = ptr::null_mut();
    // SAFETY: the list and what it points to last until `freeifaddrs`. An address has the type that its family says.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return None;
        }
        let has_address = |entry: &libc::ifaddrs| match entry.ifa_addr.as_ref().map(|it| c_int::from(it.sa_family)) {
            Some(libc::AF_INET6) => {
                let address = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr;
                !std::net::Ipv6Addr::from(address).is_loopback()
            }
            family => family == Some(libc::AF_INET),
        };
        let names = iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref())
            .filter(|entry| entry.ifa_flags & libc::IFF_RUNNING as u32 != 0 && has_address(entry))
            .map(|entry| CStr::from_ptr(entry.ifa_name).to_string_lossy().into())
            .collect();
        libc::freeifaddrs(first);
        Some(names)
    }
}

/// Whether NCCL would use `interface`. `value` has prefixes separated by commas.
/// A leading `^` excludes them, and `=` asks for whole names. NCCL ignores a value
/// of one letter, and an empty list matches every interface.
pub fn selects(value: &str, interface: &str) -> bool {
    let (excludes, list) = value.strip_prefix('^').map_or((false, value), |rest| (true, rest));
    let (is_exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    let names: Vec<_> = list.split(',').filter_map(|item| item.split(':').next()).filter(|it| !it.is_empty()).collect();
    let matches = |name: &&str| if is_exact { interface == *name } else { interface.starts_with(name) };
    value.len() <= 1 || (names.is_empty() || names.iter().any(matches)) != excludes
}
