//! Redirects calls between the libraries of a running process, as `LD_PRELOAD` would have done
//! at its start. For glibc on x86-64 and aarch64.

#![allow(unsafe_code)]

mod object;

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::ptr;

use object::for_each_object;

/// The files of the libraries that are loaded now. The program's own is the empty path.
pub fn loaded_libraries() -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for_each_object(|object| paths.push(object.path().to_owned()));
    paths
}

/// The file of the library that holds `function`.
pub fn library_of(function: *const c_void) -> Option<PathBuf> {
    let mut path = None;
    for_each_object(|object| {
        if object.mapping_of(function as usize).is_some() {
            path = Some(object.path().to_owned());
        }
    });
    path
}

/// A function's name, and the address of the one to call in its place.
pub type Redirect<'a> = (&'a CStr, *const c_void);

/// Redirects the calls that the loaded libraries chosen by `callers` make to other libraries.
///
/// # Safety
/// Each replacement must be callable as the function that it replaces, for ever.
pub unsafe fn redirect_imports(callers: impl Fn(&Path) -> bool, redirects: &[Redirect]) {
    let mut slots = Vec::new();
    for_each_object(|object| {
        if callers(object.path()) {
            for (name, slot) in object.imports() {
                if let Some((_, to)) = redirects.iter().find(|(wanted, _)| *wanted == name) {
                    slots.push((slot, *to as usize));
                }
            }
        }
    });
    // SAFETY: the caller vouches for the replacements.
    unsafe { fill(&slots) };
}

/// Redirects the calls that `library` makes to functions that it exports. It redirects all or none:
/// the error is a function that the library does not call through the loader.
///
/// # Safety
/// Each replacement must be callable as the function that it replaces, for ever.
pub unsafe fn redirect_own_calls<'a>(
    library: &Path,
    redirects: &[Redirect<'a>],
) -> Result<(), &'a CStr> {
    let mut slots = Vec::new();
    for &(wanted, to) in redirects {
        let before = slots.len();
        for_each_object(|object| {
            if object.path() == library {
                let found = object.own_slots().filter(|(name, _)| *name == wanted);
                slots.extend(found.map(|(_, slot)| (slot, to as usize)));
            }
        });
        if slots.len() == before {
            return Err(wanted);
        }
    }
    // SAFETY: the caller vouches for the replacements.
    unsafe { fill(&slots) };
    Ok(())
}

/// # Safety
/// Each pair must be a function's slot, and an address that is callable as that function.
unsafe fn fill(slots: &[(usize, usize)]) {
    // Another thread may still be relocating a library that was listed. A symbol lookup takes the
    // loader's lock, so it returns only when that is over.
    symbol_at(loaded_libraries as *const c_void);
    for_each_object(|object| {
        for &(slot, to) in slots {
            // SAFETY: a slot holds the function's address, and the caller vouches for
            // the new one.
            unsafe { object.overwrite(slot, to) };
        }
    });
}

/// Makes `dlsym`, and libraries that are loaded later, find `to` in place of the exported
/// `function`.
///
/// # Safety
/// `to` must be callable as `function`, for ever.
pub unsafe fn redirect_export(function: *const c_void, to: *const c_void) {
    let Some(symbol) = symbol_at(function) else {
        return;
    };
    let value = symbol + std::mem::offset_of!(libc::Elf64_Sym, st_value);
    for_each_object(|object| {
        // SAFETY: the loader adds the library's base to a symbol's value, which then gives `to`.
        unsafe { object.overwrite(value, (to as usize).wrapping_sub(object.base())) };
    });
}

/// The address of the symbol table entry of the function that begins at `function`.
fn symbol_at(function: *const c_void) -> Option<usize> {
    const RTLD_DL_SYMENT: i32 = 1;
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    let mut entry = ptr::null_mut();
    // SAFETY: both outputs are valid for writing, and zeroes are a valid `Dl_info`.
    let info = unsafe {
        libc::dladdr1(function, info.as_mut_ptr(), &mut entry, RTLD_DL_SYMENT);
        info.assume_init()
    };
    (!entry.is_null() && ptr::eq(info.dli_saddr, function)).then_some(entry as usize)
}
