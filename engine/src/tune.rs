//! The tuning driver: it joins the search, the lowering's space, worker processes and the database.

mod compilers;
mod configs;
pub(crate) mod deadline;
mod features;
mod history;
pub mod inputs;
mod kernel_search;
mod meter;
mod profile;
mod protocol;
mod ranking;
mod testbed;
mod worker;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use devices::Target;
use lowering::Config;
use mdh::reference::Coverage;
use mdh::{Cells, Kernel};
use serde::Serialize;
use tuner::{Stop, Technique};
use tuning_db::{Database, Trial};

use crate::engine;
use crate::script::Settings;
use crate::target::{Description, Steering};
use inputs::{Inputs, Store};

pub use crate::process::Fault;
pub use compilers::{Batch, Compiler, Compilers};
pub use deadline::Deadline;
pub use profile::{Profile, is_worth_compiling};
pub use protocol::ScriptFailure;
pub use worker::serve;

/// The argument with which [`Options::worker`] is started.
pub const WORKER_COMMAND: &str = "tuning-worker";

pub struct Options {
    pub database: PathBuf,
    pub target: Target,
    pub technique: Technique,
    pub seed: u64,
    pub steering: Steering,
    /// For each kernel, the default included.
    pub trials: Option<usize>,
    /// A program that calls [`serve`], such as `daphne` itself.
    pub worker: PathBuf,
}

/// A trial has ended.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub trial: &'a Trial,
    pub so_far: &'a Report,
}

/// How the search for one kernel went.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub name: String,
    pub key: String,
    pub description: String,
    pub trials: usize,
    /// Candidates that crashed, did not compile or gave a wrong result. Each is a bug in the compiler, unless an
    /// operator of the kernel is not associative.
    pub rejected: usize,
    pub timeouts: usize,
    /// Of the comparison of each candidate with the reference interpreter.
    #[serde(flatten)]
    pub coverage: Coverage,
    /// Seconds a call, unless the time ran out before anything was timed.
    pub default_s: Option<f64>,
    pub best_s: Option<f64>,
    /// The stored winner.
    pub config: Option<Config>,
    pub stop: Stop,
}

pub struct Tuner<'a> {
    options: &'a Options,
    target: Description,
    database: Database,
    compiler: &'a mut dyn Compiler,
    observer: &'a mut dyn FnMut(Event<'_>),
    deadline: Deadline,
}

impl<'a> Tuner<'a> {
    /// Fails at once if the target is missing or results could not be stored. All its work ends by `deadline`.
    pub fn new(
        options: &'a Options,
        deadline: Deadline,
        compiler: &'a mut dyn Compiler,
        observer: &'a mut dyn FnMut(Event<'_>),
    ) -> Result<Self> {
        let target = Description::of(options.target, options.steering.clone())?;
        let patience = (deadline.remaining() / 10).clamp(Duration::from_secs(2), Duration::from_secs(30));
        let database = Database::create(&options.database, patience)
            .with_context(|| format!("cannot store in the tuning database {}", options.database.display()))?;
        Ok(Self { options, target, database, compiler, observer, deadline })
    }

    /// Its further work ends by `deadline`.
    pub fn set_deadline(&mut self, deadline: Deadline) {
        self.deadline = deadline;
    }

    /// Tunes on a copy of `inputs`, or else on generated ones.
    pub fn tune_kernel(&mut self, kernel: &Kernel, sizes: &[i64], inputs: Option<&[Cells]>) -> Result<Report> {
        let mut store = Store::new()?;
        let inputs = inputs.map(|inputs| Inputs::stored(inputs, &mut store)).transpose()?;
        let deadline = self.deadline.clone();
        kernel_search::run(self, kernel, sizes, inputs, &deadline)
    }

    /// Runs a script without its prints and writes, to find the kernels that are worth tuning.
    pub fn profile(&self, path: &Path, arguments: &[(String, String)], settings: &Settings) -> Result<Profile> {
        profile::run(path, arguments, settings, self.options, &self.deadline)
    }

    /// Tunes each kernel on its real inputs, for its share of the time. What one leaves goes to the rest.
    pub fn tune_profile(&mut self, profile: &Profile) -> Result<Vec<Report>> {
        let mut reports = Vec::new();
        let claims = profile.claims(self.deadline.remaining());
        for (number, (sighting, claim)) in claims.iter().enumerate() {
            let left: f64 = claims[number..].iter().map(|(_, claim)| claim).sum();
            let deadline = self.deadline.part(if left > 0.0 { claim / left } else { 1.0 });
            reports.push(kernel_search::run(
                self,
                &sighting.kernel,
                &sighting.sizes,
                Some(sighting.inputs.clone()),
                &deadline,
            )?);
        }
        Ok(reports)
    }
}

impl Report {
    /// What the reference interpreter could not check.
    pub fn caveat(&self) -> Option<String> {
        let (name, Coverage { compared_cells, unbounded_cells }) = (&self.name, self.coverage);
        let outcome =
            if self.coverage.is_vacuous() { "so no candidate was tried" } else { "so those were not checked" };
        (unbounded_cells > 0).then(|| {
            format!("for {name}, rounding could give {unbounded_cells} of the {compared_cells} compared cells any value, {outcome}")
        })
    }

    fn new(kernel: &Kernel, sizes: &[i64]) -> Self {
        Self {
            name: kernel.name.clone(),
            key: kernel.key(),
            description: engine::describe(kernel, sizes),
            trials: 0,
            rejected: 0,
            timeouts: 0,
            coverage: Coverage::default(),
            default_s: None,
            best_s: None,
            config: None,
            stop: Stop::Budget,
        }
    }
}
