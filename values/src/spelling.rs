//! Scalars as strings, and back.

use std::borrow::Cow;

use ir::ValueType;
use mdh::Scalar;

use crate::Value;

impl Value {
    /// A string or scalar as part of a longer string, where a float has just the digits that it needs to read back.
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Value::Text(text) => Cow::Borrowed(text),
            number if number.scalar().to_f64().is_nan() => "nan".into(),
            number => number.scalar().to_string().into(),
        }
    }

    /// The number that `text` spells.
    pub fn parse(text: &str, ty: ValueType) -> Result<Value, String> {
        let trimmed = text.trim();
        let whole = trimmed.parse().map(Scalar::Si64).or_else(|_| trimmed.parse().map(Scalar::Ui64));
        let number =
            whole.or_else(|_| trimmed.parse().map(Scalar::F64)).map_err(|_| format!("{text:?} is not a number"))?;
        if ty == ValueType::Bool {
            return Ok(Value::number(ty, Scalar::Ui8(number.is_true().into())));
        }
        let (cast, is_spelt) = (number.cast(ty.storage()), !trimmed.contains(|it: char| it.is_ascii_digit()));
        let fits = match ty.is_float() {
            true => cast.to_f64().is_finite() || is_spelt,
            false if number.ty().is_float() => cast.to_i128() == number.to_f64() as i128 && number.to_f64().is_finite(),
            false => cast.to_i128() == number.to_i128(),
        };
        if fits { Ok(Value::number(ty, cast)) } else { Err(format!("{text:?} is outside the range of {ty}")) }
    }
}
