//! `daphne emit`.

use std::fs;
use std::io::{self, Write};
use std::mem::discriminant;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use devices::Target;
use devices::gpu::Nvrtc;
use engine::kernel_call;
use engine::script::Stage;
use engine::tune::is_worth_compiling;
use engine::{Engine, describe, untuned};
use lowering::Config;
use machine::{Address, Api, Place};
use mdh::Kernel;

use super::destinations::Destinations;
use super::options::{Common, Program, pair};
use super::targets::Choice;
use super::{emit_ir, say};
use crate::emit::model::Library;
use crate::emit::{Cpu, Destination, Format, emit, emit_variants, is_emitted};

#[derive(Args)]
pub(super) struct Emit {
    #[command(flatten)]
    program: Program,
    /// What to write
    #[arg(long, value_enum)]
    format: Format,
    /// The stage after which to write --format ir [default: parsing, or that of a .mlir file]
    #[arg(long, value_parser = emit_ir::stage())]
    stage: Option<Stage>,
    /// Take a kernel's parameters from the type and the shape of this input, a .npy file
    #[arg(long = "in", value_name = "NAME=FILE", value_parser = pair)]
    inputs: Vec<(String, String)>,
    /// Show the program on standard error, as it is at these stages
    #[arg(long, value_name = "STAGE,...", value_delimiter = ',')]
    explain: Vec<Stage>,
    /// The NVIDIA architecture to write cuda, ptx or so for, such as sm_80, in place of a GPU of this machine
    #[arg(long, value_name = "sm_NN", value_parser = arch)]
    arch: Option<String>,
    /// The CPU to write for in place of this one, such as x86-64-v3, skylake-avx512, znver4 or neoverse-n1
    #[arg(long, value_name = "NAME", value_parser = cpu)]
    cpu: Option<Cpu>,
    /// The file to write; for a script, a folder that gets one file for each kernel
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Emit a kernel with this configuration, as `tune` and `db show --json` print it
    #[arg(long, value_name = "JSON", conflicts_with = "strategy")]
    replay: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Emit {
    pub fn execute(mut self) -> Result<()> {
        if self.common.choice.is_none() {
            self.common.choice = self.format.embedded().map(Choice::Embedded);
        }
        self.common.check_embedded(self.program.is_kernel())?;
        if self.format == Format::Ir {
            let is_for_code = self.arch.is_some() || self.cpu.is_some() || self.replay.is_some();
            ensure!(
                self.explain.is_empty() && self.inputs.is_empty(),
                "--explain and --in are for code, not for --format ir"
            );
            ensure!(!is_for_code, "--arch, --cpu and --replay are for code, not for --format ir");
            return emit_ir::emit(&self.program, self.stage, &self.output, &self.common);
        }
        ensure!(self.stage.is_none(), "--stage is for --format ir");
        match () {
            () if self.program.is_model() => self.model(),
            () if self.program.is_kernel() => self.kernel(),
            () => self.script(),
        }
    }

    fn model(self) -> Result<()> {
        ensure!(
            self.format == Format::So && self.replay.is_none(),
            "a model is emitted with --format so, and without --replay"
        );
        ensure!(self.api().is_none(), "a model becomes a library only for the CPU");
        let call = self.program.model(&self.inputs, false)?;
        ensure!(!call.has_open_sizes(), "a model is emitted for fixed shapes, so no dimension can be a range");
        self.check_destination(&self.output, true)?;
        let (to, mut engine) = self.destination()?;
        let given = Vec::from_iter(call.inputs.iter().map(|input| (input.ty, input.shape.clone())));
        let mut instance = engine::model::Instance::new(&call.model);
        (instance.explain, instance.optimizations) =
            (self.explain.clone(), self.program.settings(&self.common)?.optimizations);
        let (plan, results) = instance.plan(&mut self.common.engine(self.common.target())?, call.inputs)?;
        let stem = &self.program.file.file_stem().unwrap_or_default().to_string_lossy();
        let config_of = |kernel: &Kernel, sizes: &[i64]| {
            let config = self.best_config(kernel, sizes, &to, engine.as_mut())?;
            self.explain_schedule(kernel, sizes, &config).map(|()| config)
        };
        Library { model: &call.model, plan: &plan, shapes: [given, results].concat(), stem }.emit(
            config_of,
            &to,
            &self.output,
        )
    }

    fn kernel(self) -> Result<()> {
        let call = self.program.call(&self.inputs, false, &self.common)?;
        self.check_destination(&self.output, true)?;
        let (to, mut engine) = self.destination()?;
        let (kernel, mut variants) = (call.kernel(), Vec::new());
        if self.explain.contains(&Stage::Fusion) {
            say(format_args!("kernel {}:\n{}", kernel.name, kernel.to_string().trim_end()));
        }
        for sizes in call.specialised().variants() {
            let config = match &self.replay {
                Some(json) => kernel_call::replayed(kernel, json, &to.machine)?,
                None => self.best_config(kernel, &sizes, &to, engine.as_mut())?,
            };
            self.explain_schedule(kernel, &sizes, &config)?;
            variants.push((sizes, config));
        }
        emit_variants(kernel, call.specialised().open(), call.specialised().written(), &variants, &to, &self.output)
    }

    fn explain_schedule(&self, kernel: &Kernel, sizes: &[i64], config: &Config) -> Result<()> {
        if self.explain.contains(&Stage::Schedule) {
            let (shapes, schedule) = (describe(kernel, sizes), lowering::explain(kernel, config)?);
            say(format_args!("schedule of {} for {shapes}:\n{}", kernel.name, schedule.trim_end()));
        }
        Ok(())
    }

    /// Only running a script tells its kernels and their sizes.
    fn script(self) -> Result<()> {
        self.program.only_for_kernels("--replay", self.replay.is_some())?;
        self.program.only_for_kernels("--in", !self.inputs.is_empty())?;
        let stages = self.explain.iter().copied().filter(|&stage| stage != Stage::Schedule);
        let script = self.program.script(stages.collect(), &self.common)?;
        let (to, mut engine) = self.destination()?;
        let mut kernels = match engine.as_mut().filter(|_| self.api().is_none()) {
            Some(engine) => script.survey(engine, &mut || true)?.kernels,
            None => {
                script
                    .survey(&mut Engine::new(self.common.threads(), self.common.location.find(), |_| {}), &mut || true)?
                    .kernels
            }
        };
        kernels.retain(is_worth_compiling);
        ensure!(!kernels.is_empty(), "no kernel of {} is large enough to be compiled", self.program.file.display());
        let name = |number| format!("kernel{number}");
        let path = |number| self.output.join(name(number)).with_extension(extension(self.format));
        Destinations::new(&self.program, &self.common).claim("-o", &self.output)?;
        (1..=kernels.len()).try_for_each(|number| self.check_destination(&path(number), false))?;
        fs::create_dir_all(&self.output)
            .with_context(|| format!("cannot make the folder {}", self.output.display()))?;
        for (number, used) in (1..).zip(&kernels) {
            let kernel = Kernel { name: name(number), ..Kernel::clone(&used.kernel) };
            let path = path(number);
            let config = self.best_config(&kernel, &used.sizes, &to, engine.as_mut())?;
            self.explain_schedule(&kernel, &used.sizes, &config)?;
            emit(&kernel, &used.sizes, &config, &to, &path)?;
            let shapes = describe(&kernel, &used.sizes);
            writeln!(io::stdout(), "{}: {}, {shapes}", path.display(), used.name)?;
        }
        Ok(())
    }

    /// Of the files that `-o` does not name, only those from an earlier `emit` may be replaced.
    fn check_destination(&self, path: &Path, is_named: bool) -> Result<()> {
        let mut destinations = Destinations::new(&self.program, &self.common);
        self.inputs.iter().for_each(|(_, file)| destinations.protect(file.as_ref(), "an input"));
        destinations.claim("-o", path)?;
        let companion = self.format.companion(path).filter(|(beside, _)| beside != path);
        let refusal = |file: &Path| {
            format!("{} is in the way, and daphne did not write it; move it, or choose another -o", file.display())
        };
        if let Some((beside, what)) = &companion {
            destinations.claim(what, beside)?;
            ensure!(!beside.exists() || is_emitted(beside), refusal(beside));
        }
        // Machine code has no signature, but its companion does.
        let is_own = is_emitted(companion.as_ref().map_or(path, |(beside, _)| beside));
        ensure!(is_named || !path.exists() || is_own, refusal(path));
        Ok(())
    }

    /// `None` for the CPU.
    fn api(&self) -> Option<Api> {
        let names_cuda =
            self.arch.is_some() || matches!(self.common.place(), Some(Place::Gpu(it)) if it.api == Api::Cuda);
        self.format.api().or((self.format == Format::So && names_cuda).then_some(Api::Cuda))
    }

    /// With an engine, if the code is for a device of this machine.
    fn destination(&self) -> Result<(Destination, Option<Engine>)> {
        let format = self.format.to_possible_value().expect("no format is hidden");
        let (format, api) = (format.get_name(), self.api());
        let [own, named] = [self.format.embedded(), self.common.embedded()].map(|it| it.as_ref().map(discriminant));
        let target = match (api, self.common.place()) {
            (Some(api), None) if named.is_none() => Target::Gpu(Address { api, index: 0 }),
            (None, None | Some(Place::Cpu)) if own == named => self.common.target(),
            (Some(api), Some(Place::Gpu(address))) if address.api == api => self.common.target(),
            _ => {
                let fitting = api.map(|api| api.to_string()).or(self.format.embedded().map(|it| it.to_string()));
                let fitting = fitting.unwrap_or("cpu".into());
                bail!("--format {format} is for --target {fitting}, not {}", self.common.target())
            }
        };
        ensure!(self.arch.is_none() || api == Some(Api::Cuda), "--arch is for --format cuda, ptx and so, not {format}");
        if let Some(cpu) = &self.cpu {
            ensure!(api.is_none() && own.is_none(), "--cpu is for the formats of a CPU, not {format}");
            return Ok((Destination::named_cpu(self.format, cpu.clone(), self.common.threads()), None));
        }
        if let Target::Gpu(Address { api, index }) = target {
            ensure!(self.arch.is_none() || index == 0, "give --arch or --target {target}, not both");
            if index == 0 && (self.arch.is_some() || devices::gpu::devices(api).is_err()) {
                let has_arch = self.arch.is_some() || self.format != Format::So;
                ensure!(has_arch, "with no CUDA device, --format so --target cuda needs an --arch, such as sm_80");
                return Ok((Destination::absent(self.format, self.arch.clone()), None));
            }
        }
        let engine = self.common.engine(target)?;
        let gpu = if let Target::Gpu(address) = target { Some(devices::gpu::info(address)?) } else { None };
        Ok((Destination::present(self.format, engine.machine(), gpu.as_ref()), Some(engine)))
    }

    fn best_config(
        &self,
        kernel: &Kernel,
        sizes: &[i64],
        to: &Destination,
        engine: Option<&mut Engine>,
    ) -> Result<Config> {
        if let Some(engine) = engine {
            return engine.best_config(kernel, sizes);
        }
        let (config, origin) = untuned(kernel, sizes, &to.machine, &self.common.steering()?)?;
        if self.common.verbose {
            let (shapes, limits) = (describe(kernel, sizes), to.machine.description());
            say(format_args!("{origin:<9} {}: {shapes} (for no device of this machine, but {limits})", kernel.name));
        }
        Ok(config)
    }
}

fn arch(text: &str) -> Result<String, &'static str> {
    Nvrtc::capability_of(text).map(|_| text.to_owned()).ok_or("expected an architecture such as sm_80 or sm_90")
}

fn cpu(name: &str) -> Result<Cpu, codegen::Error> {
    Ok(Cpu { name: name.into(), model: codegen::CpuModel::named(name)? })
}

fn extension(format: Format) -> &'static str {
    match format {
        Format::Mlir | Format::Ir => "mlir",
        Format::Llvm => "ll",
        Format::Asm => "s",
        Format::Obj | Format::Ebpf => "o",
        Format::Verilog => "v",
        Format::So => "so",
        Format::Opencl => "cl",
        Format::Cuda => "cu",
        Format::Ptx => "ptx",
    }
}
