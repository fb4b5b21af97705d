//! `warpgauge run`: the launcher with ordinary programs, and the real agent in a program whose
//! stand-in CUPTI replays buffers from an H100.

mod agent;
mod attach;
mod events;
mod launcher;
mod modes;
mod signals;
mod starpu;

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use nvml_standin::Scenario;
use testkit::{Process, Profiled, Ran, Rig};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

/// Holds `app`, and `app-alone`, which is not linked with CUPTI and cannot find it by itself.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("run");
    fs::create_dir_all(folder.join("cupti")).unwrap();
    // Each test may have a process of its own.
    let lock = fs::File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let (library, program) =
        ("-shared -fPIC -Wl,-soname,", "-Wl,--no-as-needed,-z,now libcuda.so.1");
    for (output, source, flags) in [
        ("libcuda.so.1", "cuda", format!("{library}libcuda.so.1")),
        ("cupti/libcupti.so.13", "cupti", format!("{library}libcupti.so.13")),
        ("app-alone", "app", format!("{program} -Wl,-rpath,$ORIGIN")),
        ("app", "app", format!("{program} cupti/libcupti.so.13 -Wl,-rpath,$ORIGIN:$ORIGIN/cupti")),
    ] {
        let source = Path::new(TESTS).join(format!("programs/standin_{source}.c"));
        let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        if modified(&folder.join(output)) < modified(&source) {
            let mut compiler = Command::new("cc");
            compiler.arg(source).args(flags.split(' ')).args(["-o", output]);
            Ran::of(compiler.current_dir(&folder)).ok();
        }
    }
    folder
});

/// A machine with two GPUs, of which programs see the second.
struct Machine(Rig);

impl Machine {
    fn new() -> Self {
        Self(crate::h100s(2))
    }

    /// `warpgauge run` in the machine's own folder, with the stand-in programs on its path.
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.command(&[&["run"], arguments].concat());
        let path = format!("{}:{}", PROGRAMS.display(), std::env::var("PATH").unwrap());
        command
            .current_dir(self.0.path(""))
            .env("PATH", path)
            .env("TMPDIR", self.0.path(""))
            .env("RECORDING", recording("13.0"))
            .env("GPU_UUID_DIGITS", Scenario::uuid(1)["GPU-".len()..].replace('-', ""));
        command
    }

    /// For arguments without spaces.
    fn line(&self, line: &str) -> Command {
        self.command(&line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    fn profile(&self, line: &str) -> Profiled {
        Profiled::of(&mut self.line(line)).ok()
    }

    /// Starts `command`, and returns when its program has printed a line.
    fn start(&self, command: &mut Command) -> Running {
        let report = self.0.path("report.json");
        command.env("WARPGAUGE_JSON", &report);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut launcher = Process::spawn(command);
        let stdout = BufReader::new(launcher.0.stdout.take().unwrap());
        let mut running = Running { launcher, stdout, report };
        running.line();
        running
    }
}

fn recording(version: &str) -> String {
    format!("{TESTS}/recordings/cupti-{version}.bin")
}

struct Running {
    launcher: Process,
    stdout: BufReader<std::process::ChildStdout>,
    report: PathBuf,
}

impl Running {
    fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    fn program(&self) -> procfs::process::Process {
        let children = self.launcher.proc().task_main_thread().unwrap().children().unwrap();
        procfs::process::Process::new(children[0] as i32).unwrap()
    }

    /// Closes the program's input and waits.
    fn finish(mut self) -> Profiled {
        drop(self.launcher.0.stdin.take());
        let code = self.launcher.wait().code();
        let mut stdout = String::new();
        self.stdout.read_to_string(&mut stdout).unwrap();
        Profiled::read(Ran { code, stdout, stderr: String::new() }, &self.report)
    }
}
