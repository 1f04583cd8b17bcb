//! The assignments that combine a term into their own target.

use mdh::{Scalar, ScalarType};

use super::expressions::number;
use super::statements::without_cast;
use super::syntax::{Expr, Kind, Operation};

pub struct Reduction {
    /// As a kernel file and a pragma spell it.
    pub operator: &'static str,
    /// Joins the target's old value and the total.
    pub joining: Operation,
    pub term: Expr,
}

pub fn identity(operator: &str, ty: ScalarType) -> Scalar {
    match operator {
        "+" => ty.of(0),
        "*" => ty.of(1),
        "min" => ty.highest(),
        _ => ty.lowest(),
    }
}

impl Reduction {
    pub fn of(target: &Expr, value: &Expr) -> Option<Self> {
        // Truncating after each step is not associative.
        let value = Some(without_cast(value)).filter(|inner| inner.ty.is_float() == target.ty.is_float())?;
        let Kind::Apply(operation, operands) = &value.kind else { return None };
        let is_target = |operand: &Expr| without_cast(operand) == target && operand.ty == value.ty;
        let (operator, joining, term) = match (*operation, &operands[..]) {
            (Operation::Infix("+" | "-"), _) => ("+", Operation::Infix("+"), rest(value, "+", &is_target)?),
            (Operation::Infix("*"), _) => ("*", *operation, rest(value, "*", &is_target)?),
            // An arm may hold integers that the target cannot.
            _ if !target.ty.is_float()
                && value.ty != target.ty
                && operands.iter().skip(1).any(|arm| without_cast(arm).ty != target.ty) =>
            {
                return None;
            }
            (Operation::Extremum(name), [own, term] | [term, own]) if is_target(own) => {
                (name, *operation, term.clone())
            }
            (
                Operation::Select,
                [Expr { kind: Kind::Apply(Operation::Infix(comparison), sides), .. }, then, otherwise],
            ) => {
                let is_greater = match *comparison {
                    ">" | ">=" => true,
                    "<" | "<=" => false,
                    _ => return None,
                };
                let same = |a: &Expr, b: &Expr| without_cast(a) == without_cast(b) && keeps_order(a) && keeps_order(b);
                let takes_left = [[then, otherwise], [otherwise, then]]
                    .iter()
                    .position(|[a, b]| same(a, &sides[0]) && same(b, &sides[1]))?
                    == 0;
                let name = if is_greater == takes_left { "max" } else { "min" };
                let term = [[then, otherwise], [otherwise, then]].into_iter().find(|[own, _]| is_target(own))?[1];
                (name, Operation::Call(name), term.clone())
            }
            _ => return None,
        };
        let term = if matches!(operator, "min" | "max") && term.ty.is_float() {
            passing_over_nan(term, operator)
        } else {
            term
        };
        Some(Self { operator, joining, term })
    }
}

/// Whether its outermost cast, if it has one, is to a type with at least the same range.
fn keeps_order(expression: &Expr) -> bool {
    let (from, to) = (without_cast(expression).ty, expression.ty);
    to >= from && (!to.is_unsigned() || from.is_unsigned())
}

/// A sum or a product without the target, which must be one of its operands.
fn rest(value: &Expr, operator: &'static str, is_target: &dyn Fn(&Expr) -> bool) -> Option<Expr> {
    let Kind::Apply(operation @ Operation::Infix(own), operands) = &value.kind else { return None };
    let ([left, right], subtracts) = (&operands[..], *own == "-" && operator == "+") else { return None };
    let with = |operation, operands| Some(Expr::apply(operation, operands, value.ty, value.span));
    match () {
        () if *own != operator && !subtracts => None,
        () if is_target(left) && subtracts => with(Operation::Prefix("-"), vec![right.clone()]),
        () if is_target(left) => Some(right.clone()),
        () if is_target(right) && !subtracts => Some(left.clone()),
        () => with(*operation, vec![rest(left, operator, is_target)?, right.clone()]),
    }
}

/// C's comparisons and `fmax` never choose NaN, and a kernel's `max` would.
fn passing_over_nan(term: Expr, operator: &str) -> Expr {
    let (ty, span) = (term.ty, term.span);
    let is_nan = Expr::apply(Operation::Call("isNan"), vec![term.clone()], ScalarType::Si32, span);
    Expr::apply(Operation::Select, vec![is_nan, number(identity(operator, ty), span), term], ty, span)
}
