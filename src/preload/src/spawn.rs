//! The calls that start a child.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use filter::fork_tracking::{self as logic, ALL_DESCRIPTORS, SHELLS};
use filter::sys::loader;
use libc::{FILE, pid_t};

type Any = *const c_void;

hooks! {
    fn [posix_spawn, posix_spawnp](pid: Any, path: Any, actions: Any, how: Any, words: Any, variables: Any) -> c_int
        => |same, _| logic::spawn(&ALL_DESCRIPTORS, same);
    fn [popen](command: *const c_char, mode: *const c_char) -> *mut FILE => |same, _| logic::spawn(&ALL_DESCRIPTORS, same);
    fn [system](command: *const c_char) -> c_int => |same, _| logic::spawn(&SHELLS, same);
    // `_Fork` runs no `atfork` handlers, so call them here.
    fn [_Fork]() -> pid_t, or libc::fork()
        => |same, _| {
        logic::before();
        let child = same();
        if child == 0 { logic::in_child() } else { logic::after() }
        child
    };
}

/// Has glibc tell us of each `fork`, its own included. `pthread_atfork` is in no shared library of glibc's.
pub fn watch_forks() {
    type Register = unsafe extern "C" fn(extern "C" fn(), extern "C" fn(), extern "C" fn(), Any) -> c_int;
    // glibc's function has this signature, and musl's ignores the last argument.
    if let Some(register) = loader::find_next(if loader::is_musl() { b"pthread_atfork" } else { b"__register_atfork" })
    {
        // SAFETY: as above, and the library is never unloaded.
        unsafe {
            let register = core::mem::transmute::<*mut c_void, Register>(register);
            register(logic::before, logic::after, logic::in_child, core::ptr::null());
        }
    }
}

/// The child of `vfork` returns first, and overwrites the stack. So the return address is saved here, with the old
/// value of the register that points to this structure during the call.
#[repr(C)]
struct Saved {
    words: [AtomicUsize; 2],
    is_taken: AtomicBool,
}

/// Where to save the return address (`None` to jump straight on), and the address of the next `vfork`.
#[repr(C)]
struct Prepared(Option<&'static Saved>, *mut c_void);

static SAVED: [Saved; 16] =
    [const { Saved { words: [const { AtomicUsize::new(0) }; 2], is_taken: AtomicBool::new(false) } }; 16];

#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vfork() -> pid_t {
    #[cfg(target_arch = "x86_64")]
    core::arch::naked_asm!(
        "push rax; call {before}; pop rcx; test rax, rax; jz 2f",
        "pop qword ptr [rax]; mov [rax + 8], rbx; mov rbx, rax; call rdx",
        "push qword ptr [rbx]; mov edi, eax; mov rsi, rbx; mov rbx, [rsi + 8]; jmp {after}",
        "2: jmp rdx",
        before = sym before_vfork, after = sym after_vfork
    );
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!(
        "stp x29, x30, [sp, -16]!; bl {before}; ldp x29, x30, [sp], 16; mov x16, x1; cbz x0, 2f",
        "stp x30, x19, [x0]; mov x19, x0; blr x16",
        "mov x1, x19; ldp x30, x19, [x1]; b {after}",
        "2: br x16",
        before = sym before_vfork, after = sym after_vfork
    );
}

extern "C" fn before_vfork() -> Prepared {
    let saved = logic::prepare_vfork().then(|| SAVED.iter().find(|saved| !saved.is_taken.swap(true, SeqCst))).flatten();
    Prepared(saved.inspect(|_| logic::before()), next!(vfork))
}

extern "C" fn after_vfork(child: pid_t, saved: &Saved) -> pid_t {
    if child != 0 {
        saved.is_taken.store(false, SeqCst);
        logic::after();
    }
    child
}
