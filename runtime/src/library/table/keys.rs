//! Comparing and sorting rows. Cells of every type first become unsigned keys, so one loop serves all types.
//!
//! -0 equals 0, and NaN equals NaN and is greater than any number.

use hashbrown::{HashMap, HashSet};
use ir::ValueType;

use super::cells;
use crate::value::{Matrix, strings};
use crate::{parallel, word};

/// One for each row of a column.
pub type Keys = Vec<u64>;

/// The key of NaN in a column of floats.
const NAN: u64 = u64::MAX;
const SIGN: u64 = 1 << 63;

/// Equal for equal cells, also across columns of one type. They order numbers, but not strings.
pub fn identifying(matrix: &Matrix, column: usize) -> Keys {
    let (mut keys, ty) = (cells::words(matrix, column), matrix.storage.ty());
    if ty.is_float() {
        keys.iter_mut().for_each(|key| *key = of_float(word::float(*key)));
    } else if !ty.is_unsigned() {
        keys.iter_mut().for_each(|key| *key ^= SIGN);
    }
    keys
}

fn of_float(value: f64) -> u64 {
    match value {
        _ if value.is_nan() => NAN,
        _ if value < 0.0 => !value.to_bits(),
        _ => value.to_bits() | SIGN,
    }
}

/// In the order of the cells. Strings are ordered by their bytes, and only within this column.
pub fn ordering(matrix: &Matrix, column: usize) -> Keys {
    let mut keys = identifying(matrix, column);
    if matrix.ty.element == ValueType::Text {
        let distinct: HashSet<u64> = keys.iter().copied().collect();
        let mut texts: Vec<_> = distinct.into_iter().map(|code| (strings::text(code as u32), code)).collect();
        texts.sort_unstable();
        let ranks: HashMap<u64, u64> = texts.into_iter().map(|(_, code)| code).zip(0..).collect();
        keys.iter_mut().for_each(|key| *key = ranks[&*key]);
    }
    keys
}

pub fn descending(keys: Keys) -> Keys {
    keys.into_iter().map(|key| !key).collect()
}

/// The rows in ascending order of the first column, then of the second, and so on. Equal rows keep their order.
pub fn sort_permutation(rows: usize, columns: &[Keys]) -> Vec<usize> {
    first_in_order(rows, columns, rows)
}

/// The start of the [`sort_permutation`].
pub fn first_in_order(rows: usize, columns: &[Keys], count: usize) -> Vec<usize> {
    let (mut pairs, later) = packed(rows, columns);
    let order = |a: &(u64, usize), b: &(u64, usize)| {
        let differing = || later.iter().map(|keys| keys[a.1].cmp(&keys[b.1])).find(|order| order.is_ne());
        a.0.cmp(&b.0).then_with(|| differing().unwrap_or(a.1.cmp(&b.1)))
    };
    if count < rows {
        pairs.select_nth_unstable_by(count, order);
        pairs.truncate(count);
    }
    parallel::sort(&mut pairs, order);
    pairs.into_iter().map(|(_, row)| row).collect()
}

/// Each row with as many of its first keys as fit in one word, and the other columns.
fn packed(rows: usize, mut columns: &[Keys]) -> (Vec<(u64, usize)>, &[Keys]) {
    let (mut pairs, mut free) = (Vec::from_iter((0..rows).map(|row| (0u64, row))), u64::BITS);
    while let Some((keys, later)) = columns.split_first() {
        let (least, greatest) = keys.iter().fold((u64::MAX, 0), |(low, high), &key| (low.min(key), high.max(key)));
        let bits = u64::BITS - greatest.saturating_sub(least).leading_zeros();
        if bits > free {
            break;
        }
        pairs.iter_mut().zip(keys).for_each(|((word, _), key)| *word = word.unbounded_shl(bits) | (key - least));
        (columns, free) = (later, free - bits);
    }
    (pairs, columns)
}
