//! The values that each operation can give, so that it gets no more wires than those need.

use mdh::{BinaryOp, Interval, ScalarType};

use crate::kir::{Arithmetic, Element, Op, Value};

pub fn whole_range(element: Element) -> Interval {
    match element {
        Element::Bool => Interval { low: 0, high: 1 },
        Element::Index => Interval::whole(ScalarType::Si64),
        Element::Number(ty) => Interval::whole(ty),
    }
}

/// Of an operation that gives `element`s.
pub(super) fn range_of(op: &Op, element: Element, range: impl Fn(Value) -> Interval) -> Interval {
    let whole = whole_range(element);
    let exact = match *op {
        Op::Constant(ref bits) => Some(Interval::only(bits[0].into())),
        // It shifts zeros in, where that of `mdh` shifts the sign in.
        Op::Binary(Arithmetic::ShiftRight, a, _) if range(a).is_signed() => None,
        Op::Binary(op, a, b) => range(a).combined(on_integers(op), range(b)),
        Op::Compare(op, a, b) => range(a).compared(op, range(b)).map(|holds| Interval::only(holds.into())),
        Op::Select(condition, a, b) => Some(match range(condition).constant() {
            Some(holds) => range(if holds == 0 { b } else { a }),
            None => range(a).hull(range(b)),
        }),
        Op::Convert(a) | Op::Bitcast(a) => Some(range(a)),
        _ => None,
    };
    let wrapped = |value: i128| (value.wrapping_sub(whole.low) & (whole.high - whole.low)) + whole.low;
    let constant = exact.and_then(Interval::constant).map(|value| Interval::only(wrapped(value)));
    constant.or(exact.filter(|&exact| whole.holds(exact))).unwrap_or(whole)
}

fn on_integers(op: Arithmetic) -> BinaryOp {
    match op {
        Arithmetic::Add => BinaryOp::Add,
        Arithmetic::Sub => BinaryOp::Sub,
        Arithmetic::Mul => BinaryOp::Mul,
        Arithmetic::Div => BinaryOp::Div,
        Arithmetic::Rem => BinaryOp::Rem,
        Arithmetic::Pow => BinaryOp::Pow,
        Arithmetic::Min => BinaryOp::Min,
        Arithmetic::Max => BinaryOp::Max,
        Arithmetic::And => BinaryOp::BitAnd,
        Arithmetic::Or => BinaryOp::BitOr,
        Arithmetic::Xor => BinaryOp::BitXor,
        Arithmetic::ShiftLeft => BinaryOp::ShiftLeft,
        Arithmetic::ShiftRight => BinaryOp::ShiftRight,
    }
}
