//! Decisions on the copies in shared memory: which operands, how deep, in what layout, and whether twice over.

use machine::Gpu;

use super::model::prefers_staging;
use super::tiling::Tiling;
use crate::config::{Block, Factor, Layout, Pack, StageConfig};
use crate::counting::div_ceil;
use crate::generate::exchange_bytes;
use crate::schedule::MAX_COPIED_BY_A_THREAD;
use crate::space::Decisions;
use crate::space::profile::{Profile, Stream};

/// Steps of the innermost loops between two barriers.
const PREFERRED_STEPS: i64 = 16;
/// Bytes on their way to shared memory that a thread can hold beside its register tile.
const PREFERRED_PARCEL_BYTES: f64 = 64.0;

/// Settles `config.packs`, and the depth of its block.
pub(super) fn choose(profile: &Profile, gpu: &Gpu, tiling: &Tiling, ask: &mut Decisions, config: &mut StageConfig) {
    let combined = config.registers.iter().map(|factor| factor.dim).filter(|&dim| profile.combines(dim));
    block(config).depth = combined.map(|dim| Factor { dim, size: tiling.size(dim) }).collect();
    let is_array = |operand: &Stream| operand.buffer.is_some() && !operand.nearest_first.is_empty();
    for (number, operand) in profile.operands.iter().enumerate().filter(|(_, operand)| is_array(operand)) {
        let pack = |padding: i64| Pack { operand: number, layer: 0, layout: layout(tiling, operand, padding) };
        let with = |pack: Pack| StageConfig { packs: [config.packs.clone(), vec![pack]].concat(), ..config.clone() };
        let paddings: Vec<_> =
            [0, 1, 2, 4, 8].into_iter().filter(|&cells| fits(profile, gpu, &with(pack(cells)))).collect();
        if paddings.is_empty()
            || tiling.block_size() == 1
            || !ask.flag(&format!("share #{number}"), prefers_staging(profile, gpu, tiling, operand))
        {
            continue;
        }
        let wanted = preferred_padding(profile, tiling, config, operand);
        let preferred = if paddings.contains(&wanted) { wanted } else { 0 };
        config.packs.push(pack(ask.number(&format!("padding #{number}"), paddings, preferred)));
    }
    if config.packs.is_empty() {
        return block(config).depth.clear();
    }

    let (mut steps, mut is_cut) = (1, false);
    for place in (0..block(config).depth.len()).rev() {
        let Factor { dim, size: step } = block(config).depth[place];
        let all = div_ceil(tiling.block_extent(profile, dim), step);
        let deepened = |trips: i64| {
            let mut deeper = config.clone();
            block(&mut deeper).depth[place].size = trips * step;
            deeper
        };
        let is_allowed =
            |&trips: &i64| trips <= all && profile.fits_registers(dim) && fits(profile, gpu, &deepened(trips));
        let options: Vec<_> = [1, 2, 4, 8, 16, 32, 64, all.min(64)].into_iter().filter(is_allowed).collect();
        let is_modest = |&trips: &i64| {
            steps * trips <= PREFERRED_STEPS * if trips == all { 2 } else { 1 }
                && parcel_bytes(profile, &deepened(trips)) <= PREFERRED_PARCEL_BYTES
        };
        let preferred = options.iter().copied().filter(is_modest).max().unwrap_or(1);
        let trips = ask.number(&format!("depth d{dim}"), options, preferred);
        *config = deepened(trips);
        (steps, is_cut) = (steps * trips, is_cut || trips < all);
    }
    let has_room = |&tiles: &i64| {
        let mut longer = config.clone();
        block(&mut longer).pipeline = Some(tiles);
        is_cut && gpu.has_tensor_cores && fits(profile, gpu, &longer)
    };
    if let tiles @ 1.. = ask.number("pipeline", [2, 3, 4].into_iter().filter(has_room), 0) {
        return block(config).pipeline = Some(tiles);
    }
    block(config).double_buffered = true;
    let is_light = parcel_bytes(profile, config) <= PREFERRED_PARCEL_BYTES;
    block(config).double_buffered = is_cut && fits(profile, gpu, config) && ask.flag("double-buffered", is_light);
}

fn block(config: &mut StageConfig) -> &mut Block {
    config.block.get_or_insert_default()
}

/// The operand's own order, but that the neighbours of a warp are neighbours here too.
fn layout(tiling: &Tiling, operand: &Stream, padding: i64) -> Layout {
    let mut axes: Vec<_> = operand.nearest_first.iter().rev().copied().collect();
    axes.sort_by_key(|&dim| Some(dim) == tiling.along);
    Layout::Array { axes, padding }
}

/// Rows that are written or read side by side should start in different banks, and keep their vectors aligned.
fn preferred_padding(profile: &Profile, tiling: &Tiling, config: &StageConfig, operand: &Stream) -> i64 {
    match tiling.along.filter(|&dim| operand.moves_with(dim)) {
        Some(dim) if operand.nearest_first[0] == dim => 0,
        Some(dim) => config.width(dim),
        None => profile.width.min(4),
    }
}

/// The extents of a copy, at most.
fn extents(profile: &Profile, config: &StageConfig, pack: &Pack) -> (Vec<i64>, i64) {
    let Layout::Array { axes, padding } = &pack.layout else { return (Vec::new(), 0) };
    let extent = |&dim: &usize| {
        let (depth, tile) = (config.depth(dim).unwrap_or(profile.extents[dim]), config.register_size(dim));
        match profile.combines(dim) {
            true if config.threads(dim) == 1 => depth,
            true => div_ceil(depth, tile) * tile,
            false => tile,
        }
    };
    (axes.iter().map(extent).collect(), *padding)
}

fn parcel_bytes(profile: &Profile, config: &StageConfig) -> f64 {
    let bytes = |pack: &Pack| {
        let cells = extents(profile, config, pack).0.iter().map(|&extent| extent as f64).product::<f64>();
        cells * profile.operands[pack.operand].bytes
    };
    config.packs.iter().map(bytes).sum::<f64>() / Factor::product(config.all_threads()) as f64
}

/// Whether the copies of a block suit its threads and the device.
pub(in crate::space) fn fits(profile: &Profile, gpu: &Gpu, config: &StageConfig) -> bool {
    let threads = Factor::product(config.all_threads());
    let exchanges = profile.combined().iter().any(|&dim| config.threads(dim) > 1);
    let room = gpu.shared_bytes as i64 - if exchanges { exchange_bytes(gpu, threads) } else { 0 };
    let cells = |pack: &Pack| extents(profile, config, pack).0.into_iter().fold(1, i64::saturating_mul);
    config.packs.iter().all(|pack| cells(pack) <= MAX_COPIED_BY_A_THREAD * threads)
        && (config.packs.is_empty() || copy_bytes(profile, config) <= room)
}

/// The shared memory that they take.
pub(super) fn copy_bytes(profile: &Profile, config: &StageConfig) -> i64 {
    let buffers =
        config.block.as_ref().map_or(1, |block| block.pipeline.unwrap_or(1 + i64::from(block.double_buffered)));
    let bytes = |pack: &Pack| {
        let (extents, padding) = extents(profile, config, pack);
        // An index is staged as an `si64`.
        let operand = &profile.operands[pack.operand];
        let bytes = if operand.buffer.is_some() { operand.bytes as i64 } else { 8 };
        let padded = extents.split_last().map_or(1, |(row, others)| others.iter().product::<i64>() * (row + padding));
        div_ceil(buffers * padded * bytes, 16) * 16
    };
    config.packs.iter().map(bytes).sum()
}
