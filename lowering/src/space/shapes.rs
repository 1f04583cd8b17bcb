//! The shapes that a register tile could have, ranked by the model of one core.

use std::collections::HashMap;

use super::core::{Copies, Shape};
use super::profile::{CACHE_LINE, Profile, Stream};
use crate::counting::{div_ceil, rounded_up};

/// The ranked shapes that are worked out further, and how many of them may unroll the same dimensions.
const OFFERED: usize = 32;
const OFFERED_ALIKE: usize = 3;
const MAX_VECTORS: i64 = 8;
const FEW_ROWS: i64 = 4;
/// A second dimension of rows is tried if it is this short, or if the lanes are combined.
const SHORT_EXTENT: i64 = 8;

/// The best first.
pub(super) fn ranked(profile: &Profile) -> Vec<Shape> {
    let mut shapes = Vec::new();
    let lane_dims = profile.dims().filter(|&dim| profile.fits_registers(dim) && profile.extents[dim] > 1);
    for lanes in lane_dims.rev().map(Some).chain([None]) {
        let extent = lanes.map_or(1, |dim| profile.extents[dim]);
        let width = profile.width.min(rounded_up(extent));
        let most = MAX_VECTORS.min(div_ceil(extent, width));
        // A row at a listed position in a large table comes from memory fastest in one go.
        let is_far_row = |operand: &Stream| profile.is_far(operand) && lanes.is_some_and(|dim| operand.contiguous[dim]);
        for vectors in if profile.operands.iter().any(is_far_row) { most } else { 1 }..=most {
            let mut units = vec![1; profile.extents.len()];
            lanes.inspect(|&dim| units[dim] = vectors);
            stack(profile, Shape { lanes, width, units }, &mut shapes);
        }
    }
    let cycles =
        |shape: &Shape| shape.cycles(profile, &profile.extents, Copies::Best, None) + shape.compiling(profile, None);
    let mut shapes: Vec<_> = shapes.into_iter().map(|shape| (cycles(&shape), shape)).collect();
    shapes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut alike = HashMap::new();
    let is_new = |shape: &Shape| {
        let rows: Vec<_> = shape.unrolled().filter(|&dim| Some(dim) != shape.lanes).collect();
        *alike.entry((shape.lanes, rows)).and_modify(|count| *count += 1).or_insert(1) <= OFFERED_ALIKE
    };
    shapes.into_iter().map(|(_, shape)| shape).filter(is_new).take(OFFERED).collect()
}

/// Adds `single`, and its rows along one or two kept dimensions as far as there are registers.
fn stack(profile: &Profile, single: Shape, shapes: &mut Vec<Shape>) {
    let registers = profile.machine.vector_registers as i64;
    let dims: Vec<_> = profile.kept().rev().filter(|&dim| Some(dim) != single.lanes).collect();
    let with_rows = |shape: &Shape, dim: usize| {
        // Each row at a listed position takes an address register, and rows in lanes each take a run in memory.
        let is_listed = profile.operands.iter().any(|operand| operand.listed_along == Some(dim));
        let is_short_row = single
            .lanes
            .is_some_and(|lanes| profile.combines(lanes) && profile.extents[lanes] <= MAX_VECTORS * single.width);
        let few = if is_listed || is_short_row && profile.kept().count() == 1 { FEW_ROWS } else { i64::MAX };
        // Listed rows that are long keep the units busy, and come from memory faster one after another.
        let few = if is_listed && single.units.iter().product::<i64>() >= FEW_ROWS { 1 } else { few };
        let most = profile.extents[dim]
            .min(few)
            .min(streamed_rows(profile, &single, dim))
            .min(registers / shape.units.iter().product::<i64>());
        let with = |rows| {
            let mut shape = shape.clone();
            shape.units[dim] = rows;
            shape
        };
        (2..=most).map(with).collect::<Vec<_>>()
    };
    for (number, &first) in dims.iter().enumerate() {
        for shape in with_rows(&single, first) {
            let is_needed = |&&second: &&usize| {
                let is_short = profile.extents[first].min(profile.extents[second]) <= SHORT_EXTENT;
                profile.fold.is_some() && single.lanes.is_some_and(|dim| profile.combines(dim) || is_short)
            };
            let deeper = dims[number + 1..].iter().filter(is_needed).flat_map(|&second| with_rows(&shape, second));
            shapes.extend(deeper.filter(|shape| 2 * shape.units.iter().product::<i64>() >= registers));
            shapes.push(shape);
        }
    }
    shapes.push(single);
}

/// How many rows along `dim` a tile may have, if each is a stream of its own through an operand that is in no nearer cache.
/// More are not fetched ahead, and crowd each other out of L1.
fn streamed_rows(profile: &Profile, shape: &Shape, dim: usize) -> i64 {
    let (machine, Some(lanes)) = (profile.machine, shape.lanes) else { return i64::MAX };
    let limit = |operand: &Stream| {
        let bytes = operand.footprint(&profile.extents);
        let is_streamed = operand.contiguous[lanes] && operand.strides[dim] as f64 * operand.bytes >= CACHE_LINE;
        let is_read_once = profile.kept().all(|kept| operand.moves_with(kept));
        // The rows of a window share their loads, which is worth a few more streams.
        match (bytes > (machine.l2_bytes * machine.threads) as f64, profile.fold.is_some()) {
            _ if !is_streamed || !is_read_once || bytes <= machine.l1_bytes as f64 => i64::MAX,
            _ if profile.combines(lanes) => FEW_ROWS,
            (true, false) => FEW_ROWS,
            (true, true) | (false, false) => 2 * FEW_ROWS,
            (false, true) => 4 * FEW_ROWS,
        }
    };
    profile.operands.iter().map(limit).min().unwrap_or(i64::MAX)
}
