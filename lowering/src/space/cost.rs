//! What a whole configuration of a stage costs: its instructions, its copies, and its traffic between the caches.

use super::core::{Copies, Shape};
use super::profile::{CACHE_LINE, Profile, RUN_TO_SKIP, Stream};
use crate::config::StageConfig;
use crate::counting::div_ceil;

/// About what it costs a thread to start one more task.
const TASK_CYCLES: f64 = 100.0;
/// What the start of a run costs in bytes, on the way into L1, into L2 and from memory.
const RUN_STARTS: [f64; 3] = [0.0, 96.0, 384.0];
/// The runs that the CPU fetches ahead side by side.
const FOLLOWED_RUNS: f64 = 24.0;
/// How much longer memory takes if the CPU cannot tell what to fetch ahead.
const UNFORESEEN: f64 = 0.8;
/// How much longer streaming takes if a register tile does not fill whole lines.
const BROKEN_STREAM: f64 = 3.0;
/// How much does not overlap with the longest part: of computing, and of the traffic over each link.
const EXPOSED: [f64; 4] = [0.3, 0.12, 0.2, 0.25];

/// In cycles of the thread that has most to do.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    pub computing: f64,
    pub copying: f64,
    /// Into L1, into L2 and from memory, while computing.
    pub traffic: [f64; 3],
    pub sharing: f64,
}

impl Cost {
    pub fn total(&self) -> f64 {
        let [near, middle, far] = self.traffic;
        let overlapping = [self.computing, near, middle, far];
        let longest = overlapping.into_iter().fold(0.0, f64::max);
        let exposed: f64 = overlapping
            .iter()
            .zip(EXPOSED)
            .filter(|(part, _)| **part < longest)
            .map(|(part, share)| part * share)
            .sum();
        longest + exposed + self.copying + self.sharing
    }

