//! `daphne db prune`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bench::exchange;
use clap::Args;
use engine::text;
use serde_json::json;
use tuning_db::{Database, Pruned, Pruning, Record};

use super::view::select;
use crate::cli::options::{Location, duration};
use crate::cli::print_json;

#[derive(Args)]
pub(in crate::cli) struct Prune {
    /// Drop these records: IDs, names or keys, as for `db show`
    #[arg(value_name = "RECORD")]
    records: Vec<String>,
    /// Drop the records and the benchmark runs from before this time ago, such as 90d
    #[arg(long, value_name = "TIME", value_parser = duration)]
    older_than: Option<Duration>,
    /// Drop the records for devices that this machine does not have
    #[arg(long)]
    other_devices: bool,
    /// Drop the records that this version cannot use
    #[arg(long)]
    unusable: bool,
    /// Drop all trials; the winners stay
    #[arg(long)]
    trials: bool,
    /// Drop a baseline of `daphne bench`
    #[arg(long = "baseline", value_name = "NAME")]
    baselines: Vec<String>,
    /// Only say what would be dropped
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

impl Prune {
    pub fn execute(self) -> Result<()> {
        let mut database = self.location.open_existing()?;
        let what = self.choose(&database)?;
        let pruned = database.prune(&what, codegen::VERSION);
        let Pruned { records, trials, objects, runs, snapshots } =
            pruned.with_context(|| self.location.unwritable())?;
        if self.json {
            let counts = json!({ "records": records, "trials": trials, "objects": objects, "runs": runs, "snapshots": snapshots });
            return print_json(&counts);
        }
        let counts = [
            (records, "record"),
            (trials, "trial"),
            (objects, "compiled object"),
            (runs, "benchmark run"),
            (snapshots, "baseline snapshot"),
        ];
        let verb = if self.dry_run { "would drop" } else { "dropped" };
        Ok(writeln!(io::stdout(), "{verb} {}", counts.map(|(number, noun)| text::count(number, noun)).join(", "))?)
    }

    fn choose(&self, database: &Database) -> Result<Pruning> {
        let (all, mut records) = (database.records().with_context(|| self.location.unreadable())?, Vec::new());
        for wanted in &self.records {
            records.extend(select(all.clone(), wanted, &self.location)?.iter().map(|record| record.id));
        }
        let is_old =
            |record: &Record| self.older_than.is_some_and(|age| record.stored_at.elapsed().is_ok_and(|own| own >= age));
        for record in &all {
            let is_foreign = self.other_devices && engine::target::target_of(&record.key.platform()).is_none();
            let is_unusable = self.unusable
                && exchange::validate(&record.key, &database.definition(record)?, &record.winner.config).is_err();
            records.extend((is_old(record) || is_foreign || is_unusable).then_some(record.id));
        }
        let known = database.baselines()?;
        for name in &self.baselines {
            ensure!(
                known.iter().any(|baseline| baseline.name == *name),
                "there is no baseline `{name}`; see `daphne db list`"
            );
        }
        let baselines = self.baselines.clone();
        Ok(Pruning {
            records,
            runs_older_than: self.older_than,
            trials: self.trials,
            baselines,
            is_dry_run: self.dry_run,
        })
    }
}
