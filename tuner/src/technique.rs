//! The search techniques, and the moves that they share.

mod annealing;
mod bandit;
mod differential;
mod evolution;
mod pattern;
mod torczon;

use std::fmt;
use std::rc::Rc;

use rand::RngExt;

use crate::Random;
use crate::space::{Decision, Plan, Trace};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Technique {
    /// [`Self::Evolution`] makes many candidates for each trial, and a model of the trials so far picks one.
    #[default]
    Learned,
    /// A sweep over the earliest decisions, then mutation and crossing of the best points.
    Evolution,
    /// Gives each trial to the one of the evolutions, annealing, pattern search and Torczon that has lately gained most.
    Bandit,
    /// Simulated annealing.
    Annealing,
    DifferentialEvolution,
    /// Hooke and Jeeves' pattern search.
    PatternSearch,
    /// Torczon's multi-directional simplex search.
    Torczon,
    /// Every decision at random.
    Random,
    /// Every point in order.
    Exhaustive,
}

impl Technique {
    pub const ALL: [Self; 9] = [
        Self::Learned,
        Self::Evolution,
        Self::Bandit,
        Self::Annealing,
        Self::DifferentialEvolution,
        Self::PatternSearch,
        Self::Torczon,
        Self::Random,
        Self::Exhaustive,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Learned => "learned",
            Self::Evolution => "evolution",
            Self::Bandit => "bandit",
            Self::Annealing => "annealing",
            Self::DifferentialEvolution => "differential-evolution",
            Self::PatternSearch => "pattern-search",
            Self::Torczon => "torczon",
            Self::Random => "random",
            Self::Exhaustive => "exhaustive",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|technique| technique.name() == name)
    }

    pub(crate) fn strategy(self) -> Option<Box<dyn Strategy>> {
        Some(match self {
            Self::Learned | Self::Evolution => Box::<evolution::Evolution>::default(),
            Self::Bandit => {
                let arms =
                    [Self::Evolution, Self::Annealing, Self::DifferentialEvolution, Self::PatternSearch, Self::Torczon];
                Box::new(bandit::Bandit::over(arms.into_iter().filter_map(Self::strategy)))
            }
            Self::Annealing => Box::<annealing::Annealing>::default(),
            Self::DifferentialEvolution => Box::<differential::Differential>::default(),
            Self::PatternSearch => Box::<pattern::PatternSearch>::default(),
            Self::Torczon => Box::<torczon::Torczon>::default(),
            Self::Random => Box::new(Uniform),
            Self::Exhaustive => return None,
        })
    }
}

impl fmt::Display for Technique {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Evaluated {
    pub trace: Rc<Trace>,
    pub cost: f64,
}

pub(crate) struct Suggestion {
    pub plan: Plan,
    pub origin: Origin,
}

/// What comes back to a technique with the cost of its suggestion. It also learns of points that it did not suggest.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub parent: Option<Evaluated>,
    /// Means something only to the technique that gave it out.
    pub ticket: Option<usize>,
}

impl Suggestion {
    fn child(plan: Plan, parent: &Evaluated) -> Self {
        Self { plan, origin: Origin { parent: Some(parent.clone()), ticket: None } }
    }

    fn ticketed(plan: Plan, ticket: usize) -> Self {
        Self { plan, origin: Origin { parent: None, ticket: Some(ticket) } }
    }
}

impl From<Plan> for Suggestion {
    fn from(plan: Plan) -> Self {
        Self { plan, origin: Origin::default() }
    }
}

/// A technique at work. It sees decisions and costs, never points, and cannot wait for a cost.
pub(crate) trait Strategy {
    /// What must be tried as proposal number `turn`. It is asked again if that is known, so it must run out.
    fn scheduled(&mut self, _turn: usize) -> Option<Suggestion> {
        None
    }

    fn suggest(&mut self, random: &mut Random) -> Suggestion;

    /// The suggestion with this ticket led to a known point or to none, so no cost will come.
    fn withdraw(&mut self, _ticket: usize) {}

    fn learn(&mut self, evaluated: Evaluated, origin: &Origin, random: &mut Random);
}

struct Uniform;

impl Strategy for Uniform {
    fn suggest(&mut self, _: &mut Random) -> Suggestion {
        Plan { scatter: 1.0, ..Plan::default() }.into()
    }

    fn learn(&mut self, _: Evaluated, _: &Origin, _: &mut Random) {}
}

fn cost(point: Option<&Evaluated>) -> f64 {
    point.map_or(f64::INFINITY, |point| point.cost)
}

/// For a technique that has no measured point to start from.
fn near_preferred() -> Suggestion {
    Plan { scatter: 0.1, ..Plan::default() }.into()
}

/// The plan that repeats `parent`, for moves to change.
fn offspring(parent: &Evaluated, random: &mut Random) -> Plan {
    let lapse_from = random.random_bool(0.75).then(|| Rc::clone(&parent.trace));
    Plan { pins: parent.trace.pins(), lapse_from, ..Plan::default() }
}

/// Unpins a decision, steps to a neighbouring option, or jumps to any other.
fn mutate(plan: &mut Plan, decision: &Decision, random: &mut Random) {
    if decision.is_pinned() && random.random_bool(0.2) {
        plan.pins.remove(&decision.name);
        return;
    }
    let (position, count) = (decision.position(), decision.options.len());
    let next = if random.random_bool(0.35) {
        (position + random.random_range(1..count)) % count
    } else if position == 0 || (position + 1 < count && random.random()) {
        position + 1
    } else {
        position - 1
    };
    plan.pins.insert(decision.name.clone(), decision.options[next]);
}
