//! Running a DaphneDSL script: joins the frontend, the optimizer, the executor and the engine.

mod bindings;
mod crew;
mod distribution;
mod engines;
mod explain;
mod extensions;
mod forecast;
mod function;
mod hand;
mod helpers;
mod kept;
mod kernels;
mod launcher;
mod log;
mod making;
mod member;
mod placement;
mod planned;
mod planner;
mod start;
mod tasks;
mod teams;
mod tiering;
mod timing;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use frontend::script::ImportPaths;
use frontend::{Diagnostics, Source, SourceError, Sources};
use runtime::{Ending, Executable, World};
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
pub use explain::Stage;
pub use extensions::{Extension, Plugins, external_builtin, measure_costs, read_catalogue, use_measured_costs};
pub use function::function_as_kernel;
pub(crate) use kept::KeptScripts;
pub(crate) use kernels::Kernels;
pub(crate) use launcher::Launcher;
pub use log::{KernelUse, Log};
pub use member::Deputy;
pub use optimizer::{Optimization, Optimizations};
pub(crate) use planned::Planned;
use planner::{Histories, TieredPlanner};
pub use runtime::Exchange;
use start::Start;
pub use start::convert;

/// A kernel with at least this many points is worth tuning, so its first call looks for a stored record.
pub const TUNABLE_POINTS: u64 = 1 << 16;

/// A script, translated to DaphneIR with its arguments filled in. A source whose name ends in `.mlir` is DaphneIR already.
pub struct Script {
    sources: Sources,
    program: ir::Program,
    inference: ir::infer::Inference,
    settings: Settings,
    /// Of the stages that were asked for and are past.
    listings: Vec<(Stage, String)>,
    first_stage: Stage,
    has_parallel_operations: bool,
    file_formats: Vec<runtime::ForeignFormat>,
}

/// What a script's runs have planned and compiled. All of them must have had the same [`Kernels`].
struct Plans<'a> {
    executable: Executable<'a, Planned>,
    histories: Histories,
    has_run: bool,
}

/// What a run has of its caller.
pub(crate) struct Run<'a, 'w> {
    pub engine: &'a mut Engine,
    pub kernels: &'a mut Kernels,
    pub exchange: &'a mut Exchange,
    pub world: World<'w>,
    pub options: Options,
    pub keep_going: &'a mut dyn FnMut() -> bool,
}

/// How a script's text is translated.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub imports: ImportPaths,
    /// Where a DML script finds SystemDS's own scripts.
    pub dml_path: Option<PathBuf>,
    /// The entries of the catalogues, in the order in which they were given.
    pub extensions: Vec<Extension>,
    pub plugins: Plugins,
    /// Makes literals and random matrices sparse if few of their cells are not 0.
    pub select_matrix_repr: bool,
    pub optimizations: Optimizations,
    /// It may order the algebraic rules. What it does to kernels is the engine's business.
    pub strategy: Option<crate::strategy::Strategy>,
    /// A run shows the script at these stages to the engine's observer.
    #[serde(skip)]
    pub explain: Vec<Stage>,
}

impl Settings {
    fn planning(&self, purpose: optimizer::Purpose) -> optimizer::Options<'_> {
        let (strategy, optimizations) = (self.strategy.as_ref(), self.optimizations);
        let (algebra, equations) =
            strategy.map(|strategy| (strategy.algebra(), strategy.equations())).unwrap_or_default();
        optimizer::Options { algebra, equations, optimizations, purpose }
    }
}

/// Which kernels and loops run as machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tiers {
    /// Those that have a stored record, or whose counted work pays for compiling them.
    #[default]
    ByWork,
    EvaluateAll,
    /// With the kernels inside them, and no others.
    CompileLoops,
    CompileAll,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Ends the run by telling the engine's observer of each kernel that stayed with the evaluator. Loops are told as they are compiled.
    pub verbose: bool,
    /// Ends the run by telling the observer the time and the bytes of each kernel.
    pub timing: bool,
    pub tiers: Tiers,
    /// Shares out every kernel and file that can be, however small. It is for tests.
    pub splits_all: bool,
}

pub struct Survey {
    /// In the order of their first calls. No extent of any is zero.
    pub kernels: Vec<KernelUse>,
    /// False if the run was cut short.
    pub complete: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] SourceError),
    #[error("the script argument `{0}` is given twice")]
    RepeatedArgument(String),
    #[error("DaphneIR takes no script arguments, such as `{0}`: they became constants when it was printed")]
    ArgumentForIr(String),
    #[error("an extension cannot be loaded: {0}")]
    Extension(String),
    /// Found before anything ran.
    #[error(transparent)]
    Rejected(Diagnostics),
    /// Found before anything ran, by following types and shapes.
    #[error(transparent)]
    BoundToFail(Diagnostics),
    #[error(transparent)]
    Failed(Diagnostics),
}

