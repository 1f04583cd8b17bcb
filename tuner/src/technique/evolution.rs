//! Elitist evolution for a few hundred trials: a sweep, then small changes to the best points.

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::{Evaluated, Origin, Strategy, Suggestion, mutate, near_preferred, offspring};
use crate::Random;
use crate::space::{Decision, Plan, Trace};

/// How many of their first options are swept: of the earliest rankings, and of the decisions before those.
const RANKING_SWEEP: [usize; 3] = [14, 8, 4];
const LEADING_SWEEP: [usize; 3] = [4; 3];
/// After the sweep, one proposal in this many changes a single decision of the best point.
const PROBING: usize = 3;
const POPULATION: usize = 10;
/// The most members that may agree on the first ranking, so that other structures stay alive.
const NICHE: usize = 4;
/// A relative change of cost that is more than noise.
const SIGNIFICANT: f64 = 0.02;

#[derive(Default)]
pub(super) struct Evolution {
    /// Cheapest first.
    population: Vec<Evaluated>,
    /// The decisions and options still to sweep. Filled from the first point that is measured.
    sweep: VecDeque<(String, i64)>,
    /// The answers of all measured points, which need no sweeping.
    answered: HashSet<(String, i64)>,
    /// The single changes made to a best point, with its niche, and how many of them each decision has had.
    probed: HashSet<(Option<i64>, String, i64)>,
    probes: HashMap<String, usize>,
    history: HashMap<String, History>,
}

/// What changing one decision has brought. A trial that changes several is shared between them.
#[derive(Clone, Copy, Default)]
struct History {
    tries: f64,
    reward: f64,
}

impl Strategy for Evolution {
    fn scheduled(&mut self, turn: usize) -> Option<Suggestion> {
        let best = self.population.first()?.clone();
        let swept = std::iter::from_fn(|| self.sweep.pop_front()).find(|answer| !self.answered.contains(answer));
        let (name, option) = swept.or_else(|| turn.is_multiple_of(PROBING).then(|| self.probe(&best.trace))?)?;
        let mut plan = Plan { lapse_from: Some(Rc::clone(&best.trace)), ..Plan::pinned(best.trace.pins()) };
        plan.pins.insert(name, option);
        Some(Suggestion::child(plan, &best))
    }

    fn suggest(&mut self, random: &mut Random) -> Suggestion {
        if self.population.is_empty() {
            return near_preferred();
        }
        let parent = self.select(random);
        let mut plan = offspring(parent, random);
        if random.random_bool(0.15) {
            let mate = &self.population[random.random_range(0..self.population.len())];
            plan.pins.extend(mate.trace.pins().into_iter().filter(|_| random.random_bool(0.6)));
        } else {
            for _ in 0..[1, 1, 1, 2, 2, 3][random.random_range(0..6)] {
                if let Ok(decision) = parent.trace.0.choose_weighted(random, |decision| self.promise(decision)) {
                    mutate(&mut plan, decision, random);
                }
            }
        }
        Suggestion::child(plan, parent)
    }

    fn learn(&mut self, evaluated: Evaluated, origin: &Origin, _: &mut Random) {
        self.answered.extend(evaluated.trace.0.iter().map(|decision| (decision.name.clone(), decision.chosen)));
        if let Some(parent) = &origin.parent {
            self.credit(&evaluated, parent);
        }
        if evaluated.cost.is_finite() {
            if self.population.is_empty() {
                self.sweep = sweep(&evaluated.trace);
            }
            self.admit(evaluated);
        }
    }
}

impl Evolution {
    /// The best member six times in ten, and each further one less often.
    fn select(&self, random: &mut Random) -> &Evaluated {
        let rank = random.random::<f64>().powi(5) * self.population.len() as f64;
        &self.population[rank as usize]
    }

    /// A step to a neighbouring option that this niche has not had. Flags come first, and twice as often.
    fn probe(&mut self, best: &Trace) -> Option<(String, i64)> {
        let steps = best.0.iter().filter(|decision| !is_ranking(decision)).flat_map(|decision| {
            let neighbours = [decision.position() + 1, decision.position().wrapping_sub(1)];
            neighbours.into_iter().filter_map(move |position| Some((decision, *decision.options.get(position)?)))
        });
        let niche = niche(best);
        let wait = |decision: &Decision| {
            let probes = self.probes.get(&decision.name).copied().unwrap_or(0);
            if decision.options.len() == 2 { probes } else { 2 * probes + 1 }
        };
        let (decision, option) = steps
            .filter(|(decision, option)| !self.probed.contains(&(niche, decision.name.clone(), *option)))
            .min_by_key(|(decision, _)| wait(decision))?;
        self.probed.insert((niche, decision.name.clone(), option));
        *self.probes.entry(decision.name.clone()).or_default() += 1;
        Some((decision.name.clone(), option))
    }

    /// The mean reward, starting from optimism. One with many options takes longer to write off.
    fn promise(&self, decision: &Decision) -> f64 {
        let History { tries, reward } = self.history.get(&decision.name).copied().unwrap_or_default();
        let optimism = (decision.options.len() as f64).log2();
        (optimism + reward) / (optimism + tries)
    }

    fn credit(&mut self, child: &Evaluated, parent: &Evaluated) {
        let changed = |new: &&Decision| {
            let old = parent.trace.get(&new.name);
            old.is_some_and(|old| old.chosen != new.chosen && (new.is_pinned() || old.preferred == new.preferred))
        };
        let changes: Vec<_> = child.trace.0.iter().filter(changed).collect();
        let reward = match child.cost / parent.cost - 1.0 {
            change if change < -SIGNIFICANT => 2.0,
            // It made things worse, but at least it matters.
            change if change > SIGNIFICANT && change < 0.5 => 0.15,
            _ => 0.0,
        };
        let share = (changes.len() as f64).recip();
        for decision in changes {
            let history = self.history.entry(decision.name.clone()).or_default();
            history.tries += share;
            history.reward += share * reward;
        }
    }

    fn admit(&mut self, evaluated: Evaluated) {
        let own = niche(&evaluated.trace);
        let rank = self.population.partition_point(|member| member.cost <= evaluated.cost);
        self.population.insert(rank, evaluated);
        let mut neighbours = 0;
        self.population.retain(|member| {
            neighbours += usize::from(niche(&member.trace) == own);
            own.is_none() || niche(&member.trace) != own || neighbours <= NICHE
        });
        self.population.truncate(POPULATION);
    }
}

/// The earliest decisions shape all the rest, and a ranking lists the options it believes in first.
fn sweep(trace: &Trace) -> VecDeque<(String, i64)> {
    let leading = trace.0.iter().take_while(|decision| !is_ranking(decision)).zip(LEADING_SWEEP);
    let rankings = trace.0.iter().filter(|decision| is_ranking(decision)).zip(RANKING_SWEEP);
    let first_options = |(decision, count): (&Decision, usize)| {
        let others = decision.options.iter().take(count).filter(|&&option| option != decision.chosen);
        others.map(|&option| (decision.name.clone(), option)).collect::<Vec<_>>()
    };
    leading.chain(rankings).flat_map(first_options).collect()
}

fn niche(trace: &Trace) -> Option<i64> {
    trace.0.iter().find(|decision| is_ranking(decision)).map(|decision| decision.chosen)
}

/// Whether its options are ranks: 0, which is preferred, and several more.
fn is_ranking(decision: &Decision) -> bool {
    decision.preferred == 0 && decision.options.len() > 3 && decision.options.iter().zip(0..).all(|(&a, b)| a == b)
}
