//! `daphne report`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bench::report::Contents;
use bench::roofline::Roofline;
use clap::Args;
use engine::text;

use super::destinations::Destinations;
use super::options::Location;
use super::say;

#[derive(Args)]
pub(super) struct Report {
    /// The page to write
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    /// Measure the rooflines of this machine's devices again
    #[arg(long)]
    measure: bool,
    #[command(flatten)]
    location: Location,
}

impl Report {
    pub fn execute(self) -> Result<()> {
        Destinations::beside([], &self.location).claim_file("-o", &self.output)?;
        let database = self.location.open_existing()?;
        let mut contents = Contents::read(&database).with_context(|| self.location.unreadable())?;
        for platform in BTreeSet::from_iter(contents.platforms()) {
            let is_wanted = self.measure || !contents.rooflines.contains_key(&platform);
            let Some(target) = is_wanted.then(|| engine::target::target_of(&platform)).flatten() else { continue };
            say(format_args!("measuring the roofline of {}", text::platform(&platform)));
            let kept = Roofline::measure(target).and_then(|roofline| {
                let rates = serde_json::to_string(&roofline)?;
                contents.rooflines.insert(platform.clone(), roofline);
                Ok(self.location.create()?.store_roofline(&platform, &rates)?)
            });
            kept.unwrap_or_else(|error| say(format_args!("warning: the roofline is not stored: {error:#}")));
        }
        let page = contents.page();
        Ok(formats::write_atomically(&self.output, |out| out.write_all(page.as_bytes()))?)
    }
}
