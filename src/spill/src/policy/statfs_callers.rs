//! The programs that ask for the free space first, and refuse to try if it is short.
//!
//! A program that is told of extra room, and then writes an ordinary file, still meets the real limit. So each program
//! is recognised as narrowly as it can be: by the call that it uses, and by where that call comes from.

use super::glob;
use crate::sys::text::{contains, split_path};

/// The function that asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// `statfs`
    Statfs,
    /// `fstatfs`
    Fstatfs,
    /// `statvfs`
    Statvfs,
    /// `fstatvfs`
    Fstatvfs,
}

/// What a process's mapped files say about a call.
#[derive(Default)]
pub struct MappedCode {
    from_open_mpi: bool,
    from_raylet: bool,
    from_other_library: bool,
    has_ray: bool,
    has_vllm: bool,
    has_torch: bool,
}

impl MappedCode {
    /// Adds one mapped file of code. `is_caller` says that the call returns into that file.
    pub fn add(&mut self, path: &[u8], is_caller: bool) {
        let file = split_path(path).1;
        if is_caller {
            self.from_open_mpi = file.starts_with(b"libopen-pal");
            self.from_raylet = file == b"raylet";
            self.from_other_library = contains(file, b".so") && !file.starts_with(b"libpython");
        }
        self.has_ray |= glob::matches(b"**/ray/_raylet*.so", path);
        self.has_vllm |= glob::matches(b"**/vllm/*.so", path);
        self.has_torch |= file.starts_with(b"libtorch");
    }

    /// Whether the call is that of a program whose segments will spill. Without a GPU, vLLM loads no code of its own,
    /// so a Python that has PyTorch is asked whether it `has_imported_vllm`.
    pub fn is_known_caller(&self, call: Call, has_imported_vllm: impl FnOnce() -> bool, would_vllm_stay: bool) -> bool {
        match call {
            _ if self.from_open_mpi => true,
            _ if self.from_other_library => false,
            Call::Fstatvfs => self.from_raylet || self.has_ray,
            Call::Statvfs => !would_vllm_stay && (self.has_vllm || self.has_torch && has_imported_vllm()),
            Call::Statfs | Call::Fstatfs => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reports_extra_room(call: Call, caller: &str, loaded: &str) -> bool {
        let mut mapped_code = MappedCode::default();
        mapped_code.add(caller.as_bytes(), true);
        mapped_code.add(loaded.as_bytes(), false);
        mapped_code.is_known_caller(call, || false, false)
    }

    #[test]
    fn open_mpi_sees_extra_room_and_the_rest_of_its_process_does_not() {
        assert!(reports_extra_room(Call::Statfs, "/lib/libopen-pal.so.40", "/bin/job"));
        assert!(!reports_extra_room(Call::Statvfs, "/lib/libfabric.so.1", "/lib/libopen-pal.so.40"));
        assert!(!reports_extra_room(Call::Statfs, "/bin/job", "/lib/libopen-pal.so.40"));
    }

    #[test]
    fn vllm_and_ray_see_extra_room_through_their_own_calls_only() {
        let (python, vllm, ray) = ("/bin/python3", "/site/vllm/_C.abi3.so", "/site/ray/_raylet.so");
        assert!(reports_extra_room(Call::Statvfs, python, vllm) && !reports_extra_room(Call::Fstatvfs, python, vllm));
        assert!(reports_extra_room(Call::Fstatvfs, python, ray) && !reports_extra_room(Call::Statvfs, python, ray));
        assert!(reports_extra_room(Call::Fstatvfs, "/site/ray/core/raylet", "/lib/libc.so.6"));
        assert!(!reports_extra_room(Call::Statvfs, "/lib/libfabric.so.1", vllm));
        assert!(!reports_extra_room(Call::Statvfs, python, "/envs/vllm/lib/libz.so"));
    }
}
