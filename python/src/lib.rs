//! `daphne._native`: what the Python package needs of the library. `daphne/_native.pyi` has its types.

mod arrays;
mod device_arrays;
mod dlpack;
mod einsum;
mod kernel;
mod model;
mod script;
mod signals;
mod state;
mod tables;
mod tuning;
mod values;

use std::ffi::OsString;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pyo3::create_exception!(daphne, Error, PyRuntimeError, "A kernel or a script is wrong, or has failed.");

fn raised(error: impl Into<anyhow::Error>) -> PyErr {
    Error::new_err(format!("{:#}", error.into()).trim_start_matches("error: ").to_owned())
}

/// Runs the command line, and gives its exit code.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| daphne::cli::run(arguments))
}

/// Says how another process with the command line is started.
#[pyfunction]
fn set_launcher(command: Vec<OsString>) {
    daphne::cli::set_launcher(command);
}

/// Says where this Python has its packages, among which NVRTC may be.
#[pyfunction]
fn set_packages(prefix: std::path::PathBuf, site: std::path::PathBuf) {
    devices::gpu::search_python(prefix, site);
}

#[pymodule]
mod _native {
    use frontend::script::library;

    #[pymodule_export]
    use super::device_arrays::DeviceArray;
    #[pymodule_export]
    use super::einsum::einsum_steps;
    #[pymodule_export]
    use super::kernel::Kernel;
    #[pymodule_export]
    use super::model::Model;
    #[pymodule_export]
    use super::script::{inspect_script, run_script, tune_script};
    #[pymodule_export]
    use super::state::{configure, finish_compiling, forget_threads};
    #[pymodule_export]
    use super::tuning::seconds;
    #[pymodule_export]
    use super::{Error, main, set_launcher, set_packages};

    #[pyo3::pyfunction]
    fn number_types() -> Vec<&'static str> {
        mdh::ScalarType::ALL.map(mdh::ScalarType::name).into()
    }

    #[pyo3::pyfunction]
    fn library_names() -> Vec<&'static str> {
        library::names()
    }

    type Function = (String, Vec<(String, Option<String>)>, usize, String);

    #[pyo3::pyfunction]
    fn library_contents(name: &str) -> Option<(String, Vec<Function>)> {
        let (summary, functions) = library::contents(name)?;
        Some((summary, functions.into_iter().map(|it| (it.name, it.parameters, it.results, it.summary)).collect()))
    }

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
