//! Predicts the logarithm of a cost: a line through the prior, and boosted trees for what that leaves.

use rand::RngExt;

use crate::Random;

const TREES: usize = 48;
const DEPTH: usize = 3;
const LEARNING_RATE: f64 = 0.25;
/// Added to the weight in a leaf, so that one noisy sample does not make a rule.
const DAMPING: f64 = 1.0;
/// The chance that a tree may use a feature. Models therefore differ where the samples leave room.
const FEATURE_SHARE: f64 = 0.5;
const BINS: usize = 16;
/// The evidence, in weighted squares of the prior, that halves the belief in its being right.
const TRUST_IN_PRIOR: f64 = 0.05;
/// Points further than this from the best are all just bad.
const REACH: f64 = 1.2;
/// How much less a point counts for being far from the best.
const FOCUS: f64 = 1.5;

/// The first is the prior. Missing ones are 0.
pub(crate) type Features = Vec<f64>;

pub(crate) struct Sample {
    pub features: Features,
    pub log_cost: f64,
}

pub(crate) struct Model {
    /// The prior of the best sample.
    origin: f64,
    slope: f64,
    intercept: f64,
    trees: Vec<Tree>,
}

enum Tree {
    Leaf(f64),
    Split { feature: usize, at_most: f64, sides: Box<[Tree; 2]> },
}

/// One feature of all samples, each as the first of `limits` that it does not exceed.
struct Column {
    feature: usize,
    limits: Vec<f64>,
    bins: Vec<u8>,
}

impl Model {
    /// Without a finite sample, it is the prior.
    pub fn fit(samples: &[Sample], random: &mut Random) -> Self {
        let mut model = Self { origin: 0.0, slope: 1.0, intercept: 0.0, trees: Vec::new() };
        let finite = samples.iter().filter(|sample| sample.log_cost.is_finite());
        let Some(best) = finite.min_by(|a, b| a.log_cost.total_cmp(&b.log_cost)) else { return model };
        model.origin = best.features[0];

        let targets: Vec<_> = samples.iter().map(|sample| (sample.log_cost - best.log_cost).min(REACH)).collect();
        let weights: Vec<_> = targets.iter().map(|target| (-FOCUS * target).exp()).collect();
        let priors: Vec<_> = samples.iter().map(|sample| model.prior(&sample.features)).collect();
        let sum = |term: &dyn Fn(usize) -> f64| (0..samples.len()).map(|row| weights[row] * term(row)).sum::<f64>();
        let (mean_prior, mean_target) =
            (sum(&|row| priors[row]) / sum(&|_| 1.0), sum(&|row| targets[row]) / sum(&|_| 1.0));
        let covariance = sum(&|row| (priors[row] - mean_prior) * (targets[row] - mean_target));
        let variance = sum(&|row| (priors[row] - mean_prior).powi(2));
        model.slope = ((TRUST_IN_PRIOR + covariance) / (TRUST_IN_PRIOR + variance)).clamp(0.0, 1.5);
        model.intercept = mean_target - model.slope * mean_prior;

        let mut residuals: Vec<_> =
            samples.iter().zip(targets).map(|(sample, target)| target - model.predict(&sample.features)).collect();
        let width = samples.iter().map(|sample| sample.features.len()).max().unwrap_or(0);
        let columns: Vec<_> = (0..width).filter_map(|feature| Column::new(samples, feature)).collect();
        for _ in 0..TREES {
            let columns: Vec<_> = columns.iter().filter(|_| random.random_bool(FEATURE_SHARE)).collect();
            let tree = Tree::grow(&columns, (0..samples.len()).collect(), &residuals, &weights, DEPTH);
            residuals.iter_mut().zip(samples).for_each(|(left, sample)| *left -= tree.predict(&sample.features));
            model.trees.push(tree);
        }
        model
    }

    /// Relative to the best sample.
    pub fn predict(&self, features: &[f64]) -> f64 {
        let correction: f64 = self.trees.iter().map(|tree| tree.predict(features)).sum();
        self.intercept + self.slope * self.prior(features) + correction
    }

