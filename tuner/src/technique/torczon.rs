//! Torczon's multi-directional search: a simplex is reflected through its best vertex, then expanded or contracted.

use rand::RngExt;

use super::{Evaluated, Origin, Strategy, Suggestion, cost, near_preferred};
use crate::Random;
use crate::space::{Decision, Place, Plan};

/// The edges of a new simplex, as a part of an axis, and the length below which it has collapsed.
const FIRST_EDGE: f64 = 0.3;
const SHORTEST_EDGE: f64 = 0.005;
/// The chance of a random answer around the best point, while the costs of a move are awaited.
const IDLE_SCATTER: f64 = 0.1;

#[derive(Default)]
pub(super) struct Torczon {
    best: Option<Evaluated>,
    centre: Vertex,
    /// From the centre to each other vertex.
    edges: Vec<Place>,
    phase: Phase,
    /// The vertices of this phase that have been suggested, and how many of them have no cost yet.
    suggested: usize,
    pending: usize,
    /// The edge and the cost of this phase's best vertex, if it beats the centre.
    found: Option<(usize, f64)>,
}

#[derive(Default)]
struct Vertex {
    place: Place,
    cost: f64,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Start,
    Reflect,
    /// With what the reflection found.
    Expand((usize, f64)),
    Contract,
}

impl Phase {
    fn factor(self) -> f64 {
        match self {
            Self::Start => 1.0,
            Self::Reflect => -1.0,
            Self::Expand(_) => -2.0,
            Self::Contract => 0.5,
        }
    }
}

impl Strategy for Torczon {
    fn suggest(&mut self, random: &mut Random) -> Suggestion {
        let Some(best) = self.best.clone() else { return near_preferred() };
        if self.suggested == self.edges.len() && self.pending == 0 {
            self.advance();
            let longest = self.edges.iter().flat_map(|edge| edge.0.values()).fold(0.0, |most, x| x.abs().max(most));
            if longest < SHORTEST_EDGE || best.cost < self.least_cost() {
                self.restart(&best, random);
            }
        }
        let Some(edge) = self.edges.get(self.suggested) else {
            return Plan { scatter: IDLE_SCATTER, ..Plan::at(best.trace.place()) }.into();
        };
        let plan = Plan::at(self.centre.place.clone().plus(self.phase.factor(), edge));
        (self.suggested, self.pending) = (self.suggested + 1, self.pending + 1);
        Suggestion::ticketed(plan, self.suggested - 1)
    }

    fn withdraw(&mut self, _: usize) {
        self.pending = self.pending.saturating_sub(1);
    }

    fn learn(&mut self, evaluated: Evaluated, origin: &Origin, _: &mut Random) {
        if let Some(edge) = origin.ticket {
            self.withdraw(edge);
            if edge < self.edges.len() && evaluated.cost < self.found.map_or(self.centre.cost, |(_, cost)| cost) {
                self.found = Some((edge, evaluated.cost));
            }
        }
        if evaluated.cost < cost(self.best.as_ref()) {
            self.best = Some(evaluated);
        }
    }
}

impl Torczon {
    fn advance(&mut self) {
        self.suggested = 0;
        let (accepted, found) = match (self.phase, self.found.take()) {
            (Phase::Reflect, Some(found)) => return self.phase = Phase::Expand(found),
            (Phase::Reflect, None) => return self.phase = Phase::Contract,
            (Phase::Expand(reflected), found) if found.is_none_or(|found| found.1 >= reflected.1) => {
                (Phase::Reflect, Some(reflected))
            }
            other => other,
        };
        self.phase = Phase::Reflect;
        self.edges.iter_mut().for_each(|edge| *edge = Place::default().plus(accepted.factor(), edge));
        if let Some((number, cost)) = found {
            let shift = std::mem::take(&mut self.edges[number]);
            self.edges.iter_mut().for_each(|edge| *edge = std::mem::take(edge).plus(-1.0, &shift));
            self.centre = Vertex { place: self.centre.place.clone().plus(1.0, &shift), cost };
        }
    }

    /// Of all that the simplex has found itself.
    fn least_cost(&self) -> f64 {
        if let Phase::Expand((_, cost)) = self.phase { cost } else { self.centre.cost }
    }

    fn restart(&mut self, best: &Evaluated, random: &mut Random) {
        let edge = |decision: &Decision| {
            let length = (FIRST_EDGE * random.random_range(0.5..1.5)).max((decision.options.len() as f64).recip());
            Place::along(&decision.name, if random.random() { length } else { -length })
        };
        self.edges = best.trace.0.iter().map(edge).collect();
        (self.centre, self.phase) = (Vertex { place: best.trace.place(), cost: best.cost }, Phase::Start);
    }
}
