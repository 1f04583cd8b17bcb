//! Conversions between `f32` and the bits of a half, in integer arithmetic that every target has.

use mdh::ScalarType::{self, Bf16, F32, Ui16, Ui32};
use mdh::{Comparison, Scalar};

use super::scalar::Scalars;
use crate::kir::Arithmetic::{Min, ShiftLeft, ShiftRight};
use crate::kir::{Element, Value};

/// The bits of the `f32` infinity, and what separates the exponent of an `f16` from that of an `f32`.
const INFINITY: i64 = 0x7f80_0000;
const BIAS_GAP: i64 = (127 - 15) << 23;
/// As the bits of an `f32`: the least normal `f16`.
const LEAST_NORMAL: i64 = BIAS_GAP + (1 << 23);

impl Scalars<'_> {
    pub(super) fn widened_half(self, half: Value, ty: ScalarType) -> Value {
        let (b, word) = (self.b, |value| self.b.number(Ui32.of(value)));
        let bits = b.convert(half, Element::Number(Ui32));
        if ty == Bf16 {
            return b.bitcast(b.binary(ShiftLeft, bits, word(16)), F32);
        }
        let moved = b.add(b.binary(ShiftLeft, b.and(bits, word(0x7fff)), word(13)), word(BIAS_GAP));
        let normal =
            b.select(b.compare(Comparison::Ge, moved, word(BIAS_GAP + (31 << 23))), b.or(moved, word(INFINITY)), moved);
        // A subnormal is given a leading 1, which is then subtracted.
        let subnormal = b.sub(b.bitcast(b.add(moved, word(1 << 23)), F32), b.bitcast(word(LEAST_NORMAL), F32));
        let magnitude =
            b.select(b.compare(Comparison::Lt, moved, word(LEAST_NORMAL)), b.bitcast(subnormal, Ui32), normal);
        b.bitcast(b.or(magnitude, b.binary(ShiftLeft, b.and(bits, word(0x8000)), word(16))), F32)
    }

    /// To the nearest, and at a tie to the even one.
    pub(super) fn rounded_to_half(self, single: Value, ty: ScalarType) -> Value {
        let (b, word) = (self.b, |value| self.b.number(Ui32.of(value)));
        let bits = b.bitcast(single, Ui32);
        let magnitude = b.and(bits, word(0x7fff_ffff));
        let shortened = |bits: Value, by: i64| {
            let is_odd = b.and(b.binary(ShiftRight, bits, word(by)), word(1));
            b.binary(ShiftRight, b.add(b.add(bits, word((1 << (by - 1)) - 1)), is_odd), word(by))
        };
        let (rounded, nan) = if ty == Bf16 {
            (shortened(magnitude, 16), 0x7fc0)
        } else {
            // The last place of a sum with 0.5 is that of a subnormal.
            let aligner = b.number(Scalar::F32(0.5));
            let subnormal = b.sub(b.bitcast(b.add(b.bitcast(magnitude, F32), aligner), Ui32), b.bitcast(aligner, Ui32));
            let normal = b.binary(Min, shortened(b.sub(magnitude, word(BIAS_GAP)), 13), word(0x7c00));
            (b.select(b.compare(Comparison::Lt, magnitude, word(LEAST_NORMAL)), subnormal, normal), 0x7e00)
        };
        let unsigned = b.select(b.compare(Comparison::Gt, magnitude, word(INFINITY)), word(nan), rounded);
        b.convert(b.or(unsigned, b.and(b.binary(ShiftRight, bits, word(16)), word(0x8000))), Element::Number(Ui16))
    }
}
