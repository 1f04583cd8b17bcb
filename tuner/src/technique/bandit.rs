//! A bandit over techniques, credited by the area under the curve of their recent successes.

use std::collections::VecDeque;

use super::{Evaluated, Origin, Strategy, Suggestion};
use crate::Random;

/// How many trials are remembered, and the weight of exploration. Both are ATF's.
const WINDOW: usize = 500;
const EXPLORATION: f64 = 0.05;

/// Every arm learns every cost.
pub(super) struct Bandit {
    arms: Vec<Arm>,
    /// The arm of each recent trial, and whether it found a new best.
    window: VecDeque<(usize, bool)>,
    best: f64,
}

struct Arm {
    strategy: Box<dyn Strategy>,
    /// Its suggestions that have no cost yet. They count as failures, so that a batch is spread.
    pending: usize,
    /// Its suggestions that were withdrawn since the last cost. The arms with fewest go first.
    misses: usize,
}

impl Bandit {
    pub fn over(strategies: impl Iterator<Item = Box<dyn Strategy>>) -> Self {
        let arms = strategies.map(|strategy| Arm { strategy, pending: 0, misses: 0 }).collect();
        Self { arms, window: VecDeque::new(), best: f64::INFINITY }
    }

    fn score(&self, arm: usize) -> f64 {
        let results = self.window.iter().filter(|(other, _)| *other == arm).map(|&(_, success)| success);
        let (uses, area) = results
            .fold((0.0, 0.0), |(uses, area), success| (uses + 1.0, if success { area + uses + 1.0 } else { area }));
        let uses = uses + self.arms[arm].pending as f64;
        if uses == 0.0 {
            return f64::INFINITY;
        }
        2.0 * area / (uses * (uses + 1.0)) + EXPLORATION * (2.0 * (self.window.len() as f64 + 1.0).log2() / uses).sqrt()
    }

    /// One ticket holds an arm's number and that arm's own ticket.
    fn wrap(&self, arm: usize, ticket: Option<usize>) -> usize {
        arm + self.arms.len() * ticket.map_or(0, |ticket| ticket + 1)
    }

    fn redeem(&mut self, ticket: usize) -> (usize, Option<usize>) {
        let (arm, own) = (ticket % self.arms.len(), (ticket / self.arms.len()).checked_sub(1));
        self.arms[arm].pending = self.arms[arm].pending.saturating_sub(1);
        (arm, own)
    }
}

impl Strategy for Bandit {
    fn scheduled(&mut self, turn: usize) -> Option<Suggestion> {
        self.arms.iter_mut().find_map(|arm| arm.strategy.scheduled(turn))
    }

    fn suggest(&mut self, random: &mut Random) -> Suggestion {
        let merits = (0..self.arms.len()).map(|arm| (arm, self.arms[arm].misses / 4, self.score(arm)));
        let arm = merits.min_by(|a, b| a.1.cmp(&b.1).then(b.2.total_cmp(&a.2))).map_or(0, |(arm, ..)| arm);
        self.arms[arm].pending += 1;
        let mut suggestion = self.arms[arm].strategy.suggest(random);
        suggestion.origin.ticket = Some(self.wrap(arm, suggestion.origin.ticket));
        suggestion
    }

    fn withdraw(&mut self, ticket: usize) {
        let (arm, own) = self.redeem(ticket);
        self.arms[arm].misses += 1;
        own.into_iter().for_each(|ticket| self.arms[arm].strategy.withdraw(ticket));
    }

    fn learn(&mut self, evaluated: Evaluated, origin: &Origin, random: &mut Random) {
        let author = origin.ticket.map(|ticket| self.redeem(ticket));
        self.window.extend(author.map(|(arm, _)| (arm, evaluated.cost < self.best)));
        if self.window.len() > WINDOW {
            self.window.pop_front();
        }
        self.best = self.best.min(evaluated.cost);
        for (number, arm) in self.arms.iter_mut().enumerate() {
            let ticket = author.filter(|&(author, _)| author == number).and_then(|(_, own)| own);
            arm.strategy.learn(evaluated.clone(), &Origin { parent: origin.parent.clone(), ticket }, random);
            arm.misses = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::technique::Uniform;

    #[test]
    fn the_arm_that_keeps_gaining_gets_most_trials() {
        let mut bandit = Bandit::over((0..3).map(|_| Box::new(Uniform) as Box<dyn Strategy>));
        let (mut random, mut uses) = (Random::seed_from_u64(0), [0; 3]);
        for trial in 1..=200 {
            let origin = bandit.suggest(&mut random).origin;
            let arm = origin.ticket.unwrap();
            uses[arm] += 1;
            let cost = if arm == 1 && trial % 3 > 0 { 1.0 / f64::from(trial) } else { 2.0 };
            bandit.learn(Evaluated { trace: Default::default(), cost }, &origin, &mut random);
        }
        assert!(uses[1] > 150 && uses[0] > 0 && uses[2] > 0, "{uses:?}");
    }
}
