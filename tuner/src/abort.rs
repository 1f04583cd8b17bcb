//! When [`crate::Search::minimize`] ends.

use std::ops::{BitAnd, BitOr};
use std::time::Duration;

use crate::Space;

/// `a & b` holds when both do, and `a | b` when either does.
#[derive(Clone, Debug, PartialEq)]
pub enum Abort {
    /// Only the end of the space ends the search.
    Never,
    Duration(Duration),
    Evaluations(usize),
    /// Counts only those that gave a cost.
    ValidEvaluations(usize),
    /// A point costs at most this.
    Cost(f64),
    /// The best cost has not been divided by this factor within the last stretch of time.
    NoSpeedupFor(f64, Duration),
    /// Likewise within the last so many evaluations.
    NoSpeedupIn(f64, usize),
    All(Vec<Abort>),
    Any(Vec<Abort>),
}

/// How far a search has come.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub elapsed: Duration,
    pub evaluations: usize,
    pub valid_evaluations: usize,
    /// Each point that was the best so far, in order.
    pub improvements: Vec<Improvement>,
}

#[derive(Clone, Copy, Debug)]
pub struct Improvement {
    pub elapsed: Duration,
    /// Itself included.
    pub evaluations: usize,
    pub cost: f64,
}

impl Abort {
    /// After this part of the space has been evaluated. It walks the whole space once to count it.
    pub fn fraction(part: f64, space: &impl Space) -> Self {
        Self::Evaluations((part * space.count() as f64).ceil() as usize)
    }

    pub fn holds(&self, progress: &Progress) -> bool {
        let best = progress.best_cost();
        let stagnates = |factor: f64, is_old: &dyn Fn(&Improvement) -> bool| {
            let before = progress.improvements.iter().rfind(|improvement| is_old(improvement));
            before.zip(best).is_some_and(|(before, best)| before.cost == best || before.cost < factor * best)
        };
        match *self {
            Self::Never => false,
            Self::Duration(limit) => progress.elapsed >= limit,
            Self::Evaluations(limit) => progress.evaluations >= limit,
            Self::ValidEvaluations(limit) => progress.valid_evaluations >= limit,
            Self::Cost(goal) => best.is_some_and(|best| best <= goal),
            Self::NoSpeedupFor(factor, window) => {
                stagnates(factor, &|old| progress.elapsed.saturating_sub(old.elapsed) >= window)
            }
            Self::NoSpeedupIn(factor, window) => {
                stagnates(factor, &|old| progress.evaluations.saturating_sub(old.evaluations) >= window)
            }
            Self::All(ref conditions) => conditions.iter().all(|condition| condition.holds(progress)),
            Self::Any(ref conditions) => conditions.iter().any(|condition| condition.holds(progress)),
        }
    }
}

impl Progress {
    pub fn best_cost(&self) -> Option<f64> {
        self.improvements.last().map(|improvement| improvement.cost)
    }
}

impl BitAnd for Abort {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self::All(vec![self, other])
    }
}

impl BitOr for Abort {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self::Any(vec![self, other])
    }
}
