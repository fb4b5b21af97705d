//! What passes through the launcher, and what it refuses.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use elf::ElfStream;
use elf::endian::NativeEndian;
use testkit::{Profiled, Ran};

use super::Machine;
use crate::BINARY;

#[test]
fn arguments_input_output_and_status_pass_through() {
    let machine = Machine::new();
    machine.0.write("input", b"in\xff\n");
    let script = r#"printf '[%s]' "$@"; cat; echo complaint >&2; exit 42"#;
    let mut command = machine.command(&["sh", "-c", script, "sh", "", "a b", "--json", "--", "-s"]);
    command.arg(OsStr::from_bytes(b"\xfe")).stdin(fs::File::open(machine.0.path("input")).unwrap());
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(42));
    assert_eq!(output.stdout, b"[][a b][--json][--][-s][\xfe]in\xff\n");
    assert!(output.stderr.starts_with(b"complaint\n\nwarpgauge: sh exited with status 42\n"));
}

#[test]
fn the_environment_only_gains_the_agents_variables() {
    let machine = Machine::new();
    let mut command = machine.line("env");
    command.env("LD_PRELOAD", "libm.so.6").env("WARPGAUGE_AGENT_SAMPLING_RATE", "1");
    let set = command.get_envs().map(|(name, _)| name.to_owned());
    let given: BTreeSet<_> = set.chain(std::env::vars_os().map(|(name, _)| name)).collect();
    let printed = Ran::of(command.arg("-0")).ok();
    assert!(printed.split('\0').any(|variable| variable == "LD_PRELOAD=libm.so.6"));
    let seen = printed.split_terminator('\0').map(|it| it.split('=').next().unwrap().into());
    let changed: Vec<_> = given.symmetric_difference(&seen.collect()).cloned().collect();
    let ours = ["LAUNCHER", "MODE", "SAMPLING_RATE", "SOCKET"]
        .map(|name| format!("WARPGAUGE_AGENT_{name}"));
    assert_eq!(changed, ["CUDA_INJECTION64_PATH", &ours[0], &ours[1], &ours[2], &ours[3]]);
}

#[test]
fn another_tools_injection_is_kept() {
    let machine = Machine::new();
    let mut command = machine.line("printenv CUDA_INJECTION64_PATH");
    let profiled = Profiled::of(command.env("CUDA_INJECTION64_PATH", "/opt/tool.so")).ok();
    assert_eq!((&*profiled.ran.stdout, profiled.notes()), ("/opt/tool.so\n", vec!["other_tool"]));
}

#[test]
fn a_reader_sees_the_end_when_the_program_closes_its_output() {
    let machine = Machine::new();
    let mut running = machine.start(&mut machine.command(&["sh", "-c", "echo; exec >&-; read x"]));
    assert_eq!(running.stdout.read(&mut [0]).unwrap(), 0);
    assert_eq!(running.finish().ran.code, Some(1));
}

#[test]
fn a_program_without_cuda_gets_its_resource_table() {
    // The shell waits for dd, which touches a buffer of 200 MiB.
    let script = "dd if=/dev/zero of=/dev/null bs=200M count=1; sleep 0.3; exit 0";
    let profiled = Profiled::of(&mut Machine::new().command(&["sh", "-c", script])).ok();
    let figure = |name: &str| profiled.json["program"][name].as_f64().unwrap();
    assert!(figure("wall_seconds") > 0.3 && figure("page_faults") > 100.0);
    assert!(figure("cpu_seconds") > 0.0 && figure("cpu_seconds") < figure("wall_seconds"));
    assert!((200.0..220.0).contains(&(figure("resident_change_bytes") / 1048576.0)));
    assert_eq!((profiled.rows("processes").len(), profiled.notes()), (0, vec!["no_gpu_work"]));
    let headings = "PID CPU WALL USER SYSTEM FAULTS RSS CHANGE PROCESS";
    let has_headings = |line: &str| line.split_whitespace().eq(headings.split(' '));
    assert!(profiled.ran.stderr.lines().any(has_headings), "{}", profiled.ran.stderr);
}

