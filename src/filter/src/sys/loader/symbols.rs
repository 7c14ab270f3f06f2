//! Finding a symbol in a loaded object's hash table. See elf(5).
//!
//! The crates for ELF want tables of a known length, and stop at the first symbol with a name, whatever its version.
//! Nothing here calls the C library, whose string functions a sanitizer may have replaced and not yet set up.

use core::ffi::c_void;
use libc::Elf64_Sym;

const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
/// Marks a version that new programs are not linked to.
const VERSYM_HIDDEN: u16 = 0x8000;

/// An entry of a dynamic section.
#[repr(C)]
pub struct Dynamic {
    tag: i64,
    value: usize,
}

/// Which versions of a symbol will do.
#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    /// The one that a new program would be linked to.
    Default,
    /// An old one too.
    Any,
}

/// The address of a symbol that an object defines.
///
/// # Safety
/// The object is loaded at `base`, has this dynamic section, and is not unloaded meanwhile.
pub unsafe fn find(base: usize, dynamic: *const Dynamic, name: &[u8], version: Version) -> Option<*mut c_void> {
    // SAFETY: the loader has read the same tables, in the same way.
    unsafe {
        let table = |tag| {
            let mut entries = (0..).map_while(|at| dynamic.wrapping_add(at).as_ref().filter(|entry| entry.tag != 0));
            // glibc adds the base to most entries, and musl does not. gVisor's vDSO is linked at a negative address.
            let address = entries.find(|entry| entry.tag == tag)?.value;
            let missing = if (address as isize) < base as isize { base } else { 0 };
            Some(core::ptr::with_exposed_provenance::<u32>(address.wrapping_add(missing)))
        };
        let (symbols, names) = (table(DT_SYMTAB)?.cast::<Elf64_Sym>(), table(DT_STRTAB)?.cast::<u8>());
        let versions = table(DT_VERSYM).map(<*const u32>::cast::<u16>);
        let is_wanted = |&at: &usize| {
            let symbol = &*symbols.add(at);
            let own_name = names.add(symbol.st_name as usize);
            symbol.st_shndx != 0
                && name.iter().chain(&[0]).enumerate().all(|(at, &byte)| *own_name.add(at) == byte)
                && (version == Version::Any || versions.is_none_or(|versions| *versions.add(at) & VERSYM_HIDDEN == 0))
        };
        let at = match table(DT_GNU_HASH) {
            Some(hashes) => gnu_chain(hashes, name)?.find(is_wanted),
            None => system_v_chain(table(DT_HASH)?, name)?.find(is_wanted),
        };
        let symbol = &*symbols.add(at?);
        let address = core::ptr::with_exposed_provenance_mut(base.wrapping_add(symbol.st_value as usize));
        if symbol.st_info & 0xf != STT_GNU_IFUNC {
            return Some(address);
        }
        // The symbol is a function that picks the real one for this processor.
        let pick = core::mem::transmute::<*mut c_void, extern "C" fn(u64) -> *mut c_void>(address);
        Some(pick(libc::getauxval(libc::AT_HWCAP)))
    }
}

/// The symbols that have a name's hash. The table has four numbers, a filter, the buckets, and a hash for each symbol.
unsafe fn gnu_chain(table: *const u32, name: &[u8]) -> Option<impl Iterator<Item = usize>> {
    let hash = name.iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: the table has that form.
    unsafe {
        let [bucket_count, first_symbol, filter_words] = [0, 1, 2].map(|at| *table.add(at) as usize);
        let buckets = table.add(4 + 2 * filter_words);
        let hash_of = move |at: usize| *buckets.add(bucket_count + at - first_symbol);
        let first = Some(*buckets.add((hash as usize).checked_rem(bucket_count)?) as usize).filter(|&at| at != 0);
        // The lowest bit marks the end of a bucket.
        let chain = core::iter::successors(first, move |&at| (hash_of(at) & 1 == 0).then_some(at + 1));
        Some(chain.filter(move |&at| hash_of(at) | 1 == hash | 1))
    }
}

/// The symbols in a name's bucket. The table has two numbers, the buckets, and for each symbol the next one.
unsafe fn system_v_chain(table: *const u32, name: &[u8]) -> Option<impl Iterator<Item = usize>> {
    let hash = name.iter().fold(0u32, |hash, &byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    });
    // SAFETY: the table has that form.
    unsafe {
        let bucket_count = *table as usize;
        let entry = move |at: usize| Some(*table.add(2 + at) as usize).filter(|&symbol| symbol != 0);
        let first = entry((hash as usize).checked_rem(bucket_count)?);
        Some(core::iter::successors(first, move |&at| entry(bucket_count + at)))
    }
}
