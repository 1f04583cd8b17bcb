//! Mapping numbers to a few levels.

use mdh::{BinaryOp, Comparison, Operator, ScalarType, UnaryOp};

use super::aggregates::reduce;
use crate::Accepts::{Matrix, Scalar};
use crate::builtin::Returns;
use crate::cell::{Cell, CellBuilder};
use crate::{Builtin, Graph, Term, ValueType};

pub(super) fn all() -> Vec<Builtin> {
    let bounded = [("arg", Matrix), ("numBins", Scalar), ("min", Scalar), ("max", Scalar)];
    vec![
        Builtin::homs("bin", &bounded[..2], Returns::Matrix, |graph, x| {
            let [low, high] = [BinaryOp::Min, BinaryOp::Max].map(|op| extreme_number(graph, x[0], op));
            bin(graph, &[x[0], x[1], low, high])
        })
        .gives("Each cell's bin, from 0, among `numBins` equal ones between the least and the greatest number"),
        Builtin::homs("bin", &bounded, Returns::Matrix, bin)
            .gives("Each cell's bin, from 0, among `numBins` equal ones between `min` and `max`. NaN stays NaN"),
        Builtin::homs("quantize", &[bounded[0], bounded[2], bounded[3]], Returns::Matrix, |graph, x| {
            graph.cellwise(x, quantize)
        })
        .gives("Each cell as one of 256 `ui8` levels, which span `min`, `max` and 0"),
    ]
}

/// Ignores NaN.
fn extreme_number(graph: &mut Graph, x: Term, op: BinaryOp) -> Term {
    let operator = Operator::componentwise(op, &[ScalarType::F64]);
    let extreme = reduce(graph, x, &[true, true], &operator, &[x.at([0, 1])], |f, x| {
        let neutral = f.number(ValueType::F64, if op == BinaryOp::Min { f64::INFINITY } else { f64::NEG_INFINITY });
        let is_nan = f.compare(Comparison::Ne, x[0], x[0]);
        vec![f.select(is_nan, neutral, x[0])]
    });
    extreme.as_scalar()
}

/// A bin includes its upper edge, and the outer ones take all that lies beyond them.
fn bin(graph: &mut Graph, operands: &[Term]) -> Result<Term, String> {
    let width = graph.cellwise(&operands[1..], |f, x| {
        let bins = f.cast(x[0], ValueType::SI64);
        let [low, high] = [x[1], x[2]].map(|bound| f.cast(bound, ValueType::F64));
        let range = f.subtract(high, low);
        let (zero_if_finite, is_flat) = (f.subtract(range, range), f.test(Comparison::Eq, range, 0));
        let bins_if_flat = f.keep_if(is_flat, bins);
        f.refuse(bins, Comparison::Le, 0, "`numBins` of `bin` must be at least 1");
        f.refuse(zero_if_finite, Comparison::Ne, 0, "the minimum and the maximum of `bin` must be finite");
        f.refuse(range, Comparison::Lt, 0, "the minimum of `bin` is greater than its maximum");
        f.refuse(bins_if_flat, Comparison::Gt, 1, "the minimum of `bin` equals its maximum, so `numBins` must be 1");
        f.divide(range, bins)
    })?;
    graph.cellwise(&[operands[0], operands[1], operands[2], width], |f, x| {
        let (bins, zero, one) =
            (f.cast(x[1], ValueType::SI64), f.constant(ValueType::F64, 0), f.constant(ValueType::F64, 1));
        let [value, low] = [x[0], x[2]].map(|cell| f.cast(cell, ValueType::F64));
        let distance = f.subtract(value, low);
        let (widths, is_lowest) = (f.divide(distance, x[3]), f.test(Comparison::Le, distance, 0));
        let count = f.unary(UnaryOp::Ceil, widths);
        let count = clamp(f, count, one, bins);
        let number = f.subtract(count, one);
        let number = f.select(is_lowest, zero, number);
        f.cast(number, x[0].ty.widened())
    })
}

fn quantize(f: &mut CellBuilder, x: &[Cell]) -> Cell {
    let ty = ValueType::Number(ScalarType::F32);
    let [value, low, high] = [x[0], x[1], x[2]].map(|cell| f.cast(cell, ty));
    let [zero, top, levels] = [0, 255, 256].map(|number| f.constant(ty, number));
    let (low, high) = (f.binary(BinaryOp::Min, low, zero), f.binary(BinaryOp::Max, high, zero));
    let range = f.subtract(high, low);
    let step = f.divide(range, levels);
    let nearest_level = |f: &mut CellBuilder, level| {
        let level = clamp(f, level, zero, top);
        f.unary(UnaryOp::Round, level)
    };
    let (above_zero, steps) = (f.divide(high, step), f.divide(value, step));
    let origin = f.subtract(top, above_zero);
    let origin = nearest_level(f, origin);
    let level = f.add(origin, steps);
    let level = nearest_level(f, level);
    f.cast(level, ValueType::Number(ScalarType::Ui8))
}

fn clamp(f: &mut CellBuilder, x: Cell, low: Cell, high: Cell) -> Cell {
    let x = f.binary(BinaryOp::Max, x, low);
    f.binary(BinaryOp::Min, x, high)
}
