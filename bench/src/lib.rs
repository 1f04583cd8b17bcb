//! Timing a suite of kernels and scripts, alone or in turns with another side.
//!
//! Where a process's memory lies changes its speed for as long as it lives. So each round starts new processes, and rounds are
//! what the statistics count. They go through the whole suite in turn, so that no spell of noise hits one benchmark only.

pub mod exchange;
mod protocol;
mod render;
pub mod report;
pub mod roofline;
mod statistics;
mod suite;
mod worker;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use devices::Target;
use engine::process::Fault;
use engine::tune::Deadline;
use frontend::Source;
use serde::Serialize;

use self::protocol::{Job, PROTOCOL, Preparation, Reply, Request, Worker};

pub use self::protocol::{Snapshot, WORKER_COMMAND};
pub use self::render::Summary;
pub use self::statistics::{CONFIDENCE, Interval, Verdict};
pub use self::suite::{Benchmark, Measure, Suite};
pub use self::worker::serve;

/// The sides take turns within a round until it has lasted this long, or has this many samples of each.
const ROUND: Duration = Duration::from_millis(60);
const MOST_SAMPLES: usize = 8;
/// For a program to say that it is daphne.
const GREETING: Duration = Duration::from_secs(20);

pub struct Options {
    pub target: Target,
    pub is_reproducible: bool,
    pub strategy: Option<engine::strategy::Strategy>,
    /// The share by which a benchmark may become slower.
    pub threshold: f64,
    pub most_rounds: usize,
    /// For preparing a benchmark, and for each sample.
    pub timeout: Duration,
}

/// A daphne, and the records that it uses.
#[derive(Clone)]
pub struct Side {
    pub program: PathBuf,
    pub database: Option<PathBuf>,
}

pub enum Reference<'a> {
    None,
    Program(Side),
    /// Gives the snapshot of a benchmark, by its name.
    Baseline(&'a dyn Fn(&str) -> Option<Snapshot>),
}

/// How one benchmark went.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    pub name: String,
    pub verdict: Verdict,
    /// For a call.
    pub seconds: Option<Interval>,
    pub reference_seconds: Option<Interval>,
    /// Its time over the reference's.
    pub ratio: Option<Interval>,
    pub rounds: usize,
    /// The names of its kernels that should have a record, and have none.
    pub untuned: Vec<String>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub kernels: Vec<String>,
    /// What it takes to run it again in the same way.
    #[serde(skip)]
    pub snapshot: Option<Snapshot>,
}

/// One benchmark while it is measured. Its own side comes first.
struct Race {
    outcome: Outcome,
    runners: Vec<(PathBuf, Job)>,
    /// For each side, the median of each round.
    seconds: [Vec<f64>; 2],
    ratios: Vec<f64>,
    is_over: bool,
}

impl Side {
    /// Its version, if it can be compared with.
    pub fn greet(&self) -> Result<String> {
        ensure!(self.program.is_file(), "there is no file {}", self.program.display());
        let greet = || ask(&mut Worker::spawn(&self.program).map_err(explain)?, &Request::Greet, GREETING);
        match greet().with_context(|| format!("{} is no daphne that has `bench`", self.program.display()))? {
            Reply::Greeting { protocol: PROTOCOL, version } => Ok(version),
            _ => bail!("{} is too different a version of daphne to be compared with", self.program.display()),
        }
    }
}

/// `observer` is told of each round that starts, and of how many benchmarks are settled.
pub fn run(
    suite: &Suite,
    own: &Side,
    reference: &Reference,
    options: &Options,
    observer: &mut dyn FnMut(&str, usize),
) -> Vec<Outcome> {
    let mut races: Vec<_> =
        suite.benchmarks.iter().map(|it| Race::new(it, &suite.folder, own, reference, options)).collect();
    let mut settled = races.iter().filter(|race| race.is_over).count();
    while settled < races.len() {
        for race in races.iter_mut().filter(|race| !race.is_over) {
            observer(&race.outcome.name, settled);
            race.advance(options);
            settled += usize::from(race.is_over);
        }
    }
    races.into_iter().map(|race| race.outcome).collect()
}

impl Race {
    fn new(benchmark: &Benchmark, folder: &Path, own: &Side, reference: &Reference, options: &Options) -> Self {
        let outcome = Outcome { name: benchmark.name.clone(), ..Outcome::default() };
        let mut race =
            Self { outcome, runners: Vec::new(), seconds: Default::default(), ratios: Vec::new(), is_over: false };
        if let Err(error) = race.enter(benchmark, folder, own, reference, options) {
            race.fail(&error);
        }
        race
    }

    fn enter(
        &mut self,
        benchmark: &Benchmark,
        folder: &Path,
        own: &Side,
        reference: &Reference,
        options: &Options,
    ) -> Result<()> {
        let source = (!benchmark.is_model()).then(|| Source::read(&folder.join(&benchmark.file))).transpose()?;
        let text = source.map(|source| source.text().to_owned()).unwrap_or_default();
        let current = Snapshot { benchmark: benchmark.clone(), text, code: None };
        let runner = |side: &Side, snapshot| {
            let (folder, database) = (folder.into(), side.database.clone().map(Into::into));
            (
                side.program.clone(),
                Job {
                    snapshot,
                    folder,
                    database,
                    target: options.target,
                    is_reproducible: options.is_reproducible,
                    strategy: options.strategy.clone(),
                },
            )
        };
        self.runners.push(runner(own, current.clone()));
        match reference {
            Reference::None => {}
            Reference::Program(other) => self.runners.push(runner(other, current)),
            Reference::Baseline(_) if benchmark.measure != Measure::Run => {
                self.outcome.notes.push("only another binary can be compared in this".into());
            }
            Reference::Baseline(find) => match find(&benchmark.name) {
                Some(earlier) => {
                    let is_changed = earlier.benchmark.arguments != benchmark.arguments;
                    self.outcome.notes.extend(is_changed.then(|| "its parameters differ from the baseline's".into()));
                    self.runners.push(runner(own, earlier));
                }
                None => self.outcome.verdict = Verdict::New,
            },
        }
        Ok(())
    }

