//! Writes a configured kernel out, as intermediate code, as a C function that needs no daphne, or as code for a GPU.

mod header;
mod launches;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use codegen::{Architecture, Export, Form, Processor};
use lowering::{Config, Gpu, Machine};
use mdh::Kernel;
use runtime::formats::write_atomically;
use runtime::gpu::{Api, Info, Nvrtc};

use crate::target::dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The MLIR function of each launch
    Mlir,
    /// LLVM IR of the exported function
    Llvm,
    /// Its assembly
    Asm,
    /// Its relocatable object, and a C header beside it
    Obj,
    /// A shared library, and a C header beside it
    So,
    /// OpenCL C, and its launches as JSON beside it
    Opencl,
    /// CUDA C, and its launches as JSON beside it
    Cuda,
    /// PTX from NVRTC, and its launches as JSON beside it
    Ptx,
    /// A script's DaphneIR as generic MLIR, in one file that `run` takes
    Ir,
}

/// What code is written as, and for.
pub struct Destination {
    pub format: Format,
    pub machine: Machine,
    /// The real GPU behind `machine`, if there is one.
    pub device: Option<String>,
    /// Such as `sm_80`. PTX needs one.
    pub arch: Option<String>,
    /// `None` for this machine's.
    pub cpu: Option<Cpu>,
}

/// A processor, and the name that it was asked for by.
#[derive(Clone, Debug)]
pub struct Cpu {
    pub name: String,
    pub processor: Processor,
}

impl Format {
    /// `None` for the processor.
    pub fn api(self) -> Option<Api> {
        match self {
            Self::Mlir | Self::Llvm | Self::Asm | Self::Obj | Self::So | Self::Ir => None,
            Self::Opencl => Some(Api::OpenCl),
            Self::Cuda | Self::Ptx => Some(Api::Cuda),
        }
    }

    /// The file that is written beside `path`, and what it holds.
    pub fn companion(self, path: &Path) -> Option<(PathBuf, &'static str)> {
        match self {
            Self::Mlir | Self::Llvm | Self::Asm | Self::Ir => None,
            Self::Obj | Self::So => Some((path.with_extension("h"), "the C header")),
            Self::Opencl | Self::Cuda | Self::Ptx => Some((path.with_extension("json"), "the launch description")),
        }
    }
}

impl Destination {
    /// For the processor, or for the GPU of `info`.
    pub fn present(format: Format, machine: &Machine, info: Option<&Info>) -> Self {
        let arch = info.filter(|info| info.address.api == Api::Cuda).map(|info| info.family.clone());
        Self { format, machine: machine.clone(), device: info.map(Info::identity), arch, cpu: None }
    }

    pub fn named_cpu(format: Format, cpu: Cpu, threads: usize) -> Self {
        Self { format, machine: cpu.processor.machine(threads), device: None, arch: None, cpu: Some(cpu) }
    }

    /// For a GPU that is not at hand. The number of multiprocessors changes only preferences.
    pub fn absent(format: Format, arch: Option<String>) -> Self {
        const A100: usize = 108;
        const H100: usize = 132;
        // The shared memory that OpenCL 1.2 promises, and the block that every vendor's GPUs take.
        const PORTABLE: Gpu =
            Gpu { has_shuffles: false, threads_per_block: 256, shared_bytes: 32 << 10, ..Gpu::NVIDIA };
        let multiprocessors = if arch.as_deref().and_then(Nvrtc::capability_of) >= Some(90) { H100 } else { A100 };
        let limits = if format == Format::Opencl { PORTABLE } else { Gpu::NVIDIA };
        Self { format, machine: Machine::of_gpu(multiprocessors, limits), device: None, arch, cpu: None }
    }
}

pub fn emit(kernel: &Kernel, sizes: &[i64], config: &Config, to: &Destination, path: &Path) -> Result<()> {
    let program = lowering::lower(kernel, config, &to.machine)?;
    let mut companion = None;
    if let Some((beside, what)) = to.format.companion(path) {
        ensure!(beside != path, "-o {} is where {what} goes", path.display());
        let text = match to.format.api() {
            None => header::header(kernel, sizes, to)?,
            Some(_) => launches::describe(kernel, sizes, config, &program.host_plan(), to),
        };
        companion = Some((beside, text));
    }
    let processor = &to.cpu.as_ref().map_or_else(Processor::host, |cpu| cpu.processor.clone());
    let export = |form| codegen::export(&program, Export { name: &kernel.name, sizes, processor }, form);
    let source = |api| codegen::device_source(&program, dialect(api));
    let contents = match to.format {
        Format::Mlir => codegen::mlir_text(&program)?.into_bytes(),
        Format::Ir => anyhow::bail!("a kernel has no DaphneIR"),
        Format::Llvm => export(Form::LlvmIr)?,
        Format::Asm => export(Form::Assembly)?,
        Format::Obj => export(Form::Object)?,
        Format::So => link(&export(Form::Object)?, processor.architecture())?,
        Format::Opencl => source(Api::OpenCl).into_bytes(),
        Format::Cuda => source(Api::Cuda).into_bytes(),
        Format::Ptx => {
            let arch = to.arch.as_ref().context("with no CUDA device, --format ptx needs an --arch, such as sm_80")?;
            Nvrtc::find_for(arch)?.ptx(&source(Api::Cuda), arch)?.into_bytes()
        }
    };
    write_atomically(path, |out| out.write_all(&contents))?;
    // Nothing belongs beside a pipe or a device.
    if let Some((beside, text)) = companion.filter(|_| path.is_file() && !path.starts_with("/dev/stdout")) {
        write_atomically(&beside, |out| out.write_all(text.as_bytes()))?;
    }
    Ok(())
}

/// The one place where another program is run: the linker, through a C compiler.
fn link(object: &[u8], architecture: Architecture) -> Result<Vec<u8>> {
    let compiler = architecture.c_compiler();
    let wanted = if architecture == Architecture::HOST { "gcc or clang" } else { "that cross compiler" };
    let folder = tempfile::tempdir().context("cannot make a temporary folder to link in")?;
    fs::write(folder.path().join("kernel.o"), object)?;
    // The pool's threads never end, so the library must not be unloaded under them.
    let linked = Command::new(compiler)
        .current_dir(folder.path())
        .args(["-shared", "-o", "kernel.so", "kernel.o", "-Wl,-z,nodelete,-z,defs,--as-needed", "-pthread", "-lm"])
        .output()
        .with_context(|| {
            format!("cannot run `{compiler}` to link the library: install {wanted}, or use --format obj")
        })?;
    ensure!(linked.status.success(), "linking failed: {}", String::from_utf8_lossy(&linked.stderr).trim());
    Ok(fs::read(folder.path().join("kernel.so"))?)
}
