//! Gives freed memory back to the system.

use std::time::Duration;

/// glibc keeps each thread's arena at its high-water mark, which every burst of jobs can raise.
pub const TRIM_INTERVAL: Duration = Duration::from_secs(30);

#[allow(unsafe_code)]
pub fn trim() {
    // SAFETY: it touches only free memory, under the allocator's own locks.
    unsafe { nix::libc::malloc_trim(0) };
}
