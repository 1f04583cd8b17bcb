//! What each scalar operation means. Every one is total: failures are a [`crate::Function`]'s checks.

use serde::{Deserialize, Serialize};

use crate::Scalar;

/// The result has the operand's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UnaryOp {
    Neg,
    Abs,
    Floor,
    Ceil,
    /// Halves go away from zero.
    Round,
    Sqrt,
    Exp,
    Ln,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
}

/// Both operands and the result have one type. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers are truncated, and give 0 for a divisor of 0.
    Div,
    /// Has the dividend's sign. Integers give 0 for a divisor of 0.
    Rem,
    /// A negative integer power is truncated: 0 unless the base is 1 or -1.
    Pow,
    /// NaN if either operand is. Between 0 and -0 either may be chosen.
    Min,
    Max,
    /// 1 if neither operand is zero, else 0.
    And,
    Or,
}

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

impl UnaryOp {
    pub fn needs_float(self) -> bool {
        !matches!(self, Self::Neg | Self::Abs)
    }

    /// Whether implementations may differ, by up to 4 units in the last place.
    pub fn is_approximate(self) -> bool {
        !matches!(self, Self::Neg | Self::Abs | Self::Floor | Self::Ceil | Self::Round | Self::Sqrt)
    }

    pub fn apply(self, operand: Scalar) -> Scalar {
        let ty = operand.ty();
        match self {
            Self::Neg if !ty.is_float() => Scalar::Ui64(-operand.to_i128() as u64).cast(ty),
            Self::Abs if !ty.is_float() => Scalar::Ui64(operand.to_i128().unsigned_abs() as u64).cast(ty),
            _ => Scalar::F64(self.on_f64(operand.to_f64())).cast(ty),
        }
    }

    #[inline]
    pub fn on_f64(self, x: f64) -> f64 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round(),
            Self::Sqrt => x.sqrt(),
            Self::Exp => x.exp(),
            Self::Ln => x.ln(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Atan => x.atan(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Tanh => x.tanh(),
        }
    }
}

impl BinaryOp {
    pub fn is_commutative(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Min | Self::Max | Self::And | Self::Or)
    }

    /// f32 is computed in f64 and rounded again, which gives the same bits for `+ - * /` and `%`.
    pub fn apply(self, left: Scalar, right: Scalar) -> Scalar {
        let ty = left.ty();
        if ty.is_float() {
            Scalar::F64(self.on_f64(left.to_f64(), right.to_f64())).cast(ty)
        } else {
            Scalar::Ui64(self.on_integers(left.to_i128(), right.to_i128()) as u64).cast(ty)
        }
    }

    #[inline]
    pub fn on_f64(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Rem => a % b,
            Self::Pow => a.powf(b),
            Self::Min if a < b || a.is_nan() => a,
            Self::Max if a > b || a.is_nan() => a,
            Self::Min | Self::Max => b,
            Self::And => f64::from(a != 0.0 && b != 0.0),
            Self::Or => f64::from(a != 0.0 || b != 0.0),
        }
    }

    /// Right in its low 64 bits, for operands that came from one type of at most 64 bits.
    #[inline]
    pub fn on_integers(self, a: i128, b: i128) -> i128 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a.wrapping_mul(b),
            Self::Div => a.checked_div(b).unwrap_or(0),
            Self::Rem => a.checked_rem(b).unwrap_or(0),
            Self::Pow if b < 0 && a.abs() != 1 => 0,
            Self::Pow => (0..128 - b.unsigned_abs().leading_zeros()).rev().fold(1, |power: i128, bit| {
                power.wrapping_mul(power).wrapping_mul(if b.unsigned_abs() >> bit & 1 == 1 { a } else { 1 })
            }),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => i128::from(a != 0 && b != 0),
            Self::Or => i128::from(a != 0 || b != 0),
        }
    }
}

impl Comparison {
    pub fn apply(self, left: Scalar, right: Scalar) -> bool {
        if left.ty().is_float() {
            self.holds(left.to_f64(), right.to_f64())
        } else {
            self.holds(left.to_i128(), right.to_i128())
        }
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
