//! A small model of a multiprocessor, which ranks tilings. Its constants are typical of NVIDIA's recent GPUs.

use machine::Gpu;

use super::tiling::Tiling;
use crate::config::StageConfig;
use crate::counting::div_ceil;
use crate::space::profile::{Profile, Stream};

/// Warp instructions a cycle.
const ISSUE_WIDTH: f64 = 4.0;
/// The L1 cache and shared memory serve one line a cycle, and L2 one sector.
const LINE: f64 = 128.0;
const SECTOR: f64 = 32.0;
const MEMORY_LATENCY: f64 = 600.0;
/// What one thread asks for before it waits.
const WORDS_IN_FLIGHT: f64 = 16.0;
/// Instructions before the first load.
const PROLOGUE: f64 = 20.0;
const RESIDENT_THREADS: i64 = 2048;
const RESIDENT_BLOCKS: i64 = 32;
const BLOCK_START: f64 = 40.0;
const BARRIER: f64 = 40.0;
const LAUNCH: f64 = 4000.0;
/// For addresses and counters.
const BASE_REGISTERS: f64 = 28.0;
/// Threads that must read a cell for staging it to pay.
const SHARERS: i64 = 4;
/// And the steps that it must last for.
const STEPS_STAGED: f64 = 16.0;

/// How many of `line` bytes a stream touches in a tile.
fn lines(stream: &Stream, line: f64, extent: impl Fn(usize) -> i64) -> f64 {
    let (mut run, mut runs) = (stream.bytes, 1.0);
    for &dim in &stream.nearest_first {
        let (stride, count) = (stream.strides[dim] as f64 * stream.bytes, extent(dim) as f64);
        if stride <= run.max(SECTOR) { run += (count - 1.0) * stride } else { runs *= count }
    }
    runs * (run / line).ceil()
}

/// The different values of a stream that one thread holds at a time.
fn values(stream: &Stream, tiling: &Tiling) -> f64 {
    stream.nearest_first.iter().map(|&dim| tiling.points[dim] as f64).product()
}

fn words(stream: &Stream) -> f64 {
    (stream.bytes / 4.0).ceil()
}

pub(super) fn registers(profile: &Profile, tiling: &Tiling) -> i64 {
    let results: f64 = profile.results.iter().map(|result| words(result) * values(result, tiling)).sum();
    // Each lane along a combined dimension has its own accumulator.
    let lanes = tiling.along.filter(|&dim| profile.combines(dim)).map_or(1, |dim| tiling.points[dim].min(4));
    let results = results * if profile.interleaves() { lanes as f64 } else { 1.0 };
    let operands: f64 = profile.operands.iter().map(|operand| words(operand) * values(operand, tiling)).sum();
    (BASE_REGISTERS + if profile.fold.is_some() { results + 2.0 * operands } else { results.max(operands) }) as i64
}

/// The registers that one step fills from global memory.
pub(super) fn loads_in_place(profile: &Profile, tiling: &Tiling, config: &StageConfig) -> i64 {
    let in_place = (0..profile.operands.len()).filter(|&number| config.packs.iter().all(|pack| pack.operand != number));
    in_place
        .map(|number| &profile.operands[number])
        .map(|operand| words(operand) * values(operand, tiling))
        .sum::<f64>() as i64
}

/// Whether threads read an operand better from shared memory: many read each cell, or a warp reads across its grain.
pub(super) fn prefers_staging(profile: &Profile, gpu: &Gpu, tiling: &Tiling, operand: &Stream) -> bool {
    let sharers: i64 = profile.dims().filter(|&dim| !operand.moves_with(dim)).map(|dim| tiling.threads[dim]).product();
    let steps: f64 = (profile.combined().iter().filter(|&&dim| operand.moves_with(dim)))
        .map(|&dim| div_ceil(profile.extents[dim], tiling.size(dim)) as f64)
        .product();
    let is_tiny =
        profile.kept().all(|dim| !operand.moves_with(dim)) && operand.footprint(&profile.extents) <= 8.0 * LINE;
    let is_crossed = tiling.along.is_some_and(|along| {
        let has_runs = |&dim: &usize| profile.combines(dim) || tiling.size(dim) as f64 * operand.bytes >= SECTOR;
        operand.strides[along] as f64 * operand.bytes >= LINE
            && tiling.threads[along] >= 8
            && operand.nearest_first.first().is_some_and(|dim| operand.strides[*dim] == 1 && has_runs(dim))
    });
    // A copy sets overlapping windows apart, where the cache holds each cell once.
    let tile: Vec<_> = (0..profile.extents.len()).map(|dim| tiling.block_extent(profile, dim)).collect();
    let swells = operand.copy_bytes(&tile) > SHARERS.max(sharers / 2) as f64 * operand.footprint(&tile);
    operand.buffer.is_some()
        && !gpu.is_emulated
        && !swells
        && !is_tiny
        && (is_crossed || sharers >= SHARERS && steps >= STEPS_STAGED)
}

