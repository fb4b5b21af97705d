//! The process's limit on open files.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises it towards `wanted` as far as is allowed, never lowers it, and gives what it then is.
pub fn raise_limit(wanted: u64) -> u64 {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).expect("Linux has this limit");
    let wanted = wanted.clamp(soft, hard);
    setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted)
}
