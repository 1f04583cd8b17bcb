//! Decisions for a product on the tensor cores. No GPU has confirmed that code, so it is never preferred.

use machine::Gpu;

use super::tiling::Tiling;
use super::{MAX_PARTIAL_RESULTS, TENSOR_CORES, grid, tiling};
use crate::config::{Block, Factor, Layout, Pack, StageConfig};
use crate::counting::{div_ceil, rounded_down, rounded_up};
use crate::product::STEP_BYTES;
use crate::schedule::MAX_COPIED_BY_A_THREAD;
use crate::space::Decisions;
use crate::space::profile::Profile;

const WARP: i64 = 32;
/// More could not each have all their registers.
const MOST_WARPS: i64 = 8;
/// The least tile of the most warps fits in it.
const LEAST_SHARED_BYTES: usize = 16 << 10;
/// Rows and columns of a warp, then the warps along each. The first that fills the device is preferred.
const SHAPES: [[[i64; 2]; 2]; 4] = [[[64, 32], [2, 4]], [[64, 32], [2, 2]], [[32, 32], [2, 2]], [[16, 32], [2, 2]]];

pub(super) fn choose(profile: &Profile, gpu: &Gpu, ask: &mut Decisions) -> Option<StageConfig> {
    let product = profile.product.filter(|_| gpu.has_tensor_cores && gpu.all_shared_bytes() >= LEAST_SHARED_BYTES)?;
    let (mut operands, cell_bytes) = (product.factors.map(|(operand, _)| operand), product.cell_bytes());
    let moves = |operand: usize, dim: usize| profile.operands[operand].moves_with(dim);
    let longest = |dims: &mut dyn Iterator<Item = usize>| dims.max_by_key(|&dim| profile.extents[dim]);
    let inner =
        longest(&mut profile.combined().iter().copied().filter(|&dim| operands.iter().all(|&it| moves(it, dim))))?;
    let own = |side: usize| {
        longest(&mut profile.kept().filter(|&dim| moves(operands[side], dim) && !moves(operands[1 - side], dim)))
    };
    let mut dims = [own(0)?, own(1)?];
    // A thread has neighbouring columns.
    if profile.results[0].strides[dims[0]] < profile.results[0].strides[dims[1]] {
        dims.reverse();
        operands.reverse();
    }
    let most_warps = MOST_WARPS.min(gpu.threads_per_block as i64 / WARP);
    (most_warps > 0 && ask.flag(TENSOR_CORES, false)).then_some(())?;

    let (extents, units) = (dims.map(|dim| profile.extents[dim]), profile.machine.threads as f64);
    let results: f64 = profile.kept().map(|dim| profile.extents[dim] as f64).product();
    let fills = |[each, warps]: &[[i64; 2]; 2]| results / (each[0] * each[1] * warps[0] * warps[1]) as f64 >= units;
    let [each, warps] = SHAPES.into_iter().find(fills).unwrap_or(SHAPES[SHAPES.len() - 1]);
    let (mut tiling, mut spare) = (Tiling::single(profile, Some(dims[1])), most_warps);
    for (side, (name, threads_a_warp)) in [("rows", 8), ("columns", 4)].into_iter().enumerate() {
        let lines =
            ask.number(&format!("{name} a warp"), [16, 32, 64], each[side].min(rounded_up(extents[side]).max(16)));
        let preferred = warps[side].min(rounded_up(div_ceil(extents[side], lines))).min(rounded_down(spare));
        let count =
            ask.number(&format!("warps along {name}"), [1, 2, 4].into_iter().filter(|&it| it <= spare), preferred);
        (tiling.threads[dims[side]], tiling.points[dims[side]]) = (threads_a_warp * count, lines / threads_a_warp);
        spare /= count;
    }

    let (lines, room) = (dims.map(|dim| tiling.size(dim)), gpu.all_shared_bytes() as i64);
    let tile_bytes = |depth: i64| (lines[0] + lines[1]) * depth * cell_bytes;
    let fits = |&depth: &i64| {
        let is_copied = lines[0].max(lines[1]) * depth <= MAX_COPIED_BY_A_THREAD * tiling.block_size();
        is_copied && tile_bytes(depth) <= room && depth < 2 * profile.extents[inner]
    };
    let step = STEP_BYTES / cell_bytes;
    let preferred = Some(2 * step).filter(fits).unwrap_or(step);
    let depth = ask.number("tensor depth", [step, 2 * step, 4 * step].into_iter().filter(fits), preferred);
    let lengths = Vec::from_iter([1, 2, 3, 4, 5].into_iter().filter(|tiles| tiles * tile_bytes(depth) <= room));
    let pipeline = ask.number("tensor pipeline", lengths.iter().copied(), (lengths.len() as i64).clamp(1, 3));

    let blocks = results / (lines[0] * lines[1]) as f64;
    let most_parts =
        tiling::parted_dim(profile).map_or(1, |dim| profile.extents[dim] / if dim == inner { 8 * depth } else { 1 });
    let most_parts = most_parts.min((MAX_PARTIAL_RESULTS / results) as i64).max(1);
    let parts = [1, 2, 4, 8, 16].into_iter().filter(|&parts| parts <= most_parts);
    tiling.parts = ask.number("tensor parts", parts, rounded_down(((units / blocks) as i64).min(most_parts).min(16)));

    let pack = |side: usize| {
        let (operand, own) = (&profile.operands[operands[side]], dims[side]);
        let is_transposed = cell_bytes == 2 && operand.strides[own] < operand.strides[inner];
        let mut axes = Vec::from_iter((0..profile.extents.len()).filter(|&dim| dim != own && dim != inner));
        axes.extend(if is_transposed { [inner, own] } else { [own, inner] });
        Pack { operand: operands[side], layer: 0, layout: Layout::Array { axes, padding: 0 } }
    };
    let combined = profile.combined().iter().copied().filter(|&dim| dim != inner);
    let block = Block {
        threads: dims.map(|dim| Factor { dim, size: tiling.threads[dim] }).into(),
        depth: combined.map(|dim| Factor { dim, size: 1 }).chain([Factor { dim: inner, size: depth }]).collect(),
        pipeline: Some(pipeline).filter(|&tiles| tiles > 1),
        tensor_cores: true,
        ..Block::default()
    };
    let lanes = Factor { dim: dims[1], size: 2 };
    let unrolled =
        |dim: usize| Factor { dim, size: tiling.points[dim] / if dim == lanes.dim { lanes.size } else { 1 } };
    Some(StageConfig {
        tasks: grid(profile, &tiling, ask),
        registers: profile.kept().map(unrolled).collect(),
        lanes: Some(lanes),
        packs: vec![pack(0), pack(1)],
        block: Some(block),
        ..StageConfig::default()
    })
}
