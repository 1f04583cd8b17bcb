//! `daphne tune`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bench::{Benchmark, Suite};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use cluster::Team;
use engine::kernel_call::KernelCall;
use engine::model::{self, Latency, ModelCall};
use engine::script::{Log, Script, measure_costs};
use engine::text;
use engine::tune::{Compilers, Deadline, Event, Options, Report, Sharing, Tuner, is_worth_compiling};
use frontend::Source;
use indicatif::{ProgressBar, ProgressStyle};
use mdh::{Combine, Kernel};
use tuner::{Stop, Technique};
use tuning_db::Outcome;

use super::options::{Common, Program, duration, pair};
use super::ranks::{Ranks, Start};
use super::{INTERRUPTED, print_json, say};

const DEFAULT_BUDGET: Duration = Duration::from_secs(60);
/// Kept from the budget for the last commit, ending the workers and printing.
const WIND_DOWN: Duration = Duration::from_millis(150);
const SHARE_FOR_COSTS: f64 = 0.4;
const INEXACT: &str = "This device drops f32 subnormals or rounds f32 quotients and roots loosely, and results are \
    checked exactly. If the kernel has none of those, this is a bug in daphne.";
const ASSOCIATIVITY: &str = "Check first that the kernel's combine operators are associative: daphne regroups them, so \
    f(f(a, b), c) must equal f(a, f(b, c)). If they are, this is a bug in daphne.";

#[derive(Args)]
pub(super) struct Tune {
    #[command(flatten)]
    program: Program,
    /// Wall time for the whole command, such as 90s or 5m [default: 60s, unless --trials is given]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    budget: Option<Duration>,
    /// The most candidates to try for each kernel, the default included
    #[arg(long, value_name = "N")]
    trials: Option<NonZeroUsize>,
    /// Seeds the search and the generated inputs [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How to search
    #[arg(long, value_name = "NAME", default_value_t, value_parser = technique())]
    technique: Technique,
    /// Tune a kernel or a model on this .npy file, not on generated values; give a kernel all inputs or none
    #[arg(long = "in", value_name = "NAME=FILE", value_parser = pair)]
    inputs: Vec<(String, String)>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    ranks: Ranks,
    #[command(flatten)]
    common: Common,
}

struct Tuned {
    reports: Vec<Report>,
    /// Whether they cover all kernels.
    complete: bool,
    /// Whether a wrong result may be the user's doing.
    has_own_operator: bool,
    /// Of a model, if one alone was tuned.
    latency: Option<Latency>,
}

/// A benchmark that has been read.
enum Subject {
    Kernel(Box<KernelCall>),
    Model(ModelCall),
    Script,
}

