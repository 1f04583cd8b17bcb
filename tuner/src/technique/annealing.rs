//! Simulated annealing, reheated in cycles because the number of trials is not known beforehand.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::{Evaluated, Origin, Strategy, Suggestion, cost, mutate, near_preferred, offspring};
use crate::Random;

/// Trials from hot to cold. Each cycle starts again from the best point.
const CYCLE: u32 = 100;
/// The relative slowdown that is accepted with probability 1/e, at the start and the end of a cycle.
const HOT: f64 = 0.06;
const COLD: f64 = 0.003;

#[derive(Default)]
pub(super) struct Annealing {
    current: Option<Evaluated>,
    best: Option<Evaluated>,
    step: u32,
}

impl Strategy for Annealing {
    fn suggest(&mut self, random: &mut Random) -> Suggestion {
        let Some(current) = &self.current else { return near_preferred() };
        let mut plan = offspring(current, random);
        let changes = if random.random_bool(0.7) { 1 } else { 2 };
        for decision in current.trace.0.sample(random, changes) {
            mutate(&mut plan, decision, random);
        }
        Suggestion::child(plan, current)
    }

    fn learn(&mut self, evaluated: Evaluated, _: &Origin, random: &mut Random) {
        if evaluated.cost < cost(self.best.as_ref()) {
            self.best = Some(evaluated.clone());
        }
        let temperature = HOT * (COLD / HOT).powf(f64::from(self.step) / f64::from(CYCLE));
        if random.random::<f64>() < (cost(self.current.as_ref()) / evaluated.cost).powf(temperature.recip()) {
            self.current = Some(evaluated);
        }
        self.step = (self.step + 1) % CYCLE;
        if self.step == 0 {
            self.current.clone_from(&self.best);
        }
    }
}
