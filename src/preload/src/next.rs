//! Defining a hook, and finding the function that it stands in front of.

use core::ffi::c_void;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use filter::sys::loader;

/// Stands for a function that no library has.
const MISSING: usize = 1;
/// Before glibc 2.34 these are in libpthread or librt, which may come only with a later `dlopen`.
const MAY_COME_LATE: [&str; 4] = ["aio_", "lio_", "sem_", "shm_"];

/// The address of the definition that the hook stands in front of. It is looked up at the first call.
#[repr(transparent)]
pub struct Next(AtomicPtr<c_void>);

impl Next {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()))
    }

    /// Null if there is no such function.
    #[inline]
    pub fn address(&self, name: &str) -> *mut c_void {
        match self.0.load(Relaxed) {
            address if address.addr() > MISSING => address,
            _ => self.look_up(name),
        }
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self, name: &str) -> *mut c_void {
        if self.0.load(Relaxed).addr() == MISSING {
            return core::ptr::null_mut();
        }
        let may_come_late = MAY_COME_LATE.iter().any(|start| name.bytes().take(start.len()).eq(start.bytes()));
        let found = loader::find_next(name.as_bytes())
            .or_else(|| find_without_64(name.as_bytes()))
            .or_else(|| may_come_late.then(|| loader::find_in_late_libraries(name.as_bytes()))?);
        if found.is_some() || !may_come_late {
            self.0.store(found.unwrap_or(core::ptr::without_provenance_mut(MISSING)), Relaxed);
        }
        found.unwrap_or_default()
    }
}

/// musl 1.2.4 has no `fopen64` and the like. Its loader gives older programs `fopen`, and so must we.
fn find_without_64(name: &[u8]) -> Option<*mut c_void> {
    let at = name.windows(2).position(|pair| pair == b"64")?;
    // `preadv64v2` is `preadv2`.
    let rest = name[at + 2..].strip_prefix(b"v").unwrap_or(&name[at + 2..]);
    let mut plain = [0; 32];
    plain.iter_mut().zip(name[..at].iter().chain(rest)).for_each(|(place, byte)| *place = *byte);
    loader::find_next(&plain[..at + rest.len()])
}

/// The address of the next definition of the function with this name, or null.
macro_rules! next {
    ($name:ident) => {{
        static NEXT: crate::next::Next = crate::next::Next::new();
        NEXT.address(stringify!($name))
    }};
}

/// Calls the next definition of a function, or evaluates the fallback if there is none. The caller vouches for the
/// signature and the arguments.
macro_rules! call_next {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        call_next!($name($($argument: $type),*) -> $result, crate::convert::missing())
    };
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty, $fallback:expr) => {
        match core::mem::transmute::<*mut core::ffi::c_void, Option<unsafe extern "C" fn($($type),*) -> $result>>(next!($name)) {
            Some(next) => next($($argument),*),
            None => $fallback,
        }
    };
}

/// Exports one function under each of its glibc spellings.
///
/// ```text
/// fn [spelling, ...](arguments) -> Type, or FALLBACK => |same, with| BODY;
/// ```
///
/// `same()` calls the next definition of the same spelling, and `with(...)` does so with other arguments.
/// `or FALLBACK` is for a function that some C library lacks. A program may find the hook there and call it.
macro_rules! hooks {
    ($(fn [$($name:ident),+] $arguments:tt -> $result:ty $(, or $fallback:expr)?
        => |$same:pat_param, $with:pat_param| $body:expr;)+) => {
        $(hook!([$($name),+] $arguments -> $result, ($($fallback)?) => |$same, $with| $body);)+
    };
}

macro_rules! hook {
    ([$($name:ident),+] $arguments:tt -> $result:ty, $fallback:tt => |$same:pat_param, $with:pat_param| $body:expr) => {
        $(hook!($name $arguments -> $result, $fallback => |$same, $with| $body);)+
    };
    ($name:ident ($($argument:ident: $type:ty),*) -> $result:ty, ($($fallback:expr)?)
        => |$same:pat_param, $with:pat_param| $body:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            let with = |$($argument: $type),*| -> $result {
                // SAFETY: the symbol has this signature, and the arguments are as good as the caller's.
                unsafe { call_next!($name($($argument: $type),*) -> $result $(, $fallback)?) }
            };
            let ($same, $with) = (move || with($($argument),*), with);
            // SAFETY: the caller keeps the contract of the C function.
            #[allow(unused_unsafe)]
            unsafe { $body }
        }
    };
}

/// The system call itself, for a fallback.
macro_rules! raw {
    ($number:ident $(, $argument:expr)*) => { crate::convert::ask_kernel(libc::$number, [$($argument as usize),*]) as _ };
}
