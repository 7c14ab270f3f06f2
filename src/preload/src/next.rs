//! Defining a hook, and finding the function that it stands in front of.
//!
//! `dlsym` takes the loader's lock, may allocate, and clears `dlerror`. So nearly all are looked up at load,
//! and a hook that runs before that makes the system call itself.

use crate::convert::keeping_errno;
use core::ffi::{CStr, c_void};
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

/// Functions that glibc has in two versions on x86-64, with the current one. Before 2.36, `dlsym` finds the old.
const REVISED: &[(&CStr, &[&CStr])] = &[
    (c"GLIBC_2.3", &[c"realpath"]),
    (c"GLIBC_2.3.3", &[c"nftw", c"nftw64"]),
    (c"GLIBC_2.4", &[c"lio_listio", c"lio_listio64"]),
    (c"GLIBC_2.15", &[c"posix_spawn", c"posix_spawnp"]),
];

static IS_LOADED: AtomicBool = AtomicBool::new(false);

/// The definition of a function that comes after ours.
#[repr(C)]
pub struct Next {
    /// It comes first, for the hooks that are written in assembly.
    address: AtomicPtr<c_void>,
    name: &'static CStr,
    /// Many a glibc lacks it at load, and a `dlsym` that fails would start the heap in every process.
    is_rare: bool,
}

impl Next {
    /// `name` ends with a NUL.
    pub const fn new(name: &'static str, is_rare: bool) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("the name needs a NUL") };
        Self { name, address: AtomicPtr::new(core::ptr::null_mut()), is_rare }
    }

    /// Null before load, and where this glibc lacks the function.
    #[inline]
    pub fn address(&self) -> *mut c_void {
        self.address.load(Relaxed)
    }

    /// For functions that are more than a system call. No allocator uses those.
    #[inline]
    pub fn address_even_before_load(&self) -> *mut c_void {
        match self.address() {
            address if address.is_null() && (self.is_rare || !IS_LOADED.load(Relaxed)) => {
                keeping_errno(|| self.look_up())
            }
            address => address,
        }
    }

    #[inline(never)]
    fn look_up(&self) -> *mut c_void {
        let mut address = self.look_up_in(libc::RTLD_NEXT);
        // Before glibc 2.34 it may be in one of these, which may have come with a plugin, out of RTLD_NEXT's sight.
        for library in [c"libpthread.so.0", c"librt.so.1"] {
            if address.is_null() && self.is_rare {
                // SAFETY: the name is a C string.
                let library = found(unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) });
                address = if library.is_null() { library } else { self.look_up_in(library) };
            }
        }
        self.address.store(address, Relaxed);
        address
    }

    /// musl 1.2.4 has no `fopen64` and the like. Its loader gives older programs `fopen`, and so must we.
    fn look_up_without_64(&self, scope: *mut c_void) -> *mut c_void {
        let name = self.name.to_bytes();
        let Some(at) = name.windows(2).position(|pair| pair == b"64") else { return core::ptr::null_mut() };
        // `preadv64v2` is `preadv2`.
        let rest = name[at + 2..].strip_prefix(b"v").unwrap_or(&name[at + 2..]);
        let mut plain = [0; 32];
        plain.iter_mut().zip(name[..at].iter().chain(rest)).for_each(|(place, byte)| *place = *byte);
        symbol(scope, CStr::from_bytes_until_nul(&plain).unwrap_or_default())
    }

    fn look_up_in(&self, scope: *mut c_void) -> *mut c_void {
        let address = match symbol(scope, self.name) {
            address if address.is_null() => self.look_up_without_64(scope),
            address => address,
        };
        let Some((current, _)) = REVISED.iter().find(|(_, names)| names.contains(&self.name)) else { return address };
        type Dlvsym = unsafe extern "C" fn(*mut c_void, *const libc::c_char, *const libc::c_char) -> *mut c_void;
        // SAFETY: that is its signature. musl lacks it, so it cannot be imported.
        unsafe {
            let dlvsym = core::mem::transmute::<*mut c_void, Option<Dlvsym>>(anywhere(c"dlvsym"));
            let of = |version: &CStr| dlvsym.map(|dlvsym| found(dlvsym(scope, self.name.as_ptr(), version.as_ptr())));
            let is_old = cfg!(target_arch = "x86_64") && of(c"GLIBC_2.2.5") == Some(address);
            is_old.then(|| of(current)).flatten().unwrap_or(address)
        }
    }
}

