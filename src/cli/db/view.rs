//! `daphne db list` and `daphne db show`.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use bench::exchange;
use clap::Args;
use engine::{strategy, target, text};
use serde_json::{Value, json};
use tuning_db::{BaselineSummary, Database, Key, Outcome, Platform, Record, Trial};

use crate::cli::options::Location;
use crate::cli::print_json;

/// How many trials are shown without `--json`.
const BEST_TRIALS: usize = 5;

#[derive(Args)]
pub(in crate::cli) struct View {
    #[command(flatten)]
    location: Location,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl View {
    pub fn list(&self) -> Result<()> {
        let (database, unreadable) = (self.location.open()?, || self.location.unreadable());
        let records = database.as_ref().map_or(Ok(Vec::new()), Database::records).with_context(unreadable)?;
        let baselines = database.as_ref().map_or(Ok(Vec::new()), Database::baselines).with_context(unreadable)?;
        if self.json {
            let baseline = |BaselineSummary { name, platform: Platform { device, threads }, benchmarks }| json!({ "name": name, "device": device, "threads": threads, "benchmarks": benchmarks });
            let (records, baselines) =
                (Vec::from_iter(records.iter().map(summary)), baselines.into_iter().map(baseline));
            return print_json(&json!({ "records": records, "baselines": Vec::from_iter(baselines) }));
        }
        match records.is_empty() {
            true => writeln!(io::stdout(), "no records in {}", self.location.require()?.display())?,
            false => list(&records)?,
        }
        for BaselineSummary { name, platform, benchmarks } in baselines {
            let benchmarks = text::count(benchmarks as usize, "benchmark");
            writeln!(io::stdout(), "baseline {name}: {benchmarks} on {}", text::platform(&platform))?;
        }
        Ok(())
    }

    pub fn show(&self, wanted: &str, as_strategy: bool) -> Result<()> {
        let (database, unreadable) = (self.location.open()?, || self.location.unreadable());
        let records = database.as_ref().map_or(Ok(Vec::new()), Database::records).with_context(unreadable)?;
        let records = select(records, wanted, &self.location)?;
        let details = database.iter().flat_map(|database| records.iter().map(|one| Details::read(database, one)));
        let details: Vec<_> = details.collect::<Result<_, _>>().with_context(unreadable)?;
        if as_strategy {
            let [Details { record, strategy, .. }] = &details[..] else {
                bail!("`{wanted}` names {} records; give the ID of one", details.len());
            };
            let strategy =
                strategy.as_ref().with_context(|| format!("this version of daphne cannot use record {}", record.id))?;
            Ok(write!(
                io::stdout(),
                "// {}: {}\n{strategy}",
                record.name.escape_debug(),
                record.description.escape_debug()
            )?)
        } else if self.json {
            print_json(&json!({ "records": Vec::from_iter(details.iter().map(Details::json)) }))
        } else {
            Ok(write!(io::stdout(), "{}", Vec::from_iter(details.iter().map(Details::text)).join("\n"))?)
        }
    }
}

/// An ID wins over a key that happens to start with the same digits.
pub(super) fn select(mut records: Vec<Record>, wanted: &str, location: &Location) -> Result<Vec<Record>> {
    match records.iter().position(|record| record.id.to_string() == wanted) {
        Some(position) => records = vec![records.swap_remove(position)],
        None => records.retain(|one| one.name == wanted || (wanted.len() >= 6 && one.key.kernel.starts_with(wanted))),
    }
    ensure!(!records.is_empty(), "no record `{wanted}` in {}; see `daphne db list`", location.require()?.display());
    Ok(records)
}

fn list(records: &[Record]) -> Result<()> {
    let device = machine::identity();
    let row = |record: &Record| {
        let Record { winner, key, .. } = record;
        let (hardware, steering) = target::hardware(&key.device);
        let place = match hardware.split_once(": ") {
            Some((api, _)) if key.threads == 0 => api,
            _ if hardware == device => "this cpu",
            _ => "other",
        };
        [
            record.id.to_string(),
            record.name.clone(),
            record.description.clone(),
            format!("{place}{steering}"),
            threads(key),
            record.trials.to_string(),
            text::seconds(winner.best_s),
            text::gain(winner.default_s, winner.best_s),
        ]
    };
    let header = ["ID", "KERNEL", "SHAPES", "DEVICE", "THREADS", "TRIALS", "BEST", "GAIN"];
    Ok(write!(io::stdout(), "{}", text::table(header, records.iter().map(row)))?)
}

fn summary(record: &Record) -> Value {
    json!({
        "id": record.id,
        "name": record.name,
        "description": record.description,
        "key": record.key.kernel,
        "sizes": record.key.sizes,
        "device": record.key.device,
        "threads": record.key.threads,
        "trials": record.trials,
        "default_s": record.winner.default_s,
        "best_s": record.winner.best_s,
        "technique": record.search.technique,
        "seed": record.search.seed,
        "stored_at": text::time(record.stored_at),
        "config": embed(&record.winner.config),
        "pins": embed(&record.winner.pins),
    })
}

struct Details<'a> {
    record: &'a Record,
    schedule: String,
    strategy: Option<String>,
    trials: Vec<Trial>,
}