impl Tune {
    /// `arguments` are the command line's. Gives the exit code.
    pub fn execute(mut self, arguments: &[OsString]) -> Result<u8> {
        let started = Instant::now();
        ensure!(!self.common.trace, "--trace is for `run` and `emit`, which apply a strategy once");
        self.common.check_embedded(self.program.is_kernel())?;
        let team = match self.ranks.start(arguments, &self.program, &mut self.common, true)? {
            Start::Leading(team) => team,
            Start::Ended(code) => return Ok(code),
        };
        let budget = self.budget.or(self.trials.is_none().then_some(DEFAULT_BUDGET));
        let deadline = Deadline::after(budget.map(|budget| budget.saturating_sub(WIND_DOWN)));
        let on_signal = deadline.clone();
        ctrlc::set_handler(move || {
            if on_signal.is_interrupted() {
                std::process::exit(INTERRUPTED.into());
            }
            on_signal.interrupt();
        })?;
        let options = Options {
            database: std::path::absolute(self.common.location.require()?)?,
            steering: self.common.steering()?,
            target: self.common.target_alone(),
            technique: self.technique,
            seed: self.seed.unwrap_or_else(|| rand::random::<u32>().into()),
            trials: self.trials.map(NonZeroUsize::get),
            worker: super::THIS_PROGRAM.into(),
        };

        let progress = Progress::new(budget, self.trials, self.common.verbose);
        let mut sharing = team.clone().map(|team| Sharing::new(team, options.target)).transpose()?;
        let outcome = self.tune(&options, &deadline, &progress, team.as_ref().zip(sharing.as_mut()));
        progress.bar.finish_and_clear();
        if let Some(Sharing { unequal_ranks, lost_ranks, .. }) = &sharing {
            unequal_ranks.iter().for_each(|rank| {
                say(format_args!("warning: rank {rank} has another kind of device, and took no part"))
            });
            lost_ranks
                .iter()
                .for_each(|rank| say(format_args!("warning: rank {rank} has ended, and the others went on")));
        }
        let Tuned { reports, complete, has_own_operator, latency } = outcome?;

        if self.json {
            print_json(&serde_json::json!({
                "kernels": reports,
                "complete": complete,
                "latency": latency,
                "seed": options.seed,
                "technique": options.technique.name(),
                "target": options.target.to_string(),
                "threads": options.target.threads(),
                "elapsed_s": started.elapsed().as_secs_f64(),
            }))?;
        } else {
            summarise(&reports, complete, &options, started.elapsed())?;
            if let Some(Latency { before_s, after_s }) = latency {
                let [before, after] = [before_s, after_s].map(|seconds| text::seconds(Some(seconds)));
                writeln!(io::stdout(), "A call of the whole model took {before}, and now takes {after}.")?;
            }
        }
        let is_inexact = || options.target.describe().is_ok_and(|target| !target.is_exact);
        let blame = if has_own_operator {
            ASSOCIATIVITY
        } else if is_inexact() {
            INEXACT
        } else {
            "This is a bug in daphne."
        };
        for Report { name, rejected, trials, stop, .. } in reports.iter().filter(|report| report.rejected > 0) {
            let rejections = format!("{rejected} of {trials} candidates were rejected. {blame}");
            ensure!(*stop != Stop::Failures, "gave up on {name}: {rejections}");
            say(format_args!("warning: for {name}, {rejections}"));
        }
        reports.iter().filter_map(Report::caveat).for_each(|caveat| say(format_args!("warning: {caveat}")));
        Ok(if deadline.is_interrupted() { INTERRUPTED } else { 0 })
    }

