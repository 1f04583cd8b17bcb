//! Cutting a stage into tasks. Parts of a combined dimension meet in a fixed order, in a later launch.

use mdh::{Access, Affine, Buffer, Combine, Function, Grouping, Operand, Role, ScalarType, Size, Stage};

use super::nest::Producer;
use super::{Launch, Refusal, Schedule, Split, block, ensure, nest};
use crate::config::{Factor, StageConfig};
use crate::counting::rounded_down;
use crate::fold::Fold;
use crate::pipeline::has_axis;

/// Partial results that are worth waking the threads for a second time.
const PARALLEL_MERGE_CELLS: i64 = 1 << 16;
/// The most that a merge takes after a stage that is unrolled, but has no lanes.
const MERGING_LANES: i64 = 8;
/// Threads that update tables side by side would take the cache lines at the seam from one another.
const BYTES_BETWEEN_TABLES: i64 = 256;

pub(super) fn launch(
    schedule: &mut Schedule,
    stage: &Stage,
    config: &StageConfig,
    producers: &[Producer],
) -> Result<(), Refusal> {
    nest::check_numbers(stage, config)?;
    let mut splits: Vec<_> = config.tasks.iter().filter_map(|&tasks| split(stage, config, tasks)).collect();
    let (fold, members) = (Fold::of(stage), stage.dimensions().saturating_sub(1));
    let tables = tables_a_task(stage, config);
    if tables > 1 && splits.iter().all(|split| split.dim != members) {
        splits.push(Split { dim: members, chunk: stage.extents[members].clone(), parts: 1.into(), numbered_by: None });
    }
    let combined: Vec<_> = (0..splits.len()).filter(|&i| stage.combine[splits[i].dim] != Combine::Concat).collect();
    let (Some(fold), Some(&cut)) = (fold, combined.first()) else {
        return push(schedule, stage, config, producers, splits);
    };
    ensure(combined.len() == 1, "tasks may share only one combined dimension")?;
    let keeps_order = fold.commutes || splits[cut].dim == fold.dims[0];
    ensure(keeps_order, "the operator keeps order, so tasks may share only its first dimension")?;

    let part = stage.dimensions();
    splits[cut].numbered_by = Some(part);
    let Parted { whole, totals, merge } = Parted::new(schedule, stage, &fold, splits[cut].parts.clone() * tables);
    push(schedule, &totals, config, producers, splits.clone())?;
    launch(schedule, &merge, &merge_config(&merge, config), &[])?;

    if fold.is_scan {
        let mut previous: Vec<_> = (0..=part).map(|dim| Affine::index(part + 1, dim)).collect();
        previous[part].offset = (-1).into();
        let mut nest = nest::build(&whole, config, producers, bounds(&whole, &splits))?;
        nest.seeds = merge.writes().map(|prefix| prefix.substitute(part + 1, &previous)).collect();
        schedule.launches.push(Launch::Single { splits, nest: nest.into() });
    }
    Ok(())
}

/// A stage whose combined dimension is cut. A further dimension numbers the parts.
pub(super) struct Parted {
    whole: Stage,
    /// Gives the total of each part.
    pub totals: Stage,
    /// Combines those: into the results, or for a scan into what precedes each part.
    pub merge: Stage,
}

impl Parted {
    pub fn new(schedule: &mut Schedule, stage: &Stage, fold: &Fold, parts: Size) -> Self {
        let whole = stage.clone().with_dimension(parts, Combine::Concat);
        let mut totals = whole.clone();
        fold.dims.iter().for_each(|&dim| totals.combine[dim] = Combine::Reduce(fold.operator.clone()));
        totals.outputs = per_part(schedule, &totals);
        let mut merge = Stage {
            operands: totals.writes().cloned().map(Operand::Read).collect(),
            function: Function::identity(&stage.function.result_types()),
            grouping: None,
            ..whole.clone()
        };
        for &dim in &fold.dims {
            (merge.extents[dim], merge.combine[dim]) = (1.into(), Combine::Concat);
        }
        merge.combine[stage.dimensions()] = stage.combine[fold.dims[0]].clone();
        if fold.is_scan {
            merge.outputs = per_part(schedule, &merge);
        }
        Self { whole, totals, merge }
    }
}

/// The threads of a block that scatter different members each have a table of their own.
pub(super) fn tables_a_task(stage: &Stage, config: &StageConfig) -> i64 {
    if matches!(stage.grouping, Some(Grouping::Keys(_))) { config.threads(stage.dimensions() - 1) } else { 1 }
}