    pub fn of(profile: &Profile, config: &StageConfig) -> Self {
        let (nest, from_memory) = (Nest::new(profile, config), profile.machine.rates.bytes_a_cycle(2));
        let (shape, last) = (Shape::of(profile, config), nest.first_register_loop);
        let packed: Vec<_> = nest.pack_levels.iter().map(Option::is_some).collect();
        let tiles = nest.trips(last);
        let hosting = &nest.tiles[nest.hosting_level];
        let overflow = (profile.attached.bytes(hosting) / profile.machine.l2_bytes as f64 - 0.5).clamp(0.0, 1.0);
        let attached = nest.trips(nest.hosting_level)
            * (profile.attached.cycles(hosting) + overflow * profile.attached.bytes(hosting) / from_memory);
        // The last tile along a dimension may be short.
        let filled: f64 =
            (0..profile.extents.len()).map(|dim| nest.tiles[0][dim] as f64 / nest.tiles[last][dim] as f64).product();
        let computing = filled.min(tiles)
            * shape.cycles(profile, &nest.tiles[last], Copies::Given(&packed), Some(config))
            + attached;
        // Each run starts without a best, and skips little until it has found a good one.
        let run: f64 = profile.combined().iter().map(|&dim| nest.tiles[last][dim] as f64).product();
        let computing = computing * if config.skips { 1.0 + RUN_TO_SKIP / (RUN_TO_SKIP + run) } else { 1.0 };
        let mut cost = Self { computing, ..Self::default() };

        let threads = (nest.tasks as f64).min(profile.machine.threads as f64);
        let rounds = (nest.tasks as f64 / threads).ceil();
        let machine = profile.machine;
        let capacities = [machine.l1_bytes as f64, machine.l2_bytes as f64, machine.l3_bytes as f64 / threads];
        let mut fetching = vec![[0.0; 3]; packed.len()];
        for (layer, capacity) in capacities.into_iter().enumerate() {
            // Caches are neither fully associative nor ruthless, so the limit is soft.
            for capacity in [0.6 * capacity, capacity] {
                let Some(level) = nest.first_that_fits(capacity, rounds, layer).checked_sub(1) else { continue };
                for (number, operand) in profile.operands.iter().enumerate() {
                    let (in_place, copied) = nest.fetching(operand, nest.pack_levels[number], level, layer);
                    cost.traffic[layer] += in_place / 2.0;
                    fetching[number][layer] += copied / 2.0;
                }
                let written =
                    profile.results.iter().map(|result| nest.fetching(result, None, level, layer).0).sum::<f64>();
                cost.traffic[layer] += if config.streams { 0.0 } else { written * 0.85 };
            }
        }
        for (operand, _) in
            profile.operands.iter().zip(&packed).filter(|(operand, packed)| operand.is_leading && !**packed)
        {
            let is_far =
                operand.is_cold || profile.swept.is_none() && operand.footprint(&nest.tiles[0]) > capacities[2];
            let is_read_once = profile.dims().all(|dim| operand.moves_with(dim));
            let is_jumpy = operand.runs(&nest.tiles[nest.tiles.len() - 1]).share_pages()
                || shape.row_of(profile, operand).is_some()
                    && operand.strides[shape.lanes.unwrap_or(0)] > 2 * shape.width;
            let share = f64::from(operand.is_cold) + if is_far && is_read_once && is_jumpy { UNFORESEEN } else { 0.0 };
            cost.traffic[2] += share * operand.footprint(&nest.tiles[0]) / from_memory;
        }
        if config.streams {
            let streamed = |result: &Stream| {
                let run = result.runs(&nest.tiles[nest.tiles.len() - 1]);
                let is_whole = run.bytes % CACHE_LINE == 0.0 && run.lines() * CACHE_LINE == run.bytes * run.count;
                result.footprint(&nest.tiles[0]) / from_memory * if is_whole { 1.0 } else { BROKEN_STREAM }
            };
            cost.traffic[2] += profile.results.iter().map(streamed).sum::<f64>();
        }
        for ((operand, level), fetching) in profile.operands.iter().zip(&nest.pack_levels).zip(fetching) {
            let Some(level) = level.filter(|&level| level > 0 || !operand.can_prepare) else { continue };
            let lanes = shape.lanes.filter(|&dim| operand.moves_with(dim)).map_or(1, |_| shape.width) as f64;
            let (accesses, shuffles) = shape.access(operand, shape.row_of(profile, operand).is_some());
            let values = nest.trips(level) * operand.copy_bytes(&nest.tiles[level]) / operand.bytes.max(1.0) / lanes;
            cost.copying += values * (1.0 + (accesses + shuffles) / 2.0) + fetching.into_iter().fold(0.0, f64::max);
        }
        let [computing, copying] = [cost.computing, cost.copying].map(|cycles| cycles * rounds);
        Self { computing, copying, traffic: cost.traffic.map(|cycles| cycles * rounds), sharing: 0.0 }
            .shared(&nest, rounds)
    }

    fn shared(mut self, nest: &Nest, rounds: f64) -> Self {
        let Nest { profile, config, .. } = *nest;
        self.sharing = if nest.tasks > 1 { profile.machine.rates.hand_off() + rounds * TASK_CYCLES } else { 0.0 };
        if let Some((fold, cut)) =
            profile.fold.as_ref().zip(config.tasks.iter().find(|tasks| profile.combines(tasks.dim)))
        {
            let results: f64 = profile.results.iter().map(|result| result.footprint(&profile.extents)).sum();
            self.sharing +=
                if fold.is_scan { 0.5 * self.total() } else { cut.size as f64 * (results / 6.0 + TASK_CYCLES) };
        }
        self
    }
}

/// The loops of one task, as the schedule will lay them out.
struct Nest<'a> {
    profile: &'a Profile<'a>,
    config: &'a StageConfig,
    tasks: i64,
    /// The extents outside each loop, and then inside the last.
    tiles: Vec<Vec<i64>>,
    /// By operand, how many loops lie outside its copy.
    pack_levels: Vec<Option<usize>>,
    first_register_loop: usize,
    /// How many loops lie outside its producers.
    hosting_level: usize,
}