/// The time that one block takes for all of it. Other blocks fill most of its waits.
pub(super) fn cycles_within(profile: &Profile, gpu: &Gpu, tiling: &Tiling) -> f64 {
    let block = Block::new(profile, gpu, tiling);
    let work = block.work();
    let waits = match gpu.is_emulated {
        true => 10.0 * work.barriers * tiling.block_size() as f64,
        false => 0.25 * work.lifetime(),
    };
    block.count() * (block.busy(&work) + waits)
}

/// The time of the whole stage.
pub(super) fn cycles(profile: &Profile, gpu: &Gpu, tiling: &Tiling) -> f64 {
    let block = Block::new(profile, gpu, tiling);
    let (work, threads, units) = (block.work(), tiling.block_size(), profile.machine.threads as f64);
    let (blocks, busy) = (block.count(), block.busy(&work));
    let alone = if gpu.is_emulated {
        (blocks / units).ceil() * (busy + 10.0 * (BLOCK_START + work.barriers * threads as f64))
    } else {
        let fitting = (gpu.registers_per_block as i64 / registers(profile, tiling)).min(RESIDENT_THREADS);
        let resident = (fitting / (block.warps as i64 * gpu.warp as i64)).clamp(1, RESIDENT_BLOCKS) as f64;
        let (working, waiting) = ((blocks / units).ceil() * busy, (blocks / units / resident).ceil() * work.lifetime());
        // Small blocks leave schedulers idle, and large ones leave a multiprocessor nothing to do at a barrier.
        let awkwardness = (128.0 / threads as f64).max(threads as f64 / 256.0).max(1.0).powf(0.25);
        awkwardness * (working.max(waiting) + 0.25 * working.min(waiting))
    };
    if tiling.parts == 1 {
        return alone;
    }
    let kept = |dim: usize| if profile.combines(dim) { 1 } else { block.extent(dim) };
    let partial: f64 = profile.results.iter().map(|result| lines(result, SECTOR, kept)).sum();
    alone * if block.is_scan() { 2.0 } else { 1.0 } + LAUNCH + 2.0 * partial * blocks / units
}

struct Block<'a> {
    profile: &'a Profile<'a>,
    gpu: &'a Gpu,
    tiling: &'a Tiling,
    warps: f64,
    /// The threads of a warp, by dimension.
    in_warp: Vec<i64>,
    width: i64,
    /// Passes through the innermost loop.
    steps: f64,
}

/// What a block does from start to end.
#[derive(Default)]
struct Work {
    /// Of one thread.
    instructions: f64,
    /// Words that one thread reads from global memory.
    fetched: f64,
    barriers: f64,
    /// Cycles of the L1 cache and shared memory, for one warp.
    cache: f64,
    /// To and from L2, for the whole block.
    sectors: f64,
}

impl Work {
    fn lifetime(&self) -> f64 {
        let waits = (self.fetched / WORDS_IN_FLIGHT).ceil() * MEMORY_LATENCY;
        MEMORY_LATENCY + waits.max(self.instructions) + self.barriers * BARRIER
    }
}

impl<'a> Block<'a> {
    fn new(profile: &'a Profile, gpu: &'a Gpu, tiling: &'a Tiling) -> Self {
        let warp = if gpu.is_emulated { 1 } else { gpu.warp as i64 };
        let (mut in_warp, mut spare) = (vec![1; profile.extents.len()], warp);
        for dim in tiling.thread_order(profile).into_iter().rev() {
            in_warp[dim] = tiling.threads[dim].min(spare);
            spare = div_ceil(spare, in_warp[dim]);
        }
        let trips = |&dim: &usize| div_ceil(tiling.block_extent(profile, dim), tiling.size(dim)) as f64;
        let (warps, steps) =
            (div_ceil(tiling.block_size(), warp) as f64, profile.combined().iter().map(trips).product());
        Self { profile, gpu, tiling, warps, in_warp, width: tiling.width(profile, gpu), steps }
    }

    fn extent(&self, dim: usize) -> i64 {
        self.tiling.block_extent(self.profile, dim)
    }

    /// How many the stage has.
    fn count(&self) -> f64 {
        self.profile.dims().map(|dim| div_ceil(self.profile.extents[dim], self.extent(dim)) as f64).product()
    }

