//! A single value of a column.

use std::hash::Hash;
use std::sync::Arc;

use ir::ColumnType;
use mdh::Scalar;

use crate::Decimal;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Datum {
    Null,
    /// A cell as it is stored.
    Number(Scalar),
    /// A string, or a wide decimal.
    Text(Arc<str>),
    /// A literal such as `0.07`. Its type is `f64`, but it stays exact until it meets a float.
    Decimal(Decimal),
}

impl Datum {
    /// The value of `ty` that has this whole number in its [range](ColumnType::range).
    pub fn of_whole(whole: i128, ty: ColumnType) -> Option<Self> {
        ty.range().contains(&whole).then(|| match ty.is_wide_decimal() {
            true => Self::Text(format!("{:032x}", whole as u128 ^ BIAS).into()),
            false => Self::Number(Scalar::Ui64(whole as u64).cast(ty.storage())),
        })
    }

    /// The reverse of [`Self::of_whole`], with the scale of `ty`. `None` for floats, strings and missing values.
    pub fn exact(&self, ty: ColumnType) -> Option<Decimal> {
        let digits = match self {
            Self::Decimal(number) => return Some(*number),
            Self::Number(number) if !number.ty().is_float() => number.to_i128(),
            Self::Text(text) if ty.is_wide_decimal() => (u128::from_str_radix(text, 16).ok()? ^ BIAS) as i128,
            _ => return None,
        };
        Some(Decimal { digits, scale: ty.scale() })
    }
}

/// A decimal that is too wide for a cell is kept as a string that sorts as it does. So dictionaries serve it as they are.
pub(super) const BIAS: u128 = 1 << 127;
