//! The daemon.

use std::process::ExitCode;

use crate::cli::Cli;
use crate::engine::Engine;
use crate::web;
use crate::{agents, control, dcgm, signals, systemd};

pub async fn run(mut cli: Cli) -> anyhow::Result<ExitCode> {
    cli.log.take_over(&cli.dcgm)?;
    cli.log.install();
    dcgm::flags::apply(&mut cli)?;
    let Cli { web, collect, .. } = cli;
    let stop = signals::stop_token()?;
    let guard = web.guard()?;
    // The port is open before the driver is touched, so that probes work when the driver does not.
    let listeners = web::bind(&web)?;
    let runtime_dir = collect.runtime_dir.clone();
    let engine = Engine::start(collect, web.max_connections);
    if engine.0.options.is_on(agents::SPEC.name) {
        agents::start(&engine.0);
    }
    match control::Server::bind(&runtime_dir).await {
        Ok(server) => {
            drop(tokio::spawn(stop.clone().run_until_cancelled_owned(server.serve(engine.clone()))))
        }
        Err(error) => {
            tracing::warn!("`warpgauge pause` will not work: {error:#}. See --runtime-dir.")
        }
    }

    let router = web::router(&engine, &web);
    let serving = web::serve(listeners, router, guard, web.max_connections.into(), stop.clone());
    let stopping = async {
        stop.cancelled().await;
        engine.stop().await
    };
    let ((), (), stopped) =
        tokio::join!(systemd::report(engine.clone(), stop.clone()), serving, stopping);
    Ok(super::finish(stopped, 0))
}
