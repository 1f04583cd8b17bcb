//! The lowering's space, as the search sees it.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::{Duration, Instant};

use lowering::{Config, Machine};
use mdh::Kernel;
use tuner::Space;

use super::features;

/// What building candidates for the ranker may add to a trial, and the fewest and most that are built.
const RANKING: Duration = Duration::from_millis(6);
const BREADTH: (f64, f64) = (4.0, 64.0);
const MISSES_TO_GIVE_UP: usize = 1000;

/// The configurations of one kernel.
#[derive(Clone, Copy)]
pub(super) struct Configs<'a>(pub &'a lowering::Space<'a>, pub Option<&'a SameBits<'a>>);

/// Narrows a space to the configurations that give the bits of its default.
pub(super) struct SameBits<'a> {
    kernel: &'a Kernel,
    machine: &'a Machine,
    default: Config,
    /// Many points of the space become one here, so a search could look for a new one for minutes.
    seen: RefCell<HashSet<Config>>,
    misses: Cell<usize>,
}

impl<'a> SameBits<'a> {
    pub fn new(kernel: &'a Kernel, machine: &'a Machine, default: Config) -> Self {
        Self { kernel, machine, default, seen: RefCell::default(), misses: Cell::default() }
    }

    fn narrow(&self, config: &Config) -> Option<Config> {
        let config = lowering::grouped_like(self.kernel, config, &self.default)
            .filter(|config| lowering::check(self.kernel, config, self.machine).is_ok());
        let is_new = config.as_ref().is_some_and(|config| self.seen.borrow_mut().insert(config.clone()));
        self.misses.set(if is_new { 0 } else { self.misses.get() + 1 });
        config
    }
}

impl Space for Configs<'_> {
    type Point = Config;

    fn build(&self, decide: &mut dyn tuner::Decide) -> Option<Config> {
        let mut configure = || self.0.configure(&mut Adapter(decide));
        match self.1 {
            Some(same) => (same.misses.get() < MISSES_TO_GIVE_UP).then(|| same.narrow(&configure()))?,
            None => Some(configure()),
        }
    }

    fn features(&self, config: &Config) -> Vec<f64> {
        let cycles = self.0.estimate(config).unwrap_or_default();
        cycles.into_iter().map(f64::ln_1p).chain(features::of(config)).collect()
    }
}

impl Configs<'_> {
    /// How many candidates can be built and described in [`RANKING`].
    pub fn breadth(&self) -> usize {
        let time = |_| {
            let start = Instant::now();
            std::hint::black_box(self.features(&self.0.default_config()));
            start.elapsed()
        };
        RANKING.div_duration_f64((0..3).map(time).min().unwrap_or(RANKING)).clamp(BREADTH.0, BREADTH.1) as usize
    }
}

/// Lets the lowering ask its questions of the tuner: neither crate knows the other.
struct Adapter<'a>(&'a mut dyn tuner::Decide);

impl lowering::Decide for Adapter<'_> {
    fn choose(&mut self, name: &str, options: &[i64], preferred: i64) -> i64 {
        self.0.choose(name, options, preferred)
    }
}
