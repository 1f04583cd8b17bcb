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
