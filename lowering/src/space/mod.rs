//! The space of configurations, as a series of decisions in which every answer is legal.
//!
//! Each decision has a preferred answer, worked out from the machine and the answers so far. So the
//! default configuration is a point of the space, and changing one decision moves the rest with it.

mod arbitrary;
mod caches;
mod candidates;
mod core;
mod cost;
mod gpu;
mod grouped;
mod hints;
mod profile;
mod registers;
mod shapes;
mod stream;
mod sweeps;
mod threads;

use std::cell::RefCell;
use std::rc::Rc;

use machine::Machine;
use mdh::{Kernel, Size};

use self::candidates::{Advice, Candidate};
use self::cost::Cost;
use self::profile::Profile;
use crate::algorithm::{Rewrite, rewritten, scattering_pays};
use crate::config::{Config, Placement, StageConfig};
use crate::pipeline::{Pipeline, Window};

pub use self::arbitrary::arbitrary_config;

/// A producer this large goes into its reader's tiles even if that computes it more than once.
const HUGE_TEMPORARY_BYTES: f64 = (1u64 << 30) as f64;

pub trait Decide {
    /// Returns one of `options`, which ascend and hold `preferred`. A name is asked at most once.
    fn choose(&mut self, name: &str, options: &[i64], preferred: i64) -> i64;
}

impl<F: FnMut(&str, &[i64], i64) -> i64> Decide for F {
    fn choose(&mut self, name: &str, options: &[i64], preferred: i64) -> i64 {
        self(name, options, preferred)
    }
}

/// The model's choice, for a kernel that has not been tuned.
pub fn default_config(kernel: &Kernel, sizes: &[i64], machine: &Machine) -> Config {
    Space::new(kernel, sizes, machine).default_config()
}

/// [`Space::configure`], for one configuration.
pub fn configure(kernel: &Kernel, sizes: &[i64], machine: &Machine, decide: &mut dyn Decide) -> Config {
    Space::new(kernel, sizes, machine).configure(decide)
}

/// The configurations of a kernel that suit some sizes. It remembers what the model has ranked, which takes
/// milliseconds, so a search should keep it.
pub struct Space<'a> {
    plain: Variant,
    /// If it has stages that can be scatters: that form, and whether it is preferred.
    scattered: Option<(Variant, bool)>,
    sizes: &'a [i64],
    machine: &'a Machine,
    ranked: RefCell<Vec<(Profile<'a>, Rc<[Candidate]>)>>,
}

/// A kernel after some rewrites.
#[derive(Clone)]
struct Variant {
    rewrites: Vec<Rewrite>,
    pipeline: Pipeline,
}

impl Variant {
    fn plain(kernel: &Kernel) -> Self {
        Self { rewrites: Vec::new(), pipeline: Pipeline::new(kernel) }
    }

    fn scattered(kernel: &Kernel, machine: &Machine) -> Option<Self> {
        // From the last, so that the others keep their numbers.
        let stages = (0..kernel.stages.len()).rev().filter(|_| machine.runs_groups());
        let all = stages.map(Rewrite::Scatter).filter(|&rewrite| rewritten(kernel, &[rewrite]).is_ok());
        let rewrites = Some(Vec::from_iter(all)).filter(|all| !all.is_empty())?;
        Some(Self { pipeline: Pipeline::new(&*rewritten(kernel, &rewrites).ok()?), rewrites })
    }
}

/// For each stage that runs in the tiles of its reader: that reader, and what it needs.
type Consumers = Vec<Option<(usize, Vec<Option<Window>>)>>;

impl<'a> Space<'a> {
    pub fn new(kernel: &Kernel, sizes: &'a [i64], machine: &'a Machine) -> Self {
        let pays = || kernel.stages.iter().any(|stage| scattering_pays(kernel, stage, sizes, machine));
        let scattered = Variant::scattered(kernel, machine).map(|variant| (variant, pays()));
        Self { plain: Variant::plain(kernel), scattered, sizes, machine, ranked: RefCell::default() }
    }

    /// Takes every preferred answer.
    pub fn default_config(&self) -> Config {
        self.configure(&mut |_: &str, _: &[i64], preferred| preferred)
    }

