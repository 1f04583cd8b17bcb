//! Users' implementations of built-ins, which `--kernel-ext` registers.
//!
//! Each becomes a built-in of its own, named as its hint is written, so no rewrite takes it for the one that it stands for.

mod catalogue;
mod implementation;
mod selection;
mod signature;

use ir::{Builtin, External, Implementation};
use serde::{Deserialize, Serialize};

pub(super) use selection::select;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extension {
    pub implementation: Implementation,
    /// Above 0, it is chosen without a hint.
    pub priority: i64,
}

/// The built-in whose [`Builtin::external`] is `description`. Equal descriptions give the same one.
pub fn external_builtin(description: &External) -> Result<&'static Builtin, String> {
    match description {
        _ if let Some(known) = Builtin::known(description) => Ok(known),
        External::Imported(text) => frontend::kernel::imported(text).map_err(|mistakes| mistakes.to_string()),
        External::Implementation(entry) => implementation::builtin(entry),
        External::Fits(entry) => implementation::test(entry),
    }
}

impl Extension {
    pub(super) fn builtin(&self) -> Result<&'static Builtin, String> {
        external_builtin(&External::Implementation(self.implementation.clone()))
    }
}
