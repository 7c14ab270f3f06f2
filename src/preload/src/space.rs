//! `statfs`, `statvfs` and `pathconf`. The first two need their return address: their answer depends on the caller.

use crate::convert::{self, check};
use core::ffi::{c_char, c_int, c_long};
use filter::path::{self, PathAt};
use filter::{Errno, concerns, path_filter};
use spill::calls::space::{Call, Space, Subject, enlarge, in_place_of_link, in_place_of_unusable};

/// Exports each spelling as two instructions, which add the return address as a third argument.
macro_rules! asking_hooks {
    ($($call:ident: $($name:ident)+ ($argument:ty => $subject:expr, $place:expr, $figures:ty);)+) => {
        $($(
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $name(subject: $argument, out: *mut $figures) -> c_int {
                #[cfg(target_arch = "x86_64")]
                core::arch::naked_asm!("mov rdx, [rsp]", "jmp {}", sym $name::answer);
                #[cfg(target_arch = "aarch64")]
                core::arch::naked_asm!("mov x2, x30", "b {}", sym $name::answer);
            }

            mod $name {
                use super::*;

                unsafe fn ask(subject: $argument, out: *mut $figures) -> c_int {
                    // SAFETY: that is its signature, and the arguments are as good as the caller's.
                    unsafe { call_next!($name(subject: $argument, out: *mut $figures) -> c_int) }
                }

                pub unsafe extern "C" fn answer(subject: $argument, out: *mut $figures, caller: usize) -> c_int {
                    // SAFETY: the caller keeps the contract of the C function, which fills `out` if it succeeds.
                    unsafe {
                        if let (Call::Statvfs, Some(Subject::Path(path))) = (Call::$call, $subject(subject))
                            && path == path::PATH
                            && let Some(shown) = in_place_of_unusable()
                            && ask(shown.as_ptr() as _, out) == 0
                        {
                            ((*out).f_bfree, (*out).f_bavail) = (0, 0);
                            return 0;
                        }
                        let result = convert::answer(|| match (check(ask(subject, out)), $subject(subject)) {
                            (Err(errno), Some(Subject::Path(path))) if concerns::failure(PathAt::new(path), errno) => {
                                check(ask(in_place_of_link(path, errno)?.as_ptr() as _, out))
                            }
                            (result, _) => result,
                        });
                        // tmpfs keeps no blocks back for root, which rules out most disks at no cost.
                        // The two structures name their fields alike.
                        if result == 0 && (*out).f_bfree == (*out).f_bavail && concerns_us($place(subject)) {
                            let out = &mut *out;
                            let real = Space { block: out.f_frsize as u64, total: out.f_blocks, free: out.f_bavail };
                            let shown = $subject(subject).and_then(|it| enlarge(it, real, Call::$call, caller));
                            if let Some(space) = shown {
                                (out.f_blocks, out.f_bfree, out.f_bavail) = (space.total, space.free, space.free);
                            }
                        }
                        result
                    }
                }
            }
        )+)+
    };
}

asking_hooks! {
    Statfs: statfs statfs64 (*const c_char => of_path, |path| convert::path_at(libc::AT_FDCWD, path), libc::statfs);
    Fstatfs: fstatfs fstatfs64 (c_int => of_descriptor, |file| convert::path_at(file, core::ptr::null()), libc::statfs);
    Statvfs: statvfs statvfs64 (*const c_char => of_path, |path| convert::path_at(libc::AT_FDCWD, path), libc::statvfs);
    Fstatvfs: fstatvfs fstatvfs64
        (c_int => of_descriptor, |file| convert::path_at(file, core::ptr::null()), libc::statvfs);
}

hooks! {
    // It also returns -1, and leaves errno alone, for a limit that does not exist.
    fn [pathconf](path: *const c_char, key: c_int) -> c_long => |same, with| {
        let inside = convert::string(path).filter(|&path| path_filter::may_lead_to_shm(PathAt::new(path)));
        match inside.map(|path| in_place_of_link(path, Errno::NOENT)) {
            Some(Ok(shm)) => with(shm.as_ptr(), key),
            Some(Err(Errno::NOTDIR)) => convert::fail(Errno::NOTDIR),
            _ => same(),
        }
    };
}

fn concerns_us(PathAt { at, path }: PathAt) -> bool {
    concerns::is_on_shm_device(at, path) || concerns::may_have_spilled_at(at, path)
}

unsafe fn of_path<'a>(path: *const c_char) -> Option<Subject<'a>> {
    // SAFETY: the caller passed a path.
    unsafe { convert::string(path) }.map(Subject::Path)
}

unsafe fn of_descriptor<'a>(file: c_int) -> Option<Subject<'a>> {
    // SAFETY: the caller passed a descriptor.
    Some(Subject::Descriptor(unsafe { convert::fd(file) }))
}
