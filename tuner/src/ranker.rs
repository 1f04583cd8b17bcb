//! Picks, of many candidates, the one that a model of the trials so far expects most from.

use std::collections::HashMap;

use crate::model::{Features, Model, Sample};
use crate::space::Trace;
use crate::{Proposal, Random};

/// These bound the cost of a trial: the candidates that wait, and the samples that the model is fitted to.
const POOL: usize = 128;
const SAMPLES: usize = 256;
/// Of those, how many stay for being the best. The others are the latest.
const BEST_SAMPLES: usize = 96;
/// What an answer that was never tried is hoped to bring, as a logarithm of cost.
const CURIOSITY: f64 = 0.04;

pub(crate) struct Ranker<P> {
    /// The candidates to add to the pool for each pick.
    pub breadth: usize,
    pool: Vec<(Proposal<P>, Features)>,
    samples: Vec<Sample>,
    /// `None` once it is out of date.
    model: Option<Model>,
    /// Where each of the space's features and each decision lies in [`Features`].
    columns: HashMap<Source, usize>,
    /// How often each answer has been proposed, by the name of its decision.
    tries: HashMap<String, HashMap<i64, u32>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Source {
    Space(usize),
    Decision(String),
}

impl<P: Eq> Ranker<P> {
    pub fn new() -> Self {
        let (columns, tries) = ([(Source::Space(0), 0)].into(), HashMap::new());
        Self { breadth: 32, pool: Vec::new(), samples: Vec::new(), model: None, columns, tries }
    }

    pub fn offer(&mut self, candidate: Proposal<P>, of_space: impl FnOnce(&P) -> Vec<f64>) {
        if self.pool.iter().all(|(other, _)| other.point != candidate.point) {
            let features = self.features(&candidate.trace, of_space(&candidate.point));
            self.pool.push((candidate, features));
        }
    }

    pub fn pick(&mut self, random: &mut Random) -> Option<Proposal<P>> {
        let model = self.model.take().unwrap_or_else(|| Model::fit(&self.samples, random));
        let pool = std::mem::take(&mut self.pool);
        let score = |entry: (Proposal<P>, Features)| (model.predict(&entry.1) - self.novelty(&entry.0.trace), entry);
        let mut scored: Vec<_> = pool.into_iter().map(score).collect();
        scored.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut ranked = scored.into_iter().map(|(_, entry)| entry);
        let best = ranked.next().map(|(proposal, _)| proposal);
        (self.pool, self.model) = (ranked.take(POOL).collect(), Some(model));
        best
    }

    /// Notes that a point is being measured, however it was chosen.
    pub fn note(&mut self, point: &P, trace: &Trace) {
        self.pool.retain(|(candidate, _)| candidate.point != *point);
        for decision in &trace.0 {
            *self.tries.entry(decision.name.clone()).or_default().entry(decision.chosen).or_default() += 1;
        }
    }

    pub fn learn(&mut self, trace: &Trace, of_space: Vec<f64>, cost: f64) {
        let features = self.features(trace, of_space);
        self.samples.push(Sample { features, log_cost: cost.max(f64::MIN_POSITIVE).ln() });
        self.model = None;
        if self.samples.len() > SAMPLES {
            let mut costs: Vec<_> = self.samples.iter().map(|sample| sample.log_cost).collect();
            let (_, &mut bar, _) = costs.select_nth_unstable_by(BEST_SAMPLES, f64::total_cmp);
            let oldest = self.samples.iter().position(|sample| sample.log_cost >= bar);
            self.samples.remove(oldest.unwrap_or(0));
        }
    }

    /// The model takes an answer that it has not seen to change nothing, so this speaks for it.
    fn novelty(&self, trace: &Trace) -> f64 {
        let pins = trace.0.iter().filter(|decision| decision.is_pinned());
        let tries = pins.map(|pin| self.tries.get(&pin.name).and_then(|answers| answers.get(&pin.chosen)));
        tries.map(|tries| CURIOSITY / f64::from(1 + tries.unwrap_or(&0))).fold(0.0, f64::max)
    }

    /// A decision gives two: its answer, and how many options that lies from the preferred one.
    fn features(&mut self, trace: &Trace, of_space: Vec<f64>) -> Features {
        let mut features = vec![0.0];
        let mut put = |source: Source, values: [f64; 2]| {
            let next = 2 * self.columns.len();
            let column = *self.columns.entry(source).or_insert(next);
            features.resize(features.len().max(column + 2), 0.0);
            features[column..column + 2].copy_from_slice(&values);
        };
        for (number, value) in of_space.into_iter().enumerate().filter(|(_, value)| value.is_finite()) {
            put(Source::Space(number), [value, 0.0]);
        }
        for decision in &trace.0 {
            put(Source::Decision(decision.name.clone()), [decision.chosen as f64, decision.offset() as f64]);
        }
        features
    }
}
