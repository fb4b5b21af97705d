//! Gets the agent into a StarPU program, which may never start CUDA.
//!
//! That takes `LD_PRELOAD`, which reaches every process of the command. So it is set only for a
//! command that shows signs of StarPU, and to a path that other kinds of program can live with.

mod search;

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use search::is_in_command;

/// AddressSanitizer stops a program unless the first library has this ending, lest that hide the
/// functions that it intercepts. The agent exports none of them.
const FILE: &str = "libwarpgauge_agent-before-libasan.so";
/// What glibc puts for `$PLATFORM`. musl takes the word as it stands, and passes over the missing
/// file in silence, where the agent itself would be a fatal error.
const PLATFORMS: [&str; 4] = ["x86_64", "haswell", "xeon_phi", "aarch64"];
const PLATFORMS_32: [&str; 2] = ["i586", "i686"];

/// Adds `agent`, which lies in the user's private folder, to what `command` preloads.
pub fn preload(command: &mut Command, agent: &Path) -> Result<()> {
    let folder = agent.with_extension("preload");
    let lay_out = || {
        let is_plain = !folder.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
        ensure!(is_plain, "LD_PRELOAD cannot name a path with a space, a colon or a dollar sign");
        fs::create_dir_all(&folder)?;
        let empty = folder.join("empty-32.so");
        if !empty.exists() {
            let file = tempfile::NamedTempFile::new_in(&folder)?;
            fs::write(&file, empty_library_32())?;
            file.persist(&empty)?;
        }
        PLATFORMS.iter().try_for_each(|platform| link(agent, &folder.join(platform)))?;
        Ok(PLATFORMS_32.iter().try_for_each(|platform| link(&empty, &folder.join(platform)))?)
    };
    lay_out().with_context(|| {
        format!("cannot preload the agent from {} (TMPDIR names another place)", folder.display())
    })?;

    let mut list = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    list.push(OsString::from(if list.is_empty() { "" } else { ":" }));
    list.push(folder.join("$PLATFORM").join(FILE));
    command.env("LD_PRELOAD", list);
    Ok(())
}

fn link(library: &Path, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    match symlink(library, folder.join(FILE)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

/// A library for i386 with nothing in it. Without one, each 32-bit program prints an error.
fn empty_library_32() -> Vec<u8> {
    use elf::abi::*;
    const HEADER: u32 = 52;
    const DYNAMIC: u32 = HEADER + 3 * 32;
    const ZEROS: u32 = DYNAMIC + 2 * 8;
    const END: u32 = ZEROS + 16;
    let halves = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;
    let identity = u32::from_le_bytes([ELFCLASS32, ELFDATA2LSB, EV_CURRENT, 0]);
    let segment = |kind, at, size, align| [kind, at, at, at, size, size, PF_R | PF_W, align];
    let words = [
        &[u32::from_le_bytes(ELFMAGIC), identity, 0, 0, halves(ET_DYN, EM_386), 1, 0, HEADER][..],
        &[0, 0, halves(HEADER as u16, 32), halves(3, 0), 0],
        &segment(PT_LOAD, 0, END, 4096),
        &segment(PT_DYNAMIC, DYNAMIC, 3 * 8, 4),
        // Or the loader makes the program's stack executable.
        &segment(PT_GNU_STACK, 0, 0, 16),
        &[DT_STRTAB as u32, ZEROS, DT_SYMTAB as u32, ZEROS],
        &[0; 4],
    ];
    words.concat().into_iter().flat_map(u32::to_le_bytes).collect()
}
