//! Stages that combine nothing, or reduce with plain operators. Each place in a tile keeps its own total, and those
//! of one result meet at the end.

use mdh::{BinaryOp, CheckId};
use values::word::Word;

use super::loops;
use super::loops::Plain;
use super::space::{Side, Tile};
use super::tiling::Tiling;
use crate::body::Points;

pub fn run(mut points: Points, tiling: &Tiling, operators: &[Plain], written: &mut [&mut [u8]]) -> Option<CheckId> {
    let body = points.body;
    if operators.is_empty() {
        loop {
            points.compute(|_| true);
            body.store(written, &points.tile, |component| points.rows.result(component));
            if !points.advance(&tiling.outer) {
                return points.failure;
            }
        }
    }
    let is_reduced = |side: Side| body.levels.iter().any(|level| level.dimension == side.dimension);
    let kept = |side| if is_reduced(side) { body.space.unit() } else { side };
    let mut results = Tile { indices: Vec::new(), rows: kept(tiling.rows), columns: kept(tiling.columns) };
    let (mut totals, mut folded) = (vec![Vec::new(); operators.len()], Vec::new());
    loop {
        let [_, width] = points.shape();
        if tiling.inner.is_empty() && !is_reduced(tiling.rows) {
            points.compute(|_| true);
            for (component, (operator, totals)) in operators.iter().zip(&mut totals).enumerate() {
                fold_columns(*operator, points.rows.result(component), width, totals);
            }
        } else {
            accumulate(&mut points, &tiling.inner, operators, &mut totals);
            for (operator, totals) in operators.iter().zip(&mut totals) {
                if is_reduced(tiling.rows) {
                    fold_rows(*operator, totals, width);
                }
                if is_reduced(tiling.columns) {
                    fold_columns(*operator, totals, width, &mut folded);
                    totals.clone_from(&folded);
                }
            }
        }
        results.indices.clone_from(&points.tile.indices);
        body.store(written, &results, |component| &totals[component]);
        if !points.advance(&tiling.outer) {
            return points.failure;
        }
    }
}

/// Combines all the tiles that the loops reach, place by place.
fn accumulate(points: &mut Points, loops: &[Side], operators: &[Plain], totals: &mut [Vec<Word>]) {
    let product = points.body.last_operation().filter(|&(_, op, _)| op == BinaryOp::Mul && operators[0].is_float_sum());
    let wanted = |node| product.is_none_or(|(result, ..)| node != result);
    points.compute(wanted);
    product.into_iter().for_each(|(result, ..)| points.rows.compute(result));
    for (component, totals) in totals.iter_mut().enumerate() {
        points.rows.result(component).clone_into(totals);
    }
    while points.advance(loops) {
        points.compute(wanted);
        if let Some((.., [a, b])) = product {
            loops::multiply_add(&mut totals[0], points.rows.row(a), points.rows.row(b));
        } else {
            for (component, (operator, totals)) in operators.iter().zip(&mut *totals).enumerate() {
                operator.accumulate(totals, points.rows.result(component));
            }
        }
    }
}

fn fold_columns(operator: Plain, rows: &[Word], width: usize, totals: &mut Vec<Word>) {
    totals.resize(rows.len() / width, 0);
    operator.fold(rows, width, totals);
}

/// Leaves one row.
fn fold_rows(operator: Plain, rows: &mut Vec<Word>, width: usize) {
    while rows.len() > width {
        let half = (rows.len() / width).div_ceil(2) * width;
        let (first, second) = rows.split_at_mut(half);
        operator.accumulate(first, second);
        rows.truncate(half);
    }
}