    /// The configuration that `decide` picks. It is right for any sizes.
    pub fn configure(&self, decide: &mut dyn Decide) -> Config {
        let scattered = self.scattered.as_ref().filter(|(_, pays)| Decisions::new(decide, 0, 1).flag("scatter", *pays));
        let Variant { rewrites, mut pipeline } = scattered.map_or(&self.plain, |(variant, _)| variant).clone();
        let (sizes, count) = (self.sizes, pipeline.stages.len());
        let mut stages = vec![StageConfig::default(); count];
        for (stage, config) in stages.iter_mut().enumerate() {
            if pipeline.can_inline(stage)
                && Decisions::new(decide, stage, count).flag("inline", pipeline.repetition(stage, sizes) <= 1.0)
            {
                pipeline.inline(stage);
                config.placement = Placement::Inline;
            }
        }
        let mut profiles = self.profiles(&pipeline);
        if let Some(gpu) = &self.machine.gpu {
            for (stage, (profile, config)) in profiles.iter().zip(&mut stages).enumerate() {
                profile
                    .iter()
                    .for_each(|profile| gpu::choose(profile, gpu, &mut Decisions::new(decide, stage, count), config));
            }
            return Config { stages, ..Config::default() };
        }
        let mut sweeps = Vec::new();
        for members in pipeline.sweeps().filter(|run| run.len() > 1) {
            let last_stage = members[members.len() - 1].stage;
            if let Some(how) = sweeps::choose(&profiles, &members, &mut Decisions::new(decide, last_stage, count)) {
                sweeps::narrow(&pipeline, &mut profiles, &members, how.rows);
                sweeps.push(how);
            }
        }
        let consumers = self.consumers(&pipeline, &mut profiles, decide);

        // Readers first, because their tiles are the extents of their producers.
        let mut outer_tiles: Vec<Vec<Size>> = vec![Vec::new(); count];
        for (stage, profile) in profiles.into_iter().enumerate().rev() {
            let Some(mut profile) = profile else { continue };
            if let Some(grouping) = pipeline.stage(stage).grouping {
                stages[stage] = grouped::choose(&profile, grouping, &mut Decisions::new(decide, stage, count));
                continue;
            }
            if let Some((consumer, windows)) = &consumers[stage] {
                for (extent, window) in profile.extents.iter_mut().zip(windows) {
                    *extent = window
                        .as_ref()
                        .map_or(*extent, |window| window.length(&outer_tiles[*consumer]).evaluate(sizes));
                }
            }
            let (candidates, mut ask) = (self.candidates(&profile), Decisions::new(decide, stage, count));
            let Candidate { shape, advice, .. } = &candidates[ask.index("shape", 0..candidates.len(), 0)];
            let (config, outer) = candidates::complete(&profile, shape, &mut ask.advised(advice));
            let placement = if profile.is_attached { Placement::Tile { layer: 1 } } else { Placement::Memory };
            (stages[stage], outer_tiles[stage]) =
                (StageConfig { placement, ..config }, outer.into_iter().map(Size::from).collect());
        }
        Config { stages, sweeps, rewrites }
    }

