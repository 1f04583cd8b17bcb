//! One side of one round: it prepares a benchmark, and times it when asked.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use engine::kernel_call::KernelCall;
use engine::model::ranges::Ranges;
use engine::model::{Instance, ModelCall};
use engine::script::{KernelUse, Log, Script, Settings, Tiers};
use engine::target::{Device, Steering};
use engine::tune::is_worth_compiling;
use engine::{self, Engine, Event, Pinned, process, timing};
use frontend::Source;

use super::protocol::{Code, Job, PROTOCOL, Preparation, Reply, Request};
use engine::probe::Runner;

use super::Measure;

/// Does the work so many times, and says how long that took.
type Work = Box<dyn FnMut(u32) -> Result<Duration>>;

/// Answers the requests on standard input. A program that benchmarks must call this when it is started with the one argument
/// [`super::WORKER_COMMAND`].
pub fn serve() -> Result<()> {
    let mut work: Option<Work> = None;
    let mut answer = |request| -> Result<Reply> {
        Ok(match request {
            Request::Greet => Reply::Greeting { protocol: PROTOCOL, version: codegen::VERSION.into() },
            Request::Prepare(job) => {
                let (prepared, preparation) = job.prepare()?;
                work = Some(prepared);
                Reply::Prepared(preparation)
            }
            Request::Sample => Reply::Seconds(timing::sample(work.as_mut().context("the worker was given no job")?)?),
        })
    };
    Ok(process::serve(|request| answer(request).unwrap_or_else(|error| Reply::Error(format!("{error:#}"))))?)
}

impl Job {
    fn prepare(&self) -> Result<(Work, Preparation)> {
        std::env::set_current_dir(&self.folder)?;
        if let Some(threads) = self.target.threads() {
            values::parallel::limit_threads(threads);
        }
        let code = self.snapshot.code.clone().unwrap_or(Code {
            interface: codegen::INTERFACE,
            kernels: Vec::new(),
            imports: Vec::new(),
            shapes: Vec::new(),
        });
        ensure!(
            code.interface == codegen::INTERFACE,
            "its code is from too different a version: save the baseline again"
        );
        let mut found = Preparation { code, kernels: Vec::new(), untuned: Vec::new(), warnings: Vec::new() };
        let work = match self.snapshot.benchmark.measure {
            Measure::Run if self.snapshot.benchmark.is_kernel() => self.kernel(&mut found)?,
            Measure::Run if self.snapshot.benchmark.is_model() => self.model(&mut found)?,
            Measure::Run => self.script(&mut found)?,
            Measure::Compile => self.compiling()?,
            Measure::Process => self.process(&mut found)?,
        };
        Ok((work, found))
    }

    fn source(&self) -> Source {
        Source::new(&self.snapshot.benchmark.file.to_string_lossy(), &self.snapshot.text)
    }

    fn call(&self) -> Result<KernelCall> {
        let call = KernelCall::new(self.source(), &self.snapshot.benchmark.arguments, &self.snapshot.benchmark.inputs)?;
        ensure!(call.specialised().open().is_empty(), "a benchmark has fixed sizes, so no parameter can be a range");
        Ok(call)
    }

    fn device(&self) -> Result<Device> {
        Ok(engine::target::Device::open(self.target)?
            .steered(Steering::new(self.is_reproducible, self.strategy.clone())))
    }

    /// Runs `work` with the database, unless the job has its code.
    fn look_up(
        &self,
        found: &mut Preparation,
        work: impl FnOnce(&mut Engine, &mut Preparation) -> Result<()>,
    ) -> Result<()> {
        if self.snapshot.code.is_some() {
            return Ok(());
        }
        let (warnings, uses_records) = (Rc::new(RefCell::new(Vec::new())), self.snapshot.benchmark.uses_records());
        let database = self.database.clone().filter(|_| uses_records).map(Into::into);
        let engine = Engine::on(self.device()?, database, {
            let warnings = warnings.clone();
            move |event| warnings.borrow_mut().extend(if let Event::Unusable(why) = event { Some(why) } else { None })
        });
        found.code.kernels = engine.pin(|engine| work(engine, found))?;
        found.untuned.retain(|_| uses_records);
        found.warnings = warnings.take();
        Ok(())
    }

    fn kernel(&self, found: &mut Preparation) -> Result<Work> {
        let (call, device) = (self.call()?, self.device()?);
        let kernel = call.kernel();
        match self.snapshot.benchmark.pinned_config().filter(|_| self.snapshot.code.is_none()) {
            Some(json) => {
                let object = device.compile(kernel, &self.config(&call, &device)?)?;
                found.code.kernels = vec![Pinned {
                    kernel: kernel.key(),
                    sizes: Vec::new(),
                    is_winner: false,
                    config: json.into(),
                    object,
                }];
            }
            None => self.look_up(found, |engine, found| {
                found.untuned.extend((!engine.has_winner(kernel, &[])).then(|| kernel.name.clone()));
                engine.load(kernel, &[]).map(drop)
            })?,
        }
        found.kernels = vec![kernel.key()];
        let code = found.code.kernels.iter().find(|pinned| pinned.kernel == kernel.key());
        let code = code.context("this version reads its kernel differently: save the baseline again")?;
        let mut runner =
            Runner::new(&device, kernel, call.inputs(), &code.object).map_err(|error| match error.downcast() {
                Ok(failed @ devices::CallError::Failed(_)) => {
                    anyhow::anyhow!("it fails on its inputs:\n{}", call.explain(failed))
                }
                Ok(other) => other.into(),
                Err(other) => other,
            })?;
        Ok(Box::new(move |times| runner.run(times)))
    }

