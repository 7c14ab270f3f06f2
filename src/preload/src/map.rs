//! `mmap` and `munmap`.
//!
//! They go on to glibc like the rest: MPI libraries watch its `munmap` to keep their
//! caches of registered memory right.

use crate::convert::{answer, check, fd};
use core::ffi::{c_int, c_void};
use filter::Errno;
use filter::{concerns, has_records};
use libc::off_t;
use rustix::mm::{MapFlags, ProtFlags};
use spill::calls::map::{self as logic, MmapArguments};

type Address = *mut c_void;

hooks! {
    fn [mmap, mmap64](at: Address, len: usize, access: c_int, flags: c_int, file: c_int, offset: off_t) -> Address
        => |same, with| {
            let is_large_and_shared = flags & libc::MAP_SHARED != 0 && len >= concerns::LARGE_MAPPING;
            if flags & libc::MAP_ANONYMOUS != 0 || !has_records() && !is_large_and_shared {
                return same();
            }
            let protection = ProtFlags::from_bits_retain(access as u32);
            let flags = MapFlags::from_bits_retain(flags as u32);
            logic::map(fd(file), MmapArguments { address: at.addr(), len, protection, flags, offset }, |better| {
                with(at.with_addr(better.address), len, access, better.flags.bits() as c_int, file, offset)
            })
        };
    fn [munmap](at: Address, len: usize) -> c_int => |same, with| answer(|| match check(same()) {
        Err(Errno::INVAL) => check(with(at, logic::rounded_length(at.addr(), len).ok_or(Errno::INVAL)?)),
        result => result,
    });
}
