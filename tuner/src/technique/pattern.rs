//! Pattern search: steps along each axis in turn, then on in the direction that they took. Fruitless steps are halved.

use rand::seq::SliceRandom;

use super::{Evaluated, Origin, Strategy, Suggestion, cost, near_preferred};
use crate::Random;
use crate::space::{Place, Plan};

/// As a part of an axis. No step is shorter than one option.
const FIRST_STEP: f64 = 0.25;
/// The chance of a random answer, when it leaves a point that no step improves.
const KICK: f64 = 0.3;

#[derive(Default)]
pub(super) struct PatternSearch {
    base: Option<Evaluated>,
    /// The base when this round of steps began.
    start: Option<Evaluated>,
    steps: Vec<Place>,
    halvings: i32,
}

impl Strategy for PatternSearch {
    fn suggest(&mut self, random: &mut Random) -> Suggestion {
        let Some(base) = &self.base else { return near_preferred() };
        let here = base.trace.place();
        if let Some(step) = self.steps.pop() {
            return Plan::at(here.plus(1.0, &step)).into();
        }
        let finest = base.trace.0.iter().map(|decision| (decision.options.len() as f64).recip()).fold(1.0, f64::min);
        let mut onward = None;
        match self.start.replace(base.clone()) {
            Some(start) if base.cost < start.cost => onward = Some(here.clone().plus(-1.0, &start.trace.place())),
            Some(_) if self.step() > finest => self.halvings += 1,
            Some(_) => {
                (self.start, self.halvings) = (None, 0);
                return Suggestion::ticketed(Plan { scatter: KICK, ..Plan::at(here) }, 0);
            }
            None => {}
        }
        for decision in &base.trace.0 {
            let length = self.step().max((decision.options.len() as f64).recip());
            self.steps.extend([length, -length].map(|distance| Place::along(&decision.name, distance)));
        }
        self.steps.shuffle(random);
        Plan::at(here.plus(1.0, &onward.or_else(|| self.steps.pop()).unwrap_or_default())).into()
    }

    /// Only a kick has a ticket, and is followed even uphill.
    fn learn(&mut self, evaluated: Evaluated, origin: &Origin, _: &mut Random) {
        if evaluated.cost < cost(self.base.as_ref().filter(|_| origin.ticket.is_none())) {
            self.base = Some(evaluated);
        }
    }
}

impl PatternSearch {
    fn step(&self) -> f64 {
        FIRST_STEP * 0.5_f64.powi(self.halvings)
    }
}
