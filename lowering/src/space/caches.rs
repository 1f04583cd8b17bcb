//! Decisions on cache tiles and packed copies.

use std::cmp::Reverse;

use super::Decisions;
use super::profile::{CACHE_LINE, Profile, Stream};
use crate::config::{Factor, Layout, Pack, StageConfig};
use crate::counting::div_ceil;

/// No candidate makes a larger copy: it would be in no cache.
const MAX_COPY_BYTES: f64 = (16 << 20) as f64;
/// Rows that are read side by side when a large operand is crossed against its grain.
const PREFETCHED_ROWS: i64 = 8;
/// Enough to repay moving the rows that are kept.
const SLIDING_ROWS: i64 = 12;
/// Visits by register tiles that repay copying an operand which could be read in place.
const REUSE_THAT_REPAYS_A_COPY: f64 = 6.0;

/// Returns the extents of a tile of the outer layer, and of the inner.
pub(super) fn choose(profile: &Profile, ask: &mut Decisions, config: &mut StageConfig) -> [Vec<i64>; 2] {
    let task = Task::new(profile, config);
    let packed: Vec<_> = profile.operands.iter().map(|operand| task.prefers_copy(operand)).collect();
    let can_slide = |dim: &usize| profile.attached.has_halo(*dim) && Some(*dim) != task.lanes;
    let sliding = task.kept.iter().copied().find(can_slide).filter(|_| ask.flag("slide", false));
    let preferred = task.outer_tile(&packed, sliding);

    // What a copy depends on goes outside, so that the other loops share it.
    let mut order: Vec<_> =
        config.registers.iter().map(|factor| factor.dim).filter(|&dim| profile.can_cut(dim)).collect();
    order.sort_by_key(|&dim| {
        !profile.operands.iter().zip(&packed).any(|(operand, &packed)| packed && operand.moves_with(dim))
    });
    order.sort_by_key(|&dim| Some(dim) == sliding);
    let name = if sliding.is_some() { "sliding" } else { "L2" };
    let (outer_loops, outer) = task.layer(name, &order, &profile.extents, &preferred, ask);
    // The inner layer is rarely needed, so its decisions are asked only once it is wanted.
    let has_room = order.iter().any(|&dim| outer[dim] > task.register[dim]);
    let inner_order = if has_room && ask.flag("L1 tiles", false) { order.as_slice() } else { &[] };
    let (inner_loops, inner) = task.layer("L1", inner_order, &outer, &task.inner_tile(&outer), ask);

    let mut packs = Vec::new();
    for (index, operand) in profile.operands.iter().enumerate().filter(|(_, operand)| task.may_gain_from_copy(operand))
    {
        let tiles = [&profile.extents, &outer, &inner, &task.around_register_tile(&inner)];
        // 0 stands for no copy; a layer that cuts nothing off would repeat the one outside it.
        let is_distinct = |layer: usize| {
            layer == 1
                || operand.copy_bytes(tiles[layer]) != operand.copy_bytes(tiles[if layer == 0 { 1 } else { layer - 1 }])
        };
        let is_prepared = |layer| {
            layer == 0
                && operand.can_prepare
                && operand.copy_bytes(tiles[0]) <= MAX_COPY_BYTES.max(operand.buffer_bytes)
        };
        let layers: Vec<_> = (0..tiles.len())
            .filter(|&layer| {
                is_prepared(layer) || is_distinct(layer) && operand.copy_bytes(tiles[layer]) <= MAX_COPY_BYTES
            })
            .collect();
        let preferred = layers
            .iter()
            .find(|&&layer| (layer >= 1 || is_prepared(layer)) && packed[index])
            .map_or(0, |layer| layer + 1);
        let choice = ask.index(&format!("pack #{index}"), layers.iter().map(|layer| layer + 1).chain([0]), preferred);
        if let Some(layer) = choice.checked_sub(1) {
            let layout =
                if ask.flag(&format!("pack #{index} as rows"), false) { task.rows(operand) } else { Layout::Panels };
            packs.push(Pack { operand: index, layer, layout });
        }
    }
    (config.packs, config.slides) = (packs, sliding.is_some());
    config.layers = vec![outer_loops, inner_loops];
    [outer, inner]
}

/// One task of a stage whose register tile is settled.
struct Task<'a> {
    profile: &'a Profile<'a>,
    register: Vec<i64>,
    lanes: Option<usize>,
    /// The register loops that run more than once, outermost first.
    kept: Vec<usize>,
    combined: Vec<usize>,
}

impl<'a> Task<'a> {
    fn new(profile: &'a Profile<'a>, config: &StageConfig) -> Self {
        let register: Vec<_> =
            (0..profile.extents.len()).map(|dim| config.register_size(dim).min(profile.extents[dim])).collect();
        let looping =
            config.registers.iter().map(|factor| factor.dim).filter(|&dim| register[dim] < profile.extents[dim]);
        let (combined, kept) = looping.partition(|&dim| profile.combines(dim));
        Self { profile, register, lanes: config.lanes.map(|lanes| lanes.dim), kept, combined }
    }

