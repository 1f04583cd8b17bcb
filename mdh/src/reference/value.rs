//! Evaluating scalar functions on ranges of values.

use std::collections::BTreeSet;

use cranelift_entity::EntityRef;

use super::floats::Floats;
use crate::{BinaryOp, CheckId, Comparison, Function, Interval, Node, NodeId, Scalar, ScalarType};

/// Everything that a legal implementation may compute here. Its type is known from where it stands.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    /// Wider than a single number only after an undecided comparison or cast.
    Integers(Interval),
    Floats(Floats),
}

/// The outcome of a test, or `None` if implementations may disagree on it.
type Truth = Option<bool>;

#[derive(Default)]
pub struct Failures {
    pub certain: Option<CheckId>,
    pub doubtful: BTreeSet<CheckId>,
}

impl Failures {
    pub fn note(&mut self, check: CheckId, is_violated: Truth) {
        match is_violated {
            Some(true) => self.certain = Some(self.certain.map_or(check, |lowest| lowest.min(check))),
            Some(false) => {}
            None => drop(self.doubtful.insert(check)),
        }
    }
}

/// What a function is used as.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Pointwise,
    Operator,
}

/// Leaves the value of each node of `function` in `nodes`.
pub fn evaluate(
    function: &Function,
    usage: Use,
    argument: impl Fn(usize) -> Value,
    nodes: &mut Vec<Value>,
    failures: &mut Failures,
) {
    nodes.clear();
    for (_, node, ty) in function.nodes() {
        let of = |id: NodeId| nodes[id.index()];
        let value = match node {
            Node::Argument(index) => argument(index),
            Node::Constant(value) => value.into(),
            Node::Unary(op, a) => match of(a) {
                Value::Integers(a) => a.constant().map_or(Value::anything(ty), |_| op.apply(a.ends(ty)[0]).into()),
                Value::Floats(a) if usage == Use::Operator => Value::Floats(a.regrouped_unary(op, ty)),
                Value::Floats(a) => Value::Floats(a.unary(op, ty)),
            },
            Node::Binary(op, a, b) => of(a).binary(op, of(b), ty, usage),
            // Whatever a number is within its range, it equals itself. Tests for NaN are written so.
            Node::Compare(op, a, b) if a == b && !of(a).may_be_nan() => Value::of_truth(Some(op.holds(0, 0)), ty),
            Node::Compare(op, a, b) => Value::of_truth(of(a).compare(op, of(b)), ty),
            Node::Select(condition, a, b) => match of(condition).truth() {
                Some(true) => of(a),
                Some(false) => of(b),
                None => of(a).hull(of(b)),
            },
            Node::Cast(a) => of(a).cast(function.ty(a), ty),
            Node::Bitcast(a) => match of(a).ends(function.ty(a)) {
                (low, high) if low == high && !of(a).may_be_nan() => Scalar::from_bits(ty, low.bits()).into(),
                _ => Value::anything(ty),
            },
        };
        nodes.push(value);
    }
    for &(violated, check) in function.checks() {
        failures.note(check, nodes[violated.index()].truth());
    }
}

impl From<Scalar> for Value {
    fn from(value: Scalar) -> Self {
        match value {
            Scalar::F32(x) => Self::Floats(Floats::exactly(x.into())),
            _ if value.ty().is_float() => Self::Floats(Floats::exactly(value.to_f64())),
            _ => Self::Integers(Interval::only(value.to_i128())),
        }
    }
}

impl Value {
    pub fn anything(ty: ScalarType) -> Self {
        if ty.is_float() { Self::Floats(Floats::anything()) } else { Self::Integers(Interval::whole(ty)) }
    }

    pub fn ends(self, ty: ScalarType) -> (Scalar, Scalar) {
        match self {
            Self::Integers(range) => range.ends(ty).into(),
            Self::Floats(range) => (Scalar::F64(range.low).cast(ty), Scalar::F64(range.high).cast(ty)),
        }
    }

    pub fn may_be_nan(self) -> bool {
        matches!(self, Self::Floats(range) if range.may_be_nan)
    }

    /// As an `si64`, if it is one known integer.
    pub fn position(self) -> Option<i64> {
        match self {
            Self::Integers(range) => range.constant().map(|position| position as i64),
            Self::Floats(_) => None,
        }
    }

    /// See [`Floats::settled`].
    pub fn settle(&mut self) {
        if let Self::Floats(range) = self {
            *range = range.settled();
        }
    }

    fn of_truth(truth: Truth, ty: ScalarType) -> Self {
        let of = |holds: bool| Self::from(ty.of(holds.into()));
        truth.map_or_else(|| of(false).hull(of(true)), of)
    }

    fn truth(self) -> Truth {
        let zero = if let Self::Floats(_) = self { Scalar::F64(0.0) } else { Scalar::Si64(0) };
        self.compare(Comparison::Ne, zero.into())
    }

    fn hull(self, other: Self) -> Self {
        match (self, other) {
            (Self::Integers(a), Self::Integers(b)) => Self::Integers(a.hull(b)),
            (Self::Floats(a), Self::Floats(b)) => Self::Floats(a.hull(b)),
            _ => unreachable!("operands have one type"),
        }
    }

    fn binary(self, op: BinaryOp, other: Self, ty: ScalarType, usage: Use) -> Self {
        if matches!(op, BinaryOp::And | BinaryOp::Or) {
            let (a, b, decisive) = (self.truth(), other.truth(), Some(op == BinaryOp::Or));
            return Self::of_truth(if a == decisive || b == decisive { decisive } else { a.and(b) }, ty);
        }
        match (self, other) {
            (Self::Integers(a), Self::Integers(b)) => {
                a.combined(op, b).map_or(Self::anything(ty), |it| Self::Integers(it.wrapped(ty)))
            }
            (Self::Floats(a), Self::Floats(b)) if usage == Use::Operator => Self::Floats(a.regrouped_binary(op, b, ty)),
            (Self::Floats(a), Self::Floats(b)) => Self::Floats(a.binary(op, b, ty)),
            _ => unreachable!("operands have one type"),
        }
    }

    fn compare(self, op: Comparison, other: Self) -> Truth {
        match (self, other) {
            (Self::Integers(a), Self::Integers(b)) => a.compared(op, b),
            (Self::Floats(a), Self::Floats(b)) => op
                .between_ranges((a.low, a.high), (b.low, b.high))
                .filter(|&holds| !(a.may_be_nan || b.may_be_nan) || holds == op.holds(f64::NAN, 0.0)),
            _ => unreachable!("operands have one type"),
        }
    }

    fn cast(self, from: ScalarType, to: ScalarType) -> Self {
        let (low, high) = self.ends(from);
        let (low, high) = (low.cast(to), high.cast(to));
        match self {
            _ if to.is_float() => Self::Floats(Floats::between(low.to_f64(), high.to_f64(), self.may_be_nan())),
            Self::Integers(range) => Self::Integers(range.wrapped(to)),
            Self::Floats(range) => {
                let numbers = Self::from(low).hull(high.into());
                if range.may_be_nan { numbers.hull(to.of(0).into()) } else { numbers }
            }
        }
    }
}
