//! `daphne run`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::Args;
use devices::Target;
use devices::gpu::Traffic;
use engine::kernel_call;
use engine::model::{Instance, ModelCall};
use engine::script::{self, Stage};
use engine::timing;
use machine::Embedded;
use values::Array;

use super::destinations::Destinations;
use super::options::{Common, Program, pair};
use super::ranks::{Ranks, Start};
use super::targets::Choice;
use super::{say, targets};

#[derive(Args)]
pub(super) struct Run {
    #[command(flatten)]
    program: Program,
    /// Read an input of a kernel or a model from a .npy file
    #[arg(long = "in", value_name = "NAME=FILE", value_parser = pair)]
    inputs: Vec<(String, String)>,
    /// Write an output of a kernel or a model to a .npy file; with none given, all outputs are printed
    #[arg(long = "out", value_name = "NAME=FILE", value_parser = pair)]
    outputs: Vec<(String, String)>,
    /// Run a kernel with this configuration, as `tune` and `db show --json` print it
    #[arg(long, value_name = "JSON", conflicts_with = "strategy")]
    replay: Option<String>,
    /// Then time the call of a kernel or a model as `tune` does, and say its seconds on standard error
    #[arg(long)]
    time: bool,
    /// Show the program on standard error, as it is at these stages
    #[arg(long, value_name = "STAGE,...", value_delimiter = ',')]
    explain: Vec<Stage>,
    /// End a script or a model by saying the time and the bytes of each of its pipelines on standard error
    #[arg(long)]
    timing: bool,
    #[command(flatten)]
    ranks: Ranks,
    #[command(flatten)]
    common: Common,
}

impl Run {
    /// `arguments` are the command line's. Gives the exit code.
    pub fn execute(mut self, arguments: &[OsString]) -> Result<u8> {
        let is_script = !self.program.is_model() && !self.program.is_kernel();
        ensure!(is_script || self.ranks.workers.is_none(), "--workers is for scripts; a script can import a kernel");
        let pushes_down = is_script && self.common.embedded() == Some(Embedded::Bpf);
        self.common.check_embedded(self.program.is_kernel() || pushes_down)?;
        match self.ranks.start(arguments, &self.program, &mut self.common, false)? {
            Start::Ended(code) => return Ok(code),
            Start::Leading(team) if is_script => self.script(team)?,
            Start::Leading(_) if self.program.is_model() => self.model()?,
            Start::Leading(_) => self.kernel()?,
        }
        Ok(0)
    }

    fn model(self) -> Result<()> {
        ensure!(self.replay.is_none(), "--replay is for kernels (.mdh), and a model has many");
        let ModelCall { model, inputs, .. } = self.program.model(&self.inputs, true)?;
        let mut instance = Instance::new(&model);
        instance.optimizations = self.program.settings(&self.common)?.optimizations;
        let names = Vec::from_iter(model.outputs.iter().map(|port| port.name.as_str()));
        kernel_call::check_names("--out", &self.outputs, &names)?;
        self.check_destinations()?;
        let (mut engine, _reuse) = (self.common.engine(self.common.target())?, values::MemoryReuse::between_runs());
        instance.explain = self.explain.clone();
        instance.options =
            script::Options { verbose: self.common.verbose, timing: self.timing && !self.time, ..instance.options };
        let outputs = instance.run(&mut engine, inputs.clone(), &mut || true)?;
        if self.time {
            instance.options = script::Options::default();
            let seconds = timing::measure(|times| {
                let start = Instant::now();
                (0..times)
                    .try_for_each(|_| instance.run(&mut engine, inputs.clone(), &mut || true).map(drop))
                    .map(|()| start.elapsed())
            })?;
            say(format_args!("{seconds:.9} s a call"));
            instance.options.timing = self.timing;
            instance.run(&mut engine, inputs, &mut || true)?;
        }
        self.deliver(&names, &outputs.iter().map(onnx::Tensor::to_array).collect::<Result<Vec<_>, _>>()?)
    }