    fn tune(
        &self,
        options: &Options,
        deadline: &Deadline,
        progress: &Progress,
        mut ranks: Option<(&Arc<Team>, &mut Sharing)>,
    ) -> Result<Tuned> {
        let (benchmarks, mut settings) = (self.benchmarks()?, self.program.settings(&self.common)?);
        // A mistake is reported whatever the budget, and before a database is created.
        let load = |it: &Benchmark| match it.is_kernel() {
            _ if self.program.is_model() => self.program.model(&self.inputs, false).map(Subject::Model),
            _ if self.program.is_kernel() => {
                Ok(Subject::Kernel(self.program.call(&self.inputs, false, &self.common)?.into()))
            }
            true => Ok(Subject::Kernel(KernelCall::new(Source::read(&it.file)?, &it.arguments, &it.inputs)?.into())),
            false if it.is_model() => ModelCall::new(&it.file, &it.arguments, &it.inputs, false).map(Subject::Model),
            false => Ok(Script::load(&it.file, &it.arguments, &settings).map(|_| Subject::Script)?),
        };
        let calls = benchmarks.iter().map(load).collect::<Result<Vec<_>>>()?;
        let cores = self.common.seat.as_ref().map_or_else(machine::available_cores, |seat| seat.threads);
        let mut compilers = Compilers::on_cores(options.worker.clone(), cores);
        let mut observer = |event: Event<'_>| progress.show(event);
        let mut tuned = Tuned { reports: Vec::new(), complete: true, has_own_operator: false, latency: None };
        if let (Some((team, sharing)), [Subject::Script], false) =
            (&mut ranks, &calls[..], Suite::is_one(&self.program.file))
        {
            let options = Options { target: self.common.target(), ..options.clone() };
            let mut tuner = Tuner::new(&options, deadline.clone(), &mut compilers, &mut observer)?;
            tuner.sharing = Some(sharing);
            if !self.tune_shares(team, &mut tuner, deadline, &mut tuned)? {
                return Ok(tuned);
            }
        }
        let mut tuner = Tuner::new(options, deadline.clone(), &mut compilers, &mut observer)?;
        tuner.sharing = ranks.map(|(_, sharing)| sharing);
        for (number, (benchmark, call)) in benchmarks.iter().zip(calls).enumerate() {
            if number > 0 && deadline.is_interrupted() {
                break;
            }
            let share = deadline.part(1.0 / (benchmarks.len() - number) as f64);
            tuner.set_deadline(share.clone());
            if let Subject::Kernel(call) = call {
                progress.bar.set_message(call.kernel().name.clone());
                tuned.reports.extend(call.specialised().tune(&mut tuner, &share, call.inputs().as_deref())?);
                tuned.has_own_operator |= has_own_operator(call.kernel());
            } else if let Subject::Model(call) = call {
                progress.bar.set_message("running the model");
                let engine = &mut self.common.engine(options.target)?;
                let own = model::tune(&call, settings.optimizations, &mut tuner, engine, &share)?;
                tuned.reports.extend(own.reports);
                (tuned.complete, tuned.latency) =
                    (tuned.complete && own.complete, own.latency.filter(|_| benchmarks.len() == 1));
            } else {
                if settings.extensions.iter().any(|extension| extension.cost.is_some()) && !self.common.reproducible {
                    progress.bar.set_message("measuring the catalogues");
                    let (engine, database) =
                        (&mut self.common.engine(options.target)?, &mut self.common.location.create()?);
                    let script = (benchmark.file.as_path(), &benchmark.arguments[..]);
                    for line in measure_costs(script, &settings, engine, database, &share.part(SHARE_FOR_COSTS))? {
                        progress.bar.suspend(|| say(line));
                    }
                    settings = self.program.settings(&self.common)?;
                }
                progress.bar.set_message("running the script once");
                let profile = tuner.profile(&benchmark.file, &benchmark.arguments, &settings)?;
                tuned.reports.extend(tuner.tune_profile(&profile)?);
                tuned.complete &= profile.is_complete();
            }
        }
        Ok(tuned)
    }

    /// Tunes the kernels that each rank runs for the script. If its data also fits one process, that gets half the time, and
    /// `true` is returned.
    fn tune_shares(&self, team: &Arc<Team>, tuner: &mut Tuner, deadline: &Deadline, tuned: &mut Tuned) -> Result<bool> {
        /// A search holds its inputs several times over.
        const COPIES: usize = 4;
        let (script, mut engine) =
            (self.program.script(Vec::new(), &self.common)?, self.common.engine(self.common.target())?);
        engine.team = Some(team.clone());
        let dry_run = deadline.part(0.25);
        let log = Log::within(dry_run.remaining());
        let mut survey =
            script.survey_with(&mut engine, &mut Default::default(), log, &mut || dry_run.check().is_ok())?;
        survey.kernels.retain(is_worth_compiling);
        let bytes = survey.kernels.iter().map(|used| used.inputs.iter().map(|input| input.bytes()).sum::<usize>());
        let fits = values::memory::admit(bytes.max().unwrap_or(0), COPIES * team.ranks()).is_ok();
        tuner.set_deadline(deadline.part(if fits { 0.5 } else { 1.0 }));
        (tuned.reports, tuned.complete) = (tuner.tune_used(&survey.kernels)?, survey.complete);
        Ok(fits)
    }

    /// Those of a suite, whose folder becomes the working one, or else the one that the command line describes.
    fn benchmarks(&self) -> Result<Vec<Benchmark>> {
        let (file, arguments) = (self.program.file.clone(), self.program.arguments());
        if !Suite::is_one(&file) {
            self.program.only_for_kernels(
                "--in",
                !self.inputs.is_empty() && !self.program.is_kernel() && !self.program.is_model(),
            )?;
            return Ok(vec![Benchmark { file, arguments, inputs: self.inputs.clone(), ..Benchmark::default() }]);
        }
        ensure!(arguments.is_empty() && self.inputs.is_empty(), "a suite has its own parameters and inputs");
        ensure!(
            self.program.function.is_none() && self.program.bound.is_empty(),
            "--function and --bind are not for a suite"
        );
        let Suite { folder, mut benchmarks } = Suite::read(&file)?;
        std::env::set_current_dir(folder)?;
        benchmarks.retain(Benchmark::uses_records);
        Ok(benchmarks)
    }
}

