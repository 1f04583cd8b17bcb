//! Builds expressions: brings operands to one type, refuses what has none, and folds constants.

mod arithmetic;
mod casts;
mod comparisons;

use ir::ColumnType;
use ir::ColumnType::{Bool, Text};
use mdh::{BinaryOp, Comparison, Scalar};

use crate::{Datum, Expr, HostOp, Op};

type Typed = Result<Expr, String>;

impl Expr {
    pub fn literal(datum: Datum, ty: ColumnType) -> Self {
        Self::new(Op::Literal(datum), Vec::new(), ty)
    }

    pub fn null(ty: ColumnType) -> Self {
        Self::literal(Datum::Null, ty)
    }

    pub fn number(value: Scalar) -> Self {
        let ty = ColumnType::Number(value.ty());
        if value.to_f64().is_nan() { Self::null(ty) } else { Self::literal(Datum::Number(value), ty) }
    }

    pub fn integer(value: i64) -> Self {
        Self::number(Scalar::Si64(value))
    }

    pub fn truth(holds: bool) -> Self {
        Self::literal(Datum::Number(Scalar::Ui8(holds.into())), Bool)
    }

    pub fn string(text: &str) -> Self {
        Self::literal(Datum::Text(text.into()), Text)
    }

    pub fn is_null_literal(&self) -> bool {
        self.as_literal() == Some(&Datum::Null)
    }

    /// On its cells, whose type those of `right` must have too.
    #[must_use]
    pub fn binary(&self, op: BinaryOp, right: &Self) -> Self {
        match (self.as_number(), right.as_number()) {
            (_, Some(divisor)) if matches!(op, BinaryOp::Div | BinaryOp::Rem) && !divisor.is_true() => {
                Self::null(self.ty())
            }
            (Some(a), Some(b)) if self.ty().is_float() => Self::number(op.apply(a, b)),
            (Some(a), Some(b)) => Self::literal(Datum::Number(op.apply(a, b)), self.ty()),
            _ => Self::new(Op::Binary(op), vec![self.clone(), right.clone()], self.ty()),
        }
    }

    /// With one of its own type.
    #[must_use]
    pub fn compared(&self, op: Comparison, right: &Self) -> Self {
        match (self.as_number(), right.as_number()) {
            (Some(a), Some(b)) => Self::truth(op.apply(a, b)),
            _ => Self::new(Op::Compare(op), vec![self.clone(), right.clone()], Bool),
        }
    }

    pub fn all(conditions: Vec<Self>) -> Self {
        connected(Op::And, conditions)
    }

    pub fn any(conditions: Vec<Self>) -> Self {
        connected(Op::Or, conditions)
    }

    /// Of a truth value.
    #[must_use]
    pub fn negated(&self) -> Self {
        match (self.op(), self.as_number()) {
            (_, Some(number)) => Self::truth(!number.is_true()),
            (Op::Not, _) => self.operands()[0].clone(),
            _ => Self::new(Op::Not, vec![self.clone()], Bool),
        }
    }

    #[must_use]
    pub fn is_null(&self) -> Self {
        match self.as_literal() {
            Some(datum) => Self::truth(*datum == Datum::Null),
            None => Self::new(Op::IsNull, vec![self.clone()], Bool),
        }
    }

    /// As [`Self::is_null`], but a NaN that no mark makes missing is a value.
    #[must_use]
    pub fn is_marked(&self) -> Self {
        if self.ty().is_float() { Self::new(Op::IsMarked, vec![self.clone()], Bool) } else { self.is_null() }
    }

    /// Of a truth value. It is never missing.
    #[must_use]
    pub fn is_true(&self) -> Self {
        Self::choice(self, &Self::truth(true), &Self::truth(false))
    }

    /// Of a truth value, and two values of one type.
    pub fn choice(condition: &Self, then: &Self, otherwise: &Self) -> Self {
        match condition.as_literal() {
            Some(Datum::Number(number)) if number.is_true() => then.clone(),
            Some(_) => otherwise.clone(),
            None => Self::new(Op::If, vec![condition.clone(), then.clone(), otherwise.clone()], then.ty()),
        }
    }

    /// It is missing unless `condition` is true.
    #[must_use]
    pub fn only_if(&self, condition: &Self) -> Self {
        Self::choice(condition, self, &Self::null(self.ty()))
    }

    /// `fallback`, of its own type, where it is missing.
    #[must_use]
    pub fn or_else(&self, fallback: &Self) -> Self {
        Self::choice(&self.is_null(), fallback, self)
    }

    /// As SQL's `COALESCE`, of at least one.
    pub fn first_present(all: &[Self]) -> Typed {
        Ok(Self::unified(all)?.into_iter().rev().reduce(|rest, value| value.or_else(&rest)).expect("there is one"))
    }

    /// A constant that fails is left for the rows that need it.
    pub fn on_host(op: HostOp, operands: Vec<Self>, ty: ColumnType) -> Self {
        let known = operands.iter().map(|operand| operand.as_literal().cloned()).collect::<Option<Vec<_>>>();
        match known.map(|known| op.apply(&known, &Vec::from_iter(operands.iter().map(Self::ty)), ty)) {
            Some(Ok(result)) => Self::literal(result, ty),
            _ => Self::new(Op::Host(op), operands, ty),
        }
    }

    /// It is missing where it would fail.
    #[must_use]
    pub fn tried(&self) -> Self {
        Self::new(Op::Try, vec![self.clone()], self.ty())
    }
}

fn connected(op: Op, conditions: Vec<Expr>) -> Expr {
    let (neutral, mut operands) = (op == Op::And, Vec::new());
    for condition in conditions {
        match condition.as_number() {
            Some(number) if number.is_true() == neutral => {}
            Some(_) => return condition,
            None if *condition.op() == op => operands.extend_from_slice(condition.operands()),
            None => operands.push(condition),
        }
    }
    match operands.len() {
        0 => Expr::truth(neutral),
        1 => operands.remove(0),
        _ => Expr::new(op, operands, Bool),
    }
}