    /// The pinned one, else the default.
    fn config(&self, call: &KernelCall, device: &Device) -> Result<lowering::Config> {
        let (kernel, machine) = (call.kernel(), &device.description().machine);
        match self.snapshot.benchmark.pinned_config() {
            Some(json) => engine::target::parse_config(kernel, json, machine).context("its `config` cannot be used"),
            None => Ok(lowering::default_config(kernel, &[], machine)),
        }
    }

    /// Imports that have changed since the snapshot are read from a copy of their folders as they were.
    fn load_script(&self, imports: &[(String, String)]) -> Result<Script> {
        let settings = Settings { strategy: self.strategy.clone(), ..Settings::default() };
        let load = |source| Ok(Script::with_settings(source, &self.snapshot.benchmark.arguments, &settings)?);
        if imports.iter().all(|(path, text)| Source::read(path.as_ref()).is_ok_and(|now| now.text() == text)) {
            return load(self.source());
        }
        let folder = tempfile::tempdir()?;
        let place = |path: &Path| -> Result<_> {
            let copy = folder.path().join(std::path::absolute(path)?.strip_prefix("/")?);
            std::fs::create_dir_all(copy.with_file_name(""))?;
            Ok(copy)
        };
        imports.iter().try_for_each(|(path, text)| anyhow::Ok(std::fs::write(place(path.as_ref())?, text)?))?;
        load(Source::new(&place(&self.snapshot.benchmark.file)?.to_string_lossy(), &self.snapshot.text))
    }

    /// Finds its kernels, and their code.
    fn survey(&self, found: &mut Preparation) -> Result<Script> {
        let script = self.load_script(&found.code.imports)?;
        if self.snapshot.code.is_none() {
            found.code.imports = script.sources()[1..].iter().map(|it| (it.name().into(), it.text().into())).collect();
        }
        self.look_up(found, |engine, found| {
            found.note(script.survey(engine, &mut || true)?.kernels, engine);
            Ok(())
        })?;
        Ok(script)
    }

    fn script(&self, found: &mut Preparation) -> Result<Work> {
        let script = self.survey(found)?;
        let mut engine = Engine::replaying(self.device()?, found.code.kernels.clone().into());
        // Whatever this version plans otherwise than the snapshot's is compiled here, outside the timing.
        script.rehearse(&mut engine)?;
        Ok(repeated(move || Ok(script.rehearse(&mut engine)?)))
    }

    fn model(&self, found: &mut Preparation) -> Result<Work> {
        let benchmark = &self.snapshot.benchmark;
        let call = ModelCall::new(&benchmark.file, &benchmark.arguments, &benchmark.inputs, false)?;
        let inputs = Ranges::new(&call.model, &call.inputs, &call.ranges).samples(&call.model, &call.inputs)?.remove(0);
        // A small model gets its code only after many calls.
        let instance = || {
            let mut instance = Instance::new(&call.model);
            instance.options.tiers = Tiers::CompileAll;
            instance
        };
        self.look_up(found, |engine, found| {
            let (mut instance, log) = (instance(), Log::default());
            instance.execute(engine, inputs.clone(), Some(&log), &mut || true)?;
            found.code.shapes = instance.tuned.unwrap_or_default();
            found.note(log.kernels(), engine);
            Ok(())
        })?;
        let mut engine = Engine::replaying(self.device()?, found.code.kernels.clone().into());
        let (mut instance, reuse) = (instance(), values::MemoryReuse::between_runs());
        instance.tuned = Some(found.code.shapes.clone());
        let mut work = repeated(move || {
            let _held = (&call, &reuse);
            Ok(instance.run(&mut engine, inputs.clone(), &mut || true).map(drop)?)
        });
        work(1)?;
        Ok(work)
    }

    fn compiling(&self) -> Result<Work> {
        let (call, device, job) = (self.call()?, self.device()?, self.clone());
        let mut work = repeated(move || device.compile(call.kernel(), &job.config(&call, &device)?).map(drop));
        work(1)?;
        Ok(work)
    }

    fn process(&self, found: &mut Preparation) -> Result<Work> {
        self.survey(found)?;
        let (benchmark, mut command) =
            (&self.snapshot.benchmark, engine::process::command(engine::process::THIS_PROGRAM.as_ref()));
        command
            .arg("run")
            .arg(format!("--target={}", self.target))
            .args(self.is_reproducible.then_some("--reproducible"));
        command.args(
            self.strategy.clone().into_iter().flat_map(|strategy| ["--strategy".into(), OsString::from(strategy)]),
        );
        if let Some(threads) = self.target.threads() {
            command.arg(format!("--threads={threads}"));
        }
        command.envs(self.database.iter().map(|path| ("DAPHNE_DB", path))).stdin(Stdio::null()).stdout(Stdio::null());
        command
            .arg("--")
            .arg(&benchmark.file)
            .args(benchmark.arguments.iter().map(|(name, value)| format!("{name}={value}")));
        let mut work = repeated(move || {
            let output = command.output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
            Ok(())
        });
        work(1)?;
        Ok(work)
    }
}

impl Preparation {
    fn note(&mut self, kernels: Vec<KernelUse>, engine: &mut Engine) {
        for used in kernels.into_iter().filter(is_worth_compiling) {
            self.kernels.push(used.kernel.key());
            self.untuned.extend((!engine.has_winner(&used.kernel, &used.sizes)).then_some(used.name));
        }
    }
}

fn repeated(mut once: impl FnMut() -> Result<()> + 'static) -> Work {
    Box::new(move |times| {
        let start = Instant::now();
        (0..times).try_for_each(|_| once()).map(|()| start.elapsed())
    })
}