impl Error {
    /// As upstream DAPHNE's.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Unreadable(_)
            | Self::RepeatedArgument(_)
            | Self::ArgumentForIr(_)
            | Self::Extension(_)
            | Self::Rejected(_) => 1,
            Self::BoundToFail(_) => 2,
            Self::Failed(_) => 3,
        }
    }

    /// The located mistakes, which display with their own `error:` prefix.
    pub fn diagnostics(&self) -> Option<&Diagnostics> {
        match self {
            Self::Rejected(diagnostics) | Self::BoundToFail(diagnostics) | Self::Failed(diagnostics) => {
                Some(diagnostics)
            }
            Self::Unreadable(_) | Self::RepeatedArgument(_) | Self::ArgumentForIr(_) | Self::Extension(_) => None,
        }
    }
}

impl Script {
    /// `arguments` are the `NAME=VALUE` pairs, split at the first `=`.
    pub fn load(path: &Path, arguments: &[(String, String)], settings: &Settings) -> Result<Self, Error> {
        Self::with_settings(Source::read(path)?, arguments, settings)
    }

    pub fn new(source: Source, arguments: &[(String, String)]) -> Result<Self, Error> {
        Self::with_settings(source, arguments, &Settings::default())
    }

    pub fn with_settings(source: Source, arguments: &[(String, String)], settings: &Settings) -> Result<Self, Error> {
        let Start { mut program, sources, stage: first_stage, selects_matrix_repr } =
            Start::of(&source, arguments, settings)?;
        extensions::select(&mut program, &settings.extensions).map_err(Error::Extension)?;
        let inference = ir::infer::infer(&program, runtime::foresee);
        if !inference.faults.is_empty() {
            let mistakes = inference.faults.into_iter().map(Into::into).collect();
            return Err(Error::BoundToFail(Diagnostics::across(&sources, mistakes)));
        }
        let mut listings = Vec::new();
        let mut show = |stage: Option<Stage>, program: &ir::Program| {
            if let Some(stage) = stage.filter(|stage| settings.explain.contains(stage)) {
                listings
                    .push((stage, ir::Listing { program, stage: &stage.to_string(), selects_matrix_repr }.to_string()));
            }
        };
        show(Some(first_stage), &program);
        optimizer::optimize(&mut program, &inference, settings.optimizations, first_stage.pass(), |pass, program| {
            show(Stage::after(pass), program)
        });
        let file_formats = settings.plugins.file_formats.iter().map(|format| format.load().map_err(Error::Extension));
        let has_parallel_operations = program.operations().any(ir::Operation::is_parallel);
        Ok(Self {
            sources,
            program,
            inference,
            settings: settings.clone(),
            listings,
            first_stage,
            has_parallel_operations,
            file_formats: file_formats.collect::<Result<_, _>>()?,
        })
    }

    /// Another program with the same settings, which reads no files and is not optimised.
    fn with_program(&self, program: ir::Program) -> Self {
        Self {
            sources: self.sources.clone(),
            inference: ir::infer::infer(&program, runtime::foresee),
            program,
            settings: self.settings.clone(),
            listings: Vec::new(),
            first_stage: self.first_stage,
            has_parallel_operations: false,
            file_formats: Vec::new(),
        }
    }

    /// The stage that its file was at.
    pub fn first_stage(&self) -> Stage {
        self.first_stage
    }

    /// Its DaphneIR at a stage that [`Settings::explain`] names, unless that is before the first.
    pub fn listing(&self, stage: Stage) -> Option<&str> {
        self.listings.iter().find(|(own, _)| *own == stage).map(|(_, listing)| listing.as_str())
    }

    /// Runs it, printing to `out` and `err`.
    pub fn run(
        &self,
        engine: &mut Engine,
        options: Options,
        out: &mut dyn Write,
        err: &mut dyn Write,
    ) -> Result<(), Error> {
        let (mut kernels, exchange, world) = (Kernels::default(), &mut Exchange::default(), World::Real { out, err });
        let outcome =
            self.run_with(Run { engine, kernels: &mut kernels, exchange, world, options, keep_going: &mut || true });
        kernels.retire(engine);
        outcome.map(drop)
    }

    /// Runs it without printing or writing files, for as long as `keep_going` says so, and lists its kernels.
    pub fn survey(&self, engine: &mut Engine, keep_going: &mut dyn FnMut() -> bool) -> Result<Survey, Error> {
        self.survey_with(engine, &mut Exchange::default(), Log::default(), keep_going)
    }

