//! The plain data from which a built-in that a user has supplied can be built again.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum External {
    /// What `import` makes of a kernel file.
    Imported(KernelText),
    /// Stands for a built-in, and fails on operands that it does not fit.
    Implementation(Implementation),
    /// Gives whether the implementation fits the operands.
    Fits(Implementation),
    /// Gives whether the entry with this number fits the operands, and is the cheapest that does.
    Wins(Contest, usize),
    /// The cast to the value type of this name.
    ValueType(KernelText, String),
    /// Its constructor.
    DataType(DataType),
}

/// A way to store matrices, whose functions in `library` start with its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataType {
    pub name: String,
    pub library: PathBuf,
}

/// In picoseconds: for a call, and for each point of the built-in's index space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub call: u64,
    pub point: u64,
}

/// Implementations of one built-in that are chosen among by their costs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contest {
    pub entries: Vec<(Implementation, Cost)>,
    /// If the built-in itself takes part.
    pub builtin: Option<Cost>,
}

impl Cost {
    pub fn of(self, points: u64) -> u64 {
        self.point.saturating_mul(points).saturating_add(self.call)
    }
}

/// A `.mdh` file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelText {
    pub file: String,
    pub text: String,
}

/// An entry of a catalogue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Implementation {
    /// The name of the built-in.
    pub builtin: String,
    /// What a hint calls it.
    pub name: String,
    /// As the catalogue spells their types.
    pub operands: Vec<String>,
    pub results: Vec<String>,
    pub code: ExternalCode,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExternalCode {
    /// With the values of those parameters that the operands do not tell.
    Kernel(KernelText, BTreeMap<String, String>),
    /// A shared library, in which the function has the implementation's name.
    Library(PathBuf),
}

/// The name of the built-in that `builtin::hint` calls. No rewrite knows such a name.
pub fn hinted_name(builtin: &str, hint: &str) -> String {
    format!("{builtin}::{hint}")
}
