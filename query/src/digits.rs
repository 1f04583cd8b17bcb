//! Wide decimals, such as sums, whose values are known to fit in 64 bits. Kernels can compute with those.

use ir::ColumnType;
use mdh::{BinaryOp, Scalar};
use relational::{Datum, Decimal, Expr, HostOp, LIMB_BITS, Op};

use super::flow::{Binding, Digits, Flow};
use super::{Outcome, Runner};

/// Unless it may overflow.
fn exactly(flow: &Flow, op: BinaryOp, left: &Expr, right: &Expr) -> Option<Expr> {
    let result = Expr::new(Op::Binary(op), vec![left.clone(), right.clone()], ColumnType::SI64);
    result.range_given(&|operand| flow.range(operand)).map(|_| result)
}

impl Digits {
    /// `None` if that could lose a digit.
    fn at_scale(&self, scale: u8, flow: &Flow) -> Option<Expr> {
        match 10_i64.checked_pow(scale.checked_sub(self.scale)?.into())? {
            1 => Some(self.whole.clone()),
            factor => exactly(flow, BinaryOp::Mul, &self.whole, &Expr::integer(factor)),
        }
    }

    fn aligned(&self, other: &Self, flow: &Flow) -> Option<([Expr; 2], u8)> {
        let scale = self.scale.max(other.scale);
        Some(([self.at_scale(scale, flow)?, other.at_scale(scale, flow)?], scale))
    }

    fn largest(&self, flow: &Flow) -> i128 {
        let range = flow.range(&self.whole);
        range.start().abs().max(range.end().abs())
    }

    fn fits(&self, ty: ColumnType, flow: &Flow) -> bool {
        let factor = ty.scale().checked_sub(self.scale).map(|more| 10_i128.pow(more.into()));
        factor.and_then(|factor| self.largest(flow).checked_mul(factor)).is_some_and(|most| ty.range().contains(&most))
    }
}

impl Runner<'_> {
    /// Of an integer or a decimal, which need not have been lowered.
    pub(crate) fn digits(&mut self, flow: &mut Flow, value: &Expr) -> Outcome<Option<Digits>> {
        let (ty, operands) = (value.ty(), value.operands());
        let mut parts = Vec::new();
        match value.op() {
            Op::Literal(Datum::Null) => return Ok(Some(Digits { whole: Expr::null(ColumnType::SI64), scale: 0 })),
            Op::Literal(datum) => return Ok(datum.exact(ty).filter(|_| ty.is_numeric()).and_then(shortest)),
            _ if !ty.is_numeric() || ty.is_float() || ty.storage() == mdh::ScalarType::Ui64 => return Ok(None),
            _ if !ty.is_wide_decimal() => {
                return Ok(Some(Digits {
                    whole: self.lowered(flow, value)?.cast(ColumnType::SI64),
                    scale: ty.scale(),
                }));
            }
            Op::Column(column) if let Binding::Digits(digits) = &flow.bindings[&column.id] => {
                return Ok(Some(digits.clone()));
            }
            Op::If | Op::Cast | Op::Host(HostOp::Convert | HostOp::FromLimbs | HostOp::Arithmetic(_)) => {
                for operand in &operands[usize::from(*value.op() == Op::If)..] {
                    let Some(digits) = self.digits(flow, operand)? else { return Ok(None) };
                    parts.push(digits);
                }
            }
            _ => return Ok(None),
        }
        let digits = |whole: Option<Expr>, scale| whole.map(|whole| Digits { whole, scale });
        let result = match (value.op(), &parts[..]) {
            (Op::If, [then, otherwise]) if let Some(([then, otherwise], scale)) = then.aligned(otherwise, flow) => {
                digits(Some(Expr::choice(&self.lowered(flow, &operands[0])?, &then, &otherwise)), scale)
            }
            (Op::Host(HostOp::FromLimbs), [only]) => digits(Some(only.whole.clone()), ty.scale()),
            (Op::Host(HostOp::FromLimbs), [low, high]) => {
                let high = exactly(flow, BinaryOp::Mul, &high.whole, &Expr::integer(1 << LIMB_BITS));
                digits(high.and_then(|high| exactly(flow, BinaryOp::Add, &high, &low.whole)), ty.scale())
            }
            (Op::Cast | Op::Host(HostOp::Convert), [only]) => Some(only.clone()),
            (Op::Host(HostOp::Arithmetic(BinaryOp::Mul)), [a, b]) => {
                digits(exactly(flow, BinaryOp::Mul, &a.whole, &b.whole), a.scale + b.scale)
            }
            (Op::Host(HostOp::Arithmetic(op @ (BinaryOp::Add | BinaryOp::Sub))), [a, b]) => {
                a.aligned(b, flow).and_then(|([a, b], scale)| digits(exactly(flow, *op, &a, &b), scale))
            }
            _ => None,
        };
        Ok(result.filter(|result| result.fits(ty, flow)))
    }

    /// `value`, lowered. A wide decimal becomes an `si64` at its own scale if it can, which sorts, groups and adds as it does.
    pub(crate) fn narrowed(&mut self, flow: &mut Flow, value: &Expr) -> Outcome<Expr> {
        let digits = value.ty().is_wide_decimal().then(|| self.digits(flow, value)).transpose()?.flatten();
        digits
            .and_then(|digits| digits.at_scale(value.ty().scale(), flow))
            .map_or_else(|| self.lowered(flow, value), Ok)
    }

    /// `value`, lowered, if it is a column of digits or reads wide decimals that have digits.
    pub(crate) fn on_digits(&mut self, flow: &mut Flow, value: &Expr) -> Outcome<Option<Expr>> {
        if let Some(Binding::Digits(Digits { whole, scale })) =
            value.as_column().map(|column| &flow.bindings[&column.id])
        {
            let unit = Expr::literal(Datum::Decimal(Decimal { digits: 1, scale: *scale }), ColumnType::F64);
            let operands = [whole.clone(), unit];
            return self.on_host(flow, HostOp::Arithmetic(BinaryOp::Mul), &operands, value.ty()).map(Some);
        }
        let op = match *value.op() {
            _ if !value.operands().first().is_some_and(|first| first.ty().is_wide_decimal()) => return Ok(None),
            Op::Compare(op) | Op::Host(HostOp::Compare(op)) => Op::Compare(op),
            Op::Same | Op::IsNull => value.op().clone(),
            Op::Host(HostOp::Convert) if value.ty() == ColumnType::F64 => Op::Cast,
            _ => return Ok(None),
        };
        let parts = value.operands().iter().map(|operand| self.digits(flow, operand)).collect::<Outcome<Vec<_>>>()?;
        Ok(match &parts[..] {
            [Some(a), Some(b)] => a.aligned(b, flow).map(|(both, _)| Expr::new(op, both.into(), value.ty())),
            [Some(only)] if op == Op::IsNull => Some(only.whole.is_null()),
            // Both are exact as floats, so the quotient is rounded only once.
            [Some(only)] if only.largest(flow) <= 1 << 53 && only.scale <= 22 => {
                let unit = Expr::number(Scalar::F64(10_i128.pow(only.scale.into()) as f64));
                Some(only.whole.cast(ColumnType::F64).binary(BinaryOp::Div, &unit))
            }
            _ => None,
        })
    }
}

/// Without the zeros at the end of its fraction.
fn shortest(Decimal { mut digits, mut scale }: Decimal) -> Option<Digits> {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    Some(Digits { whole: Expr::integer(digits.try_into().ok()?), scale })
}
