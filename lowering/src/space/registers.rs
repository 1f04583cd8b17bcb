//! Decisions on the register tile: lanes, unrolling, accumulators and the order of its loops.

use std::cmp::Reverse;

use super::Decisions;
use super::core::Shape;
use super::profile::{Profile, Stream};
use crate::config::{Factor, StageConfig};
use crate::counting::div_ceil;
use crate::fold::Fold;
use crate::schedule::{MAX_LANES, MAX_POINTS, MAX_UNROLLED};

/// Instructions in the innermost loop that the default unrolls up to, and that no candidate exceeds.
const PREFERRED_BODY: f64 = 112.0;
const LONGEST_BODY: f64 = 1200.0;
/// In vectors, and how many such rows are taken at a time.
const SHORT_ROW: i64 = 8;
/// With no more register tiles than this, an edge that is taken a row at a time costs a noticeable share.
const FEW_TILES: i64 = 16;
pub(super) const LONG_FUNCTION: f64 = 17.0;
/// Independent accumulators that keep two units with a latency of four busy.
const CHAINS_IN_FLIGHT: i64 = 8;

pub(super) fn choose(profile: &Profile, shape: &Shape, ask: &mut Decisions, config: &mut StageConfig) {
    config.lanes = shape.lanes.map(|dim| {
        // The steps of a long function wait for one another. Wider vectors interleave several of them.
        let is_long = profile.fold.is_none() && profile.operations >= LONG_FUNCTION;
        let is_possible = |&width: &i64| (2..=MAX_LANES.min(2 * profile.extents[dim] - 1)).contains(&width);
        let widths = [shape.width / 2, shape.width * 2]
            .into_iter()
            .chain(is_long.then_some(4 * shape.width))
            .filter(is_possible);
        let preferred =
            widths.clone().filter(|_| is_long && profile.extents[dim] >= 16 * shape.width).fold(shape.width, i64::max);
        Factor { dim, size: ask.number("lanes", widths.chain([shape.width]), preferred) }
    });

    // Results are stored in the order of their memory; operands are read in the order of theirs.
    let mut kept: Vec<_> = profile.kept().collect();
    kept.sort_by_key(|&dim| Reverse(profile.results.iter().map(|result| result.strides[dim]).max()));
    let window = profile.operands.iter().find_map(|operand| shape.window(profile, operand)).map(|(dim, _)| dim);
    let mut combined = profile.combined().to_vec();
    if !profile.keeps_order() {
        combined.sort_by_key(|&dim| {
            (
                Some(dim) == shape.lanes || Some(dim) == window,
                Reverse(profile.operands.iter().map(|operand| operand.strides[dim]).max()),
            )
        });
        ask.order("reduction", &mut combined);
    }

    let instructions = (profile.operations + profile.operands.len() as f64 / 4.0).max(1.0);
    let most_copies = MAX_UNROLLED.min(MAX_POINTS / config.lanes.map_or(1, |lanes| lanes.size));
    let mut copies = 1;
    let mut counts = vec![1; profile.extents.len()];
    let mut unroll = |dim: usize, options: &[i64], preferred: i64, copies: &mut i64| {
        let needed = div_ceil(profile.extents[dim], config.width(dim));
        let room = most_copies.min((LONGEST_BODY / instructions) as i64) / *copies;
        let most = if profile.fits_registers(dim) { needed.min(room).max(1) } else { 1 };
        let options = options.iter().copied().chain((needed <= 32).then_some(needed)).filter(|&count| count <= most);
        counts[dim] = ask.number(&format!("unroll d{dim}"), options, preferred.min(most));
        *copies *= counts[dim];
    };
    for &dim in kept.iter().rev() {
        let units = (shape.size(dim) / config.width(dim).max(shape.size(dim) / shape.units[dim])).max(1);
        let options: Vec<_> = ((units - 2).max(1)..=units + 2).chain([1, 2, 4, 2 * units]).collect();
        unroll(dim, &options, units, &mut copies);
    }
    let cells = copies;
    let mut inner_loops_vanish = true;
    for &dim in combined.iter().rev() {
        let (needed, room) = (profile.extents[dim], (PREFERRED_BODY / (instructions * copies as f64)) as i64);
        let preferred = match Some(dim) == shape.lanes {
            // A short row is read in one go, which leaves no loop and reads memory in order.
            true if cells <= SHORT_ROW && needed <= SHORT_ROW * shape.width => div_ceil(needed, shape.width),
            true => shape.units[dim],
            false if Some(dim) == window => needed,
            false if profile.decides(dim) => needed,
            false if !inner_loops_vanish => 1,
            // Requests for listed cells should come steadily, not in bursts.
            false if needed <= 2 * room && !profile.operands.iter().any(|it| it.listed.get(dim) == Some(&true)) => {
                needed
            }
            // Two terms of a minimum or a maximum share their test for NaN. Those that are skipped have none.
            false => {
                let shares_test = profile.fold.as_ref().is_some_and(Fold::has_float_extreme) && !profile.skips;
                1 << room.clamp(1 + i64::from(shares_test), 4).ilog2()
            }
        };
        // Rows that are read once are transposed in place, a piece at a time.
        let is_read_once = |operand: &&Stream| {
            profile.kept().all(|dim| operand.moves_with(dim) || shape.size(dim) >= profile.extents[dim])
        };
        let transposed =
            profile.operands.iter().filter(is_read_once).filter(|operand| shape.row_of(profile, operand) == Some(dim));
        let preferred = transposed.map(Stream::piece).fold(preferred, i64::max);
        inner_loops_vanish &= preferred == needed;
        unroll(dim, &[1, 2, 3, 4, 8, 16], preferred, &mut copies);
    }
    if profile.interleaves() {
        let unrolled = copies / cells;
        let options =
            [1, 2, 4, 8, unrolled].into_iter().filter(|&chains| chains <= unrolled && (chains - 1) * cells < 32);
        let preferred = (CHAINS_IN_FLIGHT / (cells * profile.results.len() as i64)).clamp(1, unrolled);
        config.accumulators = ask.number("accumulators", options, preferred) as usize;
    }

    config.skips = profile.fold.as_ref().is_some_and(|fold| fold.can_skip()) && ask.flag("skip", profile.skips);

    // It is no decision, since the sizes that are tuned for may have no remainder.
    let has_short_rows =
        |&dim: &usize| counts[dim] > 2 && Some(dim) != shape.lanes && profile.extents[dim] <= FEW_TILES * counts[dim];
    config.exact_edges = profile.fold.is_some()
        && profile.swept.is_none()
        && kept.iter().any(|dim| profile.open.contains(dim) && has_short_rows(dim));

    // A loop that runs once has no place in the order.
    let (mut looping, once): (Vec<_>, Vec<_>) =
        kept.iter().partition(|&&dim| counts[dim] * config.width(dim) < profile.extents[dim]);
    ask.order("registers", &mut looping);
    config.registers =
        [once, looping, combined].concat().into_iter().map(|dim| Factor { dim, size: counts[dim] }).collect();
}
