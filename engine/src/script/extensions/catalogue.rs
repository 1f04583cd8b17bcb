//! Reads a catalogue's JSON.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use frontend::Source;
use ir::{Cost, DataType, External, ExternalCode, Implementation, KernelText};
use serde::Deserialize;
use serde_json::Value;

use super::signature::data_type_in;
use super::{Extension, FileFormat, Plugins, external_builtin};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    op_mnemonic: String,
    kernel_func_name: String,
    arg_types: Vec<Value>,
    res_types: Vec<String>,
    backend: String,
    /// From the catalogue's folder.
    lib_path: PathBuf,
    #[serde(default)]
    parameters: BTreeMap<String, Value>,
    cost: Option<StatedCost>,
}

/// In nanoseconds.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StatedCost {
    call: f64,
    point: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TypeEntry {
    data_type: String,
    lib_path: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct FormatEntry {
    file_format: String,
    extension: Option<String>,
    lib_path: PathBuf,
    #[serde(default)]
    read_only: bool,
}

/// Adds the entries of a catalogue, once each is known to load.
pub fn read_catalogue(
    path: &Path,
    priority: i64,
    extensions: &mut Vec<Extension>,
    plugins: &mut Plugins,
) -> Result<()> {
    let (entries, folder): (Vec<Value>, _) =
        (serde_json::from_str(Source::read(path)?.text())?, path.parent().unwrap_or(path));
    let mut entries = Vec::from_iter((1..).zip(entries));
    entries.sort_by_key(|(_, entry)| entry.get("dataType").is_none());
    for (number, entry) in entries {
        let name = ["kernelFuncName", "dataType", "fileFormat"].iter().find_map(|key| entry.get(key)?.as_str());
        let place = format!("entry {number}{}", name.map_or(String::new(), |name| format!(" (`{name}`)")));
        let add = || match () {
            () if entry.get("dataType").is_some() => {
                serde_json::from_value::<TypeEntry>(entry)?.add_to(plugins, folder)
            }
            () if entry.get("fileFormat").is_some() => {
                serde_json::from_value::<FormatEntry>(entry)?.add_to(plugins, folder)
            }
            () => {
                let entry: Entry = serde_json::from_value(entry)?;
                let cost = entry.cost.map(StatedCost::checked).transpose()?;
                Extension { implementation: entry.resolve(folder, plugins)?, priority, cost, builtin_cost: None }
                    .add_to(extensions)
            }
        };
        add().context(place)?;
    }
    Ok(())
}

fn is_word(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// The loader would look for a bare name in the system's folders.
fn library(folder: &Path, path: &Path) -> Result<PathBuf> {
    Ok(std::path::absolute(folder.join(path))?)
}

impl StatedCost {
    fn checked(self) -> Result<Cost> {
        ensure!(self.call >= 0.0 && self.point >= 0.0, "a cost cannot be negative");
        Ok(Cost { call: (self.call * 1e3) as u64, point: (self.point * 1e3).round() as u64 })
    }
}

impl TypeEntry {
    fn add_to(self, Plugins { data_types, .. }: &mut Plugins, folder: &Path) -> Result<()> {
        let ty = DataType { name: self.data_type, library: library(folder, &self.lib_path)? };
        let is_taken = runtime::builtins(runtime::Mode::Plain).iter().any(|builtin| builtin.name == ty.name)
            || ["matrix", "DenseMatrix"].contains(&ty.name.as_str())
            || data_types.iter().any(|other| other.name == ty.name && *other != ty);
        ensure!(
            is_word(&ty.name) && !is_taken,
            "`dataType` must be an identifier that no built-in and no other type has"
        );
        external_builtin(&External::DataType(ty.clone())).map_err(|why| anyhow!(why))?;
        data_types.push(ty);
        Ok(())
    }
}

impl FormatEntry {
    fn add_to(self, Plugins { file_formats, .. }: &mut Plugins, folder: &Path) -> Result<()> {
        let extension = self.extension.as_ref().unwrap_or(&self.file_format).trim_start_matches('.').to_lowercase();
        ensure!(
            !extension.is_empty() && !extension.contains(['.', '/']),
            "`extension` must be what follows the last dot of a name"
        );
        let format = FileFormat {
            name: self.file_format,
            extension,
            library: library(folder, &self.lib_path)?,
            is_read_only: self.read_only,
        };
        let is_taken = formats::is_known_extension(&format.extension)
            || file_formats.iter().any(|other| other.extension == format.extension && *other != format);
        ensure!(!is_taken, "another format has the extension .{}", format.extension);
        format.load().map_err(|why| anyhow!(why))?;
        file_formats.push(format);
        Ok(())
    }
}

impl Extension {
    fn add_to(self, all: &mut Vec<Self>) -> Result<()> {
        self.builtin().map_err(|why| anyhow!(why))?;
        let Implementation { builtin, name, .. } = &self.implementation;
        let is_namesake =
            |other: &&Self| (&other.implementation.builtin, &other.implementation.name) == (builtin, name);
        let is_taken = all.iter().filter(is_namesake).any(|other| other.implementation != self.implementation);
        ensure!(!is_taken, "another implementation of `{builtin}` has this name");
        all.push(self);
        Ok(())
    }
}

impl Entry {
    fn resolve(self, folder: &Path, plugins: &Plugins) -> Result<Implementation> {
        let spelt = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let path = folder.join(&self.lib_path);
        let code = match self.backend.as_str() {
            "MDH" => {
                let source = Source::read(&path)?;
                let parameters = self.parameters.into_iter().map(|(name, value)| (name, spelt(value))).collect();
                ExternalCode::Kernel(KernelText { file: source.name().into(), text: source.text().into() }, parameters)
            }
            "C" => {
                ensure!(self.parameters.is_empty(), "only a kernel file has `parameters`");
                ExternalCode::Library(library(folder, &self.lib_path)?)
            }
            upstream @ ("CPP" | "CUDA" | "FPGAOPENCL") => bail!(
                "kernels of the backend {upstream} are built against upstream DAPHNE's runtime; the backends here are \
                 MDH, for a kernel file, and C, for a library that follows daphne_extension.h"
            ),
            other => bail!("`backend` must be MDH or C, not `{other}`"),
        };
        let builtins = runtime::builtins(runtime::Mode::Plain);
        let names = || builtins.iter().map(|builtin| builtin.name.as_str());
        let mnemonic = self.op_mnemonic;
        let builtin = frontend::script::builtin_of_operation(&mnemonic, names()).with_context(|| {
            let hint =
                ir::closest(&mnemonic, names()).map_or(String::new(), |name| format!("; did you mean `{name}`?"));
            format!("there is no built-in `{mnemonic}`{hint}")
        })?;
        let (name, operands) = (self.kernel_func_name, Vec::from_iter(self.arg_types.into_iter().map(spelt)));
        ensure!(is_word(&name), "`kernelFuncName` must be an identifier, so that a hint can name it");
        for (spelling, own) in operands.iter().filter_map(|spelling| Some((spelling, data_type_in(spelling)?))) {
            ensure!(
                plugins.data_types.iter().any(|ty| ty.name == own),
                "`{spelling}` is no type: no entry has the `dataType` {own}"
            );
            ensure!(matches!(code, ExternalCode::Library(_)), "only a C function can take `{spelling}`");
            ensure!(self.cost.is_none(), "a function of a data type is called wherever it fits, and has no `cost`");
        }
        Ok(Implementation { builtin: builtin.into(), name, operands, results: self.res_types, code })
    }
}
