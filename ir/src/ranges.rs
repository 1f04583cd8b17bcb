//! What the positions and the bounds in `X[a:b, c]` select. `lines` names the axis in messages.

use std::ops::Range;

use mdh::Scalar;

pub const LINES: [&str; 2] = ["rows", "columns"];
pub const MASK_AS_POSITIONS: &str =
    "these are truth values, not positions; to filter, write `X[[bits, ]]` or `X[[, bits]]`";

/// Rounded down.
pub fn whole(value: Scalar, lines: &str) -> Result<i128, String> {
    match value.ty().is_float() {
        false => Ok(value.to_i128()),
        true if value.to_f64().is_nan() => Err(format!("a position among {lines} is NaN")),
        true => Ok(value.to_f64().floor() as i128),
    }
}

/// One of `extent` rows or columns. A negative position counts from the end.
pub fn position(value: Scalar, extent: usize, lines: &str) -> Result<usize, String> {
    let given = whole(value, lines)?;
    let at = usize::try_from(if given < 0 { given + extent as i128 } else { given }).ok().filter(|&at| at < extent);
    at.ok_or_else(|| format!("the position {value} is out of bounds for {extent} {lines}"))
}

/// Negative bounds count from the end, and so does a `to` of 0 after a negative `from`.
pub fn range(from: Scalar, to: Scalar, extent: usize, lines: &str) -> Result<Range<usize>, String> {
    let (first, last, length) = (whole(from, lines)?, whole(to, lines)?, extent as i128);
    let start = if first < 0 { first + length } else { first };
    let end = if last < 0 || (last == 0 && first < 0) { last + length } else { last };
    let problem = if !(0..=length).contains(&start) || !(0..=length).contains(&end) {
        format!("is out of bounds for {extent} {lines}")
    } else if end < start {
        format!("of {lines} ends before it starts")
    } else {
        return Ok(start as usize..end as usize);
    };
    Err(format!("the range {from}:{to} {problem}"))
}
