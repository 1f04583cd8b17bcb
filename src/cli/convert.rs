//! `daphne convert`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use engine::script::{self, Settings};
use frontend::Source;

use super::destinations::Destinations;
use super::options::{DmlPath, Location, pair};

#[derive(Args)]
pub(super) struct Convert {
    /// A DML script
    file: PathBuf,
    /// Arguments that name files with a .mtd file, or functions for `eval`; the result still takes its own
    #[arg(value_name = "NAME=VALUE", value_parser = pair)]
    pairs: Vec<(String, String)>,
    /// Where to write the DaphneDSL [default: standard output]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    dml: DmlPath,
}

impl Convert {
    pub fn execute(self) -> Result<()> {
        ensure!(frontend::dml::is_dml(&self.file), "`convert` takes a DML script, whose name ends in .dml");
        let settings = Settings { dml_path: self.dml.checked()?, ..Settings::default() };
        let (text, sources) = script::convert(&Source::read(&self.file)?, &self.pairs, &settings)?;
        let Some(path) = &self.output else { return Ok(io::stdout().write_all(text.as_bytes())?) };
        let read = sources.all().iter().map(|source| (Path::new(source.name()), "a DML file that it reads"));
        Destinations::beside(read, &Location::default()).claim_file(&format!("-o {}", path.display()), path)?;
        Ok(formats::write_atomically(path, |out| out.write_all(text.as_bytes()))?)
    }
}
