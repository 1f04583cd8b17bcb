//! Short polynomials, derived from Taylor series by Chebyshev economisation.
//!
//! Of all polynomials with the leading term `x^n`, the Chebyshev polynomial of an interval stays closest to 0 on it.
//! Subtracting the multiple of it that cancels the highest term lowers the degree at the least cost in error. That is
//! repeated while the costs add up to less than a tolerance.

use std::ops::RangeInclusive;

/// Enough for the slowest series here, whose terms shrink by a factor of 4.
const TAYLOR_TERMS: usize = 32;

/// The coefficients, from the constant up, of a polynomial within `tolerance` of `Σ term(k) x^k` on `interval`.
pub fn economised(term: impl Fn(i32) -> f64, interval: RangeInclusive<f64>, tolerance: f64) -> Vec<f64> {
    let (middle, radius) = ((interval.end() + interval.start()) / 2.0, (interval.end() - interval.start()) / 2.0);
    // T[n + 1] = 2 u T[n] - T[n - 1], where u = (x - middle) / radius. None leaves -1..=1 on the interval.
    let mut chebyshev = vec![vec![1.0], vec![-middle / radius, 1.0 / radius]];
    for degree in 2..TAYLOR_TERMS {
        let at = |n: usize, power: usize| chebyshev[n].get(power).copied().unwrap_or(0.0);
        let next = (0..=degree).map(|power| {
            let raised = power.checked_sub(1).map_or(0.0, |lower| at(degree - 1, lower));
            2.0 * (raised - middle * at(degree - 1, power)) / radius - at(degree - 2, power)
        });
        chebyshev.push(next.collect());
    }
    let mut coefficients: Vec<_> = (0..TAYLOR_TERMS as i32).map(term).collect();
    let mut error = 0.0;
    for degree in (1..TAYLOR_TERMS).rev() {
        let multiple = coefficients[degree] / chebyshev[degree][degree];
        error += multiple.abs();
        if error > tolerance {
            break;
        }
        coefficients.pop();
        coefficients.iter_mut().zip(&chebyshev[degree]).for_each(|(kept, cancelled)| *kept -= multiple * cancelled);
    }
    coefficients
}

pub fn inverse_factorial(n: i32) -> f64 {
    1.0 / (1..=n).map(f64::from).product::<f64>()
}

/// `(-1)^k`.
pub fn alternating(k: i32) -> f64 {
    if k % 2 == 0 { 1.0 } else { -1.0 }
}
