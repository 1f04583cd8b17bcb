//! The values that each operation can give, so that it gets no more wires than those need.

use mdh::Comparison;

use crate::kir::{Arithmetic, Element, Op, Value};

/// Both ends belong to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    pub low: i128,
    pub high: i128,
}

impl Range {
    pub fn whole(element: Element) -> Self {
        match element {
            Element::Bool => Self { low: 0, high: 1 },
            Element::Index => Self { low: i64::MIN.into(), high: i64::MAX.into() },
            Element::Number(ty) => Self { low: ty.lowest().to_i128(), high: ty.highest().to_i128() },
        }
    }

    fn only(value: i128) -> Self {
        Self { low: value, high: value }
    }

    pub fn constant(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn is_signed(self) -> bool {
        self.low < 0
    }

    /// With the sign, if it has one.
    pub fn bits(self) -> u32 {
        let magnitude = self.high.max(!self.low).max(0);
        (128 - magnitude.leading_zeros() + u32::from(self.is_signed())).max(1)
    }

    fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// Of an operation that gives `element`s.
    pub(super) fn of(op: &Op, element: Element, range: impl Fn(Value) -> Self) -> Self {
        let whole = Self::whole(element);
        let exact = match *op {
            Op::Constant(ref bits) => Some(Self::only(bits[0].into())),
            Op::Binary(op, a, b) => range(a).combined(op, range(b)),
            Op::Compare(op, a, b) => range(a).compared(op, range(b)).map(|holds| Self::only(holds.into())),
            Op::Select(condition, a, b) => Some(match range(condition).constant() {
                Some(holds) => range(if holds == 0 { b } else { a }),
                None => range(a).hull(range(b)),
            }),
            Op::Convert(a) | Op::Bitcast(a) => Some(range(a)),
            _ => None,
        };
        let wrapped = |value: i128| (value.wrapping_sub(whole.low) & (whole.high - whole.low)) + whole.low;
        let constant = exact.and_then(Self::constant).map(|value| Self::only(wrapped(value)));
        constant.or(exact.filter(|exact| exact.hull(whole) == whole)).unwrap_or(whole)
    }

    /// Before it wraps.
    fn combined(self, op: Arithmetic, other: Self) -> Option<Self> {
        let corners = |op: fn(i128, i128) -> Option<i128>| {
            let all = [self.low, self.high].map(|a| [other.low, other.high].map(|b| op(a, b).map(Self::only)));
            all.into_iter().flatten().reduce(|a, b| Some(a?.hull(b?)))?
        };
        let are_constant = self.constant().and(other.constant()).is_some();
        let is_count = other.low >= 0 && other.high < 64;
        let below = |high| Some(Self { low: 0, high });
        match op {
            Arithmetic::Add => corners(i128::checked_add),
            Arithmetic::Sub => corners(i128::checked_sub),
            Arithmetic::Mul => corners(i128::checked_mul),
            Arithmetic::Min => corners(|a, b| Some(a.min(b))),
            Arithmetic::Max => corners(|a, b| Some(a.max(b))),
            Arithmetic::Div if other.low > 0 => corners(i128::checked_div),
            Arithmetic::Rem if other.low > 0 && !self.is_signed() => below(other.high - 1),
            Arithmetic::ShiftLeft if is_count => corners(|a, b| a.checked_mul(1 << b)),
            Arithmetic::ShiftRight if is_count && !self.is_signed() => corners(|a, b| Some(a >> b)),
            Arithmetic::And if are_constant => corners(|a, b| Some(a & b)),
            Arithmetic::Or if are_constant => corners(|a, b| Some(a | b)),
            Arithmetic::Xor if are_constant => corners(|a, b| Some(a ^ b)),
            Arithmetic::And => below([self, other].iter().filter(|it| !it.is_signed()).map(|it| it.high).min()?),
            Arithmetic::Or | Arithmetic::Xor if !self.hull(other).is_signed() => {
                below((1 << self.hull(other).bits()) - 1)
            }
            _ => None,
        }
    }

    fn compared(self, op: Comparison, other: Self) -> Option<bool> {
        let signs = (self.low - other.high).signum()..=(self.high - other.low).signum();
        let mut outcomes = signs.map(|sign| op.holds(sign, 0));
        let first = outcomes.next()?;
        outcomes.all(|outcome| outcome == first).then_some(first)
    }
}