    fn trips(&self, dim: usize, tile: &[i64]) -> i64 {
        div_ceil(tile[dim], self.register[dim])
    }

    /// How many register tiles read each cell of the operand.
    fn reuse(&self, operand: &Stream) -> f64 {
        let ignored = self.kept.iter().chain(&self.combined).filter(|&&dim| !operand.moves_with(dim));
        ignored.map(|&dim| self.trips(dim, &self.profile.extents) as f64).product()
    }

    fn is_scattered(&self, operand: &Stream) -> bool {
        self.lanes.is_some_and(|dim| operand.moves_with(dim) && !operand.contiguous[dim])
    }

    /// Whether the innermost loop jumps to another cache line of the operand at each step.
    fn is_crossed(&self, operand: &Stream) -> bool {
        self.combined.last().is_some_and(|&dim| operand.strides[dim] as f64 * operand.bytes > 4.0 * CACHE_LINE)
            && !self.profile.combined().iter().any(|&dim| operand.strides[dim] == 1)
    }

    fn may_gain_from_copy(&self, operand: &Stream) -> bool {
        let is_array = operand.buffer.is_some() && operand.copy_bytes(&self.profile.extents) > operand.bytes;
        is_array && (self.reuse(operand) > 1.0 || self.is_scattered(operand) || self.is_crossed(operand))
    }

    fn prefers_copy(&self, operand: &Stream) -> bool {
        let is_large = operand.footprint(&self.profile.extents) > self.profile.machine.l1_bytes as f64;
        let reuse = if operand.can_prepare { f64::INFINITY } else { self.reuse(operand) };
        (self.is_scattered(operand) || operand.is_guarded) && reuse > 1.0
            || self.is_crossed(operand) && is_large && reuse >= REUSE_THAT_REPAYS_A_COPY
    }

    /// What one register tile covers of `tile`: all of its combined dimensions.
    fn around_register_tile(&self, tile: &[i64]) -> Vec<i64> {
        (0..tile.len()).map(|dim| if self.profile.combines(dim) { tile[dim] } else { self.register[dim] }).collect()
    }

    /// Shortens `dims`, the first of them first, until `bytes` of the tile is at most `limit`.
    fn shrink(&self, tile: &mut [i64], dims: &[usize], limit: f64, bytes: impl Fn(&[i64]) -> f64) {
        for &dim in dims.iter().filter(|&&dim| self.profile.can_cut(dim)) {
            let mut smallest = tile.to_vec();
            smallest[dim] = self.register[dim];
            let (whole, least) = (bytes(tile), bytes(&smallest));
            if whole > limit && least < whole {
                let trips = self.trips(dim, tile);
                let fitting = 1 + ((limit - least).max(0.0) / (whole - least) * (trips - 1) as f64) as i64;
                tile[dim] = self.even(dim, tile[dim], fitting);
            }
        }
    }

    /// The size of at most `trips` register tiles that cuts `length` into equal tiles.
    fn even(&self, dim: usize, length: i64, trips: i64) -> i64 {
        let all = div_ceil(length, self.register[dim]);
        length.min(div_ceil(all, div_ceil(all, trips)) * self.register[dim])
    }

