//! The arguments that several commands share.

use std::cell::OnceCell;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use devices::Target;
use engine::kernel_call::KernelCall;
use engine::model::ModelCall;
use engine::script::{Optimization, Optimizations, Script, Settings, Stage};
use engine::strategy::Strategy;
use engine::target::Steering;
use engine::{self, Engine, Event, Origin};
use frontend::Source;
use machine::{Embedded, MOST_THREADS, Machine, Place};
use tuning_db::Database;

use super::targets::Choice;
use super::upstream::Upstream;
use super::{say, targets};

/// For a locked database.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(super) struct Program {
    /// A kernel (.mdh) or a script in DaphneDSL or DML (.dml); `tune` also takes a suite (.toml)
    pub file: PathBuf,
    /// Kernel parameters or script arguments
    #[arg(value_name = "NAME=VALUE", value_parser = pair)]
    pairs: Vec<(String, String)>,
    /// More of them, separated by commas
    #[arg(long, value_name = "NAME=VALUE,...", value_parser = pair, value_delimiter = ',')]
    args: Vec<(String, String)>,
    /// Take this function of a script as one kernel; its parameters come from --in and NAME=VALUE
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    /// Take these inputs of a kernel for constants, which are laid out once for all calls
    #[arg(long = "bind", value_name = "NAME,...", value_delimiter = ',')]
    pub bound: Vec<String>,
    #[command(flatten)]
    dml: DmlPath,
    /// Turn optimisations of a script off
    #[arg(long, value_name = "OPTIMISATION,...", value_delimiter = ',', value_parser = optimization())]
    without: Vec<Option<Optimization>>,
    #[command(flatten)]
    pub upstream: Upstream,
}

#[derive(Args)]
pub(super) struct DmlPath {
    /// SystemDS's `scripts` folder, where a DML script finds what it sources, and the functions in `builtin`
    #[arg(long, value_name = "DIR")]
    dml_path: Option<PathBuf>,
}

impl DmlPath {
    pub fn checked(&self) -> Result<Option<PathBuf>> {
        match &self.dml_path {
            Some(path) if !path.is_dir() => bail!("--dml-path {} is no folder", path.display()),
            path => Ok(path.clone()),
        }
    }
}

#[derive(Args, Default)]
pub(super) struct Location {
    /// The tuning database [default: $DAPHNE_DB, else daphne/tuning.db in the user's cache folder]
    #[arg(long, value_name = "PATH")]
    db: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct Common {
    /// The device to run on: cpu, opencl[:N], cuda[:N], auto for a script that may use both, fpga-sim[:PART] or ebpf; see `daphne devices` [default: cpu]
    #[arg(long = "target", value_name = "TARGET", value_parser = targets::parse_target)]
    pub choice: Option<Choice>,
    /// How many threads a kernel may use on the cpu [default: the cores this process may use]
    #[arg(long, alias = "num-threads", value_name = "N", value_parser = threads)]
    threads: Option<usize>,
    /// Use only configurations that give the same bits as the default, so that tuning changes no result
    #[arg(long)]
    pub reproducible: bool,
    /// Schedule kernels, and order a script's rewrites, as this file says
    #[arg(long, value_name = "FILE", conflicts_with = "reproducible")]
    pub strategy: Option<PathBuf>,
    /// List the rules that the strategy applies in `run` or `emit`, on standard error
    #[arg(long, requires = "strategy")]
    pub trace: bool,
    #[arg(skip)]
    loaded: OnceCell<Option<Strategy>>,
    /// If this process is a rank.
    #[arg(skip)]
    pub seat: Option<cluster::Seat>,
    #[command(flatten)]
    pub location: Location,
    /// Say on standard error how each kernel runs, or how each trial went
    #[arg(short, long)]
    pub verbose: bool,
}

impl Program {
    /// Unless it `needs_inputs`, those that `files` lacks are made up.
    pub fn model(&self, files: &[(String, String)], needs_inputs: bool) -> Result<ModelCall> {
        ensure!(self.function.is_none() && self.bound.is_empty(), "--function and --bind are not for a model");
        ModelCall::new(&self.file, &self.arguments(), files, needs_inputs)
    }

