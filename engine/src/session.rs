//! The way in for other programs: kernels and scripts on the caller's own data, with the records of the command line.

use std::cell::RefCell;
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use devices::{CallError, Loaded, Target, gpu};
use mdh::Cells;
use onnx::{Model, Tensor};
use runtime::World;
use values::MemoryReuse;

use crate::Specialised;
use crate::engine::{Engine, Event};
use crate::model::{self, Instance, ModelCall, TunedModel};
use crate::script::{self, Exchange, KeptScripts, Kernels, Log, Run, Script, Survey};
use crate::target::{Device, Steering};
use crate::tune::{self, Compilers, Deadline, Report, Tuner};

/// The part of a budget after which a script's dry run is ended.
const SURVEY_SHARE: f64 = 0.5;
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// With more, it forgets them all and starts anew.
const MOST_KERNELS: usize = 4096;

/// Where kernels run, and where their records are.
#[derive(Clone, Debug)]
pub struct Setup {
    pub target: Target,
    /// Without one, nothing is looked up or stored.
    pub database: Option<PathBuf>,
}

/// Owns threads and compiled code. It stays on the thread that made it.
pub struct Session {
    setup: Setup,
    scripts: KeptScripts,
    kernels: Kernels,
    models: Vec<Instance>,
    engine: Engine,
    /// When its scripts' kernels last looked for winners, which another process may store.
    looked_at: Instant,
    /// What the engine has shown.
    shown: Rc<RefCell<String>>,
    _reuse: MemoryReuse,
}

/// A kernel that is ready to be called.
pub struct Compiled {
    specialised: Specialised,
    code: Loaded,
    /// When it was chosen, if a lock hid the database then.
    guessed_at: Option<Instant>,
}

/// How a search is run.
pub struct Search<'a> {
    /// A clone of it can interrupt the search, which then keeps what it has found.
    pub deadline: Deadline,
    /// For each kernel.
    pub trials: Option<usize>,
    pub seed: Option<u64>,
    /// The `daphne` program, in whose processes the candidates run.
    pub worker: PathBuf,
    /// Is told how the kernel stands after each trial.
    pub observer: &'a mut dyn FnMut(&Report),
}

/// What came of tuning.
#[derive(serde::Serialize)]
pub struct Tuned {
    pub reports: Vec<Report>,
    /// Otherwise a script's dry run was ended at half the budget, and its later kernels are missing.
    pub complete: bool,
}

/// As the command line has it: all cores, and `$DAPHNE_DB` or else the user's cache folder.
impl Default for Setup {
    fn default() -> Self {
        let named = std::env::var_os("DAPHNE_DB").filter(|path| !path.is_empty()).map(PathBuf::from);
        let database = named.or_else(|| Some(dirs::cache_dir()?.join("daphne/tuning.db")));
        Self { target: Target::Cpu { threads: machine::available_cores() }, database }
    }
}

impl Compiled {
    /// Whether to compile it again, since the database that was locked may hold a winner.
    pub fn is_due_for_another_look(&self) -> bool {
        self.guessed_at.is_some_and(|then| then.elapsed() > BETWEEN_LOOKS)
    }

    /// All buffers are dense and row-major. On the CPU none is copied. Bound inputs must hold the same in every call.
    pub fn call(&mut self, inputs: &[Cells], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.code
            .call_in_place(self.specialised.sizes(), inputs, outputs)
            .map_err(|error| self.specialised.explain(error))
    }

    /// On buffers of its session's GPU. It may return before the kernel has ended.
    pub fn enqueue(&mut self, inputs: &[&gpu::Buffer], outputs: &mut [&mut gpu::Buffer]) -> Result<()> {
        let code = self.code.as_gpu().ok_or_else(|| anyhow::anyhow!("this kernel was compiled for the CPU"))?;
        let outcome = code.run(self.specialised.sizes(), inputs, outputs, gpu::Calls::Enqueued);
        let outcome = outcome.and_then(|(_, failure)| failure.map_or(Ok(()), |check| Err(CallError::Failed(check))));
        outcome.map_err(|error| self.specialised.explain(error))
    }
}

