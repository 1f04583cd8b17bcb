//! What the database holds.

use std::time::SystemTime;

/// What one winner is good for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// The kernel's canonical key.
    pub kernel: String,
    /// Its run-time size arguments.
    pub sizes: Vec<i64>,
    pub device: String,
    pub threads: u32,
}

impl Key {
    pub fn platform(&self) -> crate::Platform {
        crate::Platform { device: self.device.clone(), threads: self.threads }
    }
}

/// The kernel behind a [`Key`].
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub name: String,
    /// Types and shapes, for people.
    pub description: String,
    /// The kernel itself, serialised.
    pub definition: String,
    pub likeness: Likeness,
}

/// What tells how much two problems have in common.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Likeness {
    /// Shared by the kernels that differ only in their sizes.
    pub family: String,
    /// Shared by the families that have the same main loops.
    pub kin: String,
    pub extents: Vec<i64>,
}

/// A timed winner that a problem of the same kin may learn from.
#[derive(Clone, Debug, PartialEq)]
pub struct Relative {
    pub likeness: Likeness,
    pub threads: u32,
    pub description: String,
    pub winner: Winner,
}

/// How one run of the tuner was steered.
#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    pub technique: String,
    pub seed: u64,
    /// The version of the code generator, which its times hold for.
    pub generator: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SearchId(pub(crate) i64);

#[derive(Clone, Debug, PartialEq)]
pub struct Winner {
    pub config: String,
    /// The search state that leads to `config`, from which a later search starts.
    pub pins: String,
    /// Seconds a call. Absent if the budget ended before anything was timed.
    pub best_s: Option<f64>,
    pub default_s: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    /// Since its search began.
    pub elapsed_s: f64,
    pub config: String,
    pub pins: String,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Seconds a call.
    Timed(f64),
    Timeout,
    /// It crashed, did not compile or gave a wrong result, as the text says.
    Rejected(String),
}

/// A winner, with all that is known about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub id: i64,
    pub key: Key,
    pub name: String,
    pub description: String,
    pub winner: Winner,
    /// The search that last stored it.
    pub search: Search,
    pub stored_at: SystemTime,
    /// Over all searches for its key.
    pub trials: u32,
}

/// Where something was timed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Platform {
    pub device: String,
    pub threads: u32,
}
