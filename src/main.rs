use std::process::ExitCode;

use warpgauge::cli::{Cli, Command};
use warpgauge::commands::{self, block_on};
use warpgauge::run;

fn main() -> ExitCode {
    let cli = Cli::from_process();
    let result = match cli.command {
        None => block_on(commands::serve::run(cli)),
        Some(Command::Watch(options)) => block_on(commands::watch::run(options)),
        Some(Command::Check(options)) => block_on(commands::check::run(options)),
        Some(Command::Pause { length, runtime }) => {
            block_on(commands::pause::pause(length, &runtime))
        }
        Some(Command::Resume(runtime)) => block_on(commands::pause::resume(&runtime)),
        Some(Command::Run(options)) => Ok(run::main(&options)),
        Some(Command::Profile(options)) => block_on(run::attach::run(options)),
        Some(Command::InstallAgent { folder }) => run::install_agent(&folder),
        Some(Command::List(source)) => commands::list::run(&source),
        Some(Command::CuptiChild) => warpgauge::cupti::child::main(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
