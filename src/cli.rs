//! The command line. Only this module prints, or chooses an exit code.

mod benchmark;
mod convert;
mod db;
mod destinations;
mod emit;
mod emit_ir;
mod options;
mod ranks;
mod report;
mod run;
mod targets;
mod tune;
mod upstream;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clap::{CommandFactory, Parser, Subcommand};
use engine::script;
use engine::tune::{ScriptFailure, WORKER_COMMAND};
use frontend::Diagnostics;

pub use engine::process::{THIS_PROGRAM, set_launcher};
pub use options::duration;

/// As a shell reports a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;
/// On every rank but 0, which says all there is to say.
static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// An auto-tuning array compiler. `daphne FILE ...` is short for `daphne run FILE ...`.
#[derive(Parser)]
#[command(name = "daphne", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a script or a kernel with the best known configurations
    Run(run::Run),
    /// Search for the fastest configuration of each kernel, and store it
    Tune(tune::Tune),
    /// Write the code of the best known configuration
    Emit(emit::Emit),
    /// Write a DML script of SystemDS as DaphneDSL
    Convert(convert::Convert),
    /// Time a suite of kernels, scripts and models, and compare it with a baseline or another daphne
    Bench(benchmark::Bench),
    /// Write a web page on the records and the benchmark history
    Report(report::Report),
    /// Look after the tuning database
    #[command(subcommand)]
    Db(db::Db),
    /// List the targets of this machine
    Devices(targets::Devices),
    /// Print the script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
}

/// `arguments` start with the program's name. Gives the exit code.
pub fn run(arguments: Vec<OsString>) -> u8 {
    let done = |result: anyhow::Result<()>| result.map(|()| 0);
    engine::survive_file_size_limit();
    // Kept from clap, which suggests even hidden commands.
    if matches!(&arguments[..], [_, only] if only == WORKER_COMMAND) {
        return done(engine::tune::serve()).unwrap_or_else(|error| fail(&error));
    }
    if matches!(&arguments[..], [_, only] if only == bench::WORKER_COMMAND) {
        return done(bench::serve()).unwrap_or_else(|error| fail(&error));
    }
    let arguments = with_command(arguments);
    let result = match Cli::parse_from(&arguments).command {
        Command::Run(command) => command.execute(&arguments[1..]),
        Command::Tune(command) => command.execute(&arguments[1..]),
        Command::Emit(command) => done(command.execute()),
        Command::Convert(command) => done(command.execute()),
        Command::Bench(command) => command.execute(),
        Command::Report(command) => done(command.execute()),
        Command::Db(command) => done(command.execute()),
        Command::Devices(command) => done(command.execute()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "daphne", &mut script);
            done(io::stdout().write_all(&script).map_err(Into::into))
        }
    };
    // Another language's exit knows nothing of this buffer.
    _ = io::stdout().flush();
    result.unwrap_or_else(|error| fail(&error))
}

/// Supplies `run` before a file or an option. A bare word is left for clap, which knows what it resembles.
fn with_command(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if let Some(first) = arguments.get(1) {
        let word = first.to_string_lossy();
        let is_clap_business = <Command as Subcommand>::has_subcommand(&word)
            || ["help", "-h", "--help", "-V", "--version"].contains(&&*word);
        if !is_clap_business && (word.starts_with('-') || word.contains(['.', '/']) || Path::new(first).is_file()) {
            arguments.insert(1, "run".into());
        }
    }
    arguments
}

fn fail(error: &anyhow::Error) -> u8 {
    if is_closed_pipe(error) {
        return 0;
    }
    let (has_own_prefix, code) = if let Some(error) = error.downcast_ref::<script::Error>() {
        (error.diagnostics().is_some(), error.exit_code())
    } else if let Some(failure) = error.downcast_ref::<ScriptFailure>() {
        (true, failure.exit_code)
    } else {
        (error.is::<Diagnostics>(), 1)
    };
    say(if has_own_prefix { error.to_string() } else { format!("error: {error:#}") });
    code
}

/// Whoever read our output has seen all they wanted.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes a line to standard error, which may be closed.
fn say(line: impl std::fmt::Display) {
    if !IS_QUIET.load(Relaxed) {
        _ = writeln!(io::stderr(), "{line}");
    }
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}