    /// It flattens beyond reach, but keeps its order.
    fn prior(&self, features: &[f64]) -> f64 {
        (features[0] - self.origin).asinh()
    }
}

impl Column {
    /// `None` if all samples agree.
    fn new(samples: &[Sample], feature: usize) -> Option<Self> {
        let values: Vec<_> = samples.iter().map(|sample| read(&sample.features, feature)).collect();
        let mut distinct = values.clone();
        distinct.sort_by(f64::total_cmp);
        distinct.dedup();
        let between = distinct.windows(2).map(|pair| pair[0].midpoint(pair[1]));
        let limits: Vec<_> = between.step_by(distinct.len().div_ceil(BINS - 1)).collect();
        let bins = values.iter().map(|value| limits.partition_point(|limit| limit < value) as u8).collect();
        (!limits.is_empty()).then_some(Self { feature, limits, bins })
    }
}

impl Tree {
    fn grow(columns: &[&Column], rows: Vec<usize>, residuals: &[f64], weights: &[f64], depth: usize) -> Self {
        let add =
            |(sum, weight): (f64, f64), &row: &usize| (sum + weights[row] * residuals[row], weight + weights[row]);
        let explained = |(sum, weight): (f64, f64)| sum * sum / (weight + DAMPING);
        let all = rows.iter().fold((0.0, 0.0), add);
        let (mut most, mut split) = (explained(all) + 1e-9, None);
        for &column in columns.iter().filter(|_| depth > 0 && rows.len() > 1) {
            let mut histogram = [(0.0, 0.0); BINS];
            for row in &rows {
                let bin = &mut histogram[usize::from(column.bins[*row])];
                *bin = add(*bin, row);
            }
            let mut low = (0.0, 0.0);
            for (bin, (sum, weight)) in histogram[..column.limits.len()].iter().enumerate() {
                low = (low.0 + sum, low.1 + weight);
                let both = explained(low) + explained((all.0 - low.0, all.1 - low.1));
                if both > most {
                    (most, split) = (both, Some((column, bin)));
                }
            }
        }
        let Some((column, bin)) = split else { return Self::Leaf(LEARNING_RATE * all.0 / (all.1 + DAMPING)) };
        let (low, high) = rows.into_iter().partition(|&row| usize::from(column.bins[row]) <= bin);
        let sides = [low, high].map(|rows| Self::grow(columns, rows, residuals, weights, depth - 1)).into();
        Self::Split { feature: column.feature, at_most: column.limits[bin], sides }
    }

    fn predict(&self, features: &[f64]) -> f64 {
        match self {
            Self::Leaf(value) => *value,
            Self::Split { feature, at_most, sides } => {
                sides[usize::from(read(features, *feature) > *at_most)].predict(features)
            }
        }
    }
}

fn read(features: &[f64], feature: usize) -> f64 {
    features.get(feature).copied().unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn fit(rows: usize, log_cost: impl Fn(f64, f64) -> f64) -> Model {
        let sample = |row: usize| {
            let (prior, flag) = (row as f64 / rows as f64, (row % 2) as f64);
            Sample { features: vec![prior, flag], log_cost: log_cost(prior, flag) }
        };
        Model::fit(&Vec::from_iter((0..rows).map(sample)), &mut Random::seed_from_u64(1))
    }

    #[test]
    fn the_prior_ranks_until_the_samples_refute_it() {
        for rows in [0, 1] {
            let model = fit(rows, |prior, _| -prior);
            assert!(model.predict(&[0.1]) < model.predict(&[0.9]));
        }
        let model = fit(40, |prior, _| -prior);
        assert!(model.predict(&[0.1]) > model.predict(&[0.9]) + 0.5);
    }

    #[test]
    fn what_the_prior_misses_is_learned() {
        let model = fit(40, |prior, flag| 0.5 * prior + 0.2 * flag);
        let gap = model.predict(&[0.5, 1.0]) - model.predict(&[0.5, 0.0]);
        assert!((gap - 0.2).abs() < 0.03, "{gap}");
    }
}
