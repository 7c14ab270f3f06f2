//! `statfs` and `statvfs`. Their answer depends on who asks, so they need their return address.

use crate::convert::{self, missing};
use crate::next::Next;
use core::ffi::{c_char, c_int, c_void};
use spill::calls::space::{Call, Space, Subject, enlarge, in_place_of_unusable};

/// Exports each spelling as two instructions, which add the return address as a third argument.
macro_rules! asking_hooks {
    ($($call:ident: $($name:ident)+ ($argument:ty => $subject:expr, $figures:ty);)+) => {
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

                hook!(@next $name or_late);

                pub unsafe extern "C" fn answer(subject: $argument, out: *mut $figures, caller: usize) -> c_int {
                    // SAFETY: the caller keeps the contract of the C function, which fills `out` if it succeeds.
                    unsafe {
                        if let (Call::Statvfs, Some(Subject::Path(path))) = (Call::$call, $subject(subject))
                            && let Some(shown) = in_place_of_unusable(path)
                            && ask(&NEXT, Call::$call, shown.as_ptr() as usize, out.cast()) == 0
                        {
                            ((*out).f_bfree, (*out).f_bavail) = (0, 0);
                            return 0;
                        }
                        let result = ask(&NEXT, Call::$call, subject as usize, out.cast());
                        // tmpfs keeps no blocks back for root, which rules out most disks at no cost.
                        // The two structures name their fields alike.
                        if result == 0 && (*out).f_bfree == (*out).f_bavail {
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
        pub static NEXT: &[&Next] = &[$($(&$name::NEXT),+),+];
    };
}

asking_hooks! {
    Statfs: statfs statfs64 (*const c_char => of_path, libc::statfs);
    Fstatfs: fstatfs fstatfs64 (c_int => of_descriptor, libc::statfs);
    Statvfs: statvfs statvfs64 (*const c_char => of_path, libc::statvfs);
    Fstatvfs: fstatvfs fstatvfs64 (c_int => of_descriptor, libc::statvfs);
}

unsafe fn of_path<'a>(path: *const c_char) -> Option<Subject<'a>> {
    // SAFETY: the caller passed a path.
    unsafe { convert::string(path) }.map(Subject::Path)
}

unsafe fn of_descriptor<'a>(file: c_int) -> Option<Subject<'a>> {
    // SAFETY: the caller passed a descriptor.
    Some(Subject::Descriptor(unsafe { convert::fd(file) }))
}

/// The native call. A path and a descriptor arrive in the same register.
#[inline]
unsafe fn ask(next: &Next, call: Call, subject: usize, out: *mut c_void) -> c_int {
    let is_system_call = matches!(call, Call::Statfs | Call::Fstatfs);
    let address = if is_system_call { next.address() } else { next.address_even_before_load() };
    // SAFETY: the symbol takes these two arguments, which are as good as the caller's.
    unsafe {
        match core::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn(usize, *mut c_void) -> c_int>>(address) {
            Some(next) => next(subject, out),
            None if call == Call::Statfs => raw!(SYS_statfs, subject, out),
            None if call == Call::Fstatfs => raw!(SYS_fstatfs, subject, out),
            None => missing(),
        }
    }
}
