//! Decisions for a GPU: the threads of a block, the points of each, the grid, and what is staged.

pub(super) mod groups;
mod hosting;
mod model;
mod sharing;
mod sweeps;
mod tensor;
mod tiling;
mod tilings;

use std::cmp::Reverse;

use machine::Gpu;
use mdh::{ScalarType, Size};

use super::profile::Profile;
use super::{Decide, Decisions};
use crate::config::{Block, Factor, StageConfig, Sweep};
use crate::counting::{div_ceil, rounded_down};
use crate::pipeline::Pipeline;
use crate::schedule::MAX_UNROLLED;
use tiling::Tiling;

pub(super) use self::sharing::fits;

/// Scalar instructions in the innermost loop that the default unrolls up to, and that no candidate exceeds.
const PREFERRED_BODY: f64 = 640.0;
const LONGEST_BODY: f64 = 2400.0;
/// Of the 255 that a thread can have; the rest is for addresses.
const MOST_REGISTERS: i64 = 220;
/// Registers that an unrolled loop may fill from global memory at once.
const LOADS_IN_FLIGHT: i64 = 48;
/// Past this, a block takes several tiles.
const MAX_BLOCKS: i64 = 1 << 24;
/// Results of all parts of a reduction, which wait in memory for their merge.
const MAX_PARTIAL_RESULTS: f64 = (1 << 26) as f64;

/// The name of that decision.
pub(super) const TENSOR_CORES: &str = "tensor cores";

/// Configures every stage that has a profile.
pub(super) fn choose_all(
    pipeline: &Pipeline,
    mut profiles: Vec<Option<Profile>>,
    gpu: &Gpu,
    decide: &mut dyn Decide,
    stages: &mut [StageConfig],
) -> Vec<Sweep> {
    let (count, mut sweeps) = (stages.len(), Vec::new());
    for members in pipeline.sweeps().filter(|run| run.len() > 1) {
        if let Some(sweep) = sweeps::choose(pipeline, &profiles, &members, gpu, decide, stages) {
            members.iter().for_each(|member| profiles[member.stage] = None);
            sweeps.push(sweep);
        }
    }
    // Readers first, because their tiles are the extents of their producers.
    let mut hosts = hosting::Hosts::new(pipeline, gpu);
    for (stage, profile) in profiles.iter().enumerate().rev().filter_map(|(stage, it)| Some((stage, it.as_ref()?))) {
        let ask = &mut Decisions::new(decide, stage, count);
        stages[stage] = match profile.grouping {
            Some(_) => groups::choose(profile, gpu, None, ask),
            None if let Some(hosted) = hosts.place(stage, profile, ask) => hosted,
            None => {
                let own = tensor::choose(profile, gpu, ask).unwrap_or_else(|| {
                    match hosts.tiling_for_all(stage, &profiles, ask) {
                        Some((tiling, bytes)) => {
                            let rest = Gpu { shared_bytes: gpu.shared_bytes - bytes as usize, ..*gpu };
                            StageConfig { tasks: grid(profile, &tiling, ask), ..tiled(profile, &rest, &tiling, ask) }
                        }
                        None => choose(profile, gpu, ask),
                    }
                });
                hosts.offer(stage, profile, &own);
                own
            }
        };
    }
    sweeps
}

/// For a stage with a launch of its own.
fn choose(profile: &Profile, gpu: &Gpu, ask: &mut Decisions) -> StageConfig {
    let ranked = tilings::ranked(profile, gpu);
    let tiling = adjust(profile, gpu, &ranked[ask.index("shape", 0..ranked.len(), 0)], ask);
    let is_greedy = gpu.extra_shared_bytes > 0 && profile.fold.is_some() && ask.flag("all shared memory", false);
    let gpu = Gpu { shared_bytes: if is_greedy { gpu.all_shared_bytes() } else { gpu.shared_bytes }, ..*gpu };
    let tasks = grid(profile, &tiling, ask);
    StageConfig { tasks, ..tiled(profile, &gpu, &tiling, ask) }
}

/// What is left of a block for a stage that runs in it beside others.
#[derive(Clone, Copy)]
struct Room {
    threads: i64,
    shared_bytes: i64,
}

impl Room {
    /// Takes the copies of a stage whose profile is that of one tile. Threads that it has no use for go along `spare`.
    fn configure(&mut self, profile: &Profile, gpu: &Gpu, spare: usize, ask: &mut Decisions) -> StageConfig {
        let ranked = tilings::ranked_within(profile, gpu, self.threads, spare);
        let tiling = &ranked[ask.index("shape in the block", 0..ranked.len(), 0)];
        let config = tiled(profile, &Gpu { shared_bytes: self.shared_bytes.max(0) as usize, ..*gpu }, tiling, ask);
        self.shared_bytes -= sharing::copy_bytes(profile, &config);
        config
    }
}

/// The shared memory that so many tiles of this shape take at most. `None` unless their size is fixed.
fn tile_bytes<'a>(ty: ScalarType, count: i64, mut shape: impl Iterator<Item = &'a Size>) -> Option<i64> {
    let bytes = shape.try_fold(count * ty.bytes() as i64, |bytes, size| bytes.checked_mul(size.constant()?))?;
    Some(bytes.min(i32::MAX.into()) + 16)
}