impl Session {
    /// `warn` is told, once, if the database cannot be read. The session then goes on without it, until a lock on it is gone.
    pub fn new(setup: Setup, mut warn: impl FnMut(String) + 'static) -> Result<Self> {
        let shown = Rc::new(RefCell::new(String::new()));
        let sink = shown.clone();
        let observer = move |event: Event<'_>| match event {
            Event::Unusable(warning) => warn(warning),
            Event::Shows(text) => sink.borrow_mut().extend([text, "\n"]),
            Event::Chose { .. } => {}
        };
        let (engine, (scripts, kernels, models)) =
            (Engine::on(Device::open(setup.target)?, setup.database.clone(), observer), Default::default());
        Ok(Self {
            setup,
            scripts,
            kernels,
            models,
            engine,
            looked_at: Instant::now(),
            shown,
            _reuse: MemoryReuse::between_runs(),
        })
    }

    /// With the stored winner, or else a neighbour's or the default configuration.
    pub fn compile(&mut self, specialised: &Specialised) -> Result<Compiled> {
        let code = self.engine.load(specialised.kernel(), &specialised.tuned_sizes())?;
        self.engine.store_code();
        Ok(Compiled {
            specialised: specialised.clone(),
            code,
            guessed_at: self.engine.is_locked_out().then(Instant::now),
        })
    }

    pub fn gpu(&self) -> Option<&gpu::Device> {
        self.engine.device().as_gpu()
    }

    /// Whether tuning has stored a winner for it.
    pub fn is_tuned(&mut self, specialised: &Specialised) -> bool {
        self.engine.has_winner(specialised.kernel(), &specialised.tuned_sizes())
    }

    /// It prints to the two streams. `keep_going` is asked between kernels and in loops. Gives whether the script ended.
    pub fn run(
        &mut self,
        script: &Script,
        exchange: &mut Exchange,
        streams: [&mut dyn Write; 2],
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<bool> {
        self.running(exchange, streams, keep_going, |_, run| script.run_with(run))
    }

    /// The same for the script with this text. Its translation and its plans are kept, so that running it again is cheap.
    pub fn run_text(
        &mut self,
        (file, text): (&str, &str),
        arguments: &[(String, String)],
        exchange: &mut Exchange,
        streams: [&mut dyn Write; 2],
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<bool> {
        self.running(exchange, streams, keep_going, |scripts, run| scripts.run(file, text, arguments, run))
    }

    /// As [`Self::run`], and gives the stages that the script's settings ask for, or else the time of each kernel.
    pub fn inspect(
        &mut self,
        script: &Script,
        is_timed: bool,
        exchange: &mut Exchange,
        streams: [&mut dyn Write; 2],
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<String> {
        self.shown.take();
        self.running(exchange, streams, keep_going, |_, run| match is_timed {
            true => script.run_with(Run { options: script::Options { timing: true, ..run.options }, ..run }),
            // A kernel is shown when it is first met.
            false => script.run_with(Run {
                kernels: &mut Kernels::default(),
                engine: run.engine,
                exchange: run.exchange,
                keep_going: run.keep_going,
                ..run
            }),
        })?;
        Ok(self.shown.take())
    }

    /// `inputs` come from [`Model::arrange`]. Its plans and its code are kept for as long as the caller holds it too.
    pub fn run_model(
        &mut self,
        model: &Arc<Model>,
        inputs: Vec<Tensor>,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<Tensor>, onnx::Error> {
        if self.looked_at.elapsed() > BETWEEN_LOOKS {
            self.expect_winners();
        }
        self.models.retain(|instance| instance.is_wanted() && instance.count_kernels() <= MOST_KERNELS);
        let known = self.models.iter().position(|instance| instance.is_of(model)).unwrap_or(self.models.len());
        self.models.extend((known == self.models.len()).then(|| Instance::new(model)));
        let outputs = self.models[known].run(&mut self.engine, inputs, keep_going);
        self.engine.store_code();
        outputs
    }

    /// Frees the plans and the code of a model now.
    pub fn forget_model(&mut self, model: &Arc<Model>) {
        self.models.retain(|instance| !instance.is_of(model));
    }

    /// Returns once it compiles nothing in the background, as it must not while the process forks.
    pub fn pause(&mut self) {
        self.kernels.pause();
        self.models.iter_mut().for_each(Instance::pause);
    }

    fn running(
        &mut self,
        exchange: &mut Exchange,
        [out, err]: [&mut dyn Write; 2],
        keep_going: &mut dyn FnMut() -> bool,
        work: impl FnOnce(&mut KeptScripts, Run) -> Result<bool, script::Error>,
    ) -> Result<bool> {
        if self.kernels.count() > MOST_KERNELS {
            (self.scripts, self.kernels) = Default::default();
        }
        if self.looked_at.elapsed() > BETWEEN_LOOKS {
            self.expect_winners();
        }
        let Self { scripts, kernels, engine, .. } = self;
        let (world, options) = (World::Real { out, err }, Default::default());
        let has_ended = work(scripts, Run { engine, kernels, exchange, world, options, keep_going });
        self.engine.store_code();
        Ok(has_ended?)
    }

    fn expect_winners(&mut self) {
        self.engine.reopen_database();
        self.kernels.expect_winners();
        self.models.iter_mut().for_each(Instance::expect_winners);
        self.looked_at = Instant::now();
    }

    /// On a copy of `inputs`, or else on generated ones. Code that was compiled before stays as it is. With open sizes, the
    /// report is that of the greatest variant.
    pub fn tune_kernel(
        &mut self,
        specialised: &Specialised,
        inputs: Option<&[Cells]>,
        search: Search,
    ) -> Result<Report> {
        Ok(self.tune_variants(specialised, inputs, search)?.pop().expect("the first variant is always tuned"))
    }

    /// As [`Self::tune_kernel`], with a report for each variant.
    pub fn tune_variants(
        &mut self,
        specialised: &Specialised,
        inputs: Option<&[Cells]>,
        search: Search,
    ) -> Result<Vec<Report>> {
        let deadline = search.deadline.clone();
        self.tuning(search, |tuner, _| specialised.tune(tuner, &deadline, inputs))
    }

    /// Runs it once without printing or writing, and tunes its kernels on their real inputs, each for its share of the time.
    pub fn tune_script(&mut self, script: &Script, exchange: &mut Exchange, search: Search) -> Result<Tuned> {
        let deadline = search.deadline.clone();
        self.tuning(search, |tuner, engine| {
            let survey = deadline.part(SURVEY_SHARE);
            let Survey { mut kernels, complete } =
                script
                    .survey_with(engine, exchange, Log::within(survey.remaining()), &mut || survey.check().is_ok())?;
            kernels.retain(tune::is_worth_compiling);
            Ok(Tuned { reports: tuner.tune_used(&kernels)?, complete })
        })
    }

    /// For the shapes of `inputs`, but for the dimensions that `sizes` gives a range such as `1..512`.
    pub fn tune_model(
        &mut self,
        model: &Arc<Model>,
        inputs: Vec<Tensor>,
        sizes: &[(String, String)],
        search: Search,
    ) -> Result<Tuned> {
        let ranges = sizes.iter().map(|(name, text)| model::ranges::parse(model, name, text)).collect::<Result<_>>()?;
        let (call, deadline) = (ModelCall { model: model.clone(), inputs, ranges }, search.deadline.clone());
        let TunedModel { reports, complete, .. } =
            self.tuning(search, |tuner, engine| model::tune(&call, Default::default(), tuner, engine, &deadline))?;
        Ok(Tuned { reports, complete })
    }

    fn tuning<T>(&mut self, search: Search, work: impl FnOnce(&mut Tuner, &mut Engine) -> Result<T>) -> Result<T> {
        let Search { deadline, trials, seed, worker, observer } = search;
        let database =
            self.setup.database.as_ref().ok_or_else(|| anyhow::anyhow!("tuning needs a database to store in"))?;
        let (database, seed) = (std::path::absolute(database)?, seed.unwrap_or_else(|| rand::random::<u32>().into()));
        let options = tune::Options {
            database,
            target: self.setup.target,
            technique: Default::default(),
            seed,
            steering: Steering::Free,
            trials,
            worker,
        };
        let (mut compilers, mut observer) =
            (Compilers::new(options.worker.clone()), |event: tune::Event<'_>| observer(event.so_far));
        let outcome = work(&mut Tuner::new(&options, deadline, &mut compilers, &mut observer)?, &mut self.engine);
        self.expect_winners();
        outcome
    }
}