impl<'a> Details<'a> {
    fn read(database: &Database, record: &'a Record) -> Result<Self, tuning_db::Error> {
        let definition = database.definition(record)?;
        let valid = exchange::validate(&record.key, &definition, &record.winner.config);
        let schedule = exchange::schedule_text(&valid);
        let strategy = valid
            .and_then(|(kernel, config, _)| strategy::of_config(&kernel, record.name.contains(" at "), &config))
            .ok();
        Ok(Self { record, schedule, strategy, trials: database.trials(record)? })
    }

    fn json(&self) -> Value {
        let trial = |Trial { elapsed_s, config, outcome, .. }: &Trial| {
            let (outcome, seconds, reason) = match outcome {
                Outcome::Timed(seconds) => ("timed", Some(seconds), None),
                Outcome::Timeout => ("timeout", None, None),
                Outcome::Rejected(reason) => ("rejected", None, Some(reason)),
            };
            let config = embed(config);
            json!({ "elapsed_s": elapsed_s, "outcome": outcome, "seconds": seconds, "reason": reason, "config": config })
        };
        let mut value = summary(self.record);
        value["schedule"] = self.schedule.as_str().into();
        value["strategy"] = self.strategy.clone().into();
        value["history"] = self.trials.iter().map(trial).collect();
        value
    }

    fn text(&self) -> String {
        let Record { id, key, name, description, winner, search, trials, .. } = self.record;
        let mut timed: Vec<_> = (self.trials.iter())
            .filter_map(|trial| if let Outcome::Timed(seconds) = trial.outcome { Some((seconds, trial)) } else { None })
            .collect();
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        let best = timed
            .iter()
            .take(BEST_TRIALS)
            .map(|(time, trial)| [text::seconds(Some(*time)), text::config(&trial.config)]);
        let lines = [
            format!("record {id}: {name}, {description}"),
            format!("key      {}", key.kernel),
            format!("device   {}", key.device),
            format!("threads  {}", threads(key)),
            format!("stored   {} by {} with seed {}", text::time(self.record.stored_at), search.technique, search.seed),
            format!("default  {}", text::seconds(winner.default_s)),
            format!("best     {} ({})", text::seconds(winner.best_s), text::gain(winner.default_s, winner.best_s)),
            format!("config   {}", text::config(&winner.config)),
            format!("\nschedule\n{}", self.schedule.trim_end()),
            format!("\nstrategy\n{}", self.strategy.as_deref().unwrap_or("-").trim_end()),
            format!("\nbest of {trials} trials\n{}", text::table(["TIME", "CONFIG"], best)),
        ];
        lines.join("\n")
    }
}

/// A GPU's records have none.
fn threads(key: &Key) -> String {
    if key.threads == 0 { "-".into() } else { key.threads.to_string() }
}

/// Stored JSON as JSON, and anything else as a string.
fn embed(stored: &str) -> Value {
    serde_json::from_str(stored).unwrap_or_else(|_| stored.into())
}