    fn advance(&mut self, options: &Options) {
        if let Err(error) = self.round(options.timeout) {
            return self.fail(&error);
        }
        let outcome = &mut self.outcome;
        outcome.rounds += 1;
        [outcome.seconds, outcome.reference_seconds, outcome.ratio] =
            [&self.seconds[0], &self.seconds[1], &self.ratios].map(|all| Interval::of(all));
        let is_last = outcome.rounds >= options.most_rounds;
        let verdict = match self.runners.len() {
            1 => (is_last || outcome.rounds >= statistics::FEWEST_ROUNDS).then_some(outcome.verdict),
            _ => statistics::judge(&self.ratios, options.threshold, is_last),
        };
        (outcome.verdict, self.is_over) = (verdict.unwrap_or(outcome.verdict), verdict.is_some());
    }

    fn fail(&mut self, error: &anyhow::Error) {
        // A diagnostic brings a prefix of its own.
        self.outcome.notes.push(format!("{error:#}").replacen("error: ", "", 1));
        (self.outcome.verdict, self.outcome.snapshot, self.is_over) = (Verdict::Failed, None, true);
    }

    fn round(&mut self, timeout: Duration) -> Result<()> {
        // Who starts first gets other pages and another place in the turns, so that alternates too.
        let mut order: Vec<_> = (0..self.runners.len()).collect();
        order.rotate_left(self.outcome.rounds % self.runners.len());
        let blame = |side: usize| {
            move |error: anyhow::Error| if side == 0 { error } else { error.context("on the reference's side") }
        };
        let mut workers = Vec::new();
        for side in order {
            let mut worker = Worker::spawn(&self.runners[side].0).map_err(explain)?;
            worker.send(&Request::Prepare(self.runners[side].1.clone().into()));
            workers.push((side, worker));
        }
        let mut replies: Vec<_> = workers.iter_mut().map(|(side, worker)| (*side, answer(worker, timeout))).collect();
        replies.sort_by_key(|&(side, _)| side);
        for (side, reply) in replies {
            let Reply::Prepared(preparation) = reply.map_err(blame(side))? else { bail!(OUT_OF_TURN) };
            self.note(side, preparation);
        }
        let (start, mut samples) = (Instant::now(), [Vec::new(), Vec::new()]);
        while samples[0].is_empty() || samples[0].len() < MOST_SAMPLES && start.elapsed() < ROUND {
            for (side, worker) in &mut workers {
                let Reply::Seconds(seconds) = ask(worker, &Request::Sample, timeout).map_err(blame(*side))? else {
                    bail!(OUT_OF_TURN)
                };
                ensure!(seconds.is_finite() && seconds > 0.0, "a time of {seconds} s is impossible");
                samples[*side].push(seconds);
            }
            workers.reverse();
        }
        self.ratios.extend(statistics::median(samples[0].iter().zip(&samples[1]).map(|(own, other)| own / other)));
        self.seconds.iter_mut().zip(samples).for_each(|(all, round)| all.extend(statistics::median(round)));
        Ok(())
    }

    /// Later rounds run the code of the first, which spares compiling it again.
    fn note(&mut self, side: usize, Preparation { code, kernels, untuned, warnings }: Preparation) {
        let snapshot = &mut self.runners[side].1.snapshot;
        if self.outcome.rounds > 0 {
            return;
        }
        snapshot.code = Some(code);
        let whose = if side == 0 { "" } else { "the reference: " };
        self.outcome.notes.extend(warnings.iter().map(|warning| format!("{whose}{warning}")));
        if side == 0 {
            (self.outcome.kernels, self.outcome.untuned, self.outcome.snapshot) =
                (kernels, untuned, Some(snapshot.clone()));
        } else if untuned.len() > self.outcome.untuned.len() {
            self.outcome.notes.push("the reference lacks records that this side has".into());
        }
    }
}

const OUT_OF_TURN: &str = "a worker answered what it was not asked";

fn ask(worker: &mut Worker, request: &Request, timeout: Duration) -> Result<Reply> {
    worker.send(request);
    answer(worker, timeout)
}

fn answer(worker: &mut Worker, timeout: Duration) -> Result<Reply> {
    match worker.reply(timeout, &Deadline::after(None)) {
        Err(Fault::Timeout) => bail!("no answer within {}", humantime::format_duration(timeout)),
        other => other.map_err(explain),
    }
}

fn explain(fault: Fault) -> anyhow::Error {
    match fault {
        Fault::Rejected(why) | Fault::TooLarge(why) | Fault::System(why) => anyhow!(why),
        Fault::Timeout | Fault::Stopped(_) => anyhow!("it was stopped"),
    }
}
