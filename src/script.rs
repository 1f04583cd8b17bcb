//! Running a DaphneDSL script: joins the frontend, the optimizer, the executor and the engine.

mod log;
mod planner;

use std::io::Write;
use std::path::Path;

use frontend::script::ImportPaths;
use frontend::{Diagnostics, Source, SourceError, Sources};
use runtime::{Ending, Mode, World};
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
pub use log::{KernelUse, Log};
use planner::TieredPlanner;

/// A kernel with at least this many points is worth tuning, so its first call looks for a stored record.
pub const TUNABLE_POINTS: u64 = 1 << 16;

/// A script, translated to DaphneIR with its arguments filled in.
pub struct Script {
    sources: Sources,
    program: ir::Program,
}

/// What changes the meaning of a script's text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub imports: ImportPaths,
    /// Makes literals and random matrices sparse if few of their cells are not 0.
    pub select_matrix_repr: bool,
}

/// Which kernels run as machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tiers {
    /// Those that have a stored record, or whose counted work pays for compiling them.
    #[default]
    ByWork,
    EvaluateAll,
    CompileAll,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Ends the run by telling the engine's observer of each kernel that stayed with the evaluator.
    pub verbose: bool,
    pub tiers: Tiers,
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
            Self::Unreadable(_) | Self::RepeatedArgument(_) | Self::Rejected(_) => 1,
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
            Self::Unreadable(_) | Self::RepeatedArgument(_) => None,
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

    fn with_settings(source: Source, arguments: &[(String, String)], settings: &Settings) -> Result<Self, Error> {
        let mut by_name = frontend::script::Arguments::new();
        for (name, value) in arguments {
            if by_name.insert(name, value).is_some() {
                return Err(Error::RepeatedArgument(name.clone()));
            }
        }
        let builtins = runtime::builtins(if settings.select_matrix_repr { Mode::SelectSparse } else { Mode::Plain });
        let (program, sources) =
            frontend::script::compile(&source, &by_name, &settings.imports, &builtins).map_err(Error::Rejected)?;
        let faults = ir::infer::infer(&program, runtime::foresee).faults;
        if !faults.is_empty() {
            let mistakes = faults.into_iter().map(Into::into).collect();
            return Err(Error::BoundToFail(Diagnostics::across(&sources, mistakes)));
        }
        Ok(Self { sources, program })
    }

    /// Runs it, printing to `out` and `err`.
    pub fn run(
        &self,
        engine: &mut Engine,
        options: Options,
        out: &mut dyn Write,
        err: &mut dyn Write,
    ) -> Result<(), Error> {
        let mut planner = TieredPlanner::new(&self.sources, engine, options.tiers, None);
        let ending = self.execute(&mut planner, World::Real { out, err }, &mut || true);
        if options.verbose {
            planner.report_evaluated();
        }
        ending.map(drop)
    }

    /// Runs it without printing or writing files, for as long as `keep_going` says so, and lists its kernels.
    pub fn survey(&self, engine: &mut Engine, keep_going: &mut dyn FnMut() -> bool) -> Result<Survey, Error> {
        let log = Log::default();
        let complete = self.survey_into(&log, engine, keep_going)?;
        Ok(Survey { kernels: log.kernels(), complete })
    }

    /// As [`Self::survey`], for a caller that may not want to wait for a call. Returns whether the script ended.
    pub fn survey_into(
        &self,
        log: &Log,
        engine: &mut Engine,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<bool, Error> {
        let mut planner = TieredPlanner::new(&self.sources, engine, Tiers::ByWork, Some(log));
        Ok(self.execute(&mut planner, World::dry(), keep_going)? == Ending::Finished)
    }

    fn execute(
        &self,
        planner: &mut TieredPlanner,
        world: World,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<Ending, Error> {
        runtime::execute(&self.program, planner, world, keep_going)
            .map_err(|fault| Error::Failed(Diagnostics::across(&self.sources, vec![fault.into()])))
    }
}