/// Whether it has an operator that is not plainly `+`, `*`, `min`, `max`, `&&` or `||`, all of which are associative.
fn has_own_operator(kernel: &Kernel) -> bool {
    let mut operators = kernel.stages.iter().flat_map(|stage| &stage.combine).filter_map(Combine::operator);
    operators.any(|operator| (0..operator.components()).any(|part| operator.simple_operation(part).is_none()))
}

fn summarise(reports: &[Report], complete: bool, options: &Options, elapsed: Duration) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let row = |report: &Report| {
        [
            report.name.clone(),
            report.description.clone(),
            report.trials.to_string(),
            report.rejected.to_string(),
            text::seconds(report.default_s),
            text::seconds(report.best_s),
            text::gain(report.default_s, report.best_s),
        ]
    };
    if !reports.is_empty() {
        let header = ["KERNEL", "SHAPES", "TRIALS", "REJECTED", "DEFAULT", "BEST", "GAIN"];
        write!(out, "{}", text::table(header, reports.iter().map(row)))?;
        let Options { technique, seed, database, .. } = options;
        writeln!(out, "Stored in {} after {elapsed:.1?} ({technique}, seed {seed}).", database.display())?;
    } else if complete {
        writeln!(out, "Nothing was tuned: no kernel is large enough to be worth it, or none uses records.")?;
    }
    if reports.iter().any(|report| report.best_s.is_none() && report.stop == Stop::Budget) {
        writeln!(out, "Where no time is shown, the budget was too small to check and time the default.")?;
    }
    if !complete {
        writeln!(
            out,
            "The dry run was cut short, so its later kernels were not seen. A larger --budget reaches them."
        )?;
    }
    Ok(())
}

/// The bar hides itself unless standard error is a terminal.
struct Progress {
    bar: ProgressBar,
    verbose: bool,
    counts_trials: bool,
}

impl Progress {
    fn new(budget: Option<Duration>, trials: Option<NonZeroUsize>, verbose: bool) -> Self {
        let length = budget.map_or(trials.map_or(1, NonZeroUsize::get) as u128, |budget| budget.as_millis());
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} [{bar:24}] {wide_msg}");
        let bar = ProgressBar::new(length as u64).with_style(style.expect("a valid template").progress_chars("=> "));
        bar.enable_steady_tick(Duration::from_millis(250));
        Self { bar, verbose, counts_trials: budget.is_none() }
    }

    fn show(&self, Event { trial, so_far }: Event<'_>) {
        let Report { name, trials, default_s, best_s, model_s, .. } = so_far;
        self.bar.set_position(if self.counts_trials { *trials as u64 } else { self.bar.elapsed().as_millis() as u64 });
        let (best, gain) = (text::seconds(*best_s), text::gain(*default_s, *best_s));
        let whole = model_s.map_or(String::new(), |seconds| format!("model {}, ", text::seconds(Some(seconds))));
        self.bar.set_message(format!("{whole}{name}: {trials} trials, best {best}, gain {gain}"));
        let line = match &trial.outcome {
            Outcome::Rejected(reason) => {
                format!("warning: rejected a candidate for {name}: {reason}\n  --replay '{}'", trial.config)
            }
            _ if !self.verbose => return,
            Outcome::Timeout => format!("{name} {trials:>4}  timeout  --replay '{}'", trial.config),
            Outcome::Timed(seconds) => {
                format!("{name} {trials:>4}  {:>7}  {}", text::seconds(Some(*seconds)), text::config(&trial.config))
            }
        };
        self.bar.suspend(|| say(line));
    }
}

fn technique() -> impl TypedValueParser<Value = Technique> {
    PossibleValuesParser::new(Technique::ALL.map(Technique::name))
        .try_map(|name| Technique::from_name(&name).context("no such technique"))
}
