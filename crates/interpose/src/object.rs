//! A loaded ELF object, read where the loader put it.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_RELACOUNT: i64 = 0x6fff_fff9;

/// `GLOB_DAT` and `JUMP_SLOT`: the relocations that store a function's address for calls.
#[cfg(target_arch = "x86_64")]
const CALL_SLOTS: [u32; 2] = [6, 7];
#[cfg(target_arch = "aarch64")]
const CALL_SLOTS: [u32; 2] = [1025, 1026];

#[repr(C)]
struct Dynamic {
    tag: i64,
    value: usize,
}

#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    _addend: i64,
}

/// Exists only within [`for_each_object`], during which nothing can be unloaded.
pub struct Object<'a>(&'a dl_phdr_info);

pub fn for_each_object(mut visit: impl FnMut(&Object)) {
    type Visitor<'a> = &'a mut dyn FnMut(&Object);

    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that it was given below.
        unsafe { (*visit.cast::<Visitor>())(&Object(&*info)) };
        0
    }

    let mut visit: Visitor = &mut visit;
    // SAFETY: `visit` outlives the call and has the type that `each` expects.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

impl Object<'_> {
    pub fn path(&self) -> &Path {
        // SAFETY: glibc gives every object a name, though it may be empty.
        let name = unsafe { CStr::from_ptr(self.0.dlpi_name) };
        Path::new(OsStr::from_bytes(name.to_bytes()))
    }

    pub fn base(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, &Elf64_Phdr)> {
        // SAFETY: the loader keeps this many headers at this address.
        let headers = unsafe { slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        let wanted = headers.iter().filter(move |header| header.p_type == kind);
        wanted.map(|header| {
            let start = self.base().wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header)
        })
    }

    pub fn mapping_of(&self, address: usize) -> Option<&Elf64_Phdr> {
        let mut mapped = self.segments(libc::PT_LOAD);
        mapped.find_map(|(range, header)| range.contains(&address).then_some(header))
    }

    fn dynamic_value(&self, tag: i64) -> Option<usize> {
        let (range, _) = self.segments(libc::PT_DYNAMIC).next()?;
        let count = range.len() / size_of::<Dynamic>();
        // SAFETY: the dynamic segment is a mapped array of these entries.
        let entries = unsafe { slice::from_raw_parts(range.start as *const Dynamic, count) };
        let mut entries = entries.iter().take_while(|entry| entry.tag != 0);
        entries.find_map(|entry| (entry.tag == tag).then_some(entry.value))
    }

    /// glibc makes these addresses absolute where the dynamic segment is writable.
    fn dynamic_address(&self, tag: i64) -> Option<usize> {
        let value = self.dynamic_value(tag)?;
        let mut readings = [value, value.wrapping_add(self.base())].into_iter();
        readings.find(|&address| self.mapping_of(address).is_some())
    }

    fn relocations(&self, table: i64, size: i64) -> &[Relocation] {
        let Some((start, bytes)) = self.dynamic_address(table).zip(self.dynamic_value(size)) else {
            return &[];
        };
        // SAFETY: the loader has read the same table by the same entries.
        unsafe { slice::from_raw_parts(start as *const _, bytes / size_of::<Relocation>()) }
    }

    /// The name of each symbol that the object takes from another, and where it keeps its address.
    pub fn imports(&self) -> impl Iterator<Item = (&CStr, usize)> {
        self.slots(false)
    }

    /// The same for those of its own symbols that another object may override.
    pub fn own_slots(&self) -> impl Iterator<Item = (&CStr, usize)> {
        self.slots(true)
    }

    fn slots(&self, own: bool) -> impl Iterator<Item = (&CStr, usize)> {
        let symbols = self.dynamic_address(DT_SYMTAB);
        let tables = symbols.zip(self.dynamic_address(DT_STRTAB));
        // The leading relocations name no symbol, and a large library has millions of them.
        let unnamed = self.dynamic_value(DT_RELACOUNT).unwrap_or(0);
        let data = self.relocations(DT_RELA, DT_RELASZ).iter().skip(unnamed);
        data.chain(self.relocations(DT_JMPREL, DT_PLTRELSZ))
            .filter(|relocation| CALL_SLOTS.contains(&(relocation.info as u32)))
            .filter_map(move |relocation| {
                let (symbols, names) = tables?;
                // SAFETY: a relocation indexes its object's symbols, and a symbol its strings.
                let (symbol, name) = unsafe {
                    let index = (relocation.info >> 32) as usize;
                    let symbol = &*(symbols as *const Elf64_Sym).add(index);
                    let name = (names as *const c_char).add(symbol.st_name as usize);
                    (symbol, CStr::from_ptr(name))
                };
                let is_defined = symbol.st_shndx != 0;
                (is_defined == own).then(|| (name, self.base().wrapping_add(relocation.offset)))
            })
    }

    /// Stores `value` at `address` if that lies in this object and the system allows it.
    ///
    /// # Safety
    /// The address must be that of an aligned word in which the process can live with `value`,
    /// and the object must be fully relocated.
    pub unsafe fn overwrite(&self, address: usize, value: usize) {
        let Some(mapping) = self.mapping_of(address) else {
            return;
        };
        // SAFETY: asks for a constant.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page_of = |address: usize| address & !(page_size - 1);
        let mut sealed = self.segments(libc::PT_GNU_RELRO);
        let is_sealed =
            sealed.any(|(range, _)| (page_of(range.start)..page_of(range.end)).contains(&address));
        let is_read_only = is_sealed || mapping.p_flags & libc::PF_W == 0;
        let usual = match mapping.p_flags & libc::PF_X {
            0 => libc::PROT_READ,
            _ => libc::PROT_READ | libc::PROT_EXEC,
        };
        let page = page_of(address) as *mut c_void;
        // SAFETY: the page stays readable and executable throughout, and gets its protection back.
        // Threads that read the word meanwhile see the old value or the new.
        unsafe {
            if is_read_only && libc::mprotect(page, page_size, usual | libc::PROT_WRITE) != 0 {
                return;
            }
            AtomicUsize::from_ptr(address as *mut usize).store(value, Ordering::Release);
            if is_read_only {
                libc::mprotect(page, page_size, usual);
            }
        }
    }
}
