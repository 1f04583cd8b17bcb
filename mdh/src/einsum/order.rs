//! The order in which to contract operands: the cheapest that is found whose intermediates fit in memory.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// The full search takes 3^n steps.
const MOST_SEARCHED: usize = 10;
const GREEDY_TRIES: u32 = 32;
/// Of a stage.
const MOST_INDICES: u32 = 16;
/// In multiplications: storing a cell and reading it back, and calling a kernel.
const CELL_COST: f64 = 8.0;
const STEP_COST: f64 = 20_000.0;

/// A bit for each index.
type Indices = u128;

/// The numbers of the operands that each step takes. Its result is the next operand.
type Path = Vec<Vec<usize>>;

struct Network {
    /// Of each index.
    extents: Vec<usize>,
    operands: Vec<Indices>,
    result: Indices,
    most_cells: f64,
}

/// Part of the way through a network.
struct Progress {
    /// The operands that are left, with their numbers.
    left: Vec<(usize, Indices)>,
    path: Path,
    cost: f64,
}

/// A way to the product of some operands, which are the bits of a number.
struct Way {
    indices: Indices,
    cost: f64,
    /// The sets of operands that each step takes.
    steps: Vec<Vec<usize>>,
}

/// An operand is the index and the length of each of its axes.
pub fn cheapest(operands: &[Vec<(u8, usize)>], result: &[u8], most_cells: usize) -> Path {
    // A sum of no terms is 0, which a product with an empty partial sum need not be.
    if operands.len() == 1 || operands.iter().flatten().any(|&(_, extent)| extent == 0) {
        return vec![(0..operands.len()).collect()];
    }
    // An axis of length 1 is broadcast, so nothing need be kept for it.
    let mut long = Vec::from_iter(operands.iter().flatten().copied().filter(|&(_, extent)| extent != 1));
    long.sort_unstable();
    long.dedup();
    let set =
        |has: &dyn Fn(&(u8, usize)) -> bool| union((0..long.len()).filter(|&at| has(&long[at])).map(|at| 1 << at));
    let mut network = Network {
        extents: long.iter().map(|&(_, extent)| extent).collect(),
        operands: operands.iter().map(|own| set(&|axis| own.contains(axis))).collect(),
        result: set(&|(index, _)| result.contains(index)),
        most_cells: 0.0,
    };
    let given = network.operands.iter().chain([&network.result]).map(|&indices| network.cells(indices));
    network.most_cells = given.fold(most_cells as f64, f64::max);

    let mut found = Vec::from_iter((operands.len() <= MOST_SEARCHED).then(|| network.optimal()));
    found.push(network.greedy(1.0, &mut || 0.0));
    // A fixed seed, since tuned kernels are only found again if the order is the same.
    let mut random = ChaCha8Rng::seed_from_u64(0);
    for tries in (1..=GREEDY_TRIES).filter(|_| operands.len() > MOST_SEARCHED) {
        // A try costs about as much as this many multiplications.
        if found.iter().any(|it| it.cost < f64::from(tries) * 100.0 * operands.len().pow(3) as f64) {
            break;
        }
        let (weight, spread) = (f64::from(tries % 3) / 2.0, random.random_range(0.0..2.0));
        found.push(network.greedy(weight, &mut || spread * random.random_range(-1.0..1.0)));
    }
    found.into_iter().min_by(|a, b| a.cost.total_cmp(&b.cost)).expect("there is a greedy one").path
}

fn union(sets: impl Iterator<Item = Indices>) -> Indices {
    sets.fold(0, |all, set| all | set)
}

impl Network {
    fn cells(&self, indices: Indices) -> f64 {
        self.extents.iter().enumerate().filter(|(at, _)| indices >> at & 1 == 1).map(|(_, &it)| it as f64).product()
    }

    /// Of a step that multiplies so many `operands`.
    fn cost(&self, indices: Indices, kept: Indices, operands: usize) -> f64 {
        if self.cells(kept) > self.most_cells || indices.count_ones() > MOST_INDICES {
            return f64::INFINITY;
        }
        self.cells(indices) * (operands - 1).max(1) as f64 + CELL_COST * self.cells(kept) + STEP_COST
    }

