//! What rank 0 asks of the other ranks during a search.

use std::rc::Rc;
use std::time::Duration;

use cluster::{Json, Part};
use devices::Target;
use lowering::Config;
use mdh::Kernel;
use serde::{Deserialize, Serialize};

use super::Fault;
use super::protocol::Setup;
use super::ranking::Candidate;

/// With the cells of a kernel's stored inputs, if it prepares for them.
#[derive(Serialize, Deserialize)]
pub(super) struct Assignment(pub Json<Job>, pub Vec<Part>);

impl cluster::Task for Assignment {
    const TOPIC: &'static str = "tuning";
}

#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    Describe(Target),
    Compile {
        kernel: Box<Kernel>,
        sizes: Vec<i64>,
        configs: Vec<Config>,
        target: Target,
        patience: Duration,
        within: Duration,
    },
    /// The first for a kernel has its setup, and what a candidate may take to load.
    Compare {
        setup: Option<Box<(Setup, Duration)>>,
        leader: Rc<Candidate>,
        candidates: Vec<Rc<Candidate>>,
        within: Duration,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    /// The device's identity, if the rank has one.
    Described(Option<String>),
    Compiled(Vec<Result<Vec<u8>, Fault>>),
    /// Each time as a multiple of the leader's. There are fewer if the time has run out.
    Compared(Vec<Result<f64, Fault>>),
}
