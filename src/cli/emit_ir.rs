//! `daphne emit --format ir`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use engine::script::Stage;
use formats::write_atomically;

use super::destinations::Destinations;
use super::options::{Common, Program};

/// Without a stage, the first that the file has.
pub(super) fn emit(program: &Program, stage: Option<Stage>, output: &Path, common: &Common) -> Result<()> {
    let file = program.file.display();
    ensure!(!program.is_kernel(), "--format ir is for scripts, and {file} is a kernel");
    Destinations::new(program, common).claim("-o", output)?;
    let script = program.script(stage.map_or(Stage::OF_IR.into(), |stage| vec![stage]), common)?;
    let first = script.first_stage();
    let stage = stage.unwrap_or(first);
    let listing = script
        .listing(stage)
        .with_context(|| format!("{file} is DaphneIR after {first}, and cannot be taken back to {stage}"))?;
    Ok(write_atomically(output, |out| out.write_all(listing.as_bytes()))?)
}

pub(super) fn stage() -> impl TypedValueParser<Value = Stage> {
    let names = Stage::OF_IR.iter().filter_map(clap::ValueEnum::to_possible_value);
    PossibleValuesParser::new(names).try_map(|name| <Stage as clap::ValueEnum>::from_str(&name, false))
}
