//! A kernel file together with its parameters and input files.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use devices::CallError;
use formats::Halves;
use frontend::Source;
use lowering::Config;
use machine::Machine;
use mdh::{Cells, Kernel};
use values::Array;

use crate::Specialised;
use crate::script::{Settings, function_as_kernel};

/// Parameters with their values, or buffers with their paths.
type Pairs = [(String, String)];

pub struct KernelCall {
    specialised: Specialised,
    /// In the order of the kernel's inputs, or empty.
    arrays: Vec<Array>,
}

impl KernelCall {
    /// With all its inputs, which also determine parameters.
    pub fn with_inputs(source: Source, pairs: &Pairs, files: &Pairs) -> Result<Self> {
        let file = frontend::kernel::parse(&source)?;
        let names: Vec<_> = file.input_names().collect();
        check_names("--in", files, &names)?;
        let path = |name: &&str| {
            let given = files.iter().find(|(given, _)| given == name).map(|(_, path)| path);
            given.with_context(|| format!("{} needs its input `{name}`: give --in {name}=FILE.npy", file.name()))
        };
        let paths = names.iter().map(path).collect::<Result<Vec<_>>>()?;
        let read = |halves| {
            let arrays = paths.iter().map(|path| formats::read_array(path.as_ref(), halves));
            let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
            let forms = Vec::from_iter(arrays.iter().map(|array| (array.ty(), array.shape())));
            anyhow::Ok(Specialised::new(&source, pairs, &forms).map(|specialised| Self { specialised, arrays }))
        };
        // Inputs stay narrow only for a kernel that asks for that.
        read(Halves::Widened)?.or_else(|_| read(Halves::Kept)?)
    }

    /// A function of a script. Each of its parameters is among the `pairs` or the `files`.
    pub fn of_function(
        source: &Source,
        function: &str,
        pairs: &Pairs,
        files: &Pairs,
        settings: &Settings,
    ) -> Result<Self> {
        check_names("--in", files, &Vec::from_iter(files.iter().map(|(name, _)| name.as_str())))?;
        let read =
            |(name, path): &(String, String)| Ok((name.clone(), formats::read_array(path.as_ref(), Halves::Kept)?));
        let mut arrays = files.iter().map(read).collect::<Result<Vec<_>>>()?;
        let forms = Vec::from_iter(arrays.iter().map(|(name, array)| (name.as_str(), array.ty(), array.shape())));
        let specialised = function_as_kernel(source, function, pairs, &forms, settings)?;
        arrays.sort_by_key(|(name, _)| specialised.kernel().inputs().position(|(_, input)| input.name == *name));
        Ok(Self { specialised, arrays: arrays.into_iter().map(|(_, array)| array).collect() })
    }

    /// From its parameters alone.
    pub fn without_inputs(source: Source, pairs: &Pairs) -> Result<Self> {
        Ok(Self { specialised: Specialised::new(&source, pairs, &[])?, arrays: Vec::new() })
    }

    /// With all its inputs if any is given.
    pub fn new(source: Source, pairs: &Pairs, files: &Pairs) -> Result<Self> {
        if files.is_empty() { Self::without_inputs(source, pairs) } else { Self::with_inputs(source, pairs, files) }
    }

    /// See [`Specialised::binding`].
    pub fn binding(self, names: &[String]) -> Result<Self> {
        Ok(Self { specialised: self.specialised.binding(names)?, ..self })
    }

    pub fn specialised(&self) -> &Specialised {
        &self.specialised
    }

    pub fn kernel(&self) -> &Kernel {
        self.specialised.kernel()
    }

    pub fn arrays(&self) -> Vec<&Array> {
        self.arrays.iter().collect()
    }

    /// If they were given.
    pub fn inputs(&self) -> Option<Vec<Cells<'_>>> {
        (!self.arrays.is_empty()).then(|| self.arrays.iter().map(Array::cells).collect())
    }

    pub fn explain(&self, error: CallError) -> anyhow::Error {
        self.specialised.explain(error)
    }
}

pub fn is_kernel(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("mdh")) || frontend::c::is_c(file)
}

/// Refuses a buffer that is not among `known`, or is given twice.
pub fn check_names(option: &str, files: &Pairs, known: &[&str]) -> Result<()> {
    for (number, (name, path)) in files.iter().enumerate() {
        if !known.contains(&name.as_str()) {
            let choices = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            bail!("{option} {name}={path}: `{name}` is not among the kernel's buffers for {option} ({choices})");
        }
        ensure!(files[..number].iter().all(|(earlier, _)| earlier != name), "{option} {name} is given twice");
    }
    Ok(())
}

pub fn replayed(kernel: &Kernel, json: &str, machine: &Machine) -> Result<Config> {
    crate::target::parse_config(kernel, json, machine)
        .with_context(|| format!("--replay is no configuration of {}", kernel.name))
}
