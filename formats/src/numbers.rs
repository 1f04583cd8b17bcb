//! Numbers as text, and their exact conversion.

use std::fmt::Write;

use mdh::{Number, Scalar, ScalarType};

/// The bits and the length of the plain, finite number that `text` starts with. [`parse`] takes the rest.
#[inline]
pub fn prefix(text: &[u8], ty: ScalarType) -> Option<(u64, usize)> {
    match ty {
        ScalarType::F64 => {
            let (value, length) = fast_float2::parse_partial::<f64, _>(text).ok()?;
            value.is_finite().then_some((value.to_bits(), length))
        }
        ScalarType::F32 => {
            let (value, length) = fast_float2::parse_partial::<f32, _>(text).ok()?;
            value.is_finite().then_some((value.to_bits().into(), length))
        }
        ScalarType::F16 | ScalarType::Bf16 => {
            let (value, length) = fast_float2::parse_partial::<f32, _>(text).ok()?;
            Some(Scalar::F32(value).cast(ty)).filter(|value| value.to_f64().is_finite()).map(|it| (it.bits(), length))
        }
        _ => {
            let (value, length) = integer_prefix(text)?;
            let fits = mdh::with_type!(ty, T => T::of_signed(value).as_integer() == i128::from(value));
            fits.then_some((value as u64, length))
        }
    }
}

/// Takes at most 18 digits, which cannot overflow.
#[inline]
pub fn integer_prefix(text: &[u8]) -> Option<(i64, usize)> {
    let start = usize::from(text.first() == Some(&b'-'));
    let (mut value, mut end, limit) = (0, start, text.len().min(start + 18));
    while end < limit && text[end].is_ascii_digit() {
        (value, end) = (value * 10 + i64::from(text[end] - b'0'), end + 1);
    }
    (end > start).then_some((if start == 1 { -value } else { value }, end))
}

/// `number` in an integer type, if it fits.
pub fn integer(number: i128, ty: ScalarType) -> Option<Scalar> {
    Some(Scalar::Ui64(number as u64).cast(ty)).filter(|value| value.to_i128() == number)
}

/// `None` if the text is no number at all, and a reason if `ty` cannot hold it.
pub fn parse(text: &str, ty: ScalarType) -> Option<Result<Scalar, String>> {
    let out_of_range = || format!("is out of range for {ty}");
    if ty.is_float() {
        let value = Scalar::parse_float(text, ty)?;
        let has_overflowed = value.to_f64().is_infinite() && text.bytes().any(|byte| byte.is_ascii_digit());
        return Some(if has_overflowed { Err(out_of_range()) } else { Ok(value) });
    }
    let whole =
        text.split_once('.').filter(|(_, zeros)| zeros.bytes().all(|byte| byte == b'0')).map_or(text, |split| split.0);
    let number = match whole.parse::<i128>() {
        Ok(number) => number,
        Err(_) => match text.parse::<f64>().ok()? {
            x if x.fract() != 0.0 => return Some(Err(format!("is not a whole number, as {ty} needs"))),
            x if x.abs() > 2_f64.powi(53) => {
                return Some(Err(format!("must be written out in digits to be exact as {ty}")));
            }
            x => x as i128,
        },
    };
    Some(integer(number, ty).ok_or_else(out_of_range))
}

/// Appends the shortest text that reads back as `value`.
pub fn push_shortest(value: Scalar, text: &mut String) {
    // Writing to a string cannot fail.
    let _ = match value {
        _ if value.to_f64().is_nan() => text.write_str("nan"),
        _ if value.ty().is_half() => write!(text, "{:?}", value.to_f64() as f32),
        Scalar::F32(x) => write!(text, "{x:?}"),
        Scalar::F64(x) => write!(text, "{x:?}"),
        _ => write!(text, "{value}"),
    };
}

/// Appends upstream's six decimals where they read back as `value`, else the shortest text that does.
pub fn push_padded(value: Scalar, text: &mut String) {
    let (start, x) = (text.len(), value.to_f64());
    push_shortest(value, text);
    if !value.ty().is_float() || !x.is_finite() {
        return;
    }
    let needs_more = text[start..].split_once('.').is_some_and(|(_, tail)| tail.len() > 6 && !tail.contains('e'));
    if !needs_more {
        let padded = format!("{x:.6}");
        if parse(&padded, value.ty()) == Some(Ok(value)) {
            text.replace_range(start.., &padded);
        }
    }
}
