//! Floats of the kernel IR with arithmetic operators, so that formulas read as formulas.

use std::ops::{Add, Div, Mul, Neg, RangeInclusive, Sub};

use mdh::{Comparison, Scalar, ScalarType, UnaryOp};

use super::series::economised;
use crate::generate::scalar::Scalars;
use crate::kir::{Arithmetic, Builder, Element, Op, Value};

#[derive(Clone, Copy)]
pub struct Real<'a> {
    pub b: &'a Builder,
    pub has_fma: bool,
    pub value: Value,
    pub ty: ScalarType,
}

/// A [`Real`], or a constant that takes the type of the other operand.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Real<'a>) -> Value;
}

impl<'a> Operand<'a> for Real<'a> {
    fn beside(self, _: Self) -> Value {
        self.value
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Real<'a>) -> Value {
        other.b.number(Scalar::F64(self).cast(other.ty))
    }
}

macro_rules! operator {
    ($name:ident, $method:ident) => {
        impl<'a, T: Operand<'a>> $name<T> for Real<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.with(self.b.$method(self.value, other.beside(self)))
            }
        }
    };
}
operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
operator!(Div, div);

impl Neg for Real<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(UnaryOp::Neg)
    }
}

/// The format of its type.
impl Real<'_> {
    pub fn is_single(self) -> bool {
        self.ty == ScalarType::F32
    }

    pub fn mantissa(self) -> i64 {
        if self.is_single() { 23 } else { 52 }
    }

    pub fn bias(self) -> i64 {
        if self.is_single() { 127 } else { 1023 }
    }

    /// The unit in the last place of 1.
    pub fn epsilon(self) -> f64 {
        1.0 / (1u64 << self.mantissa()) as f64
    }

    pub fn rounded(self, constant: f64) -> f64 {
        Scalar::F64(constant).cast(self.ty).to_f64()
    }

    pub fn pattern(self, constant: f64) -> i64 {
        Scalar::F64(constant).cast(self.ty).bits() as i64
    }

    fn word(self) -> ScalarType {
        if self.is_single() { ScalarType::Ui32 } else { ScalarType::Ui64 }
    }

    /// An unsigned constant of the same width.
    pub fn integer(self, value: i64) -> Value {
        self.b.number(self.word().of(value))
    }
}

impl<'a> Real<'a> {
    pub fn new(scalars: Scalars<'a>, value: Value, ty: ScalarType) -> Self {
        Self { b: scalars.b, has_fma: scalars.has_fma, value, ty }
    }

    /// Another value of this type.
    pub fn with(self, value: Value) -> Self {
        Self { value, ..self }
    }

    pub fn constant(self, constant: f64) -> Self {
        self.with(constant.beside(self))
    }

    /// The constant that is in every lane, if there is one.
    pub fn known(self) -> Option<f64> {
        let Some(Op::Constant(lanes)) = self.b.definition(self.value) else { return None };
        lanes.iter().all(|&bits| bits == lanes[0]).then(|| Scalar::from_bits(self.ty, lanes[0]).to_f64())
    }

    pub fn to(self, ty: ScalarType) -> Self {
        Self { value: self.b.convert(self.value, Element::Number(ty)), ty, ..self }
    }

    /// By an instruction, or by the library.
    pub fn apply(self, op: UnaryOp) -> Self {
        self.with(self.b.unary(op, self.value))
    }

    pub fn abs(self) -> Self {
        self.apply(UnaryOp::Abs)
    }

    /// Rounded once where the CPU can.
    pub fn mul_add(self, factor: impl Operand<'a>, term: impl Operand<'a>) -> Self {
        if !self.has_fma {
            return self * factor + term;
        }
        self.with(self.b.multiply_add(self.value, factor.beside(self), term.beside(self)))
    }

    /// `Σ term(k) self^k`, within `tolerance` on `interval`, by Horner's rule.
    pub fn series(self, term: impl Fn(i32) -> f64, interval: RangeInclusive<f64>, tolerance: f64) -> Self {
        let coefficients = economised(term, interval, tolerance).into_iter().rev().map(|c| self.constant(c));
        coefficients.reduce(|sum, coefficient| sum.mul_add(self, coefficient)).expect("a series has terms")
    }

    pub fn is(self, comparison: Comparison, other: impl Operand<'a>) -> Value {
        self.b.compare(comparison, self.value, other.beside(self))
    }

    pub fn unless(self, condition: Value, replacement: impl Operand<'a>) -> Self {
        self.with(self.b.select(condition, replacement.beside(self), self.value))
    }

    /// A NaN stays one.
    pub fn at_most(self, limit: f64) -> Self {
        self.unless(self.constant(limit).is(Comparison::Lt, self), limit)
    }

    /// A NaN stays one.
    pub fn at_least(self, limit: f64) -> Self {
        self.unless(self.constant(limit).is(Comparison::Gt, self), limit)
    }

    pub fn bits(self) -> Value {
        self.b.bitcast(self.value, self.word())
    }

    /// The number of this type that has these bits.
    pub fn with_bits(self, bits: Value) -> Self {
        self.with(self.b.bitcast(bits, self.ty))
    }

    /// Negated where the highest of `bits` is set.
    pub fn flipped_by(self, bits: Value) -> Self {
        let sign = self.b.and(bits, self.integer(self.pattern(-0.0)));
        self.with_bits(self.b.binary(Arithmetic::Xor, self.bits(), sign))
    }

    /// The whole number nearest to `self * factor`, and an integer whose low bits are that number plus `offset`.
    pub fn nearest_whole(self, factor: f64, offset: i64) -> (Self, Value) {
        // A sum with it has no bits for a fraction.
        let rounder = 1.5 / self.epsilon() + offset as f64;
        let shifted = self.mul_add(factor, rounder);
        (shifted - rounder, shifted.bits())
    }

    /// The power of two whose biased exponent is in the low bits of `exponent`.
    pub fn two_to(self, exponent: Value) -> Self {
        self.with_bits(self.b.binary(Arithmetic::ShiftLeft, exponent, self.integer(self.mantissa())))
    }

    /// As [`Self::unless`], but computes the replacement only if some lane needs it.
    pub fn rarely(self, condition: Value, replacement: impl FnOnce() -> Self) -> Self {
        let b = self.b;
        let lanes = (0..b.lanes(condition)).map(|lane| b.lane(condition, lane));
        let any = lanes.reduce(|any, lane| b.or(any, lane)).expect("a value has lanes");
        self.with(b.branch(any, || vec![self.unless(condition, replacement()).value], || vec![self.value])[0])
    }
}
