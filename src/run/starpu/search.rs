//! Looks for StarPU among the files that a command names, and those that they name. Runs nothing.

use std::collections::{BTreeSet, VecDeque};
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, ELFMAGIC};
use elf::endian::NativeEndian;

const MAX_FILES: usize = 256;
const MAX_WORDS: usize = 4096;
const MAX_SCRIPT_BYTES: u64 = 64 << 10;

pub fn is_in_command(command: &[OsString]) -> bool {
    let mut search = Search::default();
    for argument in command {
        search.add_file(argument.into());
        search.add_words(&argument.to_string_lossy(), Path::new("."));
    }
    while let Some(file) = search.unread.pop_front() {
        if search.read(&file) == Some(true) {
            return true;
        }
    }
    false
}

#[derive(Default)]
struct Search {
    unread: VecDeque<PathBuf>,
    files: BTreeSet<PathBuf>,
    words: BTreeSet<(String, PathBuf)>,
}

impl Search {
    /// Whether there is such a file.
    fn add_file(&mut self, path: PathBuf) -> bool {
        // Reading a pipe, a device or a file of /proc, which has no length, could take its content.
        let exists = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        if let Some(path) = exists.then(|| path.canonicalize().ok()).flatten()
            && self.files.len() < MAX_FILES
            && self.files.insert(path.clone())
        {
            self.unread.push_back(path);
        }
        exists
    }

    fn add_first(&mut self, name: &str, folders: impl IntoIterator<Item = PathBuf>) {
        _ = folders.into_iter().any(|folder| self.add_file(folder.join(name)));
    }

    /// Takes `$BUILD/bin/solver` for `bin/solver`, here and in the script's own `folder`.
    fn add_words(&mut self, text: &str, folder: &Path) {
        let ends_word = |c: char| c.is_whitespace() || "\"'`(){};|&<>=,".contains(c);
        for word in text.split(ends_word).filter(|word| !word.is_empty()) {
            if self.words.len() == MAX_WORDS || !self.words.insert((word.into(), folder.into())) {
                continue;
            }
            let tail = word.split_once('/').map(|(_, tail)| tail);
            for name in [word].into_iter().chain(tail) {
                self.add_file(name.into());
                self.add_file(folder.join(name));
            }
            if tail.is_none() {
                self.add_first(word, folders_in("PATH"));
            }
        }
    }

    /// Whether it is linked with StarPU.
    fn read(&mut self, path: &Path) -> Option<bool> {
        let (file, folder) = (File::open(path).ok()?, path.parent()?);
        let mut start = Vec::new();
        (&file).take(MAX_SCRIPT_BYTES).read_to_end(&mut start).ok()?;
        if start.starts_with(&ELFMAGIC) {
            return self.read_binary(file, folder);
        }
        if start.starts_with(b"#!") || path.extension().is_some_and(|it| it == "sh") {
            self.add_words(&String::from_utf8_lossy(&start), folder);
        }
        None
    }

    /// The system's own libraries are not followed: that would cost every command time.
    fn read_binary(&mut self, file: File, origin: &Path) -> Option<bool> {
        let mut binary = ElfStream::<NativeEndian, _>::open_stream(file).ok()?;
        let entries: Vec<_> = binary.dynamic().ok()??.iter().collect();
        let strings = *binary.section_header_by_name(".dynstr").ok()??;
        let strings = binary.section_data_as_strtab(&strings).ok()?;
        let texts = |tags: &'static [i64]| {
            let entries = entries.iter().filter(|entry| tags.contains(&entry.d_tag));
            entries.filter_map(|entry| strings.get(entry.clone().d_val() as usize).ok())
        };
        let origin = origin.to_string_lossy();
        let own = texts(&[DT_RPATH, DT_RUNPATH]).flat_map(|list| list.split(':'));
        let own = own.map(|it| it.replace("$ORIGIN", &origin).replace("${ORIGIN}", &origin).into());
        let local = ["/usr/local/lib", "/usr/local/lib64"].map(PathBuf::from);
        let folders: Vec<_> = own.chain(folders_in("LD_LIBRARY_PATH")).chain(local).collect();
        Some(texts(&[DT_NEEDED]).any(|library| {
            self.add_first(library, folders.iter().cloned());
            library.starts_with("libstarpu")
        }))
    }
}

fn folders_in(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).map(|list| env::split_paths(&list).collect()).unwrap_or_default()
}
