//! DaphneIR as text: printed at any stage, read by MLIR and by daphne, edited and run.

mod commands;
mod fuzz;
mod mistakes;
mod round_trips;

use engine::Engine;
use engine::script::{Error, Options, Script, Settings, Stage};
use frontend::Source;

/// With a listing of every stage.
fn load(name: &str, text: &str, arguments: &[(String, String)]) -> Result<Script, Error> {
    let settings = Settings { explain: Stage::OF_IR.into(), ..Settings::default() };
    Script::with_settings(Source::new(name, text), arguments, &settings)
}

#[track_caller]
fn read(text: &str) -> Script {
    load("edited.mlir", text, &[]).unwrap_or_else(|error| panic!("{text}\n{error}"))
}

/// What it prints, then the message of its error, whose place depends on the file.
fn output(script: &Script) -> String {
    let (mut engine, mut printed) = (Engine::new(2, None, |_| {}), Vec::new());
    let error = script.run(&mut engine, Options::default(), &mut printed, &mut Vec::new()).err();
    String::from_utf8(printed).unwrap()
        + error.map(|it| it.to_string()).unwrap_or_default().lines().next().unwrap_or("")
}

/// A file without a module, whose first line is a prelude. In `operations`, `'d.abs'` stands for `"daphne.abs"`.
fn written(operations: &str) -> String {
    let prelude = "!S = !daphne.scalar !M = !daphne.matrix !F = !daphne.frame !L = !daphne.list \
        %one = \"daphne.constant\"() {value = 1} : () -> !S %two = \"daphne.constant\"() {value = 2} : () -> !S \
        %m = \"daphne.fill\"(%two, %two, %two) : (!S, !S, !S) -> !M";
    format!("{prelude}\n{}", operations.replace('\'', "\"").replace("\"d.", "\"daphne."))
}
