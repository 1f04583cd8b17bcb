//! `x^y` as `e^(y ln x)`, with so many extra bits that a power which its type can hold comes out exactly.

use std::f64::consts::{LN_2, LOG2_E};

use mdh::Comparison::{Eq, Gt, Lt, Ne};
use mdh::{ScalarType, UnaryOp};

use super::exponential::{SQUARED_RATIOS, clamp_exponent, exp_curvature, factors, ln_2, split};
use super::real::Real;
use super::series::inverse_factorial;
use crate::kir::{Arithmetic, Value};

pub fn power<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    let b = x.b;
    match y.known() {
        Some(1.0) => x,
        Some(2.0) => x * x,
        Some(3.0) => x * x * x,
        Some(4.0) => (x * x) * (x * x),
        Some(-1.0) => x.constant(1.0) / x,
        Some(0.5) => x.apply(UnaryOp::Sqrt).abs().unless(x.is(Eq, f64::NEG_INFINITY), f64::INFINITY),
        // Squares are most of all powers, also where the exponent comes at run time.
        None if b.lanes(y.value) == 1 => {
            x.with(b.branch(y.is(Eq, 2.0), || vec![(x * x).value], || vec![any_power(x, y).value])[0])
        }
        _ => any_power(x, y),
    }
}

fn any_power<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    let b = x.b;
    let magnitude = match x.ty {
        ScalarType::F32 => in_double(x.abs(), y),
        _ if x.has_fma => in_pairs(x.abs(), y),
        _ => return x.with(b.binary(Arithmetic::Pow, x.value, y.value)),
    };
    let has_fraction = |y: Real| y.apply(UnaryOp::Floor).is(Ne, y);
    let is_odd = b.and(b.not(has_fraction(y)), has_fraction(y * 0.5));
    let is_complex = b.and(b.and(x.is(Lt, 0.0), x.is(Gt, f64::NEG_INFINITY)), has_fraction(y));
    magnitude.flipped_by(b.select(is_odd, x.bits(), x.integer(0))).unless(is_complex, f64::NAN)
}

/// As [`split`], but `n` is itself the logarithm of 0, infinity or NaN.
fn split_any(x: Real) -> (Real, Real) {
    let (n, f) = split(x);
    (x.unless(x.is(Lt, f64::INFINITY), n).unless(x.is(Eq, 0.0), f64::NEG_INFINITY), f)
}

/// Where the power is 1 even if the other operand is infinite or NaN.
fn is_one<'a>(x: Real<'a>, y: Real<'a>) -> Value {
    x.b.or(x.is(Eq, 1.0), y.is(Eq, 0.0))
}

/// For f32. The exponent of 2 is up to 150, so the logarithm needs 8 more bits than the result, which gets 27.
fn in_double<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    const OUT_OF_RANGE: f64 = 200.0;
    let (n, f) = split_any(x);
    let [n, f, wide_y] = [n, f, y].map(|narrow| narrow.to(ScalarType::F64));
    let s = f / (f + 2.0);
    let series = (s * s).series(|k| 2.0 * LOG2_E / f64::from(2 * k + 1), SQUARED_RATIOS, 1e-10);
    let exponent = (s.mul_add(series, n) * wide_y).at_most(OUT_OF_RANGE).at_least(-OUT_OF_RANGE);

    let (whole, biased) = exponent.nearest_whole(1.0, exponent.bias());
    let term = |k| inverse_factorial(k) * (0..k).map(|_| LN_2).product::<f64>();
    let fraction = (exponent - whole).series(term, -0.5..=0.5, 4e-9);
    (fraction * fraction.two_to(biased)).to(x.ty).unless(is_one(x, y), 1.0)
}

/// The rounded sum, and what it lacks. The first term must be the larger, or 0.
fn exact_sum<'a>(larger: Real<'a>, smaller: Real<'a>) -> (Real<'a>, Real<'a>) {
    let sum = larger + smaller;
    (sum, larger - sum + smaller)
}

/// The rounded product, and what it lacks.
fn exact_product<'a>(a: Real<'a>, b: Real<'a>) -> (Real<'a>, Real<'a>) {
    let product = a * b;
    (product, a.mul_add(b, -product))
}

/// `ln x` to about 64 bits, as a sum of two: `n ln 2 + 2 s + s³ (2/3 + 2/5 s² + …)`, where `s = f / (2 + f)`.
fn long_ln(x: Real) -> (Real, Real) {
    const TWO_THIRDS: f64 = 2.0 / 3.0;
    let ((n, f), (head, tail)) = (split_any(x), ln_2(x));
    let (divisor, divisor_rest) = exact_sum(x.constant(2.0), f);
    let inverse = x.constant(1.0) / divisor;
    let s = f * inverse;
    let s_rest = (-s).mul_add(divisor_rest, (-s).mul_add(divisor, f)) * inverse;

    let (square, square_rest) = exact_product(s, s);
    let (cube, cube_rest) = exact_product(square, s);
    let series = square.series(|k| 2.0 / f64::from(2 * k + 5), SQUARED_RATIOS, x.epsilon() / 4.0);
    let factor = square.mul_add(series, TWO_THIRDS);
    let factor_rest = square.mul_add(series, x.constant(TWO_THIRDS) - factor) + TWO_THIRDS.mul_add(-3.0, 2.0) / 3.0;
    let (odd, odd_rest) = exact_product(cube, factor);
    let odd_rest = square_rest.mul_add(s, cube_rest).mul_add(factor, cube.mul_add(factor_rest, odd_rest));

    let (fraction, fraction_rest) = exact_sum(s + s, odd);
    let (sum, sum_rest) = exact_sum(n * head, fraction);
    // The derivative of the series is 2 (1 + s² + s⁴ + …).
    let rest = square.mul_add(square, square).mul_add(s_rest, s_rest).mul_add(2.0, odd_rest + fraction_rest);
    (sum, n.mul_add(tail, rest + sum_rest))
}

/// For f64.
fn in_pairs<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    let ((ln, ln_rest), (head, tail)) = (long_ln(x), ln_2(x));
    let (product, product_rest) = exact_product(y, ln);
    let exponent = clamp_exponent(product);
    let exponent_rest = y.mul_add(ln_rest, product_rest).unless(exponent.is(Ne, product), 0.0);

    let (n, exponents) = exponent.nearest_whole(LOG2_E, 2 * x.bias());
    let (r, r_rest) = exact_sum(n.mul_add(-head, exponent), n.mul_add(-tail, exponent_rest));
    let (line, line_rest) = exact_sum(x.constant(1.0), r);
    let fraction = line + (r * r).mul_add(exp_curvature(r), r_rest.mul_add(line, line_rest));
    let (first, second) = factors(x, exponents);
    (fraction * first * second).unless(is_one(x, y), 1.0)
}
