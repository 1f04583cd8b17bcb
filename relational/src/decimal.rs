//! Exact decimal numbers of up to 38 digits.

use std::fmt;

use ir::ColumnType;
use mdh::{BinaryOp, UnaryOp};

/// `digits / 10^scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    pub digits: i128,
    pub scale: u8,
}

/// An `f64` holds every power of ten up to this one, so dividing by it rounds only once.
pub(crate) const MAX_FLOAT_SCALE: u8 = 22;

pub(crate) fn power_of_ten(exponent: u8) -> i128 {
    10_i128.pow(exponent.into())
}

impl Decimal {
    pub fn whole(digits: i128) -> Self {
        Self { digits, scale: 0 }
    }

    /// Such as `-1.50` or `2e3`. `None` if it is no number, or has more than 38 digits.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits: i128 = [whole, fraction].concat().parse().ok()?;
        let scale = i64::try_from(fraction.len()).ok()? - i64::from(exponent.parse::<i32>().ok()?);
        let digits = digits.checked_mul(10_i128.checked_pow((-scale).max(0).try_into().ok()?)?)?;
        Self { digits, scale: scale.max(0).try_into().ok()? }.if_valid()
    }

    fn if_valid(self) -> Option<Self> {
        (self.precision() <= ColumnType::MAX_PRECISION).then_some(self)
    }

    /// Of the least type that holds it.
    pub fn precision(self) -> u8 {
        (self.digits.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(self.scale)
    }

    /// Its digits at another scale. `rounding` is `Round`, `Floor` or `Ceil`.
    pub fn at_scale(self, scale: u8, rounding: UnaryOp) -> Option<i128> {
        match scale.checked_sub(self.scale) {
            Some(more) => self.digits.checked_mul(power_of_ten(more)),
            None => Some(divided(self.digits, power_of_ten(self.scale - scale), rounding)),
        }
    }

    /// A sum, difference, product or remainder, unless it has too many digits.
    pub fn combined(self, op: BinaryOp, other: Self) -> Option<Self> {
        if op == BinaryOp::Mul {
            return Self { digits: self.digits.checked_mul(other.digits)?, scale: self.scale + other.scale }.if_valid();
        }
        let scale = self.scale.max(other.scale);
        let (a, b) = (self.at_scale(scale, UnaryOp::Round)?, other.at_scale(scale, UnaryOp::Round)?);
        let digits = match op {
            BinaryOp::Add => a.checked_add(b),
            BinaryOp::Sub => a.checked_sub(b),
            BinaryOp::Rem => a.checked_rem(b),
            _ => None,
        };
        Self { digits: digits?, scale }.if_valid()
    }

    /// The nearest.
    pub fn to_f64(self) -> f64 {
        if self.digits.unsigned_abs() <= 1 << 53 && self.scale <= MAX_FLOAT_SCALE {
            return self.digits as i64 as f64 / power_of_ten(self.scale) as f64;
        }
        self.to_string().parse().expect("it is written as a number")
    }
}

/// `divisor` is positive. `Round` takes halves away from 0.
pub(crate) fn divided(number: i128, divisor: i128, rounding: UnaryOp) -> i128 {
    let (quotient, rest) = (number / divisor, number % divisor);
    let steps_away = match rounding {
        UnaryOp::Floor => rest < 0,
        UnaryOp::Ceil => rest > 0,
        _ => rest.abs() >= divisor - rest.abs(),
    };
    quotient + if steps_away { rest.signum() } else { 0 }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, width) = (power_of_ten(self.scale).unsigned_abs(), usize::from(self.scale));
        let (sign, size) = (if self.digits < 0 { "-" } else { "" }, self.digits.unsigned_abs());
        if width == 0 { write!(f, "{sign}{size}") } else { write!(f, "{sign}{}.{:0width$}", size / unit, size % unit) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Datum;

    #[test]
    fn text_is_read_exactly_or_not_at_all() {
        let read = |text| Decimal::parse(text).map(|number| number.to_string());
        for (text, exact) in [("-0.050", "-0.050"), ("+.5", "0.5"), ("12e2", "1200"), ("1.5E-3", "0.0015"), ("7.", "7")]
        {
            assert_eq!(read(text).as_deref(), Some(exact));
        }
        for text in ["", ".", "1.-5", "1e", "1e39", "1e-39", "1e2147483647", "nan"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn wide_decimals_sort_as_their_strings_do() {
        let ty = ColumnType::Decimal { precision: 38, scale: 2 };
        let wholes = [*ty.range().start(), -16, -1, 0, 15, 16, *ty.range().end()];
        let data = wholes.map(|whole| Datum::of_whole(whole, ty).unwrap());
        assert!(data.is_sorted_by_key(|datum| format!("{datum:?}")));
        assert_eq!(data.map(|datum| datum.exact(ty).unwrap().digits), wholes);
    }
}