/// `dlsym`, but the program does not find our error in `dlerror`.
fn symbol(scope: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the scopes used here are valid for good, and the name is a C string.
    found(unsafe { libc::dlsym(scope, name.as_ptr()) })
}

/// A function of any library's, or null.
pub fn anywhere(name: &CStr) -> *mut c_void {
    symbol(libc::RTLD_DEFAULT, name)
}

fn found(address: *mut c_void) -> *mut c_void {
    if address.is_null() {
        // SAFETY: always allowed.
        unsafe { libc::dlerror() };
    }
    address
}

/// Looks the functions up.
pub fn resolve(groups: &[&[&Next]]) {
    for next in groups.iter().copied().flatten().filter(|next| !next.is_rare) {
        next.look_up();
    }
}

/// From now on, a function that was not found is not looked for again.
pub fn note_loaded() {
    IS_LOADED.store(true, Relaxed);
}

/// Exports one function under each of its glibc spellings, and lists them all in `NEXT`.
///
/// ```text
/// fn [spelling, ...](arguments) -> Type, or FALLBACK => |same, with| BODY;
/// ```
///
/// `same()` calls the following definition of the same spelling, and `with(...)` does so with other arguments.
/// Without such a definition they evaluate `FALLBACK`. In place of `or` there can be:
///
/// - `or_call`, and a system call that takes the same arguments.
/// - `or_late`, for a function that is looked up even before load.
/// - `or_rare`, for one that is looked up only when it is called.
macro_rules! hooks {
    ($(fn [$($name:ident),+] $arguments:tt -> $result:ty, $when:ident $fallback:expr
        => |$same:pat_param, $with:pat_param| $body:expr;)+) => {
        $($(hook!($name $arguments -> $result, $when $fallback => |$same, $with| $body);)+)+
        pub static NEXT: &[&crate::next::Next] = &[$($(&$name::NEXT),+),+];
    };
}

macro_rules! hook {
    (@next $name:ident $when:ident) => {
        pub static NEXT: crate::next::Next =
            crate::next::Next::new(concat!(stringify!($name), "\0"), hook!(@is_rare $when));
    };
    (@is_rare or_rare) => { true };
    (@is_rare $other:ident) => { false };
    (@address or $next:expr) => { $next.address() };
    (@address or_call $next:expr) => { $next.address() };
    (@address $other:ident $next:expr) => { $next.address_even_before_load() };
    (@fallback or_call $number:expr, $($argument:ident),*) => {
        crate::convert::in_place_of_libc($number, [$($argument as usize),*]) as _
    };
    (@fallback $other:ident $fallback:expr, $($argument:ident),*) => { $fallback };
    ($name:ident ($($argument:ident: $type:ty),*) -> $result:ty, $when:ident $fallback:expr
        => |$same:pat_param, $with:pat_param| $body:expr) => {
        #[allow(non_snake_case)]
        pub mod $name {
            hook!(@next $name $when);
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            let with = |$($argument: $type),*| -> $result {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                let address = hook!(@address $when $name::NEXT);
                // SAFETY: the symbol has this signature, and the arguments are as good as the caller's.
                unsafe {
                    match core::mem::transmute::<*mut core::ffi::c_void, Option<Function>>(address) {
                        Some(next) => next($($argument),*),
                        None => hook!(@fallback $when $fallback, $($argument),*),
                    }
                }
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
    ($number:ident $(, $argument:expr)*) => { crate::convert::in_place_of_libc(libc::$number, [$($argument as usize),*]) as _ };
}
