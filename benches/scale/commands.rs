//! `check`, `watch` and `run`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use testkit::{Process, Ran};
use warpgauge_wire::{Device, KernelId, Message, Protocol, Settings, Totals, Work, encode};

use crate::node::Node;
use crate::{Figures, milliseconds, quantile};

pub fn measure(node: &Node, figures: &mut Figures) {
    let own = std::env::current_exe().unwrap();
    let [_, agents, kernels] = node.size.counts();
    // 20, 2,000 and then 20,000.
    let names = format!("--play-program={}", kernels * agents.div_ceil(64));
    for (name, times, arguments) in [
        ("check", 3, &["check"][..]),
        ("run of a program that does nothing", 9, &["run", "--", "true"]),
        ("run with a report on its kernels", 3, &["run", "--", own.to_str().unwrap(), &names]),
    ] {
        let (mut wall, mut cpu) = (Vec::new(), Vec::new());
        for _ in 0..times {
            let before = (Instant::now(), cpu_of_children());
            Ran::of(node.command(arguments).env("TMPDIR", node.rig.path(""))).ok();
            wall.push(before.0.elapsed());
            cpu.push(cpu_of_children() - before.1);
        }
        figures.put(name, "ms", quantile(&mut wall, 0.5));
        figures.put(&format!("{name}: CPU"), "ms", quantile(&mut cpu, 0.5));
    }
    watch(node, figures);
}

fn cpu_of_children() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}

/// Into a pipe, which gets every line.
fn watch(node: &Node, figures: &mut Figures) {
    const FRAMES: u32 = 5;
    let started = Instant::now();
    let mut command = node.command(&["watch", "--interval=200ms"]);
    let mut watch = Process::spawn(command.stdout(Stdio::piped()));
    let lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    let mut frames = lines.filter(|line| line.as_ref().unwrap().is_empty());
    frames.next().unwrap().unwrap();
    figures.put("watch: first frame", "ms", milliseconds(started.elapsed()));
    let before = watch.cpu_time();
    frames.nth(FRAMES as usize - 1).unwrap().unwrap();
    figures.put("watch: CPU for a frame", "ms", milliseconds((watch.cpu_time() - before) / FRAMES));
}

/// Tells `run` what the agent would, of a program with this many kernels.
pub fn play_program(kernels: u32) {
    let mut bytes = Protocol::REPORT.greeting();
    let mut say = |message| encode(&message, &mut bytes).unwrap();
    let device = Device(0);
    say(Message::Gpu { device, uuid: nvml_standin::Scenario::uuid(0), model: "H100".to_owned() });
    for number in 1..=kernels {
        let (kernel, length) = (KernelId(number), Duration::from_micros(number.into()));
        let mangled =
            format!("_ZN2at6native18elementwise_kernelILi{number}EN3c108BFloat16EEEviT0_");
        say(Message::KernelName { kernel, mangled });
        let totals = Totals { count: 100, length, ..Totals::default() };
        say(Message::Work { device, work: Work::Kernel(kernel), totals });
    }
    say(Message::Finished);
    let settings = Settings::from_variables(|name| std::env::var_os(name));
    UnixStream::connect(settings.launcher.unwrap()).unwrap().write_all(&bytes).unwrap();
}
