//! The cheapest order of a chain of matrix products.

use super::{Rule, factors};
use crate::expression::Expr;

pub const RULES: &[Rule] = &[("order of a chain", reorder)];

/// Below this many multiplications the order hardly matters, so the result rounds as the script is written.
pub const LEAST_WORK: f64 = 4096.0;
/// Another order must cost at most this share.
const GAIN: f64 = 0.8;
const MOST_FACTORS: usize = 32;
/// In multiplications: writing a cell, and a multiplication with an entry of a sparse matrix.
const CELL_COST: f64 = 4.0;
const SPARSE_COST: f64 = 8.0;

/// A product of consecutive factors.
#[derive(Clone, Copy)]
struct Estimate {
    shape: [f64; 2],
    /// The share of its cells that are stored, if it is sparse.
    density: Option<f64>,
    cost: f64,
}

impl Estimate {
    fn of(factor: Expr) -> Self {
        let shape = factor.shape().map(|extent| extent as f64);
        let entries = factor.term().ty.as_matrix().entries;
        Self { shape, density: entries.map(|entries| entries as f64 / (shape[0] * shape[1]).max(1.0)), cost: 0.0 }
    }

    fn times(self, other: Self) -> Self {
        let (shape, inner) = ([self.shape[0], other.shape[1]], self.shape[1]);
        let share = self.density.unwrap_or(1.0) * other.density.unwrap_or(1.0);
        let density = self.density.and(other.density).map(|_| (share * inner).min(1.0));
        let terms = inner * share * self.density.or(other.density).map_or(1.0, |_| SPARSE_COST);
        let own = shape[0] * shape[1] * (terms + CELL_COST * density.unwrap_or(1.0));
        Self { shape, density, cost: self.cost + other.cost + own }
    }
}

fn reorder(it: Expr) -> Option<Expr> {
    let mut chain = Vec::new();
    let [left, right] = it.as_product()?.map(|factor| flatten(factor, 1, &mut chain));
    let (written, n) = (left.times(right).cost, chain.len());
    // Two dense factors around a sparse one would lose its annihilating zeros in one order and not in the other.
    let is_sparse = |factor: &&Expr| factor.term().ty.as_matrix().entries.is_some();
    let sparse = chain.iter().filter(is_sparse).count();
    let is_safe = sparse == 0 || sparse + 1 == n;
    let are_alike =
        chain.iter().all(|factor| factor.element() == it.element() && (is_sparse(&factor) || !factor.is_from_sparse()));
    if !(3..=MOST_FACTORS).contains(&n) || written < LEAST_WORK || !is_safe || !are_alike {
        return None;
    }
    // By first and last factor: the best product, and the last factor of its left side.
    let mut best: Vec<Vec<_>> = chain.iter().map(|&factor| vec![(Estimate::of(factor), 0); n]).collect();
    for (first, last) in (1..n).flat_map(|length| (0..n - length).map(move |first| (first, first + length))) {
        let splits = (first..last).map(|split| (best[first][split].0.times(best[split + 1][last].0), split));
        best[first][last] = splits.min_by(|a, b| a.0.cost.total_cmp(&b.0.cost))?;
    }
    (best[0][n - 1].0.cost < GAIN * written).then(|| build(it, &chain, &best, [0, n - 1])?.speculated())?
}

/// A sum moves down a chain one factor at a time, and each step orders the chain again.
pub fn is_short(product: Expr) -> bool {
    let mut chain = Vec::new();
    flatten(product, 0, &mut chain);
    chain.len() <= MOST_FACTORS / 2
}

/// Lists the factors, and estimates their product in the order in which it is written.
fn flatten<'a>(it: Expr<'a>, depth: usize, chain: &mut Vec<Expr<'a>>) -> Estimate {
    let Some(factors) = factors(it).filter(|_| depth < MOST_FACTORS - 1) else {
        chain.push(it);
        return Estimate::of(it);
    };
    let [left, right] = factors.map(|factor| flatten(factor, depth + 1, chain));
    left.times(right)
}

fn build<'a>(
    it: Expr<'a>,
    chain: &[Expr<'a>],
    best: &[Vec<(Estimate, usize)>],
    [first, last]: [usize; 2],
) -> Option<Expr<'a>> {
    if first == last {
        return Some(chain[first]);
    }
    let split = best[first][last].1;
    it.apply("@", &[build(it, chain, best, [first, split])?, build(it, chain, best, [split + 1, last])?])
}
