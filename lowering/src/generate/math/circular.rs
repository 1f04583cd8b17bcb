//! The trigonometric functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, SQRT_2};

use mdh::Comparison::{Gt, Lt, Ne};
use mdh::UnaryOp;

use super::real::Real;
use super::series::{alternating, inverse_factorial};
use crate::kir::Arithmetic;

/// What `FRAC_PI_2` lacks of the true value, and what that still lacks.
const FRAC_PI_2_TAILS: [f64; 2] = [6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];

/// π/2 as a sum of three numbers of `x`'s type.
fn right_angle(x: Real) -> [f64; 3] {
    let [tail, last] = FRAC_PI_2_TAILS;
    let first = x.rounded(FRAC_PI_2);
    let second = x.rounded(FRAC_PI_2 - first + tail);
    [first, second, FRAC_PI_2 - first - second + tail + last]
}

/// `sin`, `cos` or `tan`, from the sine and cosine of what is left after the nearest multiple of π/2.
/// Only a fused multiply-add takes that multiple away exactly.
pub fn of_angle(op: UnaryOp, x: Real) -> Real {
    let (b, magnitude, [first, second, third]) = (x.b, x.abs(), right_angle(x));
    // A cosine is the sine of one quadrant further.
    let (n, quadrant) = magnitude.nearest_whole(FRAC_2_PI, (op == UnaryOp::Cos).into());
    let r = n.mul_add(-second, n.mul_add(-first, magnitude));
    let square = r * r;
    // A little more than (π/4)², as `n` may be rounded the wrong way.
    let series = |first: i32| {
        square.series(|k| -alternating(k) * inverse_factorial(2 * k + first), 0.0..=0.63, x.epsilon() / 4.0)
    };
    let (sine, cosine) = ((r * square).mul_add(series(3), n * -third) + r, square.mul_add(series(2), 1.0));

    let is_odd = b.compare(Ne, b.and(quadrant, x.integer(1)), x.integer(0));
    let as_sign = |bit: i64| b.binary(Arithmetic::ShiftLeft, quadrant, x.integer(8 * x.ty.bytes() as i64 - 1 - bit));
    let result = match op {
        UnaryOp::Tan => (sine.unless(is_odd, cosine) / cosine.unless(is_odd, sine)).flipped_by(as_sign(0)),
        _ => sine.unless(is_odd, cosine).flipped_by(as_sign(1)),
    };
    let result = if op == UnaryOp::Cos { result } else { result.flipped_by(x.bits()) };
    // Further out, three parts of π/2 are too few.
    let limit = if x.is_single() { 1e5 } else { 1e12 };
    result.rarely(magnitude.is(Gt, limit), || x.apply(op))
}

/// `atan x` is 0, π/4 or π/2 plus the arctangent of `x`, `(x - 1) / (x + 1)` or `-1 / x`, whichever is nearest to 0.
pub fn atan(x: Real) -> Real {
    const TAN_PI_8: f64 = SQRT_2 - 1.0;
    let (magnitude, [first, second, _]) = (x.abs(), right_angle(x));
    let (is_middle, is_large) = (magnitude.is(Gt, TAN_PI_8), magnitude.is(Gt, 1.0 / TAN_PI_8));
    let dividend = magnitude.unless(is_middle, magnitude - 1.0).unless(is_large, -1.0);
    let t = dividend / x.constant(1.0).unless(is_middle, magnitude + 1.0).unless(is_large, magnitude);
    let right_angles = x.constant(0.0).unless(is_middle, 0.5).unless(is_large, 1.0);

    let (square, term) = (t * t, |k| -alternating(k) / f64::from(2 * k + 3));
    let series = square.series(term, 0.0..=TAN_PI_8 * TAN_PI_8, x.epsilon());
    right_angles.mul_add(first, (t * square).mul_add(series, right_angles * second) + t).flipped_by(x.bits())
}

/// Past 1/2, where the series is slow, `acos x = 2 asin √((1 - x) / 2)`.
pub fn asin_or_acos(op: UnaryOp, x: Real) -> Real {
    let (magnitude, [first, second, _]) = (x.abs(), right_angle(x));
    let is_large = magnitude.is(Gt, 0.5);
    let square = (x * x).unless(is_large, magnitude.mul_add(-0.5, 0.5));
    let s = magnitude.unless(is_large, square.apply(UnaryOp::Sqrt));
    let term = |k| (1..=k + 1).map(|j| 1.0 - 0.5 / f64::from(j)).product::<f64>() / f64::from(2 * k + 3);
    let angle = (s * square).mul_add(square.series(term, 0.0..=0.25, x.epsilon()), s);
    if op == UnaryOp::Asin {
        return angle.unless(is_large, angle.mul_add(-2.0, first) + second).flipped_by(x.bits());
    }
    let right_angles = x.constant(1.0).unless(is_large, x.constant(0.0).unless(x.is(Lt, 0.0), 2.0));
    let rest = (-angle).unless(is_large, angle + angle).flipped_by(x.bits());
    right_angles.mul_add(first, right_angles.mul_add(second, rest))
}
