//! Elementary functions without tables, so that they run on whole vectors. Each is within 4 ULP.

mod circular;
mod exponential;
mod power;
mod real;
mod series;

use mdh::{ScalarType, UnaryOp};

use super::scalar::Scalars;
use crate::kir::{Arithmetic, Value};
use real::Real;

impl Scalars<'_> {
    /// Any operation on one float.
    pub(super) fn elementary(self, op: UnaryOp, x: Value, ty: ScalarType) -> Value {
        let real = Real::new(self, x, ty);
        let result = match op {
            UnaryOp::Exp => exponential::exp(real),
            UnaryOp::Ln => exponential::ln(real),
            _ if self.has_parallel_library => real.apply(op),
            UnaryOp::Sinh | UnaryOp::Cosh => exponential::sinh_or_cosh(op, real),
            UnaryOp::Tanh => exponential::tanh(real),
            UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan if self.has_fma => circular::of_angle(op, real),
            UnaryOp::Asin | UnaryOp::Acos => circular::asin_or_acos(op, real),
            UnaryOp::Atan => circular::atan(real),
            _ => real.apply(op),
        };
        result.value
    }

    pub(super) fn float_power(self, base: Value, exponent: Value, ty: ScalarType) -> Value {
        if self.has_parallel_library {
            return self.b.binary(Arithmetic::Pow, base, exponent);
        }
        power::power(Real::new(self, base, ty), Real::new(self, exponent, ty)).value
    }
}