    /// The cycles that the model expects of a legal configuration on a CPU, and then their parts: computing,
    /// copying, sharing among threads, and the traffic into L1, into L2 and from memory. Nothing for a GPU.
    pub fn estimate(&self, config: &Config) -> Option<[f64; 7]> {
        let mut variants = self.scattered.iter().map(|(variant, _)| variant).chain([&self.plain]);
        let mut pipeline = variants.find(|variant| variant.rewrites == config.rewrites)?.pipeline.clone();
        let inlined = config.stages.iter().enumerate().filter(|(_, own)| own.placement == Placement::Inline);
        inlined.for_each(|(stage, _)| pipeline.inline(stage));
        let mut sums = [0.0; 7];
        let (mut profiles, mut repeats) = (self.profiles(&pipeline), vec![1.0; config.stages.len()]);
        for how in &config.sweeps {
            let members = pipeline.sweep_ending_with(how.last_stage)?;
            let rows = pipeline.stage(how.last_stage).extents[members[members.len() - 1].dim].evaluate(self.sizes);
            let tiles = rows as f64 / (how.rows * how.tasks.min(self.machine.threads as i64)).min(rows) as f64;
            members.iter().for_each(|member| repeats[member.stage] = tiles);
            sweeps::narrow(&pipeline, &mut profiles, &members, how.rows);
        }
        for (stage, (profile, config)) in profiles.iter().zip(&config.stages).enumerate() {
            let Some(profile) = profile.as_ref().filter(|_| pipeline.stage(stage).grouping.is_none()) else { continue };
            let cost @ Cost { computing, copying, traffic: [near, middle, far], sharing } = Cost::of(profile, config);
            let parts = [cost.total(), computing, copying, sharing, near, middle, far];
            // A producer is shared among threads by its consumer's tasks.
            let threads = if config.placement == Placement::Memory { 1 } else { self.machine.threads };
            sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part * repeats[stage] / threads as f64);
        }
        self.machine.gpu.is_none().then_some(sums)
    }

    /// Of the stages that are not inlined.
    fn profiles(&self, pipeline: &Pipeline) -> Vec<Option<Profile<'a>>> {
        let profile = |stage: usize| {
            pipeline.stages[stage].as_ref().map(|_| Profile::new(pipeline, stage, self.sizes, self.machine))
        };
        (0..pipeline.stages.len()).map(profile).collect()
    }

    fn consumers(&self, pipeline: &Pipeline, profiles: &mut [Option<Profile>], decide: &mut dyn Decide) -> Consumers {
        let count = profiles.len();
        let consumer = |stage: usize| {
            let (consumer, windows) = pipeline.stages[stage].as_ref().and_then(|_| pipeline.consumer(stage))?;
            let [Some(producer), Some(reader)] =
                profiles.get_disjoint_mut([stage, consumer]).expect("a reader follows its producer")
            else {
                return None;
            };
            if producer.swept.or(reader.swept).is_some() {
                return None;
            }
            let moves_with =
                |dim: usize| windows.iter().flatten().any(|window| window.steps().any(|(moved, _)| moved == dim));
            let computed_once = reader.dims().all(moves_with);
            let bytes = producer.results.iter().map(|result| result.footprint(&producer.extents)).sum::<f64>();
            let preferred = computed_once && bytes > self.machine.l2_bytes as f64 || bytes > HUGE_TEMPORARY_BYTES;
            producer.is_attached = Decisions::new(decide, stage, count).flag("in tiles of its reader", preferred);
            producer.is_attached.then(|| {
                reader.attach(producer);
                (consumer, windows)
            })
        };
        (0..count).map(consumer).collect()
    }

    fn candidates(&self, profile: &Profile<'a>) -> Rc<[Candidate]> {
        let mut ranked = self.ranked.borrow_mut();
        if let Some((_, known)) = ranked.iter().find(|(known, _)| known == profile) {
            return known.clone();
        }
        ranked.push((profile.clone(), candidates::ranked(profile).into()));
        ranked[ranked.len() - 1].1.clone()
    }
}

/// Takes the decisions of one stage.
struct Decisions<'a> {
    decide: &'a mut dyn Decide,
    prefix: String,
    advice: Option<&'a Advice>,
}

impl<'a> Decisions<'a> {
    fn new(decide: &'a mut dyn Decide, stage: usize, stages: usize) -> Self {
        Self { decide, prefix: if stages > 1 { format!("stage {stage} ") } else { String::new() }, advice: None }
    }

    fn advised(self, advice: &'a Advice) -> Self {
        Self { advice: Some(advice), ..self }
    }

    /// `preferred` is an option too. With no other, nothing is asked.
    fn number(&mut self, name: &str, options: impl IntoIterator<Item = i64>, preferred: i64) -> i64 {
        let mut options: Vec<_> = options.into_iter().chain([preferred]).collect();
        options.sort_unstable();
        options.dedup();
        let advised = self.advice.and_then(|advice| advice.get(name)).filter(|advised| options.contains(advised));
        let preferred = advised.copied().unwrap_or(preferred);
        if options.len() == 1 {
            preferred
        } else {
            self.decide.choose(&format!("{}{name}", self.prefix), &options, preferred)
        }
    }

    fn index(&mut self, name: &str, options: impl IntoIterator<Item = usize>, preferred: usize) -> usize {
        self.number(name, options.into_iter().map(|option| option as i64), preferred as i64) as usize
    }

    fn flag(&mut self, name: &str, preferred: bool) -> bool {
        self.number(name, [0, 1], preferred.into()) == 1
    }

    /// Lets the innermost and the outermost of the loops `dims` be chosen.
    fn order(&mut self, name: &str, dims: &mut [usize]) {
        let mut pick = |end: &str, dims: &[usize], preferred: usize| {
            let chosen = self.index(&format!("{name} {end}"), dims.iter().copied(), dims[preferred]);
            dims.iter().position(|&dim| dim == chosen).unwrap_or(preferred)
        };
        let Some(last) = dims.len().checked_sub(1) else { return };
        let innermost = pick("innermost", dims, last);
        dims[innermost..].rotate_left(1);
        if last > 0 {
            let outermost = pick("outermost", &dims[..last], 0);
            dims[..=outermost].rotate_right(1);
        }
    }
}
