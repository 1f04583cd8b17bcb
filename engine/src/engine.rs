//! From a kernel to loaded machine code: the stored winner if there is one, else a neighbour's, else the default.
//!
//! Nothing here searches, and no fault of the database is more than a warning.

pub(crate) mod background;
pub mod relatives;

use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cluster::Team;
use devices::{Loaded, Target, cpu, gpu};
use lowering::{Config, Space, kir};
use machine::{DeviceError, Machine};
use mdh::{Buffer, Kernel};
use serde::{Deserialize, Serialize};
use tuning_db::{Code, Database, Key};

use crate::calibration::Calibration;
use crate::target::{Device, Steering, parse_config};
use crate::text::digest;

/// Spent once on each lock. Later reads only look whether it is gone.
const READ_PATIENCE: Duration = Duration::from_secs(3);
/// How many of the nearest winners are tried for one that carries over.
const NEIGHBOURS: usize = 2;
const STORED: &str = "stored code";

/// Where the code that runs a kernel came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The winner that tuning stored.
    Hit,
    /// The winner at nearby sizes, adapted to these.
    Neighbour,
    Default,
    /// A strategy, with the preferred values in its holes.
    Strategy,
    /// No code at all: the kernel is too small to be worth compiling.
    Evaluator,
}

/// What the engine has to say. It prints nothing itself.
#[derive(Debug)]
pub enum Event<'a> {
    Chose {
        kernel: &'a Kernel,
        sizes: &'a [i64],
        origin: Origin,
        why: &'a str,
    },
    /// The database cannot be read. It is said once, and the engine goes on without it.
    Unusable(String),
    /// Text that was asked for, such as the listing of a stage.
    Shows(&'a str),
}

/// Code that is not loaded yet, and where it came from.
pub struct Prepared {
    pub sizes: Vec<i64>,
    pub origin: Origin,
    why: String,
    pub config: String,
    object: Vec<u8>,
    is_stored: bool,
}

/// Code that an engine loaded, for another to run in the same way whatever the database holds by then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pinned {
    /// The kernel's key.
    pub kernel: String,
    pub sizes: Vec<i64>,
    pub is_winner: bool,
    pub config: String,
    pub object: Vec<u8>,
}

pub struct Engine {
    device: Rc<Device>,
    /// `None` once it has proved unusable.
    path: Option<PathBuf>,
    /// Opened on first use, so that a script without kernels never touches it.
    database: Option<Option<Database>>,
    /// Whether the latest read gave up on a lock.
    is_locked_out: bool,
    /// Compiled in this run, and cached when it ends: key, configuration and object.
    fresh: Vec<(Key, String, Vec<u8>)>,
    /// How many of those have been cached before then.
    stored: usize,
    /// It takes the place of the database.
    pinned: Arc<[Pinned]>,
    /// All that was loaded, if that is wanted.
    used: Option<Vec<Pinned>>,
    observer: Box<dyn FnMut(Event<'_>)>,
    /// Whether the observer is shown the steps of a strategy.
    pub traces: bool,
    /// For a GPU that scripts use where it pays, beside the CPU.
    pub accelerator: Option<Box<Engine>>,
    /// For a drive that tests the rows of files before queries get them.
    pub storage: Option<Box<Engine>>,
    /// The ranks that share the scripts that it runs.
    pub team: Option<Arc<Team>>,
    /// Only rank 0 writes the database.
    pub caches_code: bool,
}

/// What another thread needs for an engine that chooses as one does.
#[derive(Clone)]
pub(crate) struct Twin {
    steering: Steering,
    path: Option<PathBuf>,
    pinned: Arc<[Pinned]>,
    is_locked_out: bool,
    caches_code: bool,
}

impl Twin {
    pub fn open(self, target: Target) -> Result<Engine, DeviceError> {
        let mut engine = Engine::replaying(Device::open(target)?.steered(self.steering), self.pinned);
        (engine.path, engine.is_locked_out, engine.caches_code) = (self.path, self.is_locked_out, self.caches_code);
        Ok(engine)
    }

