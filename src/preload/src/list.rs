//! `readdir` and `scandir`. On 64-bit systems, the `64` spellings use the same `struct dirent`.

use crate::convert::{borrowed, fd, on_folder, path_at};
use core::ffi::{CStr, c_char, c_int};
use filter::{concerns, path_filter};
use libc::{AT_FDCWD, DIR, dirent};
use spill::calls::list as logic;
use spill::sys::{self, DirEntry, EntryFilter as Filter, EntryList, EntryOrder as Order};

hooks! {
    fn [opendir](path: *const c_char) -> *mut DIR => |same, _| {
        let stream = on_folder(AT_FDCWD, path, same);
        if !stream.is_null() && path_filter::may_lead_to_shm(path_at(AT_FDCWD, path)) {
            logic::note_opened(fd(libc::dirfd(stream)));
        }
        stream
    };
    fn [readdir, readdir64](stream: *mut DIR) -> *mut dirent => |same, _| loop {
        let entry = same();
        if entry.is_null() || show(stream, entry) {
            break entry;
        }
    };
    fn [readdir_r, readdir64_r](stream: *mut DIR, entry: *mut dirent, found: *mut *mut dirent) -> c_int
        => |same, _| loop {
            let error = same();
            if error != 0 || (*found).is_null() || show(stream, *found) {
                break error;
            }
        };
    fn [closedir](stream: *mut DIR) -> c_int => |same, _| {
        concerns::forget_stream(stream.addr());
        same()
    };

    fn [scandir, scandir64](path: *const c_char, list: EntryList, filter: Filter, order: Order) -> c_int
        => |same, with| scan(AT_FDCWD, path, list, filter, order, &|| with(path, list, None, None))
            .unwrap_or_else(|| on_folder(AT_FDCWD, path, same));
    fn [scandirat, scandirat64](at: c_int, path: *const c_char, list: EntryList, filter: Filter, order: Order) -> c_int
        => |same, with| scan(at, path, list, filter, order, &|| with(at, path, list, None, None))
            .unwrap_or_else(|| on_folder(at, path, same));
}

#[inline]
unsafe fn show(stream: *mut DIR, entry: *mut dirent) -> bool {
    // SAFETY: the stream is open, and the entry has its type and a name that ends with a NUL.
    unsafe {
        let (is_link, name) = ((*entry).d_type == libc::DT_LNK, (&raw const (*entry).d_name).cast::<c_char>());
        // Only a name that starts with a dot can be a hidden entry of the library's, so skip `strlen` for the rest.
        let name = if *name as u8 == b'.' { CStr::from_ptr(name).to_bytes() } else { b"" };
        !concerns::entry(stream.addr(), is_link, name, || borrowed(libc::dirfd(stream)))
            || logic::show(fd(libc::dirfd(stream)), &mut DirEntry::new(entry))
    }
}

/// `read_all` makes the list with no filter and no order.
#[inline(never)]
unsafe fn scan(
    at: c_int,
    path: *const c_char,
    list: EntryList,
    filter: Filter,
    order: Order,
    read_all: &dyn Fn() -> c_int,
) -> Option<c_int> {
    // SAFETY: the caller passed a path and two such functions.
    unsafe {
        let folder = Some(path_at(at, path)).filter(|folder| concerns::is_on_shm_device(folder.at, folder.path))?;
        logic::scan(folder, |correct| sys::filter_and_sort((list, read_all()), correct, filter, order))
    }
}
