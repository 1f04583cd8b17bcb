//! Matrices made from scalars.

use mdh::BinaryOp;

use super::cellwise::promoted;
use crate::Accepts::{ScalarOrText, Shaping};
use crate::builtin::Returns;
use crate::view::Source;
use crate::{Builtin, Constant, Graph, Term, ValueType, extent};

pub(super) fn all() -> Vec<Builtin> {
    let fill = [("value", ScalarOrText), ("numRows", Shaping), ("numCols", Shaping)];
    vec![
        Builtin::homs("fill", &fill, Returns::Matrix, |graph, x| {
            let shape = [extent("numRows", graph.shaping(x[1]))?, extent("numCols", graph.shaping(x[2]))?];
            Ok(graph.generate(shape, &[x[0].at([0, 1])], |_, x| x[0]))
        })
        .taking_text()
        .gives("A matrix with `value` in every cell"),
        Builtin::homs("seq", &[("from", Shaping), ("to", Shaping)], Returns::Matrix, sequence)
            // The lowest type, so that it never decides the result's.
            .optional("inc", Shaping, Constant::number(mdh::Scalar::Si8(1)))
            .gives("A column that counts from `from` up to and including `to`; empty if `inc` leads away from it"),
    ]
}

fn sequence(graph: &mut Graph, x: &[Term]) -> Result<Term, String> {
    let ty = promoted(x);
    let length = sequence_length([0, 1, 2].map(|operand| graph.shaping(x[operand])), ty)?;
    Ok(progression(graph, [x[0], x[2]], length, ty))
}

pub(super) fn progression(graph: &mut Graph, [from, step]: [Term; 2], length: usize, ty: ValueType) -> Term {
    graph.generate([length, 1], &[from.at([0, 1]), step.at([0, 1]), Source::Index(0)], |f, x| {
        let [from, step, index] = [x[0], x[1], x[2]].map(|cell| f.cast(cell, ty));
        let distance = f.binary(BinaryOp::Mul, index, step);
        f.binary(BinaryOp::Add, from, distance)
    })
}

/// An end that is missed only by rounding counts as reached.
fn sequence_length(operands: [mdh::Scalar; 3], ty: ValueType) -> Result<usize, String> {
    let [from, to, step] = operands.map(mdh::Scalar::to_f64);
    if step == 0.0 || [from, to, step].iter().any(|x| !x.is_finite()) {
        return Err(format!("`seq` needs finite numbers and a step other than 0, but got {from}, {to} and {step}"));
    }
    if !ty.is_float() {
        let [from, to, step] = operands.map(mdh::Scalar::to_i128);
        let length = if (to - from).signum() == -step.signum() { 0 } else { (to - from) / step + 1 };
        return Ok(usize::try_from(length).unwrap_or(usize::MAX));
    }
    let single = operands.iter().any(|operand| operand.ty() == mdh::ScalarType::F32);
    let epsilon = if single { f32::EPSILON.into() } else { f64::EPSILON };
    let slack = (2.0 * epsilon * (from.abs() + to.abs()) / step.abs()).min(1e-3);
    Ok((((to - from) / step + slack).floor() + 1.0) as usize)
}
