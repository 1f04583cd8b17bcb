//! Comparisons of two numbers.

use serde::{Deserialize, Serialize};

use crate::Scalar;

/// With a NaN operand, only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Comparison {
    pub fn apply(self, left: Scalar, right: Scalar) -> bool {
        if left.ty().is_float() {
            self.holds(left.to_f64(), right.to_f64())
        } else {
            self.holds(left.to_i128(), right.to_i128())
        }
    }

    /// As C and DaphneDSL write it.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
        }
    }

    /// The outcome for all numbers between the ends `a` and all between the ends `b`, if it is always the same.
    pub(crate) fn between_ranges<T: PartialOrd + Copy>(self, a: (T, T), b: (T, T)) -> Option<bool> {
        let (one_way, other_way) = (self.holds(a.0, b.1), self.holds(a.1, b.0));
        let meet_inside = matches!(self, Self::Eq | Self::Ne) && a.0 < b.1 && b.0 < a.1;
        (one_way == other_way && !meet_inside).then_some(one_way)
    }

    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            Self::Le => a <= b,
            Self::Gt => a > b,
            Self::Ge => a >= b,
        }
    }
}