/// All but the grid.
fn tiled(profile: &Profile, gpu: &Gpu, tiling: &Tiling, ask: &mut Decisions) -> StageConfig {
    let mut config = StageConfig::default();
    let threads = tiling.thread_order(profile).into_iter().map(|dim| Factor { dim, size: tiling.threads[dim] });
    config.block = Some(Block { threads: threads.collect(), ..Block::default() });
    config.lanes = tiling.along.map(|dim| {
        let widths = [1, 2, 4].into_iter().filter(|width| tiling.points[dim] % width == 0);
        Factor { dim, size: ask.number("lanes", widths, tiling.width(profile, gpu)) }
    });
    let mut combined = profile.combined().to_vec();
    if !profile.keeps_order() {
        combined.sort_by_key(|&dim| Reverse(profile.operands.iter().map(|operand| operand.strides[dim]).max()));
    }
    config.registers = (profile.kept().chain(combined))
        .map(|dim| Factor { dim, size: tiling.points[dim] / config.width(dim) })
        .collect();
    sharing::choose(profile, gpu, tiling, ask, &mut config);
    unroll(profile, gpu, tiling, ask, &mut config);
    config
}

/// The most threads that a block may have. Each must be able to hand a value to another.
pub(super) fn most_threads(gpu: &Gpu) -> i64 {
    (gpu.threads_per_block.min(gpu.shared_bytes / 24) as i64).max(1)
}

/// The threads of a block that the model has not chosen, a power of two.
fn block_size(gpu: &Gpu, name: &str, ask: &mut Decisions) -> i64 {
    let most = rounded_down(most_threads(gpu));
    ask.number(
        name,
        [32, 64, 128, 256, 512].map(|threads| most.min(threads)),
        most.min(if gpu.is_emulated { 8 } else { 256 }),
    )
}

fn around(number: i64) -> [i64; 5] {
    [1, (number / 2).max(1), number + number / 2, 2 * number, 4 * number]
}

/// Offers the neighbours of each number in `model`, as far as the earlier answers leave room.
fn adjust(profile: &Profile, gpu: &Gpu, model: &Tiling, ask: &mut Decisions) -> Tiling {
    let mut tiling = Tiling::single(profile, model.along);
    let mut dims: Vec<_> = profile.dims().rev().collect();
    dims.sort_by_key(|&dim| Some(dim) != model.along);
    let mut settle = |name: String, knob: &dyn Fn(&mut Tiling) -> &mut i64| {
        let wanted = *knob(&mut model.clone());
        let is_legal = |&number: &i64| {
            let mut changed = tiling.clone();
            *knob(&mut changed) = number;
            changed.is_legal(profile, gpu, MOST_REGISTERS)
        };
        let options: Vec<_> = around(wanted).into_iter().chain([wanted]).filter(is_legal).collect();
        let preferred = options.iter().copied().filter(|&number| number <= wanted).max().unwrap_or(1);
        *knob(&mut tiling) = ask.number(&name, options, preferred);
    };
    dims.iter().for_each(|&dim| settle(format!("threads d{dim}"), &|tiling| &mut tiling.threads[dim]));
    dims.iter().for_each(|&dim| settle(format!("points d{dim}"), &|tiling| &mut tiling.points[dim]));
    settle("parts".into(), &|tiling| &mut tiling.parts);
    tiling
}

fn grid(profile: &Profile, tiling: &Tiling, ask: &mut Decisions) -> Vec<Factor> {
    let tiles = |dim: usize| div_ceil(profile.extents[dim], tiling.size(dim));
    let mut tasks: Vec<_> =
        tiling::parted_dim(profile).map(|dim| Factor { dim, size: tiling.parts }).into_iter().collect();
    // Blocks that start together should read and write neighbours.
    let mut kept: Vec<_> = profile.kept().collect();
    kept.sort_by_key(|&dim| profile.results.iter().map(|result| result.strides[dim]).max());
    let longest = kept.iter().copied().max_by_key(|&dim| tiles(dim));
    let options = [1, 2, 4, 16].into_iter().filter(|&each| longest.is_some_and(|dim| each <= tiles(dim)));
    let tiles_a_block = ask.number("tiles a block", options, 1);
    for dim in kept {
        let wanted = div_ceil(tiles(dim), if Some(dim) == longest { tiles_a_block } else { 1 });
        tasks.insert(0, Factor { dim, size: wanted.min(MAX_BLOCKS / Factor::product(&tasks)).max(1) });
    }
    tasks.retain(|tasks| tasks.size > 1);
    tasks
}

/// The combined dimensions that a thread walks alone, innermost first.
fn unroll(profile: &Profile, gpu: &Gpu, tiling: &Tiling, ask: &mut Decisions, config: &mut StageConfig) {
    let instructions = profile.operations.max(1.0) * config.lanes.map_or(1, |lanes| lanes.size) as f64;
    // Loads from far away are all started early, and each holds a register until it arrives.
    let in_flight = model::loads_in_place(profile, tiling, config);
    let preferred_body = if gpu.is_emulated { PREFERRED_BODY / 4.0 } else { PREFERRED_BODY };
    let mut steps = 1;
    let mut inner_loops_vanish = true;
    for place in (0..config.registers.len()).rev() {
        let dim = config.registers[place].dim;
        if !profile.combines(dim) || tiling.size(dim) > 1 || !profile.fits_registers(dim) {
            continue;
        }
        let needed = config.depth(dim).unwrap_or(profile.extents[dim]);
        let copies = Factor::product(&config.registers);
        let room = |body: f64| ((body / instructions) as i64).min(MAX_UNROLLED) / copies;
        let fitting = room(preferred_body).min(LOADS_IN_FLIGHT / (in_flight * steps).max(1)).max(1);
        let preferred = match inner_loops_vanish {
            false => 1,
            true if needed <= fitting => needed,
            true => rounded_down(fitting.min(16)),
        };
        let options = [1, 2, 4, 8, 16, 32, needed].into_iter().filter(|&count| count <= needed.min(room(LONGEST_BODY)));
        let count = ask.number(&format!("unroll d{dim}"), options, preferred);
        (config.registers[place].size, steps) = (count, steps * count);
        inner_loops_vanish &= count == needed;
    }
}
