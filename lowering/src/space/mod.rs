//! The space of configurations, as a series of decisions in which every answer is legal.
//!
//! Each decision has a preferred answer, worked out from the machine and the answers so far. So the
//! default configuration is a point of the space, and changing one decision moves the rest with it.

mod arbitrary;
mod attached;
mod caches;
mod candidates;
mod core;
mod cost;
mod embedded;
mod gpu;
mod grouped;
mod hints;
mod placement;
mod profile;
mod registers;
mod shapes;
mod stream;
mod sweeps;
mod threads;
mod variants;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use machine::{Embedded, Machine};
use mdh::{Kernel, Size};

use self::candidates::{Advice, Candidate};
use self::cost::Cost;
use self::profile::Profile;
use self::variants::Variants;
use crate::algorithm::Rewrite;
use crate::config::{Config, Placement, StageConfig};
use crate::pipeline::Pipeline;

pub use self::arbitrary::arbitrary_config;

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
    variants: Variants<'a>,
    sizes: &'a [i64],
    machine: &'a Machine,
    ranked: RefCell<Vec<(Profile<'a>, Rc<[Candidate]>)>>,
    calls: f64,
}

impl<'a> Space<'a> {
    pub fn new(kernel: &Kernel, sizes: &'a [i64], machine: &'a Machine) -> Self {
        Self::after(kernel, Vec::new(), sizes, machine)
    }

    /// Those that start with these legal rewrites.
    pub(crate) fn after(kernel: &Kernel, rewrites: Vec<Rewrite>, sizes: &'a [i64], machine: &'a Machine) -> Self {
        let variants = Variants::new(kernel, rewrites, sizes, machine);
        Self { variants, sizes, machine, ranked: RefCell::default(), calls: f64::INFINITY }
    }

    /// For code that will be called about this often, so that the time to compile it counts too. It prefers shorter code.
    #[must_use]
    pub fn for_calls(self, calls: f64) -> Self {
        Self { calls, ..self }
    }

    /// Takes every preferred answer.
    pub fn default_config(&self) -> Config {
        self.configure(&mut |_: &str, _: &[i64], preferred| preferred)
    }

    /// The answers that lead to the candidate which a search should try first, if the default leaves out something that is
    /// likely to be faster: tensor cores.
    pub fn first_candidate(&self) -> Option<BTreeMap<String, i64>> {
        self.machine.gpu.filter(|gpu| gpu.has_tensor_cores)?;
        let mut answers = BTreeMap::new();
        self.configure(&mut |name: &str, _: &[i64], preferred| match name.ends_with(gpu::TENSOR_CORES) {
            true => *answers.entry(name.into()).or_insert(1),
            false => preferred,
        });
        (!answers.is_empty()).then_some(answers)
    }

