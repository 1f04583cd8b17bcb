//! The error function, from the other operations.

use super::{Formula, UnaryOp};
use crate::Comparison::Lt;
use crate::{BinaryOp, ScalarType};

/// `erf(x) / x - 1` in `x²`, for `|x| < 1`. Both polynomials interpolate at Chebyshev points; the highest power is first.
const NEAR_ZERO: [f64; 13] = [
    5.957176147748911e-11,
    -1.1372848856791674e-09,
    1.4659775274047436e-08,
    -1.6350312701054695e-07,
    1.6461000484121368e-06,
    -1.4925595266831182e-05,
    0.0001205533111164271,
    -0.000854832698083379,
    0.0052239776248180145,
    -0.026866170645076792,
    0.11283791670954879,
    -0.3761263890318375,
    0.1283791670955126,
];
/// `(1 - erf(x)) exp(x²)` in `(x - 2) / (x + 2)`, for `1 <= x <= 6`. Beyond 6, `erf` rounds to 1.
const TAIL: [f64; 15] = [
    3.917059299925389e-06,
    1.820143195975009e-06,
    -1.4067532694582058e-05,
    -2.7647305443610053e-05,
    2.754312818566672e-05,
    0.00017436697232946864,
    4.3554202452705896e-05,
    -0.0009819773208131022,
    -0.0008471431980760424,
    0.006997461747753573,
    0.00373289240349224,
    -0.07897858101585253,
    0.24165819424246987,
    -0.4271858474139579,
    0.25539567631050575,
];

/// The same two for `f32`, which rounds to 1 beyond 4.
const SINGLE_NEAR_ZERO: [f64; 7] =
    [7.875875e-05, -0.00080168643, 0.0051890872, -0.026854211, 0.11283594, -0.37612626, 0.12837917];
/// In `1 / (x + 2) - 1 / 4`.
const SINGLE_TAIL: [f64; 7] = [-3.4323473, -6.9746075, 0.9554872, 5.053972, 3.8665311, 1.7087439, 0.25539568];

pub(super) fn erf<'a>(x: &[Formula<'a>]) -> Formula<'a> {
    let (x, is_single) = (x[0], x[0].ty() == ScalarType::F32);
    let magnitude = x.apply(UnaryOp::Abs).with(BinaryOp::Min, if is_single { 4.0 } else { 6.0 });
    let square = magnitude * magnitude;
    let (excess, scaled) = match is_single {
        true => (
            polynomial(&SINGLE_NEAR_ZERO, square),
            polynomial(&SINGLE_TAIL, x.constant(1.0) / (magnitude + 2.0) - 0.25),
        ),
        false => (polynomial(&NEAR_ZERO, square), polynomial(&TAIL, (magnitude - 2.0) / (magnitude + 2.0))),
    };
    let far = x.constant(1.0) - scaled * square.apply(UnaryOp::Neg).apply(UnaryOp::Exp);
    far.unless(x.is(Lt, 0.0), far.apply(UnaryOp::Neg)).unless(magnitude.is(Lt, 1.0), x + x * excess)
}

fn polynomial<'a>(coefficients: &[f64], x: Formula<'a>) -> Formula<'a> {
    coefficients[1..].iter().fold(x.constant(coefficients[0]), |sum, &coefficient| sum * x + coefficient)
}
