//! `daphne db export` and `daphne db import`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bench::exchange::{self, Shipment};
use clap::Args;
use engine::text;
use frontend::Source;
use serde_json::json;
use tuning_db::Merged;

use crate::cli::destinations::Destinations;
use crate::cli::options::Location;
use crate::cli::{print_json, say};

#[derive(Args)]
pub(in crate::cli) struct Export {
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    location: Location,
}

#[derive(Args)]
pub(in crate::cli) struct Import {
    /// Files that `daphne db export` wrote
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also compile the winners for this machine's devices, for those who can only read the database
    #[arg(long)]
    compile: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

impl Export {
    pub fn execute(self) -> Result<()> {
        let database = self.location.open_existing()?;
        let text = exchange::export(&database).with_context(|| self.location.unreadable())?;
        let Some(path) = &self.output else { return Ok(io::stdout().write_all(text.as_bytes())?) };
        // An empty export must not replace a committed one because of a mistyped path.
        ensure!(
            !database.records()?.is_empty(),
            "{} has no records, so {} is left as it is",
            self.location.require()?.display(),
            path.display()
        );
        Destinations::beside([], &self.location).claim("-o", path)?;
        Ok(formats::write_atomically(path, |out| out.write_all(text.as_bytes()))?)
    }
}

impl Import {
    pub fn execute(self) -> Result<()> {
        let mut shipment = Shipment::default();
        for file in &self.files {
            shipment.add(&Source::read(file)?)?;
        }
        shipment.refusals.iter().for_each(|refusal| say(format_args!("warning: {refusal}")));
        let mut database = self.location.create()?;
        let merged = shipment.merge_into(&mut database).with_context(|| self.location.unwritable())?;
        let compiled = if self.compile { shipment.compile_into(&mut database)? } else { 0 };
        let count = |outcome| merged.iter().filter(|own| **own == outcome).count();
        let ([added, replaced, kept], invalid) =
            ([Merged::Added, Merged::Replaced, Merged::Kept].map(count), shipment.refusals.len());
        if self.json {
            print_json(
                &json!({ "added": added, "replaced": replaced, "kept": kept, "invalid": invalid, "compiled": compiled }),
            )?;
        } else {
            let compiled = if self.compile { format!(", {compiled} compiled") } else { String::new() };
            writeln!(io::stdout(), "{added} added, {replaced} replaced, {kept} kept as they were{compiled}")?;
        }
        ensure!(invalid == 0, "left out {}; all others were merged", text::count(invalid, "invalid record"));
        Ok(())
    }
}