impl<'a> Nest<'a> {
    fn new(profile: &'a Profile<'a>, config: &'a StageConfig) -> Self {
        let (mut tile, mut tasks) = (profile.extents.clone(), 1);
        for cut in &config.tasks {
            tile[cut.dim] = profile.part_length(config, cut.dim, cut.size);
            tasks *= div_ceil(profile.extents[cut.dim], tile[cut.dim]);
        }
        let (mut tiles, mut dims, mut ends) = (vec![tile], Vec::new(), vec![0]);
        let mut open = |loops: &mut dyn Iterator<Item = (usize, i64)>| {
            for (dim, size) in loops {
                let mut tile = tiles[dims.len()].clone();
                if size < std::mem::replace(&mut tile[dim], size) {
                    tiles.push(tile);
                    dims.push(dim);
                }
            }
            ends.push(dims.len());
        };
        config.layers.iter().for_each(|layer| open(&mut layer.iter().map(|tile| (tile.dim, tile.size))));
        for combined in [false, true] {
            let listed =
                config.registers.iter().map(|factor| factor.dim).filter(|&dim| profile.combines(dim) == combined);
            open(&mut listed.map(|dim| (dim, config.register_size(dim))));
        }
        let level = |operand: usize| {
            let end =
                ends[config.packs.iter().find(|pack| pack.operand == operand)?.layer.min(config.layers.len() + 1)];
            Some(
                dims[..end]
                    .iter()
                    .rposition(|&dim| profile.operands[operand].moves_with(dim))
                    .map_or(0, |last| last + 1),
            )
        };
        let pack_levels = (0..profile.operands.len()).map(level).collect();
        let hosting_level = ends[config.layers.len().min(1)];
        Self {
            profile,
            config,
            tasks,
            tiles,
            pack_levels,
            hosting_level,
            first_register_loop: ends[config.layers.len()],
        }
    }

    /// How often the tile of this level is entered.
    fn trips(&self, level: usize) -> f64 {
        self.tiles[0].iter().zip(&self.tiles[level]).map(|(&whole, &tile)| div_ceil(whole, tile) as f64).product()
    }

    /// The outermost level whose tile stays in a cache while it runs. At 0, nothing leaves from one call to the next.
    fn first_that_fits(&self, capacity: f64, rounds: f64, layer: usize) -> usize {
        let bytes = |level: usize| {
            let held = |stream: &Stream| stream.runs(&self.tiles[level]).occupied(layer == 0);
            let operands = self.profile.operands.iter().zip(&self.pack_levels).map(|(operand, &pack)| match pack {
                Some(pack) if level >= pack => {
                    operand.copy_bytes(&self.tiles[level])
                        + if level == 0 && !operand.can_prepare { held(operand) } else { 0.0 }
                }
                Some(pack) => operand.copy_bytes(&self.tiles[pack]) + held(operand),
                None => held(operand),
            });
            let results = self.profile.results.iter().filter(|_| !self.config.streams).map(held);
            operands.chain(results).sum::<f64>() * if level == 0 { rounds } else { 1.0 }
        };
        (0..self.tiles.len()).find(|&level| bytes(level) <= capacity).unwrap_or(self.tiles.len())
    }

    /// The cycles that bring a stream into a cache which keeps nothing from one tile of `level` to the next:
    /// while computing, and while its copy is made.
    fn fetching(&self, stream: &Stream, pack: Option<usize>, level: usize, layer: usize) -> (f64, f64) {
        let (rate, start) = (self.profile.machine.rates.bytes_a_cycle(layer), RUN_STARTS[layer]);
        let cycles = |level: usize, run: f64| {
            let runs = stream.runs(&self.tiles[level]);
            let is_near = stream.is_attached && layer > 0;
            if is_near {
                0.0
            } else {
                self.trips(level) * runs.lines() * CACHE_LINE * (1.0 + start / run.max(CACHE_LINE)) / rate
            }
        };
        let Some(pack) = pack else {
            let runs = self.tiles.iter().rev().map(|tile| stream.runs(tile));
            let least = stream.runs(&self.tiles[self.tiles.len() - 1]).count.max(FOLLOWED_RUNS);
            return (
                cycles(level, runs.take_while(|runs| runs.count <= least).last().map_or(0.0, |runs| runs.bytes)),
                0.0,
            );
        };
        let copy = |level: usize| self.trips(level) * stream.copy_bytes(&self.tiles[level]) / rate;
        if pack == 0 && stream.can_prepare {
            return (copy(level), 0.0);
        }
        let source = cycles(level.min(pack), stream.runs(&self.tiles[pack]).bytes);
        let stays = level < pack || layer == 2;
        if stays { (0.0, source) } else { (copy(level), source + copy(pack)) }
    }
}