    /// The configuration that `decide` picks. It is right for any sizes.
    pub fn configure(&self, decide: &mut dyn Decide) -> Config {
        let kernel = &self.variants.kernel;
        let (rewrites, mut pipeline) = match self.machine.embedded {
            None => self.variants.choose(decide),
            Some(Embedded::Bpf) => self.variants.exactly(embedded::bpf_rewrites(kernel)),
            Some(Embedded::Fpga(part)) => {
                let circuit = Some(embedded::circuit(kernel, part, &mut Decisions::new(decide, 0, 1)));
                return Config { circuit, ..Config::default() };
            }
        };
        let (sizes, count) = (self.sizes, pipeline.stages.len());
        let decide = &mut Shared::new(&pipeline, decide);
        let mut stages = vec![StageConfig::default(); count];
        for (stage, config) in stages.iter_mut().enumerate() {
            let offer = placement::fusion_pays(&pipeline, stage, sizes, self.machine);
            if offer.is_some_and(|(name, pays)| Decisions::new(decide, stage, count).flag(name, pays)) {
                pipeline.fuse(stage);
                config.placement = Placement::Inline;
            }
        }
        if self.machine.embedded.is_some() {
            for (number, stage) in pipeline.stages.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?))) {
                stages[number] = embedded::bpf_stage(stage, sizes, &mut Decisions::new(decide, number, count));
            }
            return Config { stages, rewrites, ..Config::default() };
        }
        let mut profiles = self.profiles(&pipeline);
        if let Some(gpu) = &self.machine.gpu {
            let sweeps = gpu::choose_all(&pipeline, profiles, gpu, decide, &mut stages);
            return Config { stages, sweeps, rewrites, circuit: None };
        }
        let mut sweeps = Vec::new();
        for members in pipeline.sweeps().filter(|run| run.len() > 1) {
            let last_stage = members[members.len() - 1].stage;
            if let Some(how) =
                sweeps::choose(&pipeline, &profiles, &members, &mut Decisions::new(decide, last_stage, count))
            {
                sweeps::narrow(&pipeline, &mut profiles, &members, how.rows);
                sweeps.push(how);
            }
        }
        let hosts = placement::hosts(&pipeline, &mut profiles, decide);

        // Readers first, because their tiles are the extents of their producers.
        let mut outer_tiles: Vec<Vec<Size>> = vec![Vec::new(); count];
        for (stage, profile) in profiles.into_iter().enumerate().rev() {
            let Some(mut profile) = profile else { continue };
            if let Some(grouping) = pipeline.stage(stage).grouping {
                stages[stage] = grouped::choose(&profile, grouping, &mut Decisions::new(decide, stage, count));
                continue;
            }
            if let Some(host) = &hosts[stage] {
                for (extent, window) in profile.extents.iter_mut().zip(&host.windows) {
                    *extent = window.as_ref().map_or(*extent, |it| it.length(&outer_tiles[host.stage]).evaluate(sizes));
                }
            }
            let (candidates, mut ask) = (self.candidates(&profile), Decisions::new(decide, stage, count));
            let Candidate { shape, advice, .. } = &candidates[ask.index("shape", 0..candidates.len(), 0)];
            let (config, outer) = candidates::complete(&profile, shape, &mut ask.advised(advice));
            let placement = if profile.is_attached { Placement::Tile { layer: 1 } } else { Placement::Memory };
            (stages[stage], outer_tiles[stage]) =
                (StageConfig { placement, ..config }, outer.into_iter().map(Size::from).collect());
        }
        Config { stages, sweeps, rewrites, circuit: None }
    }

    /// The cycles that the model expects of a legal configuration on a CPU, and then their parts: computing,
    /// copying, sharing among threads, and the traffic into L1, into L2 and from memory. Nothing for any other device.
    pub fn estimate(&self, config: &Config) -> Option<[f64; 7]> {
        self.machine.is_cpu().then_some(())?;
        let mut pipeline = self.variants.of(&config.rewrites)?.pipeline.clone();
        let inlined = config.stages.iter().enumerate().filter(|(_, own)| own.placement == Placement::Inline);
        inlined.for_each(|(stage, _)| pipeline.fuse(stage));
        let mut sums = [0.0; 7];
        let (mut profiles, mut repeats) = (self.profiles(&pipeline), vec![1.0; config.stages.len()]);
        for how in &config.sweeps {
            let members = pipeline.sweep_ending_with(how.last_stage)?;
            let rows = pipeline.stage(how.last_stage).extents[members[members.len() - 1].dim].evaluate(self.sizes);
            let tiles = rows as f64 / (how.rows * how.tasks.min(self.machine.threads as i64)).min(rows) as f64;
            members.iter().for_each(|member| repeats[member.stage] = tiles);
            sweeps::narrow(&pipeline, &mut profiles, &members, how.rows);
        }
        for rolled in &pipeline.loops {
            let passes = if rolled.only_if.is_some() { 0.0 } else { rolled.passes as f64 };
            repeats[rolled.stages.clone()].iter_mut().for_each(|repeats| *repeats *= passes);
        }
        for (stage, (profile, config)) in profiles.iter().zip(&config.stages).enumerate() {
            let Some(profile) = profile.as_ref().filter(|_| pipeline.stage(stage).grouping.is_none()) else { continue };
            let cost @ Cost { computing, copying, traffic: [near, middle, far], sharing } = Cost::of(profile, config);
            let parts = [cost.total(), computing, copying, sharing, near, middle, far];
            // A producer is shared among threads by its consumer's tasks.
            let threads = if config.placement == Placement::Memory { 1 } else { self.machine.threads };
            sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part * repeats[stage] / threads as f64);
        }
        Some(sums)
    }

    /// Of the stages that are not inlined.
    fn profiles(&self, pipeline: &Pipeline) -> Vec<Option<Profile<'a>>> {
        let profile = |stage: usize| {
            pipeline.stages[stage]
                .as_ref()
                .map(|_| Profile::new(pipeline, stage, self.sizes, self.machine).for_calls(self.calls))
        };
        (0..pipeline.stages.len()).map(profile).collect()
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

/// Gives the same answers to all rounds in a pass of a loop but the last, which is the host of the others. A stage that seldom
/// runs is asked nothing.
struct Shared<'a> {
    decide: &'a mut dyn Decide,
    /// For the start of a decision's name, that of the same stage in the first round.
    models: HashMap<String, Option<String>>,
    /// Unless it was the preferred one.
    answers: HashMap<String, Option<i64>>,
}

impl<'a> Shared<'a> {
    fn new(pipeline: &Pipeline, decide: &'a mut dyn Decide) -> Self {
        let mut models = HashMap::new();
        for rolled in &pipeline.loops {
            let (first, round) = (rolled.stages.start, (rolled.stages.len() / rolled.rounds_a_pass).max(1));
            let stages = first..rolled.stages.end - round;
            models.extend(stages.map(|stage| (stage.to_string(), Some((first + (stage - first) % round).to_string()))));
            models.extend(
                rolled.only_if.iter().flat_map(|_| rolled.stages.clone()).map(|stage| (stage.to_string(), None)),
            );
        }
        Self { decide, models, answers: HashMap::new() }
    }
}

impl Decide for Shared<'_> {
    fn choose(&mut self, name: &str, options: &[i64], preferred: i64) -> i64 {
        let parts = name.strip_prefix("stage ").and_then(|rest| rest.split_once(' '));
        let name = match parts.and_then(|(stage, rest)| Some((self.models.get(stage)?, rest))) {
            None => return self.decide.choose(name, options, preferred),
            Some((None, _)) => return preferred,
            Some((Some(model), rest)) => format!("stage {model} {rest}"),
        };
        let ask = |name: &String| Some(self.decide.choose(name, options, preferred)).filter(|&it| it != preferred);
        self.answers.entry(name).or_insert_with_key(ask).filter(|answer| options.contains(answer)).unwrap_or(preferred)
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
