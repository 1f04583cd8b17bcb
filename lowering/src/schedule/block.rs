//! What a block of threads adds to a nest: the copies that they share, and how their partial results merge.

use mdh::{Combine, Size, Stage};

use super::tensor::Tensor;
use super::{Loop, Refusal, ensure};
use crate::config::{Block, Factor, Layout, Pack, StageConfig};
use crate::counting::{div_ceil, rounded_down, rounded_up};
use crate::fold::Fold;

/// Cells of one copy. They pass through registers, in code that is fully unrolled.
pub(crate) const MAX_COPIED_BY_A_THREAD: i64 = 64;
const LONGEST_PIPELINE: i64 = 8;
const MERGING_THREADS: i64 = 256;
/// For an extent that is known only at run time.
const ASSUMED_EXTENT: i64 = 1 << 12;
/// Along one dimension and in all. Past these, a block takes several tiles.
const MERGING_BLOCKS: i64 = 1 << 16;

/// A loop over tiles of the combined dimensions, inside which all threads read the same copies.
#[derive(Clone, Debug)]
pub(crate) struct Staging {
    pub tiles: Vec<Loop>,
    pub copies: Vec<SharedCopy>,
    pub double_buffered: bool,
    /// As in a [`Block`].
    pub pipeline: Option<i64>,
    pub tensor: Option<Tensor>,
}

impl Staging {
    /// How many tiles of each copy shared memory holds.
    pub fn buffers(&self) -> i64 {
        self.pipeline.unwrap_or(if self.double_buffered { 2 } else { 1 })
    }
}

/// An array that covers the register tiles of all threads, so that it is read without masks.
#[derive(Clone, Debug)]
pub(crate) struct SharedCopy {
    pub operand: usize,
    pub axes: Vec<Factor>,
    pub padding: i64,
}

pub(super) fn check(stage: &Stage, config: &StageConfig) -> Result<(), Refusal> {
    let Some(block) = &config.block else { return Ok(()) };
    let combines = |factor: &&Factor| stage.combine[factor.dim] != Combine::Concat;
    ensure(block.depth.iter().all(|tile| combines(&tile)), "a block's depth names a dimension that is not combined")?;
    let has_length =
        block.pipeline.is_none_or(|tiles| !block.double_buffered && (2..=LONGEST_PIPELINE).contains(&tiles));
    ensure(has_length, format_args!("a pipeline has 2 to {LONGEST_PIPELINE} tiles, and is not also double-buffered"))?;
    let spread = block.threads.iter().filter(combines).filter(|threads| threads.size > 1).count();
    let can_spread = spread <= 1 || Fold::of(stage).is_some_and(|fold| fold.interleaves());
    ensure(can_spread, "with this operator, threads may share only one combined dimension")
}

/// `bounds` has the greatest extents inside `tiles`.
pub(super) fn staging(
    stage: &Stage,
    config: &StageConfig,
    threads: &[Factor],
    tiles: &[Loop],
    bounds: &[Size],
) -> Result<Option<Staging>, Refusal> {
    let tensor = config.uses_tensor_cores().then(|| Tensor::of(stage, config, threads)).transpose()?;
    let axis = |dim: usize| {
        let (bound, tile) = (bounds[dim].constant(), config.register_size(dim));
        let size = match bound {
            _ if stage.extents[dim].constant() == Some(1) => 1,
            _ if stage.combine[dim] == Combine::Concat => tile,
            _ if let Some(tensor) = tensor.as_ref().filter(|it| it.depth.dim == dim) => tensor.depth.size,
            Some(bound) if config.threads(dim) > 1 => div_ceil(bound, tile) * tile,
            Some(bound) => bound,
            None => return Err(Refusal(format!("a shared copy needs a depth for d{dim}"))),
        };
        Ok(Factor { dim, size })
    };
    let copy = |&Pack { operand, ref layout, .. }: &Pack| {
        let &Layout::Array { ref axes, padding } = layout else {
            return Err(Refusal("a shared copy must be laid out as an array".into()));
        };
        let moving = axes.iter().filter(|&&dim| stage.operands[operand].depends_on(dim));
        let axes: Vec<_> = moving.map(|&dim| axis(dim)).collect::<Result<_, _>>()?;
        let fits =
            Factor::product(&axes) <= MAX_COPIED_BY_A_THREAD * Factor::product(threads) && padding <= u16::MAX.into();
        ensure(fits, format_args!("the shared copy of operand {operand} is too large for so few threads"))?;
        Ok(SharedCopy { operand, axes, padding })
    };
    let copies: Vec<_> = config.packs.iter().map(copy).collect::<Result<_, _>>()?;
    let double_buffered = !tiles.is_empty() && config.block.as_ref().is_some_and(|block| block.double_buffered);
    let pipeline = config.block.as_ref().and_then(|block| block.pipeline).filter(|_| !tiles.is_empty());
    Ok((!copies.is_empty()).then(|| Staging { tiles: tiles.to_vec(), copies, double_buffered, pipeline, tensor }))
}

/// Threads go to the last results first, which are neighbours in memory, and those left over share the parts.
pub(super) fn merge_config(merge: &Stage, config: &StageConfig) -> StageConfig {
    let part = merge.dimensions() - 1;
    let extent = |dim: usize| merge.extents[dim].constant().unwrap_or(ASSUMED_EXTENT);
    let all = rounded_down(Factor::product(config.all_threads()).min(MERGING_THREADS));
    // A thread should not be left alone with many parts.
    let kept_for_parts = rounded_up(div_ceil(extent(part), 8)).min((all / 8).max(1));
    let (mut spare_threads, mut spare_blocks) = (all / kept_for_parts, MERGING_BLOCKS);
    let (mut threads, mut tasks) = (Vec::new(), Vec::new());
    for dim in (0..part).rev().filter(|&dim| extent(dim) > 1) {
        let size = rounded_up(extent(dim)).min(spare_threads);
        let blocks = div_ceil(extent(dim), size).min(spare_blocks);
        threads.insert(0, Factor { dim, size });
        tasks.insert(0, Factor { dim, size: blocks });
        (spare_threads, spare_blocks) = (spare_threads / size, spare_blocks / blocks);
    }
    threads.insert(0, Factor { dim: part, size: rounded_up(extent(part)).min(spare_threads * kept_for_parts) });
    StageConfig { tasks, block: Some(Block { threads, ..Block::default() }), ..StageConfig::default() }
}
