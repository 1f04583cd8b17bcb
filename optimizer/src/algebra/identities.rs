//! Operations that give back their operand, bit for bit. `X * 0` and a float's `X + 0` are not among them.

use ir::ValueType;

use super::{Rule, TRANSPOSES};
use crate::expression::Expr;

pub const RULES: &[Rule] = &[
    ("multiply by one", |it| left_of(it, &["*"], 1.0).or_else(|| right_of(it, "*", 1.0))),
    ("divide by one", |it| left_of(it, &["/"], 1.0)),
    ("first power", |it| left_of(it, &["^", "pow"], 1.0)),
    ("subtract zero", |it| left_of(it, &["-"], 0.0)),
    ("add integer zero", |it| {
        left_of(it, &["+"], 0.0)
            .or_else(|| right_of(it, "+", 0.0))
            .filter(|_| !it.element().is_float() && it.element() != ValueType::Text)
    }),
    ("negate twice", |it| undone(it, &["unary -", "minus"], &["unary -", "minus"])),
    ("transpose twice", |it| undone(it, TRANSPOSES, TRANSPOSES)),
    ("reverse twice", |it| undone(it, &["reverse"], &["reverse"])),
    ("diagonal of a diagonal matrix", |it| undone(it, &["diagVector"], &["diagMatrix"])),
    ("transpose of a symmetric product", symmetric_transpose),
];

fn is(operand: Expr, number: f64) -> bool {
    operand.known().is_some_and(|value| value.to_f64().to_bits() == number.to_bits())
}

fn left_of<'a>(it: Expr<'a>, names: &[&str], neutral: f64) -> Option<Expr<'a>> {
    it.operands_of(names).filter(|&[_, right]| is(right, neutral)).map(|[left, _]| left)
}

fn right_of<'a>(it: Expr<'a>, name: &str, neutral: f64) -> Option<Expr<'a>> {
    it.operands_of(&[name]).filter(|&[left, _]| is(left, neutral)).map(|[_, right]| right)
}

fn undone<'a>(it: Expr<'a>, outer: &[&str], inner: &[&str]) -> Option<Expr<'a>> {
    let [operand] = it.operands_of(outer)?;
    operand.operands_of(inner).map(|[original]| original)
}

fn symmetric_transpose(it: Expr) -> Option<Expr> {
    let [matrix] = it.operands_of(TRANSPOSES)?;
    let is_gram = matrix.operands_of(&["@"]).is_some_and(|[a, b]| a.term() == b.term().transposed());
    (is_gram || matrix.operands_of::<1>(&["syrk"]).is_some()).then_some(matrix)
}
