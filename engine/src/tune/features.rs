//! What the ranker may learn from a configuration, beyond the decisions that built it.

use lowering::{Config, Factor, StageConfig};

/// Dimensions past these are left out, so that each feature has a fixed place.
const DIMENSIONS: usize = 12;

/// A decision such as the rank of a register tile says nothing of the tile, so like tiles are made to look alike here.
pub(super) fn of(config: &Config) -> impl Iterator<Item = f64> {
    let sweep = config.sweeps.first().map_or([0; 2], |sweep| [sweep.tasks, sweep.rows]);
    config.stages.iter().flat_map(of_stage).chain(sweep.map(|number| number as f64))
}

fn of_stage(stage: &StageConfig) -> Vec<f64> {
    let product = |factors: &[Factor]| factors.iter().map(|factor| factor.size as f64).product::<f64>();
    let layer = |number: usize| stage.layers.get(number).map_or(&[][..], Vec::as_slice);
    let threads = stage.block.as_ref().map_or(&[][..], |block| &block.threads);
    let mut features = vec![stage.accumulators as f64, stage.packs.len() as f64];
    for factors in [&stage.registers, stage.lanes.as_slice(), &stage.tasks, layer(0), layer(1), threads] {
        let size = |dim| factors.iter().find(|factor| factor.dim == dim).map_or(0.0, |factor| factor.size as f64);
        features.push(product(factors));
        features.extend((0..DIMENSIONS).map(size));
    }
    features
}
