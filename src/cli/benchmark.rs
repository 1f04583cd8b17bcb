//! `daphne bench`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bench::{
    self, Benchmark, CONFIDENCE, Measure, Options, Outcome, Reference, Side, Snapshot, Suite, Summary, Verdict,
};
use clap::Args;
use engine::text;
use indicatif::{ProgressBar, ProgressStyle};
use tuning_db::{Database, Platform, Timing};

use super::destinations::Destinations;
use super::options::{Common, duration};
use super::{THIS_PROGRAM, print_json, say};

/// Everything ran, and something is slower or untuned.
const REGRESSION: u8 = 4;

#[derive(Args)]
pub(super) struct Bench {
    /// A TOML file that lists kernels, scripts and models
    suite: PathBuf,
    /// Compare with what --save stored under this name
    #[arg(long, value_name = "NAME", conflicts_with = "against")]
    baseline: Option<String>,
    /// Compare with another daphne binary
    #[arg(long, value_name = "BINARY")]
    against: Option<PathBuf>,
    /// The tuning database of that binary [default: the same]
    #[arg(long, value_name = "PATH", requires = "against")]
    against_db: Option<PathBuf>,
    /// Store the suite's sources and machine code as a baseline of this name, unless it fails
    #[arg(long, value_name = "NAME", value_parser = label)]
    save: Option<String>,
    /// How much slower a benchmark may become
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = percent)]
    threshold: f64,
    /// Fail if a kernel has no tuned record
    #[arg(long)]
    check: bool,
    /// Time only these benchmarks
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// The most rounds for a benchmark; it stops once its verdict is sure
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u16).range(2..))]
    rounds: u16,
    /// The longest that one run of a benchmark may take
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    timeout: Duration,
    /// Names this run in the history, as a commit would
    #[arg(long, value_name = "TEXT", value_parser = label)]
    label: Option<String>,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    /// Also write the table as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Also write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Bench {
    pub fn execute(self) -> Result<u8> {
        self.common.check_embedded(false)?;
        let (started, suite, target) = (Instant::now(), self.suite()?, self.common.target());
        let platform = engine::target::Description::of(target, self.common.steering()?)?.platform();
        let baseline = self.baseline.as_ref().map(|name| self.read_baseline(name, &platform)).transpose()?;
        let keeper = self.save.as_ref().map(|_| self.common.location.create()).transpose()?;
        let own = Side {
            program: THIS_PROGRAM.into(),
            database: self.common.location.find().map(path::absolute).transpose()?,
        };
        let find = |name: &str| baseline.as_ref()?.get(name).cloned();
        let (reference, in_words) = match (&self.against, &self.baseline) {
            (Some(program), _) => {
                let database = self.against_db.as_ref().map(path::absolute).transpose()?.or(own.database.clone());
                let other = Side { program: path::absolute(program)?, database };
                let in_words = format!("{} ({})", program.display(), other.greet()?);
                (Reference::Program(other), Some(in_words))
            }
            (None, Some(name)) => (Reference::Baseline(&find), Some(format!("the baseline {name}"))),
            (None, None) => (Reference::None, None),
        };
        let (threshold, timeout) = (self.threshold, self.timeout);
        let options = Options {
            target,
            is_reproducible: self.common.reproducible,
            strategy: self.common.strategy()?,
            threshold,
            most_rounds: self.rounds.into(),
            timeout,
        };
        let style =
            ProgressStyle::with_template("{elapsed:>3} {pos}/{len} settled  {wide_msg}").expect("a valid template");
        let bar = ProgressBar::new(suite.benchmarks.len() as u64).with_style(style);
        let benchmarks = bench::run(&suite, &own, &reference, &options, &mut |name, settled| {
            bar.set_position(settled as u64);
            bar.set_message(name.to_owned());
            self.common.verbose.then(|| bar.suspend(|| say(format_args!("a round of {name}"))));
        });
        bar.finish_and_clear();
        let summary = Summary {
            suite: self.suite.display().to_string(),
            reference: in_words,
            device: platform.device.clone(),
            threads: platform.threads,
            threshold,
            confidence: CONFIDENCE,
            check: self.check,
            elapsed_s: started.elapsed().as_secs_f64(),
            benchmarks,
        };
        let code = self.publish(&summary)?;
        if let Err(error) =
            self.common.location.create().and_then(|database| self.store_history(database, &summary, &platform))
        {
            say(format_args!("warning: this run is not in the history: {error:#}"));
        }
        match self.save.as_ref().zip(keeper) {
            Some((name, _)) if code != 0 => say(format_args!("the baseline {name} was not saved")),
            Some((name, mut database)) => {
                let snapshots = snapshots(&suite, &summary.benchmarks)?;
                database
                    .store_baseline(name, &platform, &snapshots)
                    .with_context(|| self.common.location.unwritable())?;
            }
            None => {}
        }
        Ok(code)
    }

    /// The chosen part of it. Whatever is wrong with the outputs is found before anything is timed.
    fn suite(&self) -> Result<Suite> {
        let mut suite = Suite::read(&self.suite)?;
        let files: Vec<_> =
            suite.benchmarks.iter().flat_map(Benchmark::files).map(|file| suite.folder.join(file)).collect();
        let others = [&self.against, &self.against_db, &self.common.strategy].into_iter().flatten().chain(&files);
        let sources =
            others.map(|file| (file.as_path(), "one of its inputs")).chain([(self.suite.as_path(), "the suite")]);
        let mut destinations = Destinations::beside(sources, &self.common.location);
        for (option, path) in [("--markdown", &self.markdown), ("--junit", &self.junit)] {
            path.as_deref().map_or(Ok(()), |path| destinations.claim_file(option, path))?;
        }
        for name in &self.only {
            ensure!(
                suite.benchmarks.iter().any(|it| it.name == *name),
                "{} has no benchmark `{name}`",
                self.suite.display()
            );
        }
        suite.benchmarks.retain(|benchmark| self.only.is_empty() || self.only.contains(&benchmark.name));
        Ok(suite)
    }

    fn read_baseline(&self, name: &str, platform: &Platform) -> Result<BTreeMap<String, Snapshot>> {
        let (location, database) = (&self.common.location, self.common.location.open()?);
        let stored = database
            .as_ref()
            .map(|it| it.baseline(name, platform))
            .transpose()
            .with_context(|| location.unreadable())?;
        let Some(stored) = stored.filter(|stored| !stored.is_empty()) else {
            let (path, platform) = (location.require()?, text::platform(platform));
            bail!(
                "{} has no baseline `{name}` for {platform}: store one with --save, or see `daphne db list`",
                path.display()
            );
        };
        let read = |(benchmark, json): (String, String)| Ok((benchmark, serde_json::from_str(&json)?));
        stored
            .into_iter()
            .map(read)
            .collect::<Result<_>>()
            .with_context(|| format!("cannot read the baseline `{name}`"))
    }

    /// Returns the exit code.
    fn publish(&self, summary: &Summary) -> Result<u8> {
        let printed = if self.json {
            print_json(summary)
        } else {
            write!(io::stdout(), "{}", summary.table()).map_err(Into::into)
        };
        // A reader that has left must not turn a regression into success.
        printed.or_else(|error| if super::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
        let write = |path: &Path, text: String| formats::write_atomically(path, |out| out.write_all(text.as_bytes()));
        self.markdown.as_deref().map(|path| write(path, summary.markdown())).transpose()?;
        self.junit.as_deref().map(|path| write(path, summary.junit())).transpose()?;
        let (mut has_failed, mut has_regressed) = (false, false);
        for outcome in &summary.benchmarks {
            let (is_failed, complaint) = (outcome.verdict == Verdict::Failed, summary.complaint(outcome));
            let kind = if is_failed { "error" } else { "note" };
            outcome.notes.iter().for_each(|note| say(format_args!("{kind}: {}: {note}", outcome.name)));
            complaint.iter().for_each(|complaint| say(format_args!("error: {complaint}")));
            (has_failed, has_regressed) = (has_failed || is_failed, has_regressed || complaint.is_some());
        }
        Ok(if has_failed { 1 } else { u8::from(has_regressed) * REGRESSION })
    }

    fn store_history(&self, mut database: Database, summary: &Summary, platform: &Platform) -> Result<()> {
        let timing = |outcome: &Outcome| {
            let time = outcome.seconds.filter(|_| outcome.verdict != Verdict::Failed)?;
            let (benchmark, kernels, verdict) =
                (outcome.name.clone(), outcome.kernels.clone(), <&str>::from(outcome.verdict).into());
            Some(Timing { benchmark, kernels, seconds: time.estimate, low_s: time.low, high_s: time.high, verdict })
        };
        let label = self.label.as_deref().or(self.save.as_deref()).unwrap_or_default();
        Ok(database.add_run(label, platform, &Vec::from_iter(summary.benchmarks.iter().filter_map(timing)))?)
    }
}

fn snapshots(suite: &Suite, outcomes: &[Outcome]) -> Result<BTreeMap<String, String>> {
    let kept = suite.benchmarks.iter().zip(outcomes).filter(|(benchmark, _)| benchmark.measure == Measure::Run);
    kept.map(|(_, outcome)| Ok((outcome.name.clone(), serde_json::to_string(&outcome.snapshot)?))).collect()
}

/// A bare number could be meant as a fraction, so the sign is needed.
fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .map(|number| number / 100.0)
        .ok_or("expected a percentage such as 8%")
}

fn label(text: &str) -> Result<String, &'static str> {
    text::is_label(text).then(|| text.to_owned()).ok_or("expected one line of text")
}
