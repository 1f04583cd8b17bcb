use std::process::ExitCode;

fn main() -> ExitCode {
    daphne::cli::run(std::env::args_os().collect()).into()
}
