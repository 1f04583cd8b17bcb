//! Reductions over a semiring, in which each of the two factors ignores a dimension along which the other varies. Each factor
//! is computed on a tile of its own, and every value that is loaded then serves several results.

use cranelift_entity::EntityRef;
use mdh::{BinaryOp, CheckId, NodeId, Scalar, ScalarType};
use values::word::{self, Word, float};

use super::loops::{Plain, vectorized};
use super::space::{Mask, Side, Tile, bit};
use crate::body::{Body, Points};

/// Of each side of a tile. A multiple of [`WIDTH`], so that only an edge has narrow blocks.
const LENGTH: usize = 64;
/// The results that stay in registers.
const HEIGHT: usize = 4;
const WIDTH: usize = 8;

struct Semiring {
    /// What leaves every total unchanged.
    zero: Word,
    contract: fn(Tiles, &mut [Word]),
}

trait Operation: Fn(Word, Word) -> Word + Copy {}
impl<F: Fn(Word, Word) -> Word + Copy> Operation for F {}

impl Semiring {
    fn of(add: BinaryOp, multiply: BinaryOp, ty: ScalarType) -> Option<Self> {
        macro_rules! on {
            (floats: $($op:ident),*) => {
                |tiles, totals| contract(tiles, totals, ($(|a, b| BinaryOp::$op.on_f64(float(a), float(b)).to_bits()),*))
            };
            (integers: $($op:ident),*) => {
                |tiles, totals| {
                    contract(tiles, totals, ($(|a, b| BinaryOp::$op.on_integers((a as i64).into(), (b as i64).into()) as Word),*))
                }
            };
        }
        // Words are narrowed only when they are stored, which is too late for a sum that wraps and is then compared.
        let contract: fn(Tiles, &mut [Word]) = match (add, multiply) {
            (BinaryOp::Add, BinaryOp::Mul) if ty.is_float() => on!(floats: Add, Mul),
            (BinaryOp::Min, BinaryOp::Add) if ty.is_float() => on!(floats: Min, Add),
            (BinaryOp::Max, BinaryOp::Add) if ty.is_float() => on!(floats: Max, Add),
            (BinaryOp::Add, BinaryOp::Mul) => on!(integers: Add, Mul),
            (BinaryOp::Min, BinaryOp::Add) if ty == ScalarType::Si64 => on!(integers: Min, Add),
            (BinaryOp::Max, BinaryOp::Add) if ty == ScalarType::Si64 => on!(integers: Max, Add),
            _ => return None,
        };
        // Only -0 leaves every float unchanged.
        let zero = match add {
            BinaryOp::Add => Scalar::F64(-0.0).cast(ty),
            BinaryOp::Min => ty.highest(),
            _ => ty.lowest(),
        };
        Some(Self { zero: word::from_scalar(zero), contract })
    }
}

pub struct Contraction {
    semiring: Semiring,
    /// The left factor varies along `rows`, and the right one along `columns`.
    factors: [NodeId; 2],
    rows: Side,
    columns: Side,
    depth: Side,
    outer: Vec<Side>,
    inner: Vec<Side>,
}

impl Contraction {
    pub fn find(body: &Body, operators: &[Plain]) -> Option<Self> {
        let (result, op, [a, b]) = body.last_operation().filter(|_| body.unused_guarded.is_empty())?;
        let semiring = Semiring::of(operators[0].op, op, operators[0].ty)?;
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
            semiring,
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
            totals.fill(self.semiring.zero);
            loop {
                for (points, ignored) in [(&mut left, self.columns), (&mut right, self.rows)] {
                    points.tile.indices.copy_from_slice(&tile.indices);
                    points.compute(|node| body.dependences[node.index()] & bit(ignored.dimension) == 0);
                }
                let [depth, width] = right.shape();
                let (left, right) = (left.rows.row(self.factors[0]), right.rows.row(self.factors[1]));
                (self.semiring.contract)(Tiles { left, right, depth, width, zero: self.semiring.zero }, &mut totals);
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

/// Rows of `depth` words on the left, and `depth` rows of `width` on the right.
#[derive(Clone, Copy)]
struct Tiles<'a> {
    left: &'a [Word],
    right: &'a [Word],
    depth: usize,
    width: usize,
    zero: Word,
}

fn contract(tiles: Tiles, totals: &mut [Word], ops: (impl Operation, impl Operation)) {
    let rows = tiles.left.len() / tiles.depth;
    vectorized!({
        for row in (0..rows - rows % HEIGHT).step_by(HEIGHT) {
            strip::<HEIGHT>(tiles, row, totals, ops);
        }
        for row in rows - rows % HEIGHT..rows {
            strip::<1>(tiles, row, totals, ops);
        }
    });
}

#[inline(always)]
fn strip<const ROWS: usize>(tiles: Tiles, row: usize, totals: &mut [Word], ops: (impl Operation, impl Operation)) {
    let mut column = 0;
    while column < tiles.width {
        column += match tiles.width - column {
            WIDTH.. => block::<ROWS, WIDTH>(tiles, [row, column], totals, ops),
            4.. => block::<ROWS, 4>(tiles, [row, column], totals, ops),
            2.. => block::<ROWS, 2>(tiles, [row, column], totals, ops),
            _ => block::<ROWS, 1>(tiles, [row, column], totals, ops),
        };
    }
}

/// Returns its width. Blocks of all shapes add in one order, so a symmetric product is symmetric to the bit.
#[inline(always)]
fn block<const ROWS: usize, const COLUMNS: usize>(
    tiles: Tiles,
    [row, column]: [usize; 2],
    totals: &mut [Word],
    (add, multiply): (impl Operation, impl Operation),
) -> usize {
    let Tiles { left, right, depth, width, zero } = tiles;
    let left: [&[Word]; ROWS] = std::array::from_fn(|at| &left[(row + at) * depth..][..depth]);
    let mut sums = [[zero; COLUMNS]; ROWS];
    for term in 0..depth {
        let right = &right[term * width + column..][..COLUMNS];
        for (sums, left) in sums.iter_mut().zip(&left) {
            for (sum, &right) in sums.iter_mut().zip(right) {
                *sum = add(*sum, multiply(left[term], right));
            }
        }
    }
    for (at, sums) in sums.iter().enumerate() {
        for (total, &sum) in totals[(row + at) * width + column..][..COLUMNS].iter_mut().zip(sums) {
            *total = add(*total, sum);
        }
    }
    COLUMNS
}
