//! Sums of products in which each factor ignores a dimension along which the other varies. Each factor is computed
//! on a tile of its own, and every value that is loaded then serves several results.

use cranelift_entity::EntityRef;
use mdh::{CheckId, NodeId};

use super::loops::{Plain, vectorized};
use super::space::{Mask, Side, Tile, bit};
use super::stage::{Body, Points};
use crate::word::{Word, float};

/// Of each side of a tile. A multiple of [`WIDTH`], so that only an edge has narrow blocks.
const LENGTH: usize = 64;
/// The results that stay in registers.
const HEIGHT: usize = 4;
const WIDTH: usize = 8;

pub struct Product {
    /// The left factor varies along `rows`, and the right one along `columns`.
    factors: [NodeId; 2],
    rows: Side,
    columns: Side,
    depth: Side,
    outer: Vec<Side>,
    inner: Vec<Side>,
}

impl Product {
    pub fn find(body: &Body, operators: &[Plain]) -> Option<Self> {
        let (result, [a, b]) =
            body.factors().filter(|_| operators[0].is_float_sum() && body.unused_guarded.is_empty())?;
        let varies = |node: NodeId, mask: Mask| body.dependences[node.index()] & mask == mask;
        let side = |dimension: usize| Side { dimension, length: body.space.extents[dimension].min(LENGTH) };
        let longest_of = |own, other| {
            let dimensions = body.concatenated.iter().filter(|&&at| varies(own, bit(at)) && !varies(other, bit(at)));
            dimensions.copied().map(side).max_by_key(|side| side.length)
        };
        let mut sides = [(a, longest_of(a, b)?), (b, longest_of(b, a)?)];
        let both = bit(sides[0].1.dimension) | bit(sides[1].1.dimension);
        if body.function.nodes().any(|(node, ..)| node != result && varies(node, both)) {
            return None;
        }
        // The columns should fill a vector, and then lie side by side in the output.
        let output_steps = body.space.steps(body.outputs.first()?.1.address);
        sides.sort_by_key(|(_, side)| (side.length.min(WIDTH), output_steps[side.dimension] == 1));
        let [(left, rows), (right, columns)] = sides;
        let depth = body.levels.iter().map(|level| side(level.dimension)).max_by_key(|side| side.length)?;

        let single = |dimension| Side { dimension, length: 1 };
        let others = body.concatenated.iter().filter(|at| ![rows.dimension, columns.dimension].contains(at));
        let outer = others.copied().map(single).chain([columns, rows]).collect();
        let others = body.levels.iter().map(|level| level.dimension).filter(|&at| at != depth.dimension);
        Some(Self {
            factors: [left, right],
            rows,
            columns,
            depth,
            outer,
            inner: others.map(single).chain([depth]).collect(),
        })
    }

    pub fn run(&self, body: &Body, read: &[&[u8]], written: &mut [&mut [u8]]) -> Option<CheckId> {
        let mut left = Points::new(body, read, self.rows, self.depth);
        let mut right = Points::new(body, read, self.depth, self.columns);
        let mut tile = Tile { indices: left.tile.indices.clone(), rows: self.rows, columns: self.columns };
        let mut totals = vec![0; self.rows.length * self.columns.length];
        loop {
            // Only -0 leaves every float unchanged.
            totals.fill((-0.0_f64).to_bits());
            loop {
                for (points, ignored) in [(&mut left, self.columns), (&mut right, self.rows)] {
                    points.tile.indices.copy_from_slice(&tile.indices);
                    points.compute(|node| body.dependences[node.index()] & bit(ignored.dimension) == 0);
                }
                let [depth, width] = right.shape();
                let (left, right) = (left.rows.row(self.factors[0]), right.rows.row(self.factors[1]));
                multiply(Tiles { left, right, depth, width }, &mut totals);
                if !body.space.advance(&mut tile.indices, &self.inner) {
                    break;
                }
            }
            body.store(written, &tile, |_| &totals);
            if !body.space.advance(&mut tile.indices, &self.outer) {
                return left.failure.into_iter().chain(right.failure).min();
            }
        }
    }
}

/// Rows of `depth` floats on the left, and `depth` rows of `width` on the right.
#[derive(Clone, Copy)]
struct Tiles<'a> {
    left: &'a [Word],
    right: &'a [Word],
    depth: usize,
    width: usize,
}

fn multiply(tiles: Tiles, totals: &mut [Word]) {
    let rows = tiles.left.len() / tiles.depth;
    vectorized!({
        for row in (0..rows - rows % HEIGHT).step_by(HEIGHT) {
            strip::<HEIGHT>(tiles, row, totals);
        }
        for row in rows - rows % HEIGHT..rows {
            strip::<1>(tiles, row, totals);
        }
    });
}

#[inline(always)]
fn strip<const ROWS: usize>(tiles: Tiles, row: usize, totals: &mut [Word]) {
    let mut column = 0;
    while column < tiles.width {
        column += match tiles.width - column {
            WIDTH.. => block::<ROWS, WIDTH>(tiles, [row, column], totals),
            4.. => block::<ROWS, 4>(tiles, [row, column], totals),
            2.. => block::<ROWS, 2>(tiles, [row, column], totals),
            _ => block::<ROWS, 1>(tiles, [row, column], totals),
        };
    }
}

/// Returns its width. Blocks of all shapes add in one order, so a symmetric product is symmetric to the bit.
#[inline(always)]
fn block<const ROWS: usize, const COLUMNS: usize>(
    tiles: Tiles,
    [row, column]: [usize; 2],
    totals: &mut [Word],
) -> usize {
    let Tiles { left, right, depth, width } = tiles;
    let left: [&[Word]; ROWS] = std::array::from_fn(|at| &left[(row + at) * depth..][..depth]);
    let mut sums = [[-0.0; COLUMNS]; ROWS];
    for term in 0..depth {
        let right = &right[term * width + column..][..COLUMNS];
        for (sums, left) in sums.iter_mut().zip(&left) {
            for (sum, &right) in sums.iter_mut().zip(right) {
                *sum += float(left[term]) * float(right);
            }
        }
    }
    for (at, sums) in sums.iter().enumerate() {
        for (total, sum) in totals[(row + at) * width + column..][..COLUMNS].iter_mut().zip(sums) {
            *total = (float(*total) + sum).to_bits();
        }
    }
    COLUMNS
}
