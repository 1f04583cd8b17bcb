//! Totals of frames, which overlap. Each is put together from a tree of partial totals, so nothing is ever subtracted.

use ir::ColumnType;
use mdh::{BinaryOp, ScalarType};
use relational::Expr;
use values::{memory, parallel};

use super::flow::Flow;
use super::vector::{RUN, Vector, tabulate};
use super::{Outcome, Runner};

/// Its first row, and the one after its last. It may be empty.
pub type Frame = [u32; 2];

/// `combine` is associative and commutative, and `R` is the storage of `ty`.
fn folded<T: Copy + Send + Sync, R: bytemuck::Pod + Send>(
    terms: impl ExactSizeIterator<Item = T>,
    frames: &[Frame],
    (identity, combine): (T, impl Fn(T, T) -> T + Sync),
    (ty, finish): (ColumnType, impl Fn(T) -> R + Sync),
) -> Outcome<Vector> {
    let count = terms.len();
    memory::admit(2 * count, size_of::<T>())?;
    let mut tree = Vec::from_iter(std::iter::repeat_n(identity, count).chain(terms));
    (1..count).rev().for_each(|node| tree[node] = combine(tree[2 * node], tree[2 * node + 1]));
    let extended = |mut total: T, from: u32, to: u32| {
        let [mut from, mut to] = [from, to].map(|row| row as usize + count);
        while from < to {
            total = if from % 2 == 1 { combine(total, tree[from]) } else { total };
            total = if to % 2 == 1 { combine(total, tree[to - 1]) } else { total };
            (from, to) = (from.div_ceil(2), to / 2);
        }
        total
    };
    Ok(Vector::build(ty, frames.len(), |results: &mut [R]| {
        parallel::map(results.chunks_mut(RUN).zip(frames.chunks(RUN)), |(results, frames)| {
            let (mut total, mut latest) = (identity, [0; 2]);
            for (result, &[start, end]) in results.iter_mut().zip(frames) {
                let has_grown = start == latest[0] && end >= latest[1];
                total = if has_grown { extended(total, latest[1], end) } else { extended(identity, start, end) };
                (*result, latest) = (finish(total), [start, end]);
            }
        });
    })?)
}

fn ordered<T: bytemuck::Pod + PartialOrd + Send + Sync>(
    terms: &Vector,
    frames: &[Frame],
    op: BinaryOp,
    [least, greatest]: [T; 2],
    add: impl Fn(T, T) -> T + Sync,
) -> Outcome<Vector> {
    let (cells, result) = (terms.slice::<T>().iter().copied(), (terms.ty, |total| total));
    match op {
        BinaryOp::Min => folded(cells, frames, (greatest, |a, b| if a < b { a } else { b }), result),
        BinaryOp::Max => folded(cells, frames, (least, |a, b| if a > b { a } else { b }), result),
        _ => folded(cells, frames, (T::zeroed(), add), result),
    }
}

impl Runner<'_> {
    /// In a type of 64 bits.
    pub(crate) fn total_of_frames(
        &mut self,
        flow: &Flow,
        op: BinaryOp,
        term: &Expr,
        frames: &[Frame],
    ) -> Outcome<Vector> {
        if op == BinaryOp::Add && *term == Expr::integer(1) {
            return Ok(tabulate(ColumnType::SI64, frames.len(), |at| i64::from(frames[at][1] - frames[at][0]))?);
        }
        let mut terms = |ty| self.evaluate(flow, &[term.cast(ty)]).map(|mut all| all.remove(0));
        match term.ty().storage() {
            ty if ty.is_float() => {
                ordered(&terms(ColumnType::F64)?, frames, op, [f64::NEG_INFINITY, f64::INFINITY], |a, b| a + b)
            }
            ScalarType::Ui64 => ordered(&terms(ColumnType::UI64)?, frames, op, [0, u64::MAX], u64::wrapping_add),
            _ => ordered(&terms(ColumnType::SI64)?, frames, op, [i64::MIN, i64::MAX], i64::wrapping_add),
        }
    }
}

/// Of two vectors of `f64`, by the pairwise formula of Chan, Golub and LeVeque.
pub fn comoments(both: &[Vector], frames: &[Frame]) -> Outcome<Vector> {
    let single = |(&x, &y): (&f64, &f64)| if x.is_nan() { [0.0; 4] } else { [1.0, x, y, 0.0 * x * y] };
    let combine = |a @ [n, x, y, own]: [f64; 4], b @ [m, u, v, other]: [f64; 4]| match (n == 0.0, m == 0.0) {
        (true, _) => b,
        (_, true) => a,
        _ => {
            let (share, dx, dy) = (m / (n + m), u - x, v - y);
            [n + m, x + dx * share, y + dy * share, own + other + dx * dy * n * share]
        }
    };
    let terms = both[0].slice().iter().zip(both[1].slice()).map(single);
    folded(terms, frames, ([0.0; 4], combine), (ColumnType::F64, |total: [f64; 4]| total[3]))
}
