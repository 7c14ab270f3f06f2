//! What the process was started with.

use super::Buffer;
use super::text::split_once;
use core::ffi::{CStr, c_char};
use core::sync::atomic::{
    AtomicBool, AtomicPtr,
    Ordering::{Acquire, Relaxed, Release},
};

static IS_SECOND_COPY: AtomicBool = AtomicBool::new(false);

/// A copy of the library's variables, each ended by a NUL, and then an empty string. Null until they are copied.
static ENVIRONMENT: AtomicPtr<c_char> = AtomicPtr::new(core::ptr::null_mut());

/// A list of `NAME=VALUE` strings that ends in null, as `environ` is.
pub type VariableList = *const *const c_char;

unsafe extern "C" {
    static environ: VariableList;
}

/// Copies the variables that may be meant for the library. `getenv` races with another thread's `setenv`, and some
/// programs overwrite the strings. Nearly every process has no such variable, and then nothing is allocated.
///
/// # Safety
/// `list` is null for `environ`, or else a list that is not freed meanwhile.
pub unsafe fn copy_environment(list: VariableList) {
    // SAFETY: as above. `environ` is read at load or before, when the program has yet to start its threads.
    unsafe {
        let list = if list.is_null() { environ } else { list };
        let entries = (0..).map_while(|at| list.wrapping_add(at).as_ref()?.as_ref());
        let candidates = entries.filter(|&&first| b"Ss_".contains(&(first as u8))).map(|entry| CStr::from_ptr(entry));
        let ours = candidates.map(CStr::to_bytes_with_nul).filter(|entry| is_wanted(entry));
        let len = ours.clone().map(<[u8]>::len).sum::<usize>();
        let copy = (len > 0).then(|| Buffer::new(len + 2).ok()).flatten().map_or(c"".as_ptr(), |mut copy| {
            copy[..len].iter_mut().zip(ours.flatten()).for_each(|(place, byte)| *place = *byte);
            core::mem::ManuallyDrop::new(copy).as_ptr().cast()
        });
        ENVIRONMENT.store(copy.cast_mut(), Release);
    }
}

fn is_wanted(entry: &[u8]) -> bool {
    looks_like_setting(entry) || entry.starts_with(b"SLURM_TASK_PID=")
}

/// Whether a variable's name starts as the library's do. A misspelt name counts too, so that it can be pointed out.
pub fn looks_like_setting(name: &[u8]) -> bool {
    name.iter().filter(|&&byte| byte != b'_').map(u8::to_ascii_uppercase).take(7).eq(*b"SHMSPIL")
}

/// The name and the value of each copied variable, as they were when the process started.
pub fn variables() -> impl Iterator<Item = (&'static [u8], &'static [u8])> {
    // SAFETY: the copy is a row of C strings that ends with an empty one, and it is never changed or freed.
    unsafe {
        if ENVIRONMENT.load(Acquire).is_null() {
            copy_environment(core::ptr::null());
        }
        let entry_at = |start: *const c_char| (*start != 0).then(|| CStr::from_ptr(start));
        let next = move |entry: &&CStr| entry_at(entry.as_ptr().add(entry.count_bytes() + 1));
        core::iter::successors(entry_at(ENVIRONMENT.load(Acquire)), next)
            .filter_map(|it| split_once(it.to_bytes(), b'='))
    }
}

/// The value of a copied variable, or an empty string if it is not set.
pub fn variable(name: &CStr) -> &'static [u8] {
    variables().find(|&(found, _)| found == name.to_bytes()).map_or(b"", |(_, value)| value)
}

/// Notes that another copy of the library comes before this one in the process, and does all the work.
pub fn step_aside() {
    IS_SECOND_COPY.store(true, Relaxed);
}

/// Whether this copy of the library is to do nothing: it is a second copy, or the program is privileged.
pub fn is_inert() -> bool {
    IS_SECOND_COPY.load(Relaxed) || is_privileged()
}

/// Whether this is a setuid, setgid or file-capability program.
pub fn is_privileged() -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}