/// The further members that a block takes for groups of an unknown number, so that its tables never outgrow the members.
pub(super) fn members_for_tables(stage: &Stage, config: &StageConfig) -> Option<Size> {
    let is_open = matches!(stage.grouping, Some(Grouping::Keys(_))) && stage.extents[0].constant().is_none();
    (is_open && config.block.is_some()).then(|| stage.extents[0].clone() * tables_a_task(stage, config))
}

/// Parts are whole register tiles, so that only the last has an edge.
fn split(stage: &Stage, config: &StageConfig, tasks: Factor) -> Option<Split> {
    let (extent, depth) = (&stage.extents[tasks.dim], config.depth(tasks.dim).filter(|_| config.uses_tensor_cores()));
    let tile = depth.unwrap_or_else(|| config.register_size(tasks.dim));
    let mut chunk = extent.div_ceil(&tile.saturating_mul(tasks.size).into()) * tile;
    if let Some(members) = members_for_tables(stage, config).filter(|_| stage.combine[tasks.dim].collapses()) {
        chunk = chunk + members.div_ceil(&tile.into()) * tile;
    }
    let parts = extent.div_ceil(&chunk);
    (tasks.size > 1 && parts.constant() != Some(1)).then_some(Split { dim: tasks.dim, chunk, parts, numbered_by: None })
}

fn push(
    schedule: &mut Schedule,
    stage: &Stage,
    config: &StageConfig,
    producers: &[Producer],
    splits: Vec<Split>,
) -> Result<(), Refusal> {
    let nest = nest::build(stage, config, producers, bounds(stage, &splits))?;
    schedule.launches.push(Launch::Single { splits, nest: nest.into() });
    Ok(())
}

fn bounds(stage: &Stage, splits: &[Split]) -> Vec<Size> {
    let mut bounds = stage.extents.clone();
    for split in splits {
        bounds[split.dim] = split.chunk.clone();
        if let Some(part) = split.numbered_by {
            bounds[part] = 1.into();
        }
    }
    bounds
}

/// New temporaries for the results of a stage whose last dimension numbers the parts.
fn per_part(schedule: &mut Schedule, stage: &Stage) -> Vec<Option<Access>> {
    let part = stage.dimensions() - 1;
    let axes: Vec<_> = [part].into_iter().chain((0..part).filter(|&dim| has_axis(stage, dim))).collect();
    let shape: Vec<_> = axes.iter().map(|&dim| stage.extents[dim].clone()).collect();
    let access = |ty: ScalarType| {
        let mut parts = Buffer::dense("parts", ty, shape.clone(), Role::Temporary);
        if matches!(stage.grouping, Some(Grouping::Keys(_))) {
            let gap = BYTES_BETWEEN_TABLES / ty.bytes() as i64;
            parts.strides[0] = (parts.strides[0].div_ceil(&gap.into()) + 1) * gap;
        }
        Some(Access::of_dims(schedule.buffers.push(parts), stage.dimensions(), &axes))
    };
    stage.function.result_types().into_iter().map(access).collect()
}

/// Merging moves little data, so it borrows its width and its number of tasks and has no parameters.
pub(super) fn merge_config(merge: &Stage, config: &StageConfig) -> StageConfig {
    if config.block.is_some() {
        return block::merge_config(merge, config);
    }
    let extent = |dim: usize| merge.extents[dim].constant();
    let kept: Vec<_> = (0..merge.dimensions() - 1).filter(|&dim| extent(dim) != Some(1)).collect();
    let parts = extent(merge.dimensions() - 1).unwrap_or(2);
    let cells = kept.iter().map(|&dim| extent(dim).unwrap_or(1)).fold(parts, i64::saturating_mul);
    let tasks = config.tasks.iter().map(|tasks| tasks.size).max().filter(|_| cells >= PARALLEL_MERGE_CELLS);
    let unrolled = rounded_down(Factor::product(&config.registers).min(MERGING_LANES));
    let lanes = config.lanes.map_or(unrolled, |lanes| lanes.size);
    StageConfig {
        tasks: kept.first().zip(tasks).map(|(&dim, size)| Factor { dim, size }).into_iter().collect(),
        lanes: kept.last().filter(|_| lanes > 1).map(|&dim| Factor { dim, size: lanes }),
        ..StageConfig::default()
    }
}
