//! Builds expressions: brings operands to one type, refuses what has none, and folds constants.

use ir::ValueType;
use ir::ValueType::{Bool, Text};
use mdh::{BinaryOp, Comparison, Scalar, ScalarType, UnaryOp};

use crate::{Datum, Expr, Op, TextOp};

type Typed = Result<Expr, String>;

impl Expr {
    pub fn literal(datum: Datum, ty: ValueType) -> Self {
        Self::new(Op::Literal(datum), Vec::new(), ty)
    }

    pub fn null(ty: ValueType) -> Self {
        Self::literal(Datum::Null, ty)
    }

    pub fn number(value: Scalar) -> Self {
        let ty = ValueType::Number(value.ty());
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

    /// Between numbers and truth values. A string counts as its code.
    #[must_use]
    pub fn cast(&self, to: ValueType) -> Self {
        match self.as_number() {
            _ if self.ty() == to => self.clone(),
            _ if self.is_null_literal() => Self::null(to),
            Some(number) if to == Bool => Self::truth(number.is_true()),
            Some(number) if to != Text => Self::literal(Datum::Number(number.cast(to.storage())), to),
            _ => Self::new(Op::Cast, vec![self.clone()], to),
        }
    }

    /// As SQL's `CAST`.
    pub fn converted(&self, to: ValueType) -> Self {
        match (self.ty(), to) {
            (from, _) if from == to || self.is_null_literal() => self.cast(to),
            (Text, _) => Self::on_text(TextOp::Parse, vec![self.clone()], widened(to)).cast(to),
            (_, Text) => Self::on_text(TextOp::Format, vec![self.clone()], Text),
            _ => self.cast(to),
        }
    }

    /// As a number of 64 bits. `role` names what it is needed for.
    pub fn numeric(&self, role: &str) -> Typed {
        match self.ty() {
            Text if !self.is_null_literal() => Err(format!("{role} needs numbers, and was given strings")),
            ty => Ok(self.cast(widened(ty))),
        }
    }

    pub fn textual(&self, role: &str) -> Typed {
        match self.ty() == Text || self.is_null_literal() {
            true => Ok(self.cast(Text)),
            false => Err(format!("{role} needs strings, and was given numbers")),
        }
    }

    /// A number other than 0 is true.
    pub fn condition(&self) -> Typed {
        if self.ty() == Bool { Ok(self.clone()) } else { Ok(self.numeric("a condition")?.cast(Bool)) }
    }

    pub fn unary(op: UnaryOp, operand: &Self, role: &str) -> Typed {
        let operand = operand.numeric(role)?;
        let operand = match op {
            UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round if !operand.ty().is_float() => return Ok(operand),
            UnaryOp::Neg if operand.as_number().is_some_and(|number| number.to_i128() > 1 << 63) => {
                operand.cast(ValueType::F64)
            }
            UnaryOp::Neg if !operand.ty().is_float() => operand.cast(ValueType::SI64),
            _ if op.needs_float() => operand.cast(ValueType::F64),
            _ => operand,
        };
        let ty = operand.ty();
        Ok(operand
            .as_number()
            .map_or_else(|| Self::new(Op::Unary(op), vec![operand], ty), |x| Self::number(op.apply(x))))
    }

    /// In `f64` if an operand is a float, and else in `si64`.
    pub fn arithmetic(op: BinaryOp, left: &Self, right: &Self, role: &str) -> Typed {
        let (left, right) = (left.numeric(role)?, right.numeric(role)?);
        let is_float = op == BinaryOp::Pow || left.ty().is_float() || right.ty().is_float();
        let ty = if is_float { ValueType::F64 } else { ValueType::SI64 };
        Ok(left.cast(ty).binary(op, &right.cast(ty)))
    }

    /// In its own type, which `right` must have too.
    #[must_use]
    pub fn binary(&self, op: BinaryOp, right: &Self) -> Self {
        match (self.as_number(), right.as_number()) {
            (_, Some(divisor)) if matches!(op, BinaryOp::Div | BinaryOp::Rem) && !divisor.is_true() => {
                Self::null(self.ty())
            }
            (Some(a), Some(b)) => Self::number(op.apply(a, b)),
            _ => Self::new(Op::Binary(op), vec![self.clone(), right.clone()], self.ty()),
        }
    }

    pub fn compare(op: Comparison, left: &Self, right: &Self) -> Typed {
        if left.is_null_literal() || right.is_null_literal() {
            return Ok(Self::null(Bool));
        }
        let ([a, b], negative) = comparable(left, right)?;
        let plain = match a.ty() {
            Text if !matches!(op, Comparison::Eq | Comparison::Ne) => {
                Self::on_text(TextOp::Compare(op), vec![a, b], Bool)
            }
            _ => a.compared(op, &b),
        };
        let Some((side, is_negative)) = negative else { return Ok(plain) };
        // A negative number is less than any unsigned one. The second comparison keeps the result missing where that is.
        let (unsigned, holds_then) = ([right, left][side], op.holds(side, 1 - side));
        let is_decided = Self::choice(&is_negative, &unsigned.compared(Comparison::Eq, unsigned), &Self::truth(false));
        Ok(match (is_negative.as_number(), holds_then) {
            (Some(known), _) if !known.is_true() => plain,
            (_, true) => Self::any(vec![is_decided, plain]),
            (_, false) => Self::all(vec![is_decided.negated(), plain]),
        })
    }

    /// With one of its own type.
    #[must_use]
    pub fn compared(&self, op: Comparison, right: &Self) -> Self {
        match (self.as_number(), right.as_number()) {
            (Some(a), Some(b)) => Self::truth(op.apply(a, b)),
            _ => Self::new(Op::Compare(op), vec![self.clone(), right.clone()], Bool),
        }
    }

    pub fn same(left: &Self, right: &Self) -> Typed {
        if left.is_null_literal() || right.is_null_literal() {
            return Ok(Self::all(vec![left.is_null(), right.is_null()]));
        }
        let (operands, negative) = comparable(left, right)?;
        let in_range = negative.map(|(_, is_negative)| is_negative.is_true().negated());
        Ok(Self::all(in_range.into_iter().chain([Self::new(Op::Same, operands.into(), Bool)]).collect()))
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

    pub fn on_text(op: TextOp, operands: Vec<Self>, ty: ValueType) -> Self {
        match operands.iter().map(|operand| operand.as_literal().cloned()).collect::<Option<Vec<_>>>() {
            Some(known) => Self::literal(op.apply(&known, ty), ty),
            None => Self::new(Op::Text(op), operands, ty),
        }
    }

    /// All in the one type that can stand for each.
    pub fn unified(all: &[Self]) -> Result<Vec<Self>, String> {
        let mut types = all.iter().filter(|expr| !expr.is_null_literal()).map(Self::ty);
        let first = types.next().or(all.first().map(Self::ty)).unwrap_or(ValueType::SI64);
        let common = types.try_fold(first, |a, b| match (widened(a), widened(b)) {
            _ if a == b => Ok(a),
            _ if a == Text || b == Text => Err("strings and numbers cannot share a column; use CAST".to_owned()),
            (a, b) if a == b || a.is_float() || b.is_float() => Ok(a.promote(b)),
            _ => Ok(if all.iter().all(is_never_negative) { ValueType::UI64 } else { ValueType::SI64 }),
        })?;
        Ok(all.iter().map(|expr| expr.cast(common)).collect())
    }
}

fn is_never_negative(value: &Expr) -> bool {
    value.ty().storage().is_unsigned()
        || value.is_null_literal()
        || value.as_number().is_some_and(|number| number.to_i128() >= 0)
}

fn widened(ty: ValueType) -> ValueType {
    match ty.storage() {
        ScalarType::F32 | ScalarType::F64 => ValueType::F64,
        ScalarType::Ui64 => ValueType::UI64,
        _ => ValueType::SI64,
    }
}

/// Two values in one type. If that is `ui64` and one was signed: its position, and whether it is negative.
type Comparable = ([Expr; 2], Option<(usize, Expr)>);

fn comparable(left: &Expr, right: &Expr) -> Result<Comparable, String> {
    let both = [left, right];
    if left.ty() == right.ty() {
        return Ok((both.map(Expr::clone), None));
    }
    if left.ty() == Text || right.ty() == Text {
        return Err("a string cannot be compared with a number; use CAST".into());
    }
    let common = widened(left.ty()).promote(widened(right.ty()));
    let signed = both.iter().position(|side| common == ValueType::UI64 && !side.ty().storage().is_unsigned());
    let is_negative = |side: &Expr| side.compared(Comparison::Lt, &Expr::integer(0).cast(side.ty()));
    Ok((both.map(|side| side.cast(common)), signed.map(|side| (side, is_negative(both[side])))))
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
