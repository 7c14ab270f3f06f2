//! `readdir` and `scandir`. On 64-bit systems, the `64` spellings have the same records.

use crate::convert::{borrowed, fd, name, on_folder};
use core::ffi::{CStr, c_char, c_int, c_void};
use filter::{concerns, path_filter};
use libc::{AT_FDCWD, DIR, dirent};
use spill::calls::list as logic;

type Filter = Option<unsafe extern "C" fn(*const dirent) -> c_int>;
type Order = Option<unsafe extern "C" fn(*const c_void, *const c_void) -> c_int>;
type EntryList = *mut *mut *mut dirent;

hooks! {
    fn [opendir](path: *const c_char) -> *mut DIR => |same, _| {
        let stream = on_folder(AT_FDCWD, path, same);
        if !stream.is_null() && path_filter::may_lead_to_shm(name(AT_FDCWD, path)) {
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
        => |same, with| scan(AT_FDCWD, path, list, filter, order, || with(path, list, None, None))
            .unwrap_or_else(|| on_folder(AT_FDCWD, path, same));
    fn [scandirat, scandirat64](at: c_int, path: *const c_char, list: EntryList, filter: Filter, order: Order) -> c_int
        => |same, with| scan(at, path, list, filter, order, || with(at, path, list, None, None))
            .unwrap_or_else(|| on_folder(at, path, same));
}

/// An entry that glibc has just filled. It may be shorter than `struct dirent`.
struct Filled(*mut dirent);

impl logic::Entry for Filled {
    #[inline]
    fn name(&self) -> &CStr {
        // SAFETY: its name ends with a NUL.
        unsafe { CStr::from_ptr((&raw const (*self.0).d_name).cast()) }
    }

    #[inline]
    fn is_link(&self) -> bool {
        // SAFETY: the fields before the name are all there.
        unsafe { (*self.0).d_type == libc::DT_LNK }
    }

    fn show_as_file(&mut self, inode: u64) {
        // SAFETY: as above, and they are writable.
        unsafe { ((*self.0).d_type, (*self.0).d_ino) = (libc::DT_REG, inode) };
    }
}

#[inline]
unsafe fn show(stream: *mut DIR, entry: *mut dirent) -> bool {
    // SAFETY: the stream is open, and the entry has its type and a name that ends with a NUL.
    unsafe {
        let (is_link, name) = ((*entry).d_type == libc::DT_LNK, (&raw const (*entry).d_name).cast::<c_char>());
        // Our own entries start with a dot. The length of any other name is not worth finding.
        let name = if *name as u8 == b'.' { CStr::from_ptr(name).to_bytes() } else { b"" };
        !concerns::entry(stream.addr(), is_link, name, || borrowed(libc::dirfd(stream)))
            || logic::show(fd(libc::dirfd(stream)), &mut Filled(entry))
    }
}

/// `read_all` makes the list with no filter and no order.
unsafe fn scan(
    at: c_int,
    path: *const c_char,
    list: EntryList,
    filter: Filter,
    order: Order,
    read_all: impl Fn() -> c_int,
) -> Option<c_int> {
    // SAFETY: the caller passed a path and two such functions. The list and its entries came from `malloc`.
    unsafe {
        let folder = Some(name(at, path)).filter(|folder| concerns::is_on_shm_device(folder.at, folder.path))?;
        logic::scan(folder, |correct| {
            let (count, mut kept) = (read_all(), 0);
            for entry in (0..count.max(0) as usize).map(|at| *(*list).add(at)) {
                if correct(&mut Filled(entry)) && filter.is_none_or(|filter| filter(entry) != 0) {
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
            kept as c_int
        })
    }
}
