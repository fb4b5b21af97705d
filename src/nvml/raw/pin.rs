//! Keeps the library loaded from one session to the next.
//!
//! Each fresh load of NVML leaks a descriptor, which retries would turn into exhaustion. So it is
//! loaded anew only when that can help: after its file, or the kernel module, has been replaced.

use std::ffi::c_void;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use libloading::Library;
use nvml_wrapper::error::NvmlError;
use parking_lot::Mutex;
use warpgauge_interpose::library_of;

static PINNED: Mutex<Option<Pinned>> = Mutex::new(None);

struct Pinned {
    _library: Library,
    /// Where the loader found it.
    path: PathBuf,
    version: Version,
}

/// The file's device and inode, and the kernel module's load.
type Version = (Option<(u64, u64)>, Option<u64>);

fn version(path: &Path, module_load: Option<u64>) -> Version {
    (path.metadata().ok().map(|file| (file.dev(), file.ino())), module_load)
}

/// Call it before opening a session, while there is none.
pub fn pin(name: &Path, module_load: Option<u64>) -> Result<(), NvmlError> {
    let mut pinned = PINNED.lock();
    pinned.take_if(|pinned| pinned.version != version(&pinned.path, module_load));
    if pinned.is_none() {
        // SAFETY: this is the library that `nvml-wrapper` is about to load in the same way.
        let library = unsafe { Library::new(name) }?;
        // SAFETY: the symbol is used only as an address.
        let path = library_of(*unsafe { library.get::<*const c_void>(b"nvmlInit_v2") }?)
            .unwrap_or(name.to_owned());
        *pinned = Some(Pinned { _library: library, version: version(&path, module_load), path });
    }
    Ok(())
}