    pub fn is_model(&self) -> bool {
        engine::model::is_model(&self.file)
    }

    pub fn is_kernel(&self) -> bool {
        self.function.is_some() || engine::kernel_call::is_kernel(&self.file)
    }

    /// Unless it `needs_inputs`, a kernel file's parameters may be given without them.
    pub fn call(&self, inputs: &[(String, String)], needs_inputs: bool, common: &Common) -> Result<KernelCall> {
        let (source, pairs) = (Source::read(&self.file)?, self.arguments());
        let call = match &self.function {
            Some(_) if engine::kernel_call::is_kernel(&self.file) => {
                bail!("--function is for scripts, and {} is a kernel", self.file.display())
            }
            Some(function) => KernelCall::of_function(&source, function, &pairs, inputs, &self.settings(common)?),
            None if needs_inputs => KernelCall::with_inputs(source, &pairs, inputs),
            None => KernelCall::new(source, &pairs, inputs),
        };
        let call = call?.binding(&self.bound)?;
        common.embedded().map_or(Ok(()), |device| call.specialised().admit(&Machine::of_embedded(device)))?;
        Ok(call)
    }

    pub fn arguments(&self) -> Vec<(String, String)> {
        [&self.args[..], &self.pairs].concat()
    }

    pub fn settings(&self, common: &Common) -> Result<Settings> {
        let without = |rest: Optimizations, off: &Option<_>| off.map_or(Optimizations::NONE, |off| rest.without(off));
        let mut settings = Settings {
            optimizations: self.without.iter().fold(Optimizations::default(), without),
            strategy: common.strategy()?,
            dml_path: self.dml.checked()?,
            ..self.upstream.settings()?
        };
        // Under --reproducible, no clock may decide. The engine warns of a database that cannot be read.
        if settings.extensions.iter().any(|extension| extension.cost.is_some())
            && !common.reproducible
            && let Ok(Some(database)) = common.location.open()
        {
            let platform = engine::target::Description::of(common.target(), common.steering()?)?.platform();
            engine::script::use_measured_costs(&mut settings.extensions, &database, &platform);
        }
        Ok(settings)
    }

    pub fn script(&self, mut explain: Vec<Stage>, common: &Common) -> Result<Script> {
        self.only_for_kernels("--bind", !self.bound.is_empty())?;
        explain.extend(common.trace.then_some(Stage::Rewrites));
        Ok(Script::load(&self.file, &self.arguments(), &Settings { explain, ..self.settings(common)? })?)
    }

    /// Refuses `option`, if it was given, for a script.
    pub fn only_for_kernels(&self, option: &str, is_given: bool) -> Result<()> {
        ensure!(!is_given, "{option} is for kernels (.mdh), and {} is a script", self.file.display());
        Ok(())
    }
}

impl Location {
    /// `None` for a user with no home folder.
    pub fn find(&self) -> Option<PathBuf> {
        self.db.clone().or_else(|| crate::Setup::default().database)
    }

    /// For reading. `None` if it is missing or empty.
    pub fn open(&self) -> Result<Option<Database>> {
        Database::open(&self.require()?, PATIENCE).with_context(|| self.unreadable())
    }

    pub fn open_existing(&self) -> Result<Database> {
        self.open()?.with_context(|| format!("{}: it is missing or empty", self.unreadable()))
    }

    pub fn create(&self) -> Result<Database> {
        Database::create(&self.require()?, PATIENCE).with_context(|| self.unwritable())
    }

    pub fn unreadable(&self) -> String {
        format!("cannot read the tuning database {}", self.find().unwrap_or_default().display())
    }

    pub fn unwritable(&self) -> String {
        format!("cannot store in the tuning database {}", self.find().unwrap_or_default().display())
    }