    fn start(&self) -> Progress {
        Progress { left: self.operands.iter().copied().enumerate().collect(), path: Vec::new(), cost: 0.0 }
    }

    fn take(&self, progress: &mut Progress, mut taken: Vec<usize>) {
        taken.sort_unstable();
        let indices = union(progress.left.extract_if(.., |(number, _)| taken.contains(number)).map(|it| it.1));
        let kept = indices & (self.result | union(progress.left.iter().map(|it| it.1)));
        progress.cost += self.cost(indices, kept, taken.len());
        progress.left.push((self.operands.len() + progress.path.len(), kept));
        progress.path.push(taken);
    }

    /// One last step takes all that is left.
    fn finished(&self, mut progress: Progress) -> Progress {
        if progress.left.len() > 1 {
            let rest = progress.left.iter().map(|it| it.0).collect();
            self.take(&mut progress, rest);
        }
        progress
    }

    /// Of all orders of pairs. An operand is first summed over the indices that only it has, where that pays.
    fn optimal(&self) -> Progress {
        let (count, everything) = (self.operands.len(), (1_usize << self.operands.len()) - 1);
        let indices = |set: usize| union((0..count).filter(|at| set >> at & 1 == 1).map(|at| self.operands[at]));
        let mut best = vec![Vec::<Way>::new()];
        for set in 1..=everything {
            let (own, kept) = (indices(set), indices(set) & (indices(everything ^ set) | self.result));
            if set.is_power_of_two() {
                let summed = Way { indices: kept, cost: self.cost(own, kept, 1), steps: vec![vec![set]] };
                best.push(vec![summed, Way { indices: own, cost: 0.0, steps: Vec::new() }]);
                continue;
            }
            let (mut least, mut left) =
                (Way { indices: kept, cost: f64::INFINITY, steps: Vec::new() }, (set - 1) & set);
            while left > set ^ left {
                for (a, b) in best[left].iter().flat_map(|a| best[set ^ left].iter().map(move |b| (a, b))) {
                    let cost = a.cost + b.cost + self.cost(a.indices | b.indices, kept, 2);
                    if cost < least.cost {
                        (least.cost, least.steps) =
                            (cost, [&a.steps[..], &b.steps, &[vec![left, set ^ left]]].concat());
                    }
                }
                left = (left - 1) & set;
            }
            best.push(vec![least]);
        }
        let (mut progress, mut sets) = (self.start(), Vec::from_iter((0..count).map(|at| 1 << at)));
        for step in &best[everything][0].steps {
            self.take(&mut progress, step.iter().filter_map(|set| sets.iter().rposition(|own| own == set)).collect());
            sets.push(step.iter().sum());
        }
        self.finished(progress)
    }

    /// Each step takes the pair that frees most memory, until no pair fits. `weight` is that of the operands' sizes.
    fn greedy(&self, weight: f64, noise: &mut dyn FnMut() -> f64) -> Progress {
        // The indices that at least two and at least three have, the result included.
        let shared = |progress: &Progress| {
            let count = |[once, twice, thrice]: [Indices; 3], &(_, own): &(usize, Indices)| {
                [once | own, twice | once & own, thrice | twice & own]
            };
            let [_, twice, thrice] = progress.left.iter().fold([self.result, 0, 0], count);
            (twice, thrice)
        };
        let mut progress = self.start();
        let (twice, _) = shared(&progress);
        for number in (0..self.operands.len()).rev().filter(|&number| self.operands[number] & !twice != 0) {
            self.take(&mut progress, vec![number]);
        }
        while progress.left.len() > 2 {
            let ((twice, thrice), left) = (shared(&progress), &progress.left);
            let pairs = (0..left.len()).flat_map(|at| left[at + 1..].iter().map(move |&other| (left[at], other)));
            let scores = pairs.filter_map(|((first, a), (second, b))| {
                let kept = (a ^ b) & twice | a & b & thrice;
                let growth = self.cells(kept).ln() - weight * (self.cells(a) + self.cells(b)).ln() + noise();
                self.cost(a | b, kept, 2).is_finite().then_some((a & b == 0, growth, [first, second]))
            });
            let Some((.., pair)) = scores.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))) else { break };
            self.take(&mut progress, pair.into());
        }
        self.finished(progress)
    }
}