    fn script(self, team: Option<Arc<cluster::Team>>) -> Result<()> {
        self.program.only_for_kernels("--in", !self.inputs.is_empty())?;
        self.program.only_for_kernels("--out", !self.outputs.is_empty())?;
        self.program.only_for_kernels("--replay", self.replay.is_some())?;
        self.program.only_for_kernels("--time", self.time)?;
        if self.explain.contains(&Stage::Absent) {
            say("warning: --explain names a stage of upstream DAPHNE that has no counterpart here; see --help");
        }
        let script = self.program.script(self.explain, &self.common)?;
        let (verbose, timing, splits_all) = (self.common.verbose, self.timing, self.ranks.split_all);
        let options = script::Options { verbose, timing, splits_all, ..script::Options::default() };
        let storage = self.common.embedded().map(|device| self.common.engine(Target::Embedded(device))).transpose()?;
        let mut engine = self.common.engine(Target::at(self.common.target().place(), self.common.threads()))?;
        (engine.team, engine.storage) = (team, storage.map(Box::new));
        if let Some(address) = (self.common.choice == Some(Choice::Auto)).then(targets::accelerator).flatten() {
            engine.accelerator = Some(self.common.engine(Target::Gpu(address))?.into());
        }
        script.run(&mut engine, options, &mut io::stdout(), &mut io::stderr())?;
        if let Some(traffic) = engine.device().traffic().filter(|_| self.common.verbose) {
            let Traffic { calls, launches, uploaded_bytes, downloaded_bytes, peak_bytes, .. } = traffic;
            say(format_args!(
                "{}: {calls} calls, {uploaded_bytes} bytes uploaded, {downloaded_bytes} downloaded, {peak_bytes} in use at most, {launches} launches",
                engine.device().description().target
            ));
        }
        Ok(())
    }

    fn kernel(self) -> Result<()> {
        ensure!(!self.timing, "--timing is for scripts; --time times a kernel");
        let call = self.program.call(&self.inputs, true, &self.common)?;
        let (kernel, inputs, specialised) = (call.kernel(), call.arrays(), call.specialised());
        let (sizes, tuned_sizes) = (specialised.sizes(), &specialised.tuned_sizes());
        let names: Vec<_> = kernel.outputs().map(|(_, buffer)| buffer.name.as_str()).collect();
        kernel_call::check_names("--out", &self.outputs, &names)?;
        self.check_destinations()?;
        let mut outputs = Vec::from_iter(specialised.outputs().into_iter().map(|(ty, shape)| Array::blank(ty, shape)));

        let mut engine = self.common.engine(self.common.target())?;
        let replayed =
            self.replay.as_ref().map(|json| kernel_call::replayed(kernel, json, engine.machine())).transpose()?;
        if self.explain.contains(&Stage::Fusion) {
            engine.show(&format!("kernel {}:\n{kernel}", kernel.name));
        }
        if self.explain.contains(&Stage::Schedule) {
            engine.show_schedule(kernel, tuned_sizes, replayed.clone());
        }
        let mut code = match &replayed {
            Some(config) => engine.device().load(kernel, &engine.device().compile(kernel, config)?)?,
            None => engine.load(kernel, tuned_sizes)?,
        };
        code.call(sizes, &inputs, &mut outputs).map_err(|error| call.explain(error))?;
        code.report().into_iter().for_each(say);
        if self.time {
            let seconds =
                timing::measure(|times| code.repeat(sizes, &inputs, &mut outputs, times).map(|run| run.0.span))?;
            say(format_args!("{seconds:.9} s a call"));
        }
        self.deliver(&names, &outputs)
    }

    fn deliver(&self, names: &[&str], outputs: &[Array]) -> Result<()> {
        // All before any is written, so that a failure leaves no file behind.
        outputs.iter().try_for_each(|array| array.fetch().map(drop))?;

        let mut out = BufWriter::new(io::stdout().lock());
        for (name, array) in names.iter().zip(outputs) {
            if let Some((_, path)) = self.outputs.iter().find(|(wanted, _)| wanted == name) {
                formats::write_array(path.as_ref(), array)?;
            } else if self.outputs.is_empty() {
                print(&mut out, name, array)?;
            }
        }
        Ok(out.flush()?)
    }

    /// What can be known to go wrong before the work is done.
    fn check_destinations(&self) -> Result<()> {
        let mut destinations = Destinations::new(&self.program, &self.common);
        for (name, path) in &self.outputs {
            let option = format!("--out {name}={path}");
            destinations.claim_file(&option, path.as_ref())?;
            match Path::new(path).extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
                None => {}
                _ if formats::holds_arrays(path.as_ref()) => {}
                Some(format @ ("csv" | "dbdf")) => {
                    bail!("{option}: a kernel's outputs are written as .npy, and only scripts write .{format}")
                }
                // Temporary files have all kinds of names.
                Some(_) => say(format_args!("warning: {option} is written as .npy, whatever its name")),
            }
        }
        Ok(())
    }
}

/// A header, then one line for each run along the last axis.
fn print(out: &mut impl Write, name: &str, array: &Array) -> io::Result<()> {
    let cells = array.cells();
    writeln!(out, "{name}: {}{:?}", array.ty(), array.shape())?;
    let row = array.shape().last().copied().unwrap_or(1);
    (0..cells.len()).try_for_each(|at| write!(out, "{}{}", cells.get(at), if (at + 1) % row == 0 { '\n' } else { ' ' }))
}
