//! Differential evolution: a member meets one of the best, moved by the difference of two others.

use rand::RngExt;

use super::{Evaluated, Origin, Strategy, Suggestion};
use crate::Random;
use crate::space::Plan;

const POPULATION: usize = 16;
const ELITE: usize = 3;
const SCALE: f64 = 0.7;
/// The chance that a coordinate comes from the mutant.
const CROSSOVER: f64 = 0.5;
/// The chance of a random answer: in the first members, and later, so that no coordinate is frozen for good.
const FIRST_SCATTER: f64 = 0.3;
const SCATTER: f64 = 0.02;

#[derive(Default)]
pub(super) struct Differential {
    population: Vec<Evaluated>,
    /// The member that is challenged next.
    target: usize,
}

impl Strategy for Differential {
    fn suggest(&mut self, random: &mut Random) -> Suggestion {
        if self.population.len() < POPULATION {
            return Plan { scatter: FIRST_SCATTER, ..Plan::default() }.into();
        }
        self.target = (self.target + 1) % POPULATION;
        let mut ranked: Vec<_> = self.population.iter().collect();
        ranked.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        let [base, from, to] =
            [ELITE, POPULATION, POPULATION].map(|of| ranked[random.random_range(0..of)].trace.place());
        let own = self.population[self.target].trace.place();
        let mut step = base.plus(SCALE, &to).plus(-SCALE, &from).plus(-1.0, &own);
        step.0.retain(|_, _| random.random_bool(CROSSOVER));
        Suggestion::ticketed(Plan { scatter: SCATTER, ..Plan::at(own.plus(1.0, &step)) }, self.target)
    }

    fn learn(&mut self, evaluated: Evaluated, origin: &Origin, _: &mut Random) {
        if self.population.len() < POPULATION {
            return self.population.push(evaluated);
        }
        let worst = || (0..POPULATION).max_by(|&a, &b| self.population[a].cost.total_cmp(&self.population[b].cost));
        if let Some(rival) = origin.ticket.or_else(worst)
            && evaluated.cost <= self.population[rival].cost
        {
            self.population[rival] = evaluated;
        }
    }
}
