//! Whether two configurations give the same bits. Only the way in which floats are combined can tell them apart.

use mdh::{Access, Buffers, Function, Kernel, Node, Position, Size, Stage};

use crate::config::{Config, Factor, StageConfig};
use crate::fold::Fold;
use crate::generate::Interior;
use crate::schedule::{Launch, Loop, Nest, Schedule, Step, schedule};

/// All that decides how one nest brackets its terms.
#[derive(PartialEq)]
struct Bracketing {
    /// An inlined product is fused with the sum.
    function: Function,
    /// The dimensions that tasks and sweeps cut, and the lengths of their parts.
    cuts: Vec<(usize, Size)>,
    loops: Vec<Loop>,
    lanes: Option<Factor>,
    threads: Vec<Factor>,
    accumulators: usize,
    uses_tensor_cores: bool,
    /// The operands that are copied, where terms are ordered by the windows that they slide over.
    packed: Vec<usize>,
}

/// False if either is not legal.
pub fn same_bits(kernel: &Kernel, a: &Config, b: &Config) -> bool {
    bracketings(kernel, a).is_some_and(|own| Some(own) == bracketings(kernel, b))
}

/// `config` with the decisions of `model` on the dimensions that combine floats, if it then gives the same bits.
pub fn grouped_like(kernel: &Kernel, config: &Config, model: &Config) -> Option<Config> {
    let (mut config, pipeline) = (config.clone(), crate::schedule::pipeline(kernel, config).ok()?);
    (config.rewrites == model.rewrites).then_some(())?;
    for ((own, model), stage) in config.stages.iter_mut().zip(&model.stages).zip(&pipeline.stages) {
        stage.as_ref().and_then(rounding_fold).inspect(|fold| adopt(own, model, &fold.dims));
    }
    same_bits(kernel, &config, model).then_some(config)
}

fn adopt(own: &mut StageConfig, model: &StageConfig, dims: &[usize]) {
    let is_combined = |factor: &Factor| dims.contains(&factor.dim);
    let replace = |own: &mut Vec<Factor>, model: &[Factor]| {
        let first = own.iter().position(is_combined).unwrap_or(0);
        own.retain(|factor| !is_combined(factor));
        own.splice(first..first, model.iter().copied().filter(is_combined));
    };
    replace(&mut own.tasks, &model.tasks);
    replace(&mut own.registers, &model.registers);
    own.layers.resize(own.layers.len().max(model.layers.len()), Vec::new());
    for (number, layer) in own.layers.iter_mut().enumerate() {
        replace(layer, model.layers.get(number).map_or(&[], Vec::as_slice));
    }
    if let (Some(own), Some(model)) = (&mut own.block, &model.block) {
        replace(&mut own.threads, &model.threads);
        own.depth.clone_from(&model.depth);
    }
    if own.lanes.iter().chain(&model.lanes).any(is_combined) {
        own.lanes = model.lanes;
    }
    own.accumulators = model.accumulators;
}

fn rounding_fold(stage: &Stage) -> Option<Fold> {
    Fold::of(stage).filter(|fold| fold.operator.0.nodes().any(|(.., ty)| ty.is_float()))
}

fn bracketings(kernel: &Kernel, config: &Config) -> Option<Vec<Bracketing>> {
    let mut all = Vec::new();
    let Schedule { launches, buffers, .. } = &schedule(kernel, config).ok()?;
    for launch in launches {
        match launch {
            Launch::Single { splits, nest } => {
                collect(nest, buffers, splits.iter().map(|split| (split.dim, split.chunk.clone())).collect(), &mut all);
            }
            Launch::Swept(swept) => swept.members.iter().for_each(|member| {
                collect(
                    &member.nest,
                    buffers,
                    vec![(member.dim, swept.chunk.clone()), (member.dim, swept.tile.into())],
                    &mut all,
                );
            }),
        }
    }
    Some(all)
}

fn collect(nest: &Nest, buffers: &Buffers, mut cuts: Vec<(usize, Size)>, all: &mut Vec<Bracketing>) {
    let (mut loops, mut packed) = (Vec::new(), Vec::new());
    for step in &nest.steps {
        match step {
            Step::Loop(over) => loops.push(*over),
            Step::Stage(staging) => {
                loops.extend(&staging.tiles);
                packed.extend(staging.copies.iter().map(|copy| copy.operand));
            }
            Step::Pack { operand, .. } => packed.push(*operand),
            Step::Produce { nest, .. } => collect(nest, buffers, Vec::new(), all),
        }
    }
    let Some(fold) = rounding_fold(&nest.stage) else { return };
    let is_unrolled = loops.iter().any(|over| over.is_register && over.size > 1 && fold.dims.contains(&over.dim));
    let slides = is_unrolled && nest.stage.reads().any(|access| has_window(access, &fold, nest.stage.dimensions()));
    // The order of terms then also depends on how the edges of the other dimensions fall.
    // So it does where edges compute their terms otherwise: beside a mask, or without a dot product.
    let has_words = nest.stage.function.nodes().any(|(_, node, _)| matches!(node, Node::Bitcast(_)));
    let has_mask =
        Interior::of(&nest.stage, buffers, |_| true).is_some_and(|it| it.stage.function != nest.stage.function);
    // Threads that have groups of their own join forces for the last one.
    let shares_runs = nest.threads.is_some() && nest.stage.grouping.is_some();
    let counts = |dim: usize| shares_runs || slides || has_words || has_mask || fold.dims.contains(&dim);
    cuts.retain(|&(dim, _)| counts(dim));
    loops.retain(|over| counts(over.dim));
    packed.retain(|_| slides);
    packed.sort_unstable();
    all.push(Bracketing {
        function: nest.stage.function.clone(),
        cuts,
        loops,
        lanes: nest.lanes.filter(|lanes| counts(lanes.dim)),
        threads: nest.threads.iter().flatten().copied().filter(|threads| counts(threads.dim)).collect(),
        accumulators: nest.accumulators,
        uses_tensor_cores: nest.tensor().is_some(),
        packed,
    });
}

fn has_window(access: &Access, fold: &Fold, dimensions: usize) -> bool {
    access.positions.iter().any(|position| {
        let Position::Affine(affine) = position else { return false };
        let moves =
            |is_combined| (0..dimensions).any(|dim| affine.depends_on(dim) && fold.dims.contains(&dim) == is_combined);
        moves(true) && moves(false)
    })
}
