//! Users' implementations of built-ins, data types and file formats, which `--kernel-ext` registers.
//!
//! Each implementation becomes a built-in of its own, named as its hint is written, so no rewrite takes it for the one that it stands for.

mod catalogue;
mod costs;
mod implementation;
mod selection;
mod signature;

use std::path::PathBuf;

use ir::{Builtin, Cost, DataType, External, Implementation, KernelText};
use runtime::ForeignFormat;
use serde::{Deserialize, Serialize};

pub use catalogue::read_catalogue;
pub use costs::{measure_costs, use_measured_costs};
pub(super) use selection::select;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extension {
    pub implementation: Implementation,
    /// Above 0, it is chosen without a hint.
    pub priority: i64,
    /// If it has one, it is chosen where that is the least.
    pub cost: Option<Cost>,
    /// That of the built-in, if it has been measured beside this.
    pub builtin_cost: Option<Cost>,
}

/// The entries of catalogues that stand for no built-in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plugins {
    pub data_types: Vec<DataType>,
    pub file_formats: Vec<FileFormat>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileFormat {
    /// Its functions start with this.
    pub name: String,
    pub extension: String,
    pub library: PathBuf,
    pub is_read_only: bool,
}

impl FileFormat {
    pub(super) fn load(&self) -> Result<ForeignFormat, String> {
        ForeignFormat::load(&self.library, &self.name, &self.extension, self.is_read_only)
    }
}

/// The built-in whose [`Builtin::external`] is `description`. Equal descriptions give the same one.
pub fn external_builtin(description: &External) -> Result<&'static Builtin, String> {
    match description {
        _ if let Some(known) = Builtin::known(description) => Ok(known),
        External::Imported(text) => frontend::kernel::imported(text).map_err(|mistakes| mistakes.to_string()),
        External::Implementation(entry) => implementation::builtin(entry),
        External::Fits(entry) => implementation::test(entry),
        External::Wins(contest, number) => implementation::contest_test(contest, *number),
        External::DataType(ty) => implementation::constructor(ty),
        External::ValueType(KernelText { file, text }, name) => {
            frontend::kernel::value_types(&frontend::Source::new(file, text))
                .map_err(|mistakes| mistakes.to_string())?;
            Builtin::known(description).ok_or_else(|| format!("{file} defines no type `{name}`"))
        }
    }
}

impl Extension {
    pub(super) fn builtin(&self) -> Result<&'static Builtin, String> {
        external_builtin(&External::Implementation(self.implementation.clone()))
    }
}
