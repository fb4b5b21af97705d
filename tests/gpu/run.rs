//! `warpgauge run` on real CUDA programs. These need nvcc, and some need PyTorch or ncu.

use std::fs;
use std::process::Command;

use testkit::{Profiled, Ran, assert_near};

use crate::binary;
use crate::programs::{FOLDER, assert_known_stalls, command, together};

/// Names a libpapi that was built with the `cuda` component.
const PAPI_WITH_CUDA: &str = "WARPGAUGE_TEST_PAPI_CUDA";

fn run(line: &str) -> Command {
    let mut command = Command::new(binary());
    command.arg("run").args(line.split(' ')).current_dir(&*FOLDER);
    command
}

fn profile(line: &str) -> Profiled {
    Profiled::of(&mut run(line)).ok()
}

pub fn spin() {
    let profiled = profile("./kernels spin 500");
    let mean = profiled.row("kernels", "name", "spin")["mean_seconds"].as_f64().unwrap();
    println!("{} launches of {mean} s", profiled.launches(""));
    assert_eq!(profiled.launches(""), 500);
    assert_near("the mean length", mean, 1e-3, 2e-5);
    // All are launched at once, so on average one waits for half of the others.
    let delay = profiled.row("kernels", "name", "spin")["mean_delay_seconds"].as_f64();
    assert_near("the mean delay", delay.unwrap(), 0.25, 0.01);
}

pub fn mixed() {
    let profiled = profile("./kernels mixed");
    profiled.assert_mixed();
    assert_eq!(profiled.ran.stdout, "32\n");
    let gpus = Ran::of(&mut command("nvidia-smi -L")).ok();
    assert!(gpus.contains(profiled.rows("gpus")[0]["gpu"].as_str().unwrap()));
}

pub fn stalls() {
    for line in ["-d 0 -s 2 ./kernels stalls 100", "-s 0 ./kernels stalls-then-reset 100"] {
        let profiled = profile(line);
        assert_eq!((profiled.launches(""), profiled.notes()), (200, vec!["sampled"]));
        assert_known_stalls(&profiled);
    }
}

/// Whether the test needs a PAPI that has not been named.
pub fn lacks_papi(test: &str) -> bool {
    test == "run_counts_instructions_as_ncu_does" && std::env::var_os(PAPI_WITH_CUDA).is_none()
}

pub fn instructions() {
    let papi = std::env::var_os(PAPI_WITH_CUDA).expect(PAPI_WITH_CUDA);
    let ncu = "ncu --clock-control none --csv --metrics sm__inst_executed.sum ./kernels stalls 2";
    let rows = Ran::of(&mut command(ncu)).ok();
    let rows = rows.lines().filter(|row| row.contains("sm__inst_executed.sum"));
    let value =
        |row: &str| row.rsplit('"').nth(1).unwrap().replace(',', "").parse::<f64>().unwrap();
    let expected: f64 = rows.map(value).sum();
    let events = "--event cuda:::event:elapsed_cycles_sm:device=0 \
                  --event cuda:::sm__inst_executed:stat=sum:device=0";
    for case in ["stalls", "stalls-then-reset"] {
        let mut command = run(&format!("{events} ./kernels {case} 2"));
        let profiled = Profiled::of(command.env("WARPGAUGE_PAPI_LIBRARY", &papi)).ok();
        let counted = profiled.row("events", "event", "sm__inst_executed")["value"].as_f64();
        println!("PAPI counted {counted:?} instructions, and ncu {expected}");
        assert_near(
            "instructions",
            counted.expect(&profiled.ran.stderr),
            expected,
            expected / 100.0,
        );
        assert_eq!((profiled.launches(""), profiled.notes()), (4, vec!["counted"]));
        let old = profiled.row("events", "event", "elapsed_cycles_sm");
        assert!(old["value"].is_f64() || old["error"].to_string().contains("sm__cycles_elapsed"));
    }
}

pub fn earlier_tracer() {
    let profiled = profile("env LD_PRELOAD=./early.so ./kernels mixed");
    assert_eq!(profiled.notes(), ["cupti_taken"]);
    assert!(profiled.ran.stderr.contains("bare tracer: 26 records"), "{}", profiled.ran.stderr);
}

pub fn killed() {
    let profiled = Profiled::of(&mut run("timeout --foreground -s KILL 3 ./kernels spin 60000"));
    println!("{} launches of 1 ms were reported of the first 3 s", profiled.launches("spin"));
    assert!((1..3000).contains(&profiled.launches("spin")));
    assert_eq!(profiled.notes(), ["cut_short"]);
}

/// CUPTI's own stamps for the launch delay hang a program at about its 150,000th launch.
pub fn many_launches() {
    let input = FOLDER.join("turns");
    fs::write(&input, "\n\n\n").unwrap();
    let mut command = run("timeout -s KILL 60 ./kernels launches 200000");
    let profiled = Profiled::of(command.stdin(fs::File::open(input).unwrap())).ok();
    assert_eq!(profiled.launches("tick"), 600_000, "{}", profiled.ran.stderr);
    assert_eq!(profiled.json["losses"], serde_json::json!({}));
}

pub fn pytorch() {
    let lines = [
        "env -u CUDA_INJECTION64_PATH python3 torch_cases.py results",
        "python3 torch_cases.py results",
        "-s 2 python3 torch_cases.py results",
        "python3 torch_cases.py children",
        "python3 -m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 \
         torch_cases.py rank",
    ];
    let [plain, traced, sampled, children, ranks] = together(lines, profile);
    assert_eq!((plain.ran.stdout.lines().count(), plain.launches("")), (4, 0));
    assert_eq!([&traced.ran.stdout, &sampled.ran.stdout], [&plain.ran.stdout; 2]);
    assert_eq!(traced.row("kernels", "name", "cos_kernel")["launches_in_graphs"], 50);
    assert_eq!(traced.launches("erf_kernel"), 4);
    assert!(!sampled.rows("stalls").is_empty(), "{}", sampled.ran.stderr);
    for (profiled, sines, processes) in [(traced, 0, 1), (children, 100, 2), (ranks, 30, 2)] {
        assert!(profiled.notes().is_empty(), "{}", profiled.ran.stderr);
        assert_eq!(profiled.launches("sin_kernel"), sines);
        assert_eq!(profiled.rows("processes").len(), processes);
    }
}

pub fn pytorch_profiler() {
    let lines = [
        "python3 torch_cases.py profiler",
        "-s 3 python3 torch_cases.py profiler",
        "python3 torch_cases.py profiler_first",
    ];
    let expected = [("300\n200\n", 100), ("300\n200\n", 100), ("300\n", 0)];
    for (profiled, (theirs, ours)) in together(lines, profile).iter().zip(expected) {
        assert_eq!((&*profiled.ran.stdout, profiled.launches("sin_kernel")), (theirs, ours));
        assert_eq!(profiled.notes().last(), Some(&"handed_over"), "{}", profiled.ran.stderr);
        assert!(!profiled.notes().contains(&"conflict"), "{}", profiled.ran.stderr);
    }
}
