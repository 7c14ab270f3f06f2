//! Asking the Python interpreter of this process what it has imported.

use super::loader;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;

type PyObject = *mut c_void;

/// Whether `sys.modules` has this name. False in a process that has no interpreter.
///
/// Call it only in a hook that the interpreter itself has called. Taking its lock is then as safe as in a callback.
#[inline(never)]
pub fn has_imported(module: &CStr) -> bool {
    let names: [&[u8]; 5] =
        [b"Py_IsInitialized", b"PyGILState_Ensure", b"PySys_GetObject", b"PyDict_GetItemString", b"PyGILState_Release"];
    let [Some(is_running), Some(lock), Some(of_sys), Some(item), Some(unlock)] = names.map(loader::find_first) else {
        return false;
    };
    // SAFETY: these are the signatures in Python's stable ABI. The two lookups run no Python code, raise nothing and
    // give borrowed references.
    unsafe {
        if transmute::<PyObject, extern "C" fn() -> c_int>(is_running)() == 0 {
            return false;
        }
        let state = transmute::<PyObject, extern "C" fn() -> c_int>(lock)();
        let modules = transmute::<PyObject, extern "C" fn(*const c_char) -> PyObject>(of_sys)(c"modules".as_ptr());
        let item = transmute::<PyObject, extern "C" fn(PyObject, *const c_char) -> PyObject>(item);
        let is_imported = !modules.is_null() && !item(modules, module.as_ptr()).is_null();
        transmute::<PyObject, extern "C" fn(c_int)>(unlock)(state);
        is_imported
    }
}