    /// The largest tile whose reused data stays in the caches.
    fn outer_tile(&self, packed: &[bool], sliding: Option<usize>) -> Vec<i64> {
        let (profile, machine) = (self.profile, self.profile.machine);
        let mut tile = profile.extents.clone();
        let bytes_of = |wanted: &dyn Fn(&Stream) -> bool, tile: &[i64]| {
            let streams = profile.operands.iter().zip(packed).filter(|(operand, _)| wanted(operand));
            streams
                .map(|(operand, &packed)| if packed { operand.copy_bytes(tile) } else { operand.footprint(tile) })
                .sum::<f64>()
        };
        let is_reused = |operand: &Stream| self.kept.iter().any(|&dim| !operand.moves_with(dim));
        let half_of_l2 = machine.l2_bytes as f64 / 2.0;
        if let Some(dim) = sliding {
            tile[dim] = self.even(dim, tile[dim], div_ceil(SLIDING_ROWS, self.register[dim]));
        }
        self.fit_producers(&mut tile, half_of_l2);

        // In place, a large operand is fetched ahead only along its rows, and only a few rows at a time.
        let mut in_place =
            profile.operands.iter().zip(packed).filter(|(_, packed)| !**packed).map(|(operand, _)| operand);
        if let Some(&dim) = self.combined.last().filter(|&&dim| profile.can_cut(dim) && !self.kept.is_empty())
            && in_place.any(|operand| self.is_crossed(operand) && operand.footprint(&tile) > half_of_l2)
        {
            let rows = PREFETCHED_ROWS * if profile.operands.iter().all(is_reused) { 4 } else { 1 };
            tile[dim] = self.even(dim, tile[dim], div_ceil(rows, self.register[dim]));
        }
        // Each register tile should find what it shares with the last in L1, if that leaves it long runs.
        if let Some(&innermost) =
            self.kept.last().filter(|_| !profile.skips && profile.operands.iter().filter(|o| is_reused(o)).count() > 1)
        {
            let shared =
                |tile: &[i64]| bytes_of(&|operand| !operand.moves_with(innermost), &self.around_register_tile(tile));
            self.shrink(&mut tile, &self.combined, machine.l1_bytes as f64, shared);
        }
        // What an outer register loop comes back to should stay in L2.
        let is_resident = |operand: &Stream| {
            operand.is_attached || self.kept.first().is_some_and(|&outermost| !operand.moves_with(outermost))
        };
        let dims = [self.kept.as_slice(), if profile.skips { &[] } else { &self.combined }].concat();
        self.shrink(&mut tile, &dims, half_of_l2, |tile| bytes_of(&is_resident, tile));
        let is_copied = |operand: &Stream| self.prefers_copy(operand) && !operand.can_prepare;
        self.shrink(&mut tile, &dims, half_of_l2, |tile| bytes_of(&is_copied, tile));
        tile
    }

    /// Halves the dimension that makes the producers repeat least, until what they write fits in `limit` bytes.
    fn fit_producers(&self, tile: &mut Vec<i64>, limit: f64) {
        let Profile { attached, extents, .. } = self.profile;
        while !attached.is_empty() && attached.bytes(tile) > limit {
            let halved = |&dim: &usize| {
                let mut half = tile.clone();
                half[dim] = self.even(dim, extents[dim], div_ceil(self.trips(dim, tile), 2));
                (self.profile.can_cut(dim) && attached.bytes(&half) < attached.bytes(tile)).then_some(half)
            };
            let cycles =
                |tile: &[i64]| attached.cycles(tile) / tile.iter().map(|&length| length as f64).product::<f64>();
            let Some(best) = self
                .kept
                .iter()
                .chain(&self.combined)
                .filter_map(halved)
                .min_by(|a, b| cycles(a).total_cmp(&cycles(b)))
            else {
                return;
            };
            *tile = best;
        }
    }

    /// A tile all of whose data fits in L1, reached by halving the dimension with the most trips.
    fn inner_tile(&self, outer: &[i64]) -> Vec<i64> {
        let mut tile = outer.to_vec();
        let bytes = |tile: &[i64]| self.profile.operands.iter().map(|operand| operand.footprint(tile)).sum::<f64>();
        while bytes(&tile) > self.profile.machine.l1_bytes as f64
            && let Some(&dim) =
                self.kept.iter().filter(|&&dim| self.trips(dim, &tile) > 1).max_by_key(|&&dim| self.trips(dim, &tile))
        {
            tile[dim] = self.even(dim, tile[dim], div_ceil(self.trips(dim, &tile), 2));
        }
        tile
    }

    /// Asks for the sizes and the order of a layer's loops, and returns them with the tile's extents.
    fn layer(
        &self,
        name: &str,
        order: &[usize],
        outer: &[i64],
        preferred: &[i64],
        ask: &mut Decisions,
    ) -> (Vec<Factor>, Vec<i64>) {
        let mut tile = outer.to_vec();
        for &dim in order {
            let all = self.trips(dim, outer);
            let trips = (0..all.ilog2() + 1).flat_map(|power| [1 << power, 3 << power >> 1]).chain([all]);
            let sizes = trips.filter(|&trips| trips <= all).map(|trips| self.even(dim, outer[dim], trips));
            tile[dim] = ask.number(&format!("{name} tile d{dim}"), sizes, preferred[dim].min(outer[dim]));
        }
        let mut cut: Vec<_> = order.iter().copied().filter(|&dim| tile[dim] < outer[dim]).collect();
        ask.order(name, &mut cut);
        (cut.into_iter().map(|dim| Factor { dim, size: tile[dim] }).collect(), tile)
    }

    /// The operand's own layout with the lanes contiguous, and rows that do not fall into the same cache sets.
    fn rows(&self, operand: &Stream) -> Layout {
        let mut axes: Vec<_> = (0..self.register.len()).filter(|&dim| operand.moves_with(dim)).collect();
        axes.sort_by_key(|&dim| (Some(dim) == self.lanes, Reverse(operand.strides[dim])));
        Layout::Array { axes, padding: (CACHE_LINE / operand.bytes) as i64 }
    }
}
