//! The CUDA and PyTorch programs that the agent is tried on. Building them needs nvcc.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, thread};

use testkit::{Profiled, Ran};

use crate::binary;

const KERNELS: &str = include_str!("../programs/kernels.cu");

/// The working folder of every command here. The sources are built in, for packed tests.
pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = binary().with_file_name("gpu-programs");
    fs::create_dir_all(&folder).unwrap();
    for (name, source) in [
        ("kernels.cu", KERNELS),
        ("bare_tracer.c", include_str!("../programs/bare_tracer.c")),
        ("slow_cupti_tables.c", include_str!("../programs/slow_cupti_tables.c")),
        ("torch_cases.py", include_str!("../programs/torch_cases.py")),
    ] {
        fs::write(folder.join(name), source).unwrap();
    }
    let builds = [
        "-arch=native -lineinfo -o kernels kernels.cu",
        "-DBEFORE_MAIN -shared -Xcompiler=-fPIC -o early.so bare_tracer.c -lcupti",
        "-shared -Xcompiler=-fPIC -cudart=none -o slow_tables.so slow_cupti_tables.c",
    ];
    let nvcc =
        |line: &str| Ran::of(Command::new("nvcc").args(line.split(' ')).current_dir(&folder));
    together(builds, |line| nvcc(line).ok());
    folder
});

pub fn together<A: Send, T: Send, const N: usize>(
    cases: [A; N],
    run: impl Fn(A) -> T + Sync,
) -> [T; N] {
    let run = &run;
    thread::scope(|scope| {
        cases.map(|case| scope.spawn(move || run(case))).map(|it| it.join().unwrap())
    })
}

pub fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(&*FOLDER);
    command
}

/// Checks what PC sampling has found in the two kernels whose stalls are known.
pub fn assert_known_stalls(profiled: &Profiled) {
    // A warp that waits for the arithmetic pipe is throttled, or loses to another that waits.
    for (kernel, reasons, comment) in [
        ("chase", &["long_scoreboard"][..], "waits for memory"),
        ("grind", &["math_pipe_throttle", "not_selected"], "waits for arithmetic"),
    ] {
        let stalls = profiled.row("stalls", "kernel", kernel);
        let hottest = profiled.row("instructions", "kernel", kernel);
        let leading = &stalls["reasons"][0];
        println!("{kernel}: {leading} of {} at line {}", stalls["samples"], hottest["line"]);
        assert!(reasons.contains(&leading["reason"].as_str().unwrap()));
        assert!(hottest["file"].as_str().unwrap().ends_with("kernels.cu"));
        let line = KERNELS.lines().position(|line| line.contains(comment)).unwrap() + 1;
        assert_eq!(hottest["line"], line);
    }
}
