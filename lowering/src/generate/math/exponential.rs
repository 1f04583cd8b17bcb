//! `exp`, `ln` and the hyperbolic functions.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
use std::ops::RangeInclusive;

use mdh::Comparison::{Eq, Gt, Lt};
use mdh::UnaryOp;

use super::real::Real;
use super::series::inverse_factorial;
use crate::kir::{Arithmetic, Value};

/// What `LN_2` lacks of the true value.
const LN_2_TAIL: f64 = 2.319_046_813_846_299_6e-17;

/// What is left of a number after the nearest multiple of ln 2.
pub const REMAINDERS: RangeInclusive<f64> = -0.3466..=0.3466;
/// Of `(f / (2 + f))²`, for the `f` of [`split`].
pub const SQUARED_RATIOS: RangeInclusive<f64> = 0.0..=0.02944;

/// ln 2 as a part so short that its product with any exponent of `x`'s type is exact, and the rest.
pub fn ln_2(x: Real) -> (f64, f64) {
    let scale = (1u64 << (x.mantissa() / 2)) as f64;
    let head = (LN_2 * scale).round() / scale;
    (head, LN_2 - head + LN_2_TAIL)
}

/// `x = n ln 2 + r`. Returns `r`, and `n + offset` in the low bits of an integer.
fn reduce(x: Real, offset: i64) -> (Real, Value) {
    let ((n, exponent), (head, tail)) = (x.nearest_whole(LOG2_E, offset), ln_2(x));
    (n.mul_add(-tail, n.mul_add(-head, x)), exponent)
}

/// Past these limits `e^x` is infinite or 0.
pub fn clamp_exponent(x: Real) -> Real {
    x.at_most((x.bias() + 2) as f64 * LN_2).at_least(-(x.bias() + x.mantissa() + 2) as f64 * LN_2)
}

/// `2^n` in `x`'s type, given `n` plus twice the bias. It is two factors, because it need not be a normal number.
pub fn factors(x: Real, exponents: Value) -> (Real, Real) {
    let half = x.b.binary(Arithmetic::ShiftRight, exponents, x.integer(1));
    (x.two_to(half), x.two_to(x.b.sub(exponents, half)))
}

/// `(e^r - 1 - r) / r²`, to well below the last place of `e^r - 1`.
pub fn exp_curvature(r: Real) -> Real {
    r.series(|k| inverse_factorial(k + 2), REMAINDERS, r.epsilon() / 4.0)
}

pub fn exp(x: Real) -> Real {
    let (r, exponents) = reduce(clamp_exponent(x), 2 * x.bias());
    // It is multiplied by at most 0.35, so this costs up to 2.8 ULP of a result near 0.7.
    let slope = r.series(|k| inverse_factorial(k + 1), REMAINDERS, 4.0 * x.epsilon());
    let (first, second) = factors(x, exponents);
    slope.mul_add(r * first, first) * second
}

/// `tanh x = g / (g + 2)`, where `g = e^2x - 1`.
pub fn tanh(x: Real) -> Real {
    const SATURATED: f64 = 20.0;
    let magnitude = x.abs().at_most(SATURATED);
    let (r, exponent) = reduce(magnitude + magnitude, x.bias());
    let power = x.two_to(exponent);
    let growth = (r * r).mul_add(exp_curvature(r), r).mul_add(power, power - 1.0);
    (growth / (growth + 2.0)).flipped_by(x.bits())
}

/// By the addition theorems for `n ln 2 + r`, as the functions of `n ln 2` are `2^(n-1) ± 2^(-n-1)`.
pub fn sinh_or_cosh(op: UnaryOp, x: Real) -> Real {
    // Past this `e^-x` does not count, and a factor is held back so that `2^(n-1)` cannot overflow early.
    const LARGE: f64 = 40.0;
    const HELD_BACK: i64 = 8;
    let (b, magnitude) = (x.b, x.abs().at_most((x.bias() + 3) as f64 * LN_2));
    let (r, exponent) = reduce(magnitude, x.bias() - 1);
    let is_large = magnitude.is(Gt, LARGE);
    let exponent = b.sub(exponent, b.select(is_large, x.integer(HELD_BACK), x.integer(0)));
    let (rising, falling) = (x.two_to(exponent), x.two_to(b.sub(x.integer(2 * x.bias() - 2), exponent)));
    let (own, other) = match op {
        UnaryOp::Sinh => (rising - falling, rising + falling),
        _ => (rising + falling, rising - falling),
    };
    let square = r * r;
    let series = |first| {
        square.series(|k| inverse_factorial(2 * k + first), 0.0..=REMAINDERS.end() * REMAINDERS.end(), x.epsilon())
    };
    let (sinh, cosh_less_one) = ((r * square).mul_add(series(3), r), square * series(2));
    let result = other.mul_add(sinh, own * cosh_less_one) + own;
    let result = result * x.constant(1.0).unless(is_large, f64::from(1 << HELD_BACK));
    if op == UnaryOp::Sinh { result.flipped_by(x.bits()) } else { result }
}

/// `n` and `f` such that a positive, finite `x` is `2^n (1 + f)`, and `1 + f` is within a factor of √2 of 1.
pub fn split(x: Real) -> (Real, Real) {
    let (b, unit) = (x.b, 1.0 / x.epsilon());
    let is_subnormal = x.is(Lt, if x.is_single() { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE });
    let normal = x.unless(is_subnormal, x * unit);

    let least = x.pattern(FRAC_1_SQRT_2);
    let carried = b.add(normal.bits(), x.integer(x.pattern(1.0) - least));
    let reduced = b.add(b.and(carried, x.integer((1 << x.mantissa()) - 1)), x.integer(least));
    // Put into the low bits of `unit`, the exponent is a float with no conversion.
    let exponent = b.or(b.binary(Arithmetic::ShiftRight, carried, x.integer(x.mantissa())), x.integer(x.pattern(unit)));
    let biased = unit + x.bias() as f64;
    let n = x.with_bits(exponent) - x.constant(biased).unless(is_subnormal, biased + x.mantissa() as f64);
    (n, x.with_bits(reduced) - 1.0)
}

/// `ln x = n ln 2 + 2 artanh(f / (2 + f))`.
pub fn ln(x: Real) -> Real {
    let ((n, f), (head, tail)) = (split(x), ln_2(x));
    let s = f / (f + 2.0);
    let square = s * s;
    let series = square.series(|k| 2.0 / f64::from(2 * k + 3), SQUARED_RATIOS, 8.0 * x.epsilon());
    let result = n.mul_add(head, f - s.mul_add(f - square * series, n * -tail));

    let positive = x.unless(x.is(Lt, f64::INFINITY), result);
    x.constant(f64::NAN).unless(x.is(Eq, 0.0), f64::NEG_INFINITY).unless(x.is(Gt, 0.0), positive)
}