    pub fn require(&self) -> Result<PathBuf> {
        self.find().context("there is no home folder for the tuning database: give --db PATH or set DAPHNE_DB")
    }
}

impl Common {
    /// Unless the choice is left open.
    pub fn place(&self) -> Option<Place> {
        if let Some(Choice::At(place)) = self.choice { Some(place) } else { None }
    }

    pub fn embedded(&self) -> Option<Embedded> {
        if let Some(Choice::Embedded(device)) = self.choice { Some(device) } else { None }
    }

    /// Refuses what a simulated device cannot be given.
    pub fn check_embedded(&self, is_kernel: bool) -> Result<()> {
        let Some(device) = self.embedded() else { return Ok(()) };
        ensure!(is_kernel, "{device} takes a kernel here: a .mdh or .c file, or a script's --function");
        ensure!(self.strategy.is_none() && !self.reproducible, "--strategy and --reproducible are not for {device}");
        Ok(())
    }

    pub fn target(&self) -> Target {
        self.target_with(self.threads())
    }

    fn target_with(&self, threads: usize) -> Target {
        self.embedded().map_or_else(|| Target::at(self.place().unwrap_or(Place::Cpu), threads), Target::Embedded)
    }

    pub fn threads(&self) -> usize {
        self.threads.or(self.seat.as_ref().map(|seat| seat.threads)).unwrap_or_else(machine::available_cores)
    }

    /// That of a run without ranks.
    pub fn target_alone(&self) -> Target {
        let cores = self.threads.or(self.seat.as_ref().map(|seat| seat.cores));
        self.target_with(cores.unwrap_or_else(|| self.threads()))
    }

    /// One for the CPU that needs nothing of the command line.
    pub fn plain_engine(&self) -> Engine {
        Engine::new(self.threads(), None, |_| {})
    }

    pub fn strategy(&self) -> Result<Option<Strategy>> {
        if self.loaded.get().is_none() {
            _ = self.loaded.set(self.strategy.as_deref().map(Strategy::load).transpose()?);
        }
        Ok(self.loaded.get().cloned().flatten())
    }

    pub fn steering(&self) -> Result<Steering> {
        Ok(Steering::new(self.reproducible, self.strategy()?))
    }

    pub fn engine(&self, target: Target) -> Result<Engine> {
        let verbose = self.verbose;
        if self.threads.is_some() || self.seat.is_some() {
            values::parallel::limit_threads(self.threads());
        }
        let mut engine = Engine::on(
            engine::target::Device::open(target)?.steered(self.steering()?),
            self.location.find(),
            move |event| match event {
                Event::Chose { kernel, sizes, origin, why } if verbose => {
                    let place = match (target, origin) {
                        _ if target.threads().is_some() => String::new(),
                        (_, Origin::Evaluator) => " on the host".into(),
                        _ => format!(" on {target}"),
                    };
                    say(format_args!(
                        "{origin:<9} {}: {}{place} ({why})",
                        kernel.name,
                        engine::describe(kernel, sizes)
                    ));
                }
                Event::Chose { .. } => {}
                Event::Shows(text) => say(text),
                Event::Unusable(warning) => say(format_args!("warning: {warning}")),
            },
        );
        engine.traces = self.trace;
        Ok(engine)
    }
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// `None` stands for all.
fn optimization() -> impl TypedValueParser<Value = Option<Optimization>> {
    let each = Optimization::ALL.map(|(_, name, summary)| PossibleValue::new(name).help(summary));
    let named = |name: String| Optimization::ALL.into_iter().find(|(_, own, _)| *own == name).map(|(found, ..)| found);
    PossibleValuesParser::new(each.into_iter().chain([PossibleValue::new("all")])).map(named)
}

/// Also takes fractions, and a bare number as seconds.
pub fn duration(text: &str) -> Result<Duration> {
    match text.strip_suffix('s').unwrap_or(text).parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    }
    .context("expected a time such as 500ms, 90s, 5m or 30d")
}

fn threads(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().map(NonZeroUsize::get).filter(|&count| count <= MOST_THREADS);
    count.ok_or_else(|| format!("expected a number from 1 to {MOST_THREADS}"))
}