    pub fn on_cpu(self, threads: usize) -> Engine {
        self.open(Target::Cpu { threads }).expect("the CPU is always there")
    }
}

impl Engine {
    /// For the CPU.
    pub fn new(threads: usize, database: Option<PathBuf>, observer: impl FnMut(Event<'_>) + 'static) -> Self {
        Self::on(Device::cpu(threads), database, observer)
    }

    pub fn on(device: Device, database: Option<PathBuf>, observer: impl FnMut(Event<'_>) + 'static) -> Self {
        Self {
            device: device.into(),
            path: database,
            database: None,
            is_locked_out: false,
            fresh: Vec::new(),
            stored: 0,
            pinned: Arc::default(),
            used: None,
            observer: Box::new(observer),
            traces: false,
            accelerator: None,
            storage: None,
            team: None,
            caches_code: true,
        }
    }

    /// One for another device, with the same database and steering.
    pub fn beside(&self, device: Device, observer: impl FnMut(Event<'_>) + 'static) -> Self {
        let mut other =
            Self::on(device.steered(self.device.description().steering.clone()), self.path.clone(), observer);
        (other.pinned, other.caches_code) = (self.pinned.clone(), self.caches_code);
        other
    }

    /// One without a database, which gives the kernels that were pinned their code.
    pub fn replaying(device: Device, pinned: Arc<[Pinned]>) -> Self {
        let mut engine = Self::on(device, None, |_| {});
        engine.pinned = pinned;
        engine
    }

    /// All code that is loaded during `work`. None of it is cached in the database.
    pub fn pin<E>(mut self, work: impl FnOnce(&mut Self) -> Result<(), E>) -> Result<Vec<Pinned>, E> {
        self.used = Some(Vec::new());
        let outcome = work(&mut self);
        self.fresh.clear();
        outcome.map(|()| self.used.take().unwrap_or_default())
    }

    pub fn has_winner(&mut self, kernel: &Kernel, sizes: &[i64]) -> bool {
        self.winner(kernel, &self.key(kernel, sizes)).is_ok()
    }

    /// What the model with this key has been tuned for, as JSON. The latest comes first.
    pub fn tuned_shapes(&mut self, model: &str) -> Vec<String> {
        self.read(|database| database.shapes(model)).unwrap_or_default()
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn machine(&self) -> &Machine {
        &self.device.description().machine
    }

    /// The stored winner's code, if there is a winner. Without one this costs one indexed query.
    pub fn lookup(&mut self, kernel: &Kernel, sizes: &[i64]) -> Result<Option<Loaded>> {
        let key = self.key(kernel, sizes);
        let Ok(config) = self.winner(kernel, &key) else { return Ok(None) };
        let (loaded, how) = self.load_config(kernel, key, &config, true)?;
        self.report(kernel, sizes, Origin::Hit, how);
        Ok(Some(loaded))
    }

    /// The code of [`Self::best_config`].
    pub fn load(&mut self, kernel: &Kernel, sizes: &[i64]) -> Result<Loaded> {
        let key = self.key(kernel, sizes);
        let (config, miss) = self.choose(kernel, &key, f64::INFINITY)?;
        self.trace(kernel, &key)?;
        let (loaded, how) = self.load_config(kernel, key, &config, miss.is_none())?;
        match miss {
            None => self.report(kernel, sizes, Origin::Hit, how),
            Some((origin, why)) => self.report(kernel, sizes, origin, &format!("{why}; {how}")),
        }
        Ok(loaded)
    }

    pub(crate) fn twin(&self) -> Twin {
        let (steering, path, pinned) =
            (self.device.description().steering.clone(), self.path.clone(), self.pinned.clone());
        Twin { steering, path, pinned, is_locked_out: self.is_locked_out, caches_code: self.caches_code }
    }

    /// Nothing if the code does not load.
    pub fn adopt(&mut self, kernel: &Kernel, sizes: &[i64], prepared: &Prepared) -> Option<Loaded> {
        let Prepared { origin, why, config, object, .. } = prepared;
        let (loaded, key) = (self.device.load(kernel, object).ok()?, self.key(kernel, &prepared.sizes));
        // The thread that prepared it has kept quiet about a database that cannot be used.
        self.read(|database| database.winner(&key));
        self.note_use(&key, *origin == Origin::Hit, config, object);
        self.keep(kernel, prepared);
        self.report(
            kernel,
            sizes,
            if *origin == Origin::Hit && sizes != prepared.sizes { Origin::Neighbour } else { *origin },
            why,
        );
        Some(loaded)
    }

    /// Its code is cached with what this engine has compiled itself.
    pub fn keep(&mut self, kernel: &Kernel, Prepared { sizes, config, object, is_stored, .. }: &Prepared) {
        let key = self.key(kernel, sizes);
        self.fresh.extend((!is_stored).then(|| (key, config.clone(), object.clone())));
    }

    /// The code of a script's loop, for the CPU whatever the engine's device, and how it came about.
    pub fn load_loop(&mut self, program: &kir::Program) -> Result<(cpu::Program, &'static str)> {
        const CONFIG: &str = "loop";
        let key =
            Key { kernel: digest(&format!("{program:?}")), sizes: Vec::new(), device: machine::identity(), threads: 1 };
        let (object, how) = match self.stored_code(&key, CONFIG) {
            Ok(object) => (object, STORED),
            Err(how) => (cpu::Program::compile(program).context("internal error: cannot compile this loop")?, how),
        };
        let loaded = cpu::Program::load(&object)?;
        self.note_use(&key, false, CONFIG, &object);
        self.fresh.extend((how != STORED).then(|| (key, CONFIG.into(), object)));
        Ok((loaded, how))
    }

    fn prepare(&mut self, kernel: &Kernel, sizes: &[i64], calls: f64) -> Result<Prepared> {
        let (device, key) = (self.device.clone(), self.key(kernel, sizes));
        let (chosen, miss) = self.choose(kernel, &key, calls)?;
        let config = serde_json::to_string(&chosen)?;
        let (object, how) = match self.stored_code(&key, &config) {
            Ok(object) => (object, STORED),
            Err(how) => (device.compile(kernel, &chosen)?, how),
        };
        let (origin, why) = miss.map_or((Origin::Hit, how.into()), |(origin, why)| (origin, format!("{why}; {how}")));
        Ok(Prepared { sizes: sizes.to_vec(), origin, why, config, object, is_stored: how == STORED })
    }

    /// The stored winner, else the nearest neighbour's, else the default.
    pub fn best_config(&mut self, kernel: &Kernel, sizes: &[i64]) -> Result<Config> {
        let key = self.key(kernel, sizes);
        let (config, miss) = self.choose(kernel, &key, f64::INFINITY)?;
        self.trace(kernel, &key)?;
        match miss {
            None => self.report(kernel, sizes, Origin::Hit, "stored configuration"),
            Some((origin, why)) => self.report(kernel, sizes, origin, &why),
        }
        Ok(config)
    }

    /// With the values that tuning found for the holes.
    fn trace(&mut self, kernel: &Kernel, key: &Key) -> Result<()> {
        let device = self.device.clone();
        if let (Steering::Strategy(strategy), true) = (&device.description().steering, self.traces) {
            let pins =
                self.read(|database| database.winner(key)).flatten().and_then(|it| serde_json::from_str(&it.pins).ok());
            let applied = strategy.configure(kernel, &key.sizes, self.machine(), &pins.unwrap_or_default())?;
            self.show(&format!("strategy on {}:\n{}", kernel.name, applied.trace));
        }
        Ok(())
    }

    /// Tells the observer how a kernel runs. Callers need do so only for [`Origin::Evaluator`].
    pub fn report(&mut self, kernel: &Kernel, sizes: &[i64], origin: Origin, why: &str) {
        (self.observer)(Event::Chose { kernel, sizes, origin, why });
    }

    pub fn show(&mut self, text: &str) {
        (self.observer)(Event::Shows(text.trim_end()));
    }

    /// Without a configuration, that of the code which [`Self::load`] gives.
    pub fn show_schedule(&mut self, kernel: &Kernel, sizes: &[i64], config: Option<Config>) {
        let config = config.or_else(|| Some(self.choose(kernel, &self.key(kernel, sizes), f64::INFINITY).ok()?.0));
        if let Some(Ok(schedule)) = config.map(|config| lowering::explain(kernel, &config)) {
            self.show(&format!("schedule of {}:\n{schedule}", kernel.name));
        }
    }

    /// The configuration to use and, unless it is a winner, where it comes from and why. A default is for so many `calls`.
    fn choose(&mut self, kernel: &Kernel, key: &Key, calls: f64) -> Result<(Config, Option<(Origin, String)>)> {
        let miss = match self.winner(kernel, key) {
            Ok(config) => return Ok((config, None)),
            Err(Some(fault)) => fault,
            Err(None) if let Some(config) = self.pinned_config(kernel, key, false) => {
                return Ok((config, Some((Origin::Default, "pinned".into()))));
            }
            Err(None) if !self.device.description().steering.is_free() => "not tuned with these options".into(),
            Err(None) => match self.neighbour(kernel, key) {
                Ok((config, shapes)) => return Ok((config, Some((Origin::Neighbour, format!("tuned for {shapes}"))))),
                Err(true) => self.explain_absence(key, "tuned only at other sizes"),
                Err(false) => self.explain_absence(key, "not tuned"),
            },
        };
        let (config, origin) = match &self.device.clone().description().steering {
            Steering::Free => {
                let machine = self.calibrated_machine();
                (Space::new(kernel, &key.sizes, &machine).for_calls(calls).default_config(), Origin::Default)
            }
            steering => untuned(kernel, &key.sizes, self.machine(), steering)?,
        };
        Ok((config, Some((origin, miss))))
    }

    /// With the rates that the database has for it, if any.
    fn calibrated_machine(&mut self) -> Machine {
        let platform = self.device.description().platform();
        let stored = self.read(|database| database.rates(&platform)).flatten().as_deref().and_then(Calibration::parse);
        Machine { rates: stored.map_or(self.machine().rates, |it| it.rates), ..self.machine().clone() }
    }

    /// The nearest winner that carries over, and its shapes. The error says whether any sizes have been tuned.
    fn neighbour(&mut self, kernel: &Kernel, key: &Key) -> Result<(Config, String), bool> {
        let own = relatives::likeness(kernel, &key.sizes);
        let all = self.read(|database| database.neighbours(&own, &key.platform())).unwrap_or_default();
        let is_tuned = !all.is_empty();
        let mut near = relatives::by_distance(&own, key.threads, all);
        near.retain(|other| relatives::is_neighbour(&own, key.threads, other));
        let space = Space::new(kernel, &key.sizes, self.machine());
        let adapted = near.into_iter().take(NEIGHBOURS).find_map(|other| {
            let adapted = relatives::adapt(&space, &other)?;
            adapted.keeps_tile.then_some((adapted.config, other.description))
        });
        adapted.ok_or(is_tuned)
    }

    /// The error says what is wrong with the record, if there is one.
    fn winner(&mut self, kernel: &Kernel, key: &Key) -> Result<Config, Option<String>> {
        if let Some(config) = self.pinned_config(kernel, key, true) {
            return Ok(config);
        }
        let winner = self.read(|database| database.winner(key)).flatten().ok_or(None)?;
        let config = self.device.description().stored_config(kernel, &key.sizes, &winner.config);
        config.map_err(|error| Some(format!("its record is unusable: {error:#}")))
    }

    fn key(&self, kernel: &Kernel, sizes: &[i64]) -> Key {
        self.device.description().key(kernel, sizes)
    }

    fn pinned_config(&self, kernel: &Kernel, key: &Key, is_winner: bool) -> Option<Config> {
        let is_it = |it: &&Pinned| (&it.kernel, &it.sizes, it.is_winner) == (&key.kernel, &key.sizes, is_winner);
        parse_config(kernel, &self.pinned.iter().rfind(is_it)?.config, self.machine()).ok()
    }

    fn note_use(&mut self, key: &Key, is_winner: bool, config: &str, object: &[u8]) {
        if let Some(used) = &mut self.used {
            let (kernel, sizes) = (key.kernel.clone(), key.sizes.clone());
            used.push(Pinned { kernel, sizes, is_winner, config: config.into(), object: object.to_vec() });
        }
    }

    fn explain_absence(&mut self, key: &Key, without_records: &str) -> String {
        let Some(similar) = self.read(|database| database.similar_key(key)) else {
            return "no database".into();
        };
        match similar {
            None => without_records.into(),
            Some(other) if other.device != key.device => "tuned only on another CPU or device".into(),
            Some(other) if other.sizes != key.sizes => "tuned only at other sizes".into(),
            Some(other) => format!("tuned for --threads {}, not {}", other.threads, key.threads),
        }
    }

    fn load_config(
        &mut self,
        kernel: &Kernel,
        key: Key,
        config: &Config,
        is_winner: bool,
    ) -> Result<(Loaded, &'static str)> {
        let (device, text) = (self.device.clone(), serde_json::to_string(config)?);
        let same_code = |(other, other_text, _): &&(Key, String, _)| other.kernel == key.kernel && *other_text == text;
        let earlier = self.fresh.iter().find(same_code).map(|(.., object)| Ok((object.clone(), "compiled earlier")));
        let how = match earlier.unwrap_or_else(|| Ok((self.stored_code(&key, &text)?, STORED))) {
            Ok((object, how)) if let Ok(loaded) = device.load(kernel, &object) => {
                self.note_use(&key, is_winner, &text, &object);
                return Ok((loaded, how));
            }
            Ok(_) => "compiled, as the stored code does not load",
            Err(how) => how,
        };
        let blame = |error: anyhow::Error| match error.downcast_ref() {
            None | Some(gpu::Error::Compilation(_)) => {
                error.context(format!("internal error: cannot compile {} with {text}", kernel.name))
            }
            Some(_) => error,
        };
        let object = device.compile(kernel, config).map_err(blame)?;
        let loaded = device.load(kernel, &object).map_err(blame)?;
        self.note_use(&key, is_winner, &text, &object);
        self.fresh.push((key, text, object));
        Ok((loaded, how))
    }

    /// The error says how the code comes about instead.
    fn stored_code(&mut self, key: &Key, config: &str) -> Result<Vec<u8>, &'static str> {
        if let Some(pinned) = self.pinned.iter().find(|it| it.kernel == key.kernel && it.config == config) {
            return Ok(pinned.object.clone());
        }
        let device = self.device.clone();
        match self.read(|database| database.code(device.description().code_key(key, config))) {
            Some(Code::Valid(object)) => Ok(object),
            Some(Code::Stale) => Err("compiled, as the stored code is from another version"),
            Some(Code::Damaged) => Err("compiled, as the stored code is damaged"),
            Some(Code::Absent) | None => Err("compiled"),
        }
    }

    /// `None` if there is no usable database.
    fn read<T>(&mut self, query: impl FnOnce(&Database) -> Result<T, tuning_db::Error>) -> Option<T> {
        let path = self.path.as_ref()?;
        let was_locked_out = self.is_locked_out;
        let patience = if was_locked_out { Duration::ZERO } else { READ_PATIENCE };
        let database = match &mut self.database {
            Some(database) => Ok(database),
            unopened => Database::open(path, patience).map(|database| unopened.insert(database)),
        };
        let answer = database.and_then(|database| database.as_ref().map(query).transpose());
        self.is_locked_out = matches!(answer, Err(tuning_db::Error::Locked));
        // A connection keeps the patience that it was opened with.
        self.database.take_if(|_| was_locked_out || self.is_locked_out);
        let Err(error) = answer else { return answer.ok()? };
        if !(was_locked_out && self.is_locked_out) {
            (self.observer)(Event::Unusable(format!("not using the tuning database {}: {error}", path.display())));
        }
        self.path.take_if(|_| !self.is_locked_out);
        None
    }

    pub fn is_locked_out(&self) -> bool {
        self.is_locked_out
    }

    /// Caches what was compiled, if that can be done without waiting. Failing costs a later run some time.
    pub fn store_code(&mut self) {
        if let (Some(path), Some(unstored @ [_, ..])) = (&self.path, self.fresh.get(self.stored..))
            && self.caches_code
        {
            let description = self.device.description();
            let objects = unstored.iter().map(|(key, config, object)| (description.code_key(key, config), &object[..]));
            _ = Database::cache_code(path, objects);
        }
        self.stored = self.fresh.len();
    }

    /// For when it may have been created since it was last looked for.
    pub fn reopen_database(&mut self) {
        self.database = None;
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.store_code();
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hit => "hit",
            Self::Neighbour => "neighbour",
            Self::Default => "default",
            Self::Strategy => "strategy",
            Self::Evaluator => "evaluator",
        })
    }
}

/// The strategy's configuration if there is one, else the default.
pub fn untuned(kernel: &Kernel, sizes: &[i64], machine: &Machine, steering: &Steering) -> Result<(Config, Origin)> {
    Ok(match steering {
        Steering::Strategy(strategy) => {
            (strategy.configure(kernel, sizes, machine, &Default::default())?.config, Origin::Strategy)
        }
        _ => (lowering::default_config(kernel, sizes, machine), Origin::Default),
    })
}

/// Types and shapes, such as `f32[8x4], f32[4] -> f32[8]`.
pub fn describe(kernel: &Kernel, sizes: &[i64]) -> String {
    let one = |(_, buffer): (_, &Buffer)| {
        let extents: Vec<_> = buffer.shape.iter().map(|size| size.evaluate(sizes).to_string()).collect();
        if extents.is_empty() { buffer.ty.to_string() } else { format!("{}[{}]", buffer.ty, extents.join("x")) }
    };
    let [inputs, outputs]: [Vec<_>; 2] = [kernel.inputs().map(one).collect(), kernel.outputs().map(one).collect()];
    format!("{} -> {}", inputs.join(", "), outputs.join(", ")).trim_start().to_owned()
}
