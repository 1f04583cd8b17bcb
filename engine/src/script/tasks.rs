//! What rank 0 asks of the others during a script, and the running of one rank's share of a kernel.

use std::sync::Arc;

use cluster::{Json, Parcel, Part, PieceId, Store};
use mdh::{CheckId, Kernel};
use query::LaunchError;
use runtime::{Errand, Report, Source};
use serde::{Deserialize, Serialize};
use values::Array;

use super::kernels::suits;
use super::launcher::Launcher;
use super::planned::Planned;

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// It is answered by [`Totals`].
    Launch(Launch, Option<Box<Definition>>),
    /// It is answered by a summary of the rank's rows, and followed by what to do with them.
    Make(Source, Vec<Parcel>, usize),
    Keep(Option<Vec<Keeping>>),
    /// It is answered by the rank's threads, if it has the program with this digest.
    Offer(String),
    Engage(Engagement),
    /// For one of the rank's hands. [`Reported`] comes when it is done.
    Assign(usize, Errand, Vec<Parcel>),
    /// It is answered by a last [`Reported`], which is `None`.
    Dismiss,
}

impl cluster::Task for Task {
    const TOPIC: &'static str = "script";
}

/// Of a kernel that the rank has not run yet, with its calls if those were foreseen.
#[derive(Serialize, Deserialize)]
pub struct Definition(pub Json<Kernel>, pub Option<f64>);

#[derive(Serialize, Deserialize)]
pub struct Launch {
    /// Rank 0's for the kernel.
    pub number: usize,
    /// See [`Planned::is_share`].
    pub typical_sizes: Vec<i64>,
    pub sizes: Vec<i64>,
    pub inputs: Vec<Part>,
    /// What each output is kept as, unless it is a total.
    pub pieces: Vec<Option<PieceId>>,
    pub is_for_query: bool,
}

/// For one matrix or column.
#[derive(Clone, Serialize, Deserialize)]
pub struct Keeping {
    pub cells: PieceId,
    pub nulls: Option<PieceId>,
    /// The common code for each of the rank's own.
    pub codes: Option<Vec<u32>>,
}

#[derive(Serialize, Deserialize)]
pub struct Engagement {
    pub parallel: usize,
    pub values: Vec<Parcel>,
    pub views: Vec<(String, Parcel)>,
    /// For each hand.
    pub shards: Vec<Vec<Parcel>>,
}

pub type Reported = Option<(Report, Vec<Parcel>)>;
pub type Totals = Result<Vec<Part>, Failure>;

/// The least is the one to report.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Failure {
    Other(String),
    Check(CheckId),
}

impl From<cluster::Error> for Failure {
    fn from(error: cluster::Error) -> Self {
        Self::Other(error.0)
    }
}

impl From<values::FetchError> for Failure {
    fn from(error: values::FetchError) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<LaunchError> for Failure {
    fn from(error: LaunchError) -> Self {
        match error {
            LaunchError::Failed(check) => Self::Check(check),
            LaunchError::Other(message) => Self::Other(message),
        }
    }
}

impl From<Failure> for LaunchError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Check(check) => Self::Failed(check),
            Failure::Other(message) => Self::Other(message),
        }
    }
}

impl Launch {
    /// Gives the totals.
    pub fn perform(
        &self,
        launcher: &mut Launcher,
        planned: &mut Planned,
        store: &Store,
    ) -> Result<Vec<Arc<Array>>, Failure> {
        planned.share_at(&self.typical_sizes);
        let inputs = self.inputs.iter().map(|part| store.array(part)).collect::<Result<Vec<_>, _>>()?;
        let blank = |(_, buffer): (_, &mdh::Buffer)| Array::blank(buffer.ty, vec![buffer.cells(&self.sizes)]);
        let mut outputs = Vec::from_iter(planned.kernel.outputs().map(blank));
        launch(launcher, planned, self.is_for_query, &self.sizes, &inputs, &mut outputs)?;
        let mut totals = Vec::new();
        for (output, piece) in outputs.into_iter().zip(&self.pieces) {
            match *piece {
                Some(piece) => store.keep(piece, output.into()),
                None => totals.push(output.into()),
            }
        }
        Ok(totals)
    }
}

/// On this rank. A query runs on the CPU if the device would give other answers.
pub fn launch(
    launcher: &mut Launcher,
    planned: &Planned,
    is_for_query: bool,
    sizes: &[i64],
    inputs: &[Arc<Array>],
    outputs: &mut [Array],
) -> Result<(), LaunchError> {
    let device = launcher.engines.main.device().description();
    let needs_cpu = is_for_query && (device.shares_host_memory() || !device.has_f64 || !device.is_exact);
    match needs_cpu || !suits(&planned.kernel, sizes, &device.machine) {
        true => launcher.launch_on_cpu(planned, sizes, inputs, outputs),
        false => launcher.launch(planned, sizes, inputs, outputs),
    }
}
