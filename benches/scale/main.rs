//! Times every interface as the node grows, on the stand-in NVML with real processes. It needs root.

mod client;
mod commands;
#[path = "../../tests/e2e/kubelet.rs"]
mod kubelet;
mod node;
mod serving;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use node::{Node, Size};
use warpgauge::text;

const BINARY: &str = env!("CARGO_BIN_EXE_warpgauge");

#[derive(Parser)]
struct Options {
    #[arg(default_values = ["small", "large", "tenfold", "wordy"])]
    sizes: Vec<Size>,
    /// Leave out the daemon or the other commands
    #[arg(long, value_parser = ["daemon", "commands"])]
    skip: Option<String>,
    /// For how many slow intervals of 10 s the daemon's CPU time is measured
    #[arg(long, default_value_t = 1)]
    rounds: u32,
    /// How many scrapes of each kind are timed
    #[arg(long, default_value_t = 200)]
    scrapes: u32,
    /// How many processes each pod has. With 1, every process has series of its own
    #[arg(long, default_value_t = 4)]
    pod_size: usize,
    #[arg(long, hide = true)]
    play_program: Option<u32>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// What was measured at one size: each figure's title and value.
#[derive(Default)]
struct Figures(Vec<(String, f64)>);

impl Figures {
    fn put(&mut self, name: &str, unit: &str, value: f64) {
        self.0
            .push((if unit.is_empty() { name.into() } else { format!("{name} ({unit})") }, value));
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// In milliseconds.
fn quantile(times: &mut [Duration], share: f64) -> f64 {
    times.sort();
    milliseconds(times[(times.len() as f64 * share).ceil() as usize - 1])
}

fn main() {
    testkit::AgentProcess::play_if_asked();
    let options = Options::parse();
    if let Some(kernels) = options.play_program {
        return commands::play_program(kernels);
    }
    let measure = |size: &Size| {
        let (node, mut figures) = (Node::new(*size, options.pod_size), Figures::default());
        if options.skip.as_deref() != Some("daemon") {
            serving::measure(&node, &options, &mut figures);
        }
        if options.skip.as_deref() != Some("commands") {
            commands::measure(&node, &mut figures);
        }
        figures.0
    };
    let columns: Vec<_> = options.sizes.iter().map(measure).collect();
    let position = |wanted| options.sizes.iter().position(|size| *size == wanted);
    let compared = position(Size::Large).zip(position(Size::Tenfold));

    let row = |(index, (title, _)): (usize, &(String, f64))| {
        let values: Vec<_> = columns.iter().map(|column| column[index].1).collect();
        let growth = compared.map(|(large, tenfold)| values[tenfold] / values[large]);
        let shown = |value: f64| format!("{value:.*}", if value < 100.0 { 2 } else { 0 });
        [title.clone()].into_iter().chain(values.into_iter().chain(growth).map(shown)).collect()
    };
    let sizes: Vec<_> = options.sizes.iter().filter_map(Size::to_possible_value).collect();
    let sizes = sizes.iter().map(|size| size.get_name());
    let header: Vec<_> = [""].into_iter().chain(sizes).chain(compared.map(|_| "growth")).collect();
    println!("{}", text::table(&header, columns[0].iter().enumerate().map(row)));
}