    /// The cycles for which it keeps a multiprocessor busy.
    fn busy(&self, work: &Work) -> f64 {
        let demands =
            [self.warps * work.instructions / ISSUE_WIDTH, self.warps * work.cache, work.sectors, BLOCK_START];
        // They never overlap perfectly.
        demands.into_iter().fold(0.0, f64::max) + 0.2 * demands.iter().sum::<f64>()
    }

    fn is_scan(&self) -> bool {
        self.profile.fold.as_ref().is_some_and(|fold| fold.is_scan)
    }

    fn takes_runs(&self) -> bool {
        self.profile.fold.as_ref().is_some_and(|fold| !fold.interleaves())
    }

    fn work(&self) -> Work {
        let Self { profile, tiling, .. } = *self;
        let points = tiling.points.iter().product::<i64>() as f64;
        let mut work = Work { instructions: PROLOGUE + self.steps * points * profile.operations, ..Work::default() };
        for (number, operand) in profile.operands.iter().enumerate().filter(|(_, operand)| operand.buffer.is_some()) {
            let repeats = if profile.combined().iter().any(|&dim| operand.moves_with(dim)) { self.steps } else { 1.0 };
            if prefers_staging(profile, self.gpu, tiling, operand) {
                self.stage(operand, repeats, &mut work);
            } else {
                self.access(operand, repeats, &mut work);
                work.fetched += repeats * values(operand, tiling) * words(operand);
            }
            let is_twin = |other: &Stream| other.buffer == operand.buffer && other.strides == operand.strides;
            if !profile.operands[..number].iter().any(is_twin) {
                work.sectors += lines(operand, SECTOR, |dim| self.extent(dim));
            }
        }
        for result in &profile.results {
            self.access(result, if self.is_scan() { self.steps } else { 1.0 }, &mut work);
            work.sectors += lines(result, SECTOR, |dim| self.extent(dim));
        }

        let sharing: i64 = profile.combined().iter().map(|&dim| tiling.threads[dim]).product();
        let levels = (sharing as f64).log2().ceil() * if self.takes_runs() { self.steps } else { 1.0 };
        let cells = profile.kept().map(|dim| tiling.points[dim] as f64).product::<f64>();
        let handed = cells * profile.results.len() as f64;
        work.instructions += levels * (8.0 + cells * profile.combine_operations + 3.0 * handed);
        work.cache += levels * 2.0 * handed;
        work.barriers += levels * 2.0 * (handed / 4.0).ceil();
        work
    }

    /// Reading or writing a stream where it lies.
    fn access(&self, stream: &Stream, repeats: f64, work: &mut Work) {
        let Self { profile, tiling, .. } = *self;
        let is_vector = tiling.along.is_some_and(|dim| stream.is_aligned(dim, profile.extents[dim], self.width));
        let spanned = |dim: usize| match Some(dim) == tiling.along {
            _ if self.takes_runs() && profile.combines(dim) => self.in_warp[dim] * tiling.points[dim],
            true => self.in_warp[dim] * self.width,
            false => self.in_warp[dim],
        };
        let count = repeats * values(stream, tiling) / if is_vector { self.width as f64 } else { 1.0 };
        work.instructions += count;
        work.cache += count * lines(stream, LINE, spanned);
    }

    /// Copying an operand to shared memory, and reading it there.
    fn stage(&self, operand: &Stream, repeats: f64, work: &mut Work) {
        let Self { profile, tiling, .. } = *self;
        let cells: f64 = operand.nearest_first.iter().map(|&dim| self.extent(dim) as f64).product();
        let copied = cells / tiling.block_size() as f64;
        let width = match tiling.along {
            Some(dim) if operand.moves_with(dim) => self.width,
            // Neighbouring steps are read at once.
            _ if profile.combined().iter().all(|&dim| tiling.threads[dim] == 1) => profile.width.clamp(1, 4),
            _ => 1,
        };
        let reads = repeats * values(operand, tiling) / width as f64;
        let readers: i64 = operand.nearest_first.iter().map(|&dim| self.in_warp[dim]).product();
        work.instructions += 2.0 * copied + reads;
        work.fetched += copied * words(operand);
        work.cache += copied + lines(operand, LINE, |dim| self.extent(dim)) / self.warps;
        // Even a broadcast hands each thread only eight bytes a cycle.
        let bytes = width as f64 * operand.bytes;
        work.cache += reads * (readers as f64 * bytes / LINE).max(bytes / 8.0).max(1.0);
    }
}
