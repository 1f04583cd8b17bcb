//! Rounding, the points of a box, and trees of pairs.

/// Of positive numbers.
pub(crate) fn div_ceil(a: i64, b: i64) -> i64 {
    (a + b - 1) / b
}

/// The greatest power of two that is not greater, and at least 1.
pub(crate) fn rounded_down(number: i64) -> i64 {
    1 << number.max(1).ilog2()
}

pub(crate) fn rounded_up(number: i64) -> i64 {
    (number.max(1) as u64).next_power_of_two() as i64
}

/// The point with this number in a box of `extents`, the last of which is the fastest.
pub(crate) fn digits(number: i64, extents: &[i64]) -> Vec<i64> {
    (0..extents.len()).map(|dim| number / extents[dim + 1..].iter().product::<i64>() % extents[dim]).collect()
}

/// All points of such a box, in order.
pub(crate) fn points(extents: &[i64]) -> impl Iterator<Item = Vec<i64>> {
    (0..extents.iter().product()).map(|number| digits(number, extents))
}

/// `None` if it depends on a size argument.
pub(crate) fn value_at(affine: &mdh::Affine, point: &[i64]) -> Option<i64> {
    affine
        .steps
        .iter()
        .zip(point)
        .try_fold(affine.offset.constant()?, |sum, (step, at)| Some(sum + step.constant()? * at))
}

/// Joins neighbours, level by level, until one is left.
pub(crate) fn pairwise<T: Clone>(mut all: Vec<T>, mut join: impl FnMut(&T, &T) -> T) -> T {
    while all.len() > 1 {
        let joined = |pair: &[T]| pair.get(1).map_or_else(|| pair[0].clone(), |second| join(&pair[0], second));
        all = all.chunks(2).map(joined).collect();
    }
    all.remove(0)
}
