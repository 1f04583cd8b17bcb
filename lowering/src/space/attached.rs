//! What the producers in a stage's tiles cost. Small tiles compute their halos again and again, and large ones leave the cache.

use super::stream::Stream;
use crate::pipeline::Window;

/// Into the second cache, a cycle.
const FETCHED_BYTES: f64 = 16.0;
/// What the two ends of a row cost, in vectors.
const ROW_ENDS: f64 = 2.0;
/// A chain passes its results on between this many buffers.
const LIVE_BUFFERS: f64 = 2.5;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Attached(Vec<Producer>);

#[derive(Clone, PartialEq)]
struct Producer {
    /// By its dimension.
    lengths: Vec<Length>,
    work: Work,
}

#[derive(Clone, PartialEq)]
pub(super) struct Work {
    pub cycles_a_point: f64,
    /// The dimension along which it writes, and the lanes of its vectors.
    pub row: Option<(usize, f64)>,
    /// Those that come from memory.
    pub operands: Vec<Stream>,
    pub results: Vec<Stream>,
}

/// `least + Σ step * (extent of the host's tile - 1)`, and never more than `most`.
#[derive(Clone, PartialEq)]
struct Length {
    least: i64,
    steps: Vec<(usize, i64)>,
    most: i64,
}

impl Producer {
    fn tile(&self, host: &[i64]) -> Vec<i64> {
        let length =
            |it: &Length| it.steps.iter().fold(it.least, |sum, &(dim, step)| sum + step * (host[dim] - 1)).min(it.most);
        self.lengths.iter().map(length).collect()
    }
}

impl Attached {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a producer with these extents, and those that are `inner` to it.
    pub fn add(&mut self, work: Work, extents: &[i64], inner: &Self, windows: &[Option<Window>]) {
        let length = |(window, &most): (&Option<Window>, &i64)| match window {
            Some(it) => {
                Length { least: 1 + it.spread, steps: it.steps().map(|(dim, step)| (dim, step.abs())).collect(), most }
            }
            None => Length { least: most, steps: Vec::new(), most },
        };
        let own = Vec::from_iter(windows.iter().zip(extents).map(length));
        let through = |inner: &Length| Length {
            least: inner.steps.iter().fold(inner.least, |sum, &(dim, step)| sum + step * (own[dim].least - 1)),
            steps: inner
                .steps
                .iter()
                .flat_map(|&(dim, step)| own[dim].steps.iter().map(move |it| (it.0, step * it.1)))
                .collect(),
            most: inner.most,
        };
        self.0.extend(
            inner
                .0
                .iter()
                .map(|inner| Producer { lengths: inner.lengths.iter().map(through).collect(), ..inner.clone() }),
        );
        self.0.push(Producer { lengths: own, work });
    }

    /// Whether neighbouring tiles along this dimension of the host need some of the same points.
    pub fn has_halo(&self, dim: usize) -> bool {
        let mut lengths = self.0.iter().flat_map(|producer| &producer.lengths);
        lengths.any(|it| it.steps.iter().any(|step| step.0 == dim) && (it.least > 1 || it.steps.len() > 1))
    }

    /// For one tile of the host.
    pub fn cycles(&self, host: &[i64]) -> f64 {
        let cycles = |producer: &Producer| {
            let tile = producer.tile(host);
            let ends = producer.work.row.map_or(1.0, |(dim, lanes)| 1.0 + ROW_ENDS * lanes / tile[dim] as f64);
            let fetched = producer.work.operands.iter().map(|operand| operand.footprint(&tile)).sum::<f64>();
            tile.iter().map(|&length| length as f64).product::<f64>() * producer.work.cycles_a_point * ends
                + fetched / FETCHED_BYTES
        };
        self.0.iter().map(cycles).sum()
    }

    /// That one tile of the host needs in the cache.
    pub fn bytes(&self, host: &[i64]) -> f64 {
        let written = |producer: &Producer| {
            producer.work.results.iter().map(|it| it.footprint(&producer.tile(host))).sum::<f64>()
        };
        self.0.iter().map(written).sum::<f64>().min(LIVE_BUFFERS * self.0.iter().map(written).fold(0.0, f64::max))
    }
}
