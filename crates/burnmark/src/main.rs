//! The `burnmark` command.

use burnmark::{compare, devices, fetch, gate, report, run, twins};
use burnmark_core::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::process::ExitCode;

/// Runs Burnmark's suites, compares runs and writes reports.
#[derive(Parser)]
#[command(version, arg_required_else_help = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the completion script for a shell
    #[arg(long, value_name = "SHELL", exclusive = true)]
    completions: Option<clap_complete::Shell>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a suite, print its tables and write report.html
    Run(run::Options),
    /// Say whether B is faster than A, and how sure that is
    Compare(compare::Options),
    /// Run two builds until each cell is proved within a limit or beyond it
    Gate(gate::Options),
    /// Turn records into tables or a page
    Report(report::Options),
    /// Download data sets from their publishers, check them, and put them where suites look
    Fetch(fetch::Options),
    /// List this machine's devices with their measured limits, and why any backend is missing
    Devices,
    /// Install the Python libraries that the twins need
    InstallTwins,
}

fn main() -> ExitCode {
    let in_any_case = |command: clap::Command| {
        command.mut_args(|flag| {
            let takes_value = flag.get_action().takes_values();
            flag.ignore_case(takes_value)
        })
    };
    let matches = in_any_case(Arguments::command())
        .mut_subcommands(in_any_case)
        .get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let code = execute(arguments).unwrap_or_else(|error| {
        burnmark::tell(&format!("error: {error}"));
        error.kind.exit_code()
    });
    ExitCode::from(code)
}

fn execute(arguments: Arguments) -> Result<u8> {
    if let Some(shell) = arguments.completions {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Arguments::command(), "burnmark", &mut script);
        burnmark::print(&String::from_utf8_lossy(&script))?;
    }
    match arguments.command {
        Some(Command::Run(options)) => return run::main(&options),
        Some(Command::Compare(options)) => return compare::main(&options),
        Some(Command::Gate(options)) => return gate::main(&options),
        Some(Command::Report(options)) => report::main(&options)?,
        Some(Command::Fetch(options)) => fetch::main(&options)?,
        Some(Command::Devices) => devices::main()?,
        Some(Command::InstallTwins) => {
            let python = twins::install()?;
            burnmark::tell(&format!("the twins will run on {}", python.display()));
        }
        None => {}
    }
    Ok(0)
}
