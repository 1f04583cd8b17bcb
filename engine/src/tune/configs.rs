//! The configurations of one kernel, as the search sees them.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::{Duration, Instant};

use lowering::Config;
use lowering::rules::Rules;
use machine::Machine;
use mdh::Kernel;
use tuner::{Pins, Space};
use tuning_db::Relative;

use super::{Deadline, features};
use crate::engine::relatives;
use crate::strategy::Rejection;
use crate::target::Steering;

/// What building candidates for the ranker may add to a trial, and the fewest and most that are built.
const RANKING: Duration = Duration::from_millis(6);
const BREADTH: (f64, f64) = (4.0, 64.0);
const MISSES_TO_GIVE_UP: usize = 2000;

pub(super) struct Configs<'a> {
    kernel: &'a Kernel,
    machine: &'a Machine,
    steering: &'a Steering,
    deadline: &'a Deadline,
    space: lowering::Space<'a>,
    rules: Rules<'a>,
    /// Whose bits a reproducible search keeps.
    default: Option<Config>,
    /// A steered space may refuse most points or make them one, so a search could look for a new one for minutes.
    seen: RefCell<HashSet<Config>>,
    misses: Cell<usize>,
    /// A mistake in the strategy, or else its first refusal.
    pub rejection: RefCell<Option<Rejection>>,
}

impl Space for &Configs<'_> {
    type Point = Config;

    fn build(&self, decide: &mut dyn tuner::Decide) -> Option<Config> {
        // The lowering asks its questions of the tuner, and neither crate knows the other.
        let mut ask = |name: &str, options: &[i64], preferred| decide.choose(name, options, preferred);
        let config = match self.steering {
            Steering::Free => return Some(self.space.configure(&mut ask)),
            _ if self.has_given_up() => return None,
            Steering::Reproducible => {
                lowering::grouped_like(self.kernel, &self.space.configure(&mut ask), self.default.as_ref()?)
                    .filter(|config| lowering::check(self.kernel, config, self.machine).is_ok())
            }
            Steering::Strategy(strategy) => {
                let applied = strategy.apply(&self.rules, Box::new(ask));
                let is_news = |new: &Rejection| !new.is_refusal || self.rejection.borrow().is_none();
                applied.map(|it| it.config).map_err(|new| is_news(&new).then(|| self.rejection.replace(Some(new)))).ok()
            }
        };
        let is_new = config.as_ref().is_some_and(|config| self.seen.borrow_mut().insert(config.clone()));
        self.misses.set(if is_new { 0 } else { self.misses.get() + 1 });
        config
    }

    /// The cost model knows only the loop nests of its own space.
    fn features(&self, config: &Config) -> Vec<f64> {
        if matches!(self.steering, Steering::Strategy(_)) {
            return Vec::new();
        }
        let cycles = self.space.estimate(config).unwrap_or_default();
        cycles.into_iter().map(f64::ln_1p).chain(features::of(config)).collect()
    }
}

impl<'a> Configs<'a> {
    pub fn new(
        kernel: &'a Kernel,
        sizes: &'a [i64],
        machine: &'a Machine,
        steering: &'a Steering,
        deadline: &'a Deadline,
    ) -> Self {
        let (space, rules) = (lowering::Space::new(kernel, sizes, machine), Rules::new(kernel, sizes, machine));
        let default = matches!(steering, Steering::Reproducible).then(|| space.default_config());
        let (seen, misses, rejection) = Default::default();
        Self { kernel, machine, steering, deadline, space, rules, default, seen, misses, rejection }
    }

    pub fn has_mistake(&self) -> bool {
        self.rejection.borrow().as_ref().is_some_and(|rejection| !rejection.is_refusal)
    }

    fn has_given_up(&self) -> bool {
        self.misses.get() >= MISSES_TO_GIVE_UP
            || self.misses.get() > 0 && self.deadline.check().is_err()
            || self.has_mistake()
    }

    /// How many candidates can be built and described in [`RANKING`].
    pub fn breadth(&self) -> usize {
        let time = |_| {
            let start = Instant::now();
            match self.steering {
                Steering::Strategy(strategy) => {
                    drop(strategy.apply(&self.rules, Box::new(|_, _, preferred| preferred)))
                }
                _ => drop(std::hint::black_box(self.features(&self.space.default_config()))),
            }
            start.elapsed()
        };
        RANKING.div_duration_f64((0..3).map(time).min().unwrap_or(RANKING)).clamp(BREADTH.0, BREADTH.1) as usize
    }

    pub fn first_candidate(&self) -> Option<Pins> {
        self.space.first_candidate().filter(|_| self.steering.is_free())
    }

    /// A relative's winner, as a state of this space.
    pub fn adapt(&self, relative: &Relative) -> Option<Pins> {
        match self.steering {
            Steering::Strategy(_) => serde_json::from_str(&relative.winner.pins).ok(),
            _ => Some(relatives::adapt(&self.space, relative)?.pins),
        }
    }
}
