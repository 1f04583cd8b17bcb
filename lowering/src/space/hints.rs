//! Decisions that only tell the caches what to do: streaming stores, peeling and prefetching.

use super::Decisions;
use super::profile::{CACHE_LINE, Profile, Stream};
use crate::config::{Prefetch, StageConfig};
use crate::counting::div_ceil;

/// Peeling gives each run two edges, so it is offered only for this many vectors, and preferred for more.
const VECTORS_TO_PEEL: i64 = 8;
const VECTORS_THAT_GAIN: i64 = 128;
/// The share of the last cache that a kernel can count on.
const KEPT_OF_L3: f64 = 0.75;
/// How many cores share one on a current server.
const CORES_OF_L3: f64 = 8.0;
const FARTHEST_TILES: i64 = 64;
const FARTHEST_BYTES: f64 = 8192.0;

/// `whole` has the stage's extents, and `tile` those that the register loops cover.
pub(super) fn choose(profile: &Profile, whole: &[i64], tile: &[i64], ask: &mut Decisions, config: &mut StageConfig) {
    let machine = profile.machine;
    let is_large = |stream: &Stream| stream.footprint(&profile.extents) > machine.l2_bytes as f64 / 2.0;
    let looping = config.registers.iter().map(|factor| factor.dim).filter(|&dim| config.register_size(dim) < tile[dim]);
    let looping: Vec<_> = looping.collect();

    if let Some((lanes, result)) =
        config.lanes.zip(profile.results.first()).filter(|(lanes, result)| result.contiguous[lanes.dim])
    {
        let is_written_once = profile
            .fold
            .as_ref()
            .is_none_or(|fold| fold.is_scan || fold.dims.iter().all(|&dim| tile[dim] == whole[dim]));
        let is_packed = config.packs.iter().any(|pack| profile.operands[pack.operand].moves_with(lanes.dim));
        let can_peel = !profile.combines(lanes.dim) && !is_packed && tile[lanes.dim] >= VECTORS_TO_PEEL * lanes.size;
        let register: Vec<_> = (0..tile.len()).map(|dim| config.register_size(dim).min(tile[dim])).collect();
        let is_ragged = result.is_off_lines(lanes.dim, (CACHE_LINE / result.bytes) as i64);
        let is_long_row = tile[lanes.dim] >= VECTORS_THAT_GAIN * lanes.size && result.runs(&register).count == 1.0;
        if is_written_once && is_large(result) && result.is_output {
            // A line that is streamed in two parts, or in part, costs several times what it saves.
            let fills_lines =
                (!is_ragged || can_peel && is_long_row) && result.runs(&register).bytes % CACHE_LINE == 0.0;
            let read = profile.operands.iter().filter(|it| it.is_leading).map(|it| it.footprint(whole)).sum::<f64>();
            let (written, kept) = (result.footprint(whole), KEPT_OF_L3 * machine.l3_bytes as f64);
            config.streams = ask.flag("stream", fills_lines && written + read.min(written) > kept);
        }
        config.peels = can_peel && ask.flag("peel", is_ragged && (config.streams || is_long_row));
    }

    let leading = profile.operands.iter().enumerate().filter(|(_, operand)| operand.is_leading);
    let streams = leading.map(|(number, operand)| (Some(number), operand));
    for (operand, stream) in
        streams.chain(profile.results.first().filter(|_| !config.streams).map(|result| (None, result)))
    {
        let foreseen = next_tile(profile, stream, operand, whole, ask);
        if let Some(prefetch) = foreseen.or_else(|| listed(profile, stream, operand, ask)) {
            let whole_tiles = |ahead: Prefetch| {
                let size = config.register_size(ahead.dim);
                Prefetch { distance: div_ceil(ahead.distance, size) * size, ..ahead }
            };
            let prefetch = if foreseen.is_some() { prefetch } else { prefetch.map(whole_tiles) };
            config.prefetches.extend(prefetch);
            continue;
        }
        if !is_large(stream) {
            continue;
        }
        let name = operand.map_or("prefetch results".into(), |operand| format!("prefetch #{operand}"));
        // The two innermost loops that move it.
        let mut dims: Vec<_> = looping.iter().rev().copied().filter(|&dim| stream.moves_with(dim)).collect();
        if config.packs.iter().any(|pack| Some(pack.operand) == operand) {
            dims.sort_by_key(|&dim| stream.strides[dim]);
        }
        dims.truncate(2);
        let Some(&innermost) = dims.first().filter(|_| ask.flag(&name, false)) else { continue };
        let dim = ask.index(&format!("{name} along"), dims, innermost);
        let (size, step) = (config.register_size(dim), stream.strides[dim] as f64 * stream.bytes);
        let is_useful = |&tiles: &i64| {
            tiles == 1
                || tiles < div_ceil(whole[dim], size)
                    && (step > CACHE_LINE || (tiles * size) as f64 * step <= FARTHEST_BYTES)
        };
        let options: Vec<_> = (0..=FARTHEST_TILES.ilog2()).map(|power| 1 << power).filter(is_useful).collect();
        let tiles = ask.number(&format!("{name} tiles"), options.iter().copied(), options[options.len() / 2]);
        config.prefetches.push(Prefetch { operand, dim, distance: tiles * size });
    }
}

/// `None` unless the stage is the one of its sweep that fetches the stream.
pub(super) fn next_tile(
    profile: &Profile,
    stream: &Stream,
    operand: Option<usize>,
    whole: &[i64],
    ask: &mut Decisions,
) -> Option<Option<Prefetch>> {
    let (dim, is_better) = profile.swept.zip(stream.fetches_next_tile)?;
    let name = format!("prefetch next tile of #{}", operand.unwrap_or(0));
    Some(ask.flag(&name, is_better).then(|| Prefetch { operand, dim, distance: whole[dim] }))
}

/// `None` unless the stream's positions come from a list. The CPU cannot foresee those.
pub(super) fn listed(
    profile: &Profile,
    stream: &Stream,
    operand: Option<usize>,
    ask: &mut Decisions,
) -> Option<Option<Prefetch>> {
    let (dim, name) = (stream.listed_along?, format!("prefetch #{} ahead", operand?));
    let machine = profile.machine;
    // One step along it may take in several positions.
    let within: i64 = (dim + 1..stream.listed.len())
        .filter(|&inner| stream.listed[inner])
        .map(|inner| profile.extents[inner])
        .product();
    let is_large = stream.buffer_bytes > machine.l2_bytes as f64;
    let is_row = stream.contiguous.iter().any(|&contiguous| contiguous);
    // For single cells that the last cache holds, asking costs more than it saves. Other processes fill the other cores' shares.
    let own_share = machine.l3_bytes as f64 * (machine.threads as f64 / CORES_OF_L3).min(1.0);
    let preferred = if is_row && within > 1 {
        64
    } else if is_row {
        16
    } else {
        64 * i64::from(stream.buffer_bytes > own_share)
    };
    let options = [0, 8, 16, 32, 64, 128].map(|positions| div_ceil(positions, within));
    let distance = if is_large { ask.number(&name, options, div_ceil(preferred, within)) } else { 0 };
    Some((distance > 0).then_some(Prefetch { operand, dim, distance }))
}