#[test]
fn names_cannot_steer_the_terminal() {
    let machine = Machine::new();
    symlink(super::PROGRAMS.join("app"), machine.0.path("a\x1b[2J\npp")).unwrap();
    let profiled = machine.profile("./a\x1b[2J\npp init work");
    assert_eq!(profiled.rows("processes")[0]["name"], "a\x1b[2J\npp");
    assert_eq!(profiled.ran.stderr.matches("a\u{fffd}[2J\u{fffd}pp").count(), 3);
    assert!(!profiled.ran.stderr.contains('\x1b'));
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let machine = Machine::new();
    machine.0.write("old.json", "kept");
    let many = "--event e ".repeat(65) + "touch ran";
    for (line, status, cause) in [
        ("-s 6 touch ran", 2, "from 0 (densest) to 5"),
        ("-s fast touch ran", 2, "from 0 (densest) to 5"),
        ("-d cuda:0 touch ran", 2, "by its index, or by its UUID"),
        ("-d 2 touch ran", 125, "names no GPU; this machine has 0 (GPU-"),
        ("-d GPU- touch ran", 125, "names several GPUs"),
        ("-d 0 --nvml.library nowhere.so touch ran", 125, "-d needs NVML"),
        ("--event a\nb touch ran", 2, "one line"),
        (&many, 125, "at most 64 events"),
        ("-s 1 --event cuda:::a touch ran", 125, "performance monitor"),
        ("--json new.json --trace no/t.json touch ran", 125, "cannot write no/t.json"),
        ("--json old.json --trace ./old.json touch ran", 125, "the same file"),
        ("--json old.json --trace new.json nonesuch", 127, "cannot run 'nonesuch'"),
        ("./old.json", 126, "Permission denied"),
        ("--", 2, "<CMD>"),
    ] {
        let ran = Ran::of(&mut machine.line(line));
        assert!(ran.code == Some(status) && ran.stderr.contains(cause), "{line}: {ran:?}");
    }
    assert!(!machine.0.path("ran").exists() && !machine.0.path("new.json").exists());
    assert_eq!(fs::read(machine.0.path("old.json")).unwrap(), b"kept");
}

#[test]
fn a_report_replaces_its_file_but_follows_the_programs_output() {
    let machine = Machine::new();
    machine.0.write("old.json", "x".repeat(10_000));
    Profiled::read(Ran::of(&mut machine.line("--json old.json true")), &machine.0.path("old.json"));
    let log = fs::File::create(machine.0.path("log")).unwrap();
    Ran::of(machine.line("--json /dev/stdout echo first").stdout(log)).ok();
    assert!(fs::read_to_string(machine.0.path("log")).unwrap().starts_with("first\n{"));

    let ran = Ran::of(&mut machine.line("--json /dev/full true"));
    assert!(ran.code == Some(125) && ran.stderr.contains("No space left"), "{ran:?}");
    assert_eq!(Ran::of(&mut machine.line("--json /dev/full false")).code, Some(1));
}

#[test]
fn the_embedded_agent_is_not_mapped_into_the_daemon() {
    let mut binary =
        ElfStream::<NativeEndian, _>::open_stream(fs::File::open(BINARY).unwrap()).unwrap();
    let agent = *binary.section_header_by_name(".warpgauge.agent").unwrap().unwrap();
    let mapped_until = binary.segments().iter().map(|it| it.p_offset + it.p_filesz).max();
    assert!(agent.sh_size > 0 && Some(agent.sh_offset) >= mapped_until);
}

#[test]
fn the_agent_is_kept_only_in_a_private_folder() {
    let machine = Machine::new();
    let agent = machine.profile("printenv CUDA_INJECTION64_PATH").ran.stdout;
    let agent = std::path::Path::new(agent.trim_end());
    let folder = agent.parent().unwrap();
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1, "the socket is removed");

    fs::write(agent, "damaged").unwrap();
    machine.profile("app init work").assert_mixed();
    fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    let ran = Ran::of(&mut machine.line("true"));
    assert!(ran.code == Some(125) && ran.stderr.contains("TMPDIR"), "{ran:?}");
}
