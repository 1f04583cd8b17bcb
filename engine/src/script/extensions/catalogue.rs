//! Reads a catalogue's JSON.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use frontend::Source;
use ir::{ExternalCode, Implementation, KernelText};
use serde::Deserialize;
use serde_json::Value;

use super::Extension;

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
}

impl Extension {
    /// Adds the entries of a catalogue to `all`, once each is known to load.
    pub fn read_catalogue(path: &Path, priority: i64, all: &mut Vec<Self>) -> Result<()> {
        let entries: Vec<Entry> = serde_json::from_str(Source::read(path)?.text())?;
        for (number, entry) in (1..).zip(entries) {
            let place = format!("entry {number} (`{}`)", entry.kernel_func_name);
            let added = entry.resolve(path.parent().unwrap_or(path));
            added.and_then(|implementation| Self { implementation, priority }.add_to(all)).context(place)?;
        }
        Ok(())
    }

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
    fn resolve(self, folder: &Path) -> Result<Implementation> {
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
                // The loader would look for a bare name in the system's folders.
                ExternalCode::Library(std::path::absolute(path)?)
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
        let (name, operands) = (self.kernel_func_name, self.arg_types.into_iter().map(spelt).collect());
        let is_word = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        ensure!(is_word, "`kernelFuncName` must be an identifier, so that a hint can name it");
        Ok(Implementation { builtin: builtin.into(), name, operands, results: self.res_types, code })
    }
}
