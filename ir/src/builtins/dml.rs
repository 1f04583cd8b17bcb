//! What converted DML calls where its operations differ from ours, and md_homs can define them.

use mdh::{BinaryOp, Comparison, Scalar, UnaryOp};

use super::aggregates::{first_extreme, reduce, require_cells};
use super::cellwise::unary;
use super::generators::progression;
use super::rearranging::{diagonal, diagonal_matrix};
use crate::Accepts::{Matrix, ScalarOrMatrix, Shaping};
use crate::builtin::Returns;
use crate::cell::{Cell, CellBuilder};
use crate::view::{Position, Source, View};
use crate::{Builtin, Graph, Term, ValueType};

pub(super) fn all() -> Vec<Builtin> {
    let functions = [("sqrt", UnaryOp::Sqrt), ("log", UnaryOp::Ln), ("asin", UnaryOp::Asin), ("acos", UnaryOp::Acos)];
    let mut table = Vec::from(functions.map(|(name, op)| {
        let own = op.definition().name;
        unary(&format!("dml.{name}"), move |f, x| f.unary(op, x))
            .labelled(own)
            .gives(format!("As `{own}`, with NaN for its error"))
    }));
    table.extend([
        unary("dml.at", |f, x| {
            let (index, one) = (index(f, x), f.constant(ValueType::SI64, 1));
            f.subtract(index, one)
        })
        .gives("The position that an index from 1 stands for; an error below 1"),
        unary("dml.through", index).gives("The end of a range that includes this index; an error below 1"),
        unary("dml.round", |f, x| {
            let (below, half) = (f.unary(UnaryOp::Floor, x), f.number(x.ty.floating(), 0.5));
            let fraction = f.subtract(x, below);
            let goes_up = f.compare(Comparison::Ge, fraction, half);
            f.add(below, goes_up)
        })
        .gives("The nearest whole number; halves go up"),
        Builtin::homs("dml.quotient", &[("lhs", ScalarOrMatrix), ("rhs", ScalarOrMatrix)], Returns::Broadest, quotient)
            .gives("The quotient without its fraction, as `%/%`"),
        Builtin::homs("dml.diag", &[("arg", Matrix)], Returns::Matrix, |graph, x| match x[0].shape() {
            [_, 1] => diagonal_matrix(graph, x[0]),
            _ => diagonal(graph, x[0]),
        })
        .gives("`diagMatrix` of a column, or `diagVector` of a square matrix"),
        Builtin::homs("dml.seq", &[("from", Shaping), ("to", Shaping)], Returns::Matrix, |graph, x| {
            let descends = graph.shaping(x[0]).to_f64() > graph.shaping(x[1]).to_f64();
            let step = graph.constant(ValueType::F64, Scalar::F64(if descends { -1.0 } else { 1.0 }));
            sequence(graph, &[x[0], x[1], step])
        })
        .gives("A column that counts up or down by 1"),
        Builtin::homs("dml.seq", &[("from", Shaping), ("to", Shaping), ("incr", Shaping)], Returns::Matrix, sequence)
            .gives("As `seq`, but an end that is missed by rounding is left out"),
        last_extreme("dml.rowIndexMax", BinaryOp::Max).gives("The index, from 1, of the last maximum of each row"),
        last_extreme("dml.rowIndexMin", BinaryOp::Min).gives("The index, from 1, of the last minimum of each row"),
    ]);
    table
}

fn index(f: &mut CellBuilder, x: Cell) -> Cell {
    let index = f.cast(x, ValueType::SI64);
    f.refuse(index, Comparison::Lt, 1, "an index of DML must be at least 1");
    index
}

fn sequence(graph: &mut Graph, x: &[Term]) -> Result<Term, String> {
    let [from, to, step] = [0, 1, 2].map(|operand| graph.shaping(x[operand]).to_f64());
    if step == 0.0 || [from, to, step].iter().any(|x| !x.is_finite()) || (to - from) * step < 0.0 {
        return Err(format!("`seq` cannot count from {from} to {to} in steps of {step}"));
    }
    let count = 1.0 + (to / step - from / step).floor();
    let has_room = step > 0.0 && from + count * step <= to;
    Ok(progression(graph, [x[0], x[2]], (count + f64::from(has_room)) as usize, ValueType::F64))
}

fn quotient(graph: &mut Graph, terms: &[Term]) -> Result<Term, String> {
    graph.cellwise(terms, |f, x| {
        let quotient = f.divide(x[0], x[1]);
        if !quotient.ty.is_float() {
            f.refuse(x[1], Comparison::Eq, 0, "integer division by zero");
            return quotient;
        }
        let [down, up] = [UnaryOp::Floor, UnaryOp::Ceil].map(|op| f.unary(op, quotient));
        let (is_negative, zero) = (f.test(Comparison::Lt, quotient, 0), f.constant(quotient.ty, 0));
        let whole = f.select(is_negative, up, down);
        // DML has no -0 here.
        f.add(whole, zero)
    })
}

/// It is the first from the right. NaN counts as the other extreme.
fn last_extreme(name: &str, op: BinaryOp) -> Builtin {
    Builtin::homs(name, &[("arg", Matrix)], Returns::Matrix, move |graph, x| {
        let ([_, columns], over) = (x[0].shape(), &[false, true]);
        require_cells(x[0], over, op)?;
        let mirrored = View::new(x[0], [Position::of(0), Position::affine(columns as i64 - 1, &[(1, -1)])]).read();
        let operator = first_extreme(op, ValueType::F64);
        let from_end = reduce(graph, x[0], over, &operator, &[Source::Index(1), mirrored], |f, x| {
            let cell = f.cast(x[1], ValueType::F64);
            let is_nan = f.compare(Comparison::Ne, cell, cell);
            let worst = f.number(cell.ty, if op == BinaryOp::Max { f64::NEG_INFINITY } else { f64::INFINITY });
            vec![x[0], f.select(is_nan, worst, cell)]
        });
        let count = graph.constant(ValueType::F64, Scalar::F64(columns as f64));
        graph.cellwise(&[count, from_end], |f, x| f.subtract(x[0], x[1]))
    })
}
