//! The entries that `readdir` and `scandir` give to a program.

use core::ffi::{CStr, c_int, c_void};
use libc::dirent;

/// The program's function that says which entries `scandir` keeps.
pub type EntryFilter = Option<unsafe extern "C" fn(*const dirent) -> c_int>;
/// The program's function that sorts them.
pub type EntryOrder = Option<unsafe extern "C" fn(*const c_void, *const c_void) -> c_int>;
/// Where `scandir` puts its list.
pub type EntryList = *mut *mut *mut dirent;

/// An entry that glibc has just filled. It may be shorter than `struct dirent`.
pub struct DirEntry(*mut dirent);

impl DirEntry {
    /// # Safety
    /// The entry is writable, has every field before the name, and has a name that ends with a NUL.
    pub unsafe fn new(entry: *mut dirent) -> Self {
        Self(entry)
    }

    /// Its name.
    pub fn name(&self) -> &CStr {
        // SAFETY: see `new`.
        unsafe { CStr::from_ptr((&raw const (*self.0).d_name).cast()) }
    }

    /// Whether it is a symbolic link.
    pub fn is_link(&self) -> bool {
        // SAFETY: see `new`.
        unsafe { (*self.0).d_type == libc::DT_LNK }
    }

    /// Makes it a regular file. `find -samefile` compares the inode number with that from `stat`.
    pub fn show_as_file(&mut self, inode: u64) {
        // SAFETY: see `new`.
        unsafe { ((*self.0).d_type, (*self.0).d_ino) = (libc::DT_REG, inode) };
    }
}

/// Finishes the work of a `scandir` that had no filter and no order, and returned `count`. An entry is kept if
/// `correct` and then `filter` say so. Returns the new count.
///
/// # Safety
/// `list` is that call's, and the other two functions are the program's.
pub unsafe fn filter_and_sort(
    (list, count): (EntryList, c_int),
    correct: &dyn Fn(&mut DirEntry) -> bool,
    filter: EntryFilter,
    order: EntryOrder,
) -> c_int {
    let mut kept = 0;
    // SAFETY: as above. The list and its entries came from `malloc`.
    unsafe {
        for entry in (0..count.max(0) as usize).map(|at| *(*list).add(at)) {
            if correct(&mut DirEntry(entry)) && filter.is_none_or(|filter| filter(entry) != 0) {
                *(*list).add(kept) = entry;
                kept += 1;
            } else {
                libc::free(entry.cast());
            }
        }
        match kept {
            0 if count <= 0 => return count,
            // glibc gives no list then, so the program need not free one.
            0 => libc::free(list.replace(core::ptr::null_mut()).cast()),
            _ if order.is_some() => libc::qsort((*list).cast(), kept, size_of::<*mut dirent>(), order),
            _ => {}
        }
    }
    kept as c_int
}