    /// The same on the caller's values.
    pub fn survey_with(
        &self,
        engine: &mut Engine,
        exchange: &mut Exchange,
        log: Log,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<Survey, Error> {
        let complete = self.dry_run(engine, exchange, Some(&log), keep_going)?;
        Ok(Survey { kernels: log.kernels(), complete })
    }

    /// Returns whether it ended.
    pub(crate) fn run_with(&self, run: Run) -> Result<bool, Error> {
        self.show_listings(run.engine);
        self.execute(&mut Plans::new(self), run, None)
    }

    /// Runs it without printing or writing files, and keeps nothing.
    pub fn rehearse(&self, engine: &mut Engine) -> Result<(), Error> {
        self.dry_run(engine, &mut Exchange::default(), None, &mut || true).map(drop)
    }

    /// Another thread may read the `log` in the middle of a call. Returns whether the script ended.
    pub(crate) fn dry_run(
        &self,
        engine: &mut Engine,
        exchange: &mut Exchange,
        log: Option<&Log>,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<bool, Error> {
        let (kernels, world, options) = (&mut Kernels::default(), World::dry(), Options::default());
        self.execute(&mut Plans::new(self), Run { engine, kernels, exchange, world, options, keep_going }, log)
    }

    /// Its own file, then those that it imports.
    pub fn sources(&self) -> &[Source] {
        self.sources.all()
    }

    /// All of it is MLIR, divided as `mlir-opt --split-input-file` expects.
    fn show_listings(&self, engine: &mut Engine) {
        for stage in Stage::OF_IR.into_iter().filter(|&stage| self.explains(stage) && self.listing(stage).is_none()) {
            engine.show(&format!("// No DaphneIR after {stage}: the file starts after {}", self.first_stage));
        }
        if !self.listings.is_empty() {
            engine.show(&Vec::from_iter(self.listings.iter().map(|(_, listing)| listing.as_str())).join("// -----\n"));
        }
    }

    fn explains(&self, stage: Stage) -> bool {
        self.settings.explain.contains(&stage)
    }

    fn planning(&self, machine: &machine::Machine) -> optimizer::Options<'_> {
        self.settings.planning(if machine.gpu.is_some() {
            optimizer::Purpose::ManyThreads
        } else {
            optimizer::Purpose::FewThreads
        })
    }

    /// Such as `linreg.daph:12`.
    fn place(&self, span: ir::Span) -> String {
        let (file, line) = self.file_and_line(span);
        format!("{file}:{line}")
    }

    fn file_and_line(&self, span: ir::Span) -> (String, usize) {
        let source = self.sources.holding(span);
        (Path::new(source.name()).file_name().unwrap_or_default().display().to_string(), source.line(span))
    }

    /// Equal for two programs whose errands can be exchanged.
    fn digest(&self) -> String {
        let values = Vec::from_iter(self.program.operations().map(|operation| &operation.operands));
        crate::text::digest(&format!("{}{values:?}", self.program))
    }

    fn execute(&self, plans: &mut Plans, run: Run, log: Option<&Log>) -> Result<bool, Error> {
        match self.has_parallel_operations {
            true => hand::with_helpers(self, |spawn| self.execute_with(plans, run, log, Some(spawn))),
            false => self.execute_with(plans, run, log, None),
        }
    }

    fn execute_with(
        &self,
        plans: &mut Plans,
        run: Run,
        log: Option<&Log>,
        spawn: Option<helpers::Spawn>,
    ) -> Result<bool, Error> {
        let (Run { engine, kernels, exchange, world, options, keep_going }, start) = (run, Instant::now());
        let launcher = Launcher::new(engine, kernels, options, &self.settings.explain, log);
        let mut planner = TieredPlanner::new(self, &mut plans.histories, launcher, exchange, spawn);
        if !std::mem::replace(&mut plans.has_run, true) {
            planner.look_ahead();
        }
        let _reuse = self.settings.optimizations.has(Optimization::Buffers).then(values::MemoryReuse::start);
        let ending = plans.executable.run(&mut planner, world, keep_going);
        if options.verbose {
            planner.launcher.report_evaluated();
        }
        if options.timing {
            planner.report_timing(start.elapsed());
        }
        // What follows a loop that was cut short may well fail on its results.
        let ending = if log.is_some_and(Log::has_cut_loops) { ending.or(Ok(Ending::CutShort)) } else { ending };
        let ending = ending.map_err(|fault| Error::Failed(Diagnostics::across(&self.sources, vec![fault.into()])))?;
        Ok(ending == Ending::Finished)
    }
}

/// The part of a rank other than 0, until its team ends. Without the script, it only takes shares of kernels and files.
pub fn serve(
    member: &mut cluster::Member,
    engine: &mut Engine,
    options: Options,
    script: Option<&Script>,
    deputy: Deputy,
) -> Result<(), cluster::Error> {
    match script {
        Some(script) => {
            hand::with_helpers(script, |spawn| member::serve(member, engine, options, Some((script, spawn)), deputy))
        }
        None => member::serve(member, engine, options, None, deputy),
    }
}

impl<'a> Plans<'a> {
    fn new(script: &'a Script) -> Self {
        Self { executable: Executable::new(&script.program), histories: Histories::new(), has_run: false }
    }
}
