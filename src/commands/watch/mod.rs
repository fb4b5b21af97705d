//! `warpgauge watch`: the GPUs, live.

mod layout;
mod screen;

use std::process::ExitCode;

use futures_util::StreamExt;
use screen::Screen;
use signal_hook_tokio::Signals;
use tokio::time::{MissedTickBehavior, interval};

use crate::cli::CollectOptions;
use crate::engine::Engine;
use crate::signals;

#[derive(clap::Args)]
#[group(id = "watch")]
pub struct Options {
    /// One line, rewritten in place, with each GPU's free and total memory
    #[arg(long)]
    line: bool,
    #[command(flatten)]
    collect: CollectOptions,
}

pub async fn run(Options { line, mut collect }: Options) -> anyhow::Result<ExitCode> {
    let stop = signals::stop_token()?;
    // Someone is looking, so every figure follows the cycle that they asked for.
    collect.slow_interval = collect.interval;
    let engine = Engine::start(collect, 0);
    let shown = stop.run_until_cancelled(show(&engine, line)).await;
    let status = super::finish(engine.stop().await, 0);
    shown.transpose()?;
    Ok(status)
}

async fn show(engine: &Engine, one_line: bool) -> anyhow::Result<()> {
    let mut resizes = Signals::new([signal_hook::consts::SIGWINCH])?;
    super::first_pass(engine).await;
    let screen = Screen::open(one_line)?;
    let mut cycle = interval(engine.0.options.interval);
    cycle.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        tokio::select! {
            _ = cycle.tick() => {}
            _ = resizes.next(), if screen.size().is_some() => {}
        }
        let summary = engine.store().snapshot().summary();
        let size = screen.size();
        let lines = if one_line {
            vec![layout::line(&summary, size)]
        } else {
            layout::table(&summary, size)
        };
        if !screen.draw(&lines)? {
            return Ok(());
        }
    }
}
