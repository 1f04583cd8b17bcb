//! Intervals of integers, and what operations make of them.

use crate::{BinaryOp, Comparison, Scalar, ScalarType};

/// Both ends belong to it, and fit in 64 bits unless it is the result of an operation that has yet to wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub fn only(value: i128) -> Self {
        Self { low: value, high: value }
    }

    /// That of a float holds those of all integers, and means nothing more.
    pub fn whole(ty: ScalarType) -> Self {
        match ty.is_float() {
            true => Self { low: i128::MIN >> 1, high: i128::MAX >> 1 },
            false => Self { low: ty.lowest().to_i128(), high: ty.highest().to_i128() },
        }
    }

    pub fn constant(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn is_signed(self) -> bool {
        self.low < 0
    }

    /// With the sign, if it has one.
    pub fn bits(self) -> u32 {
        let magnitude = self.high.max(!self.low).max(0);
        (128 - magnitude.leading_zeros() + u32::from(self.is_signed())).max(1)
    }

    #[must_use]
    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    pub fn holds(self, other: Self) -> bool {
        self.hull(other) == self
    }

    /// Its ends in the integer type `ty`, which keeps their low bits.
    pub fn ends(self, ty: ScalarType) -> [Scalar; 2] {
        [self.low, self.high].map(|end| Scalar::Ui64(end as u64).cast(ty))
    }

    /// What these numbers become in the integer type `ty`.
    #[must_use]
    pub fn wrapped(self, ty: ScalarType) -> Self {
        let [low, high] = self.ends(ty).map(Scalar::to_i128);
        if Some(high - low) == self.high.checked_sub(self.low) { Self { low, high } } else { Self::whole(ty) }
    }

    /// The results of `op` before they wrap, if anything is known of them.
    pub fn combined(self, op: BinaryOp, other: Self) -> Option<Self> {
        let corners = [self.low, self.high].map(|a| [other.low, other.high].map(|b| (a, b)));
        let (corners, both) = (corners.into_iter().flatten(), self.hull(other));
        let below = |high| Some(Self { low: 0, high });
        let is_monotone = match op {
            _ if self.constant().and(other.constant()).is_some() => true,
            BinaryOp::Add | BinaryOp::Sub | BinaryOp::Min | BinaryOp::Max => true,
            BinaryOp::Mul => corners.clone().all(|(a, b)| a.checked_mul(b).is_some()),
            BinaryOp::Div => other.low > 0,
            BinaryOp::ShiftLeft | BinaryOp::ShiftRight => other.low >= 0 && other.high < 64,
            BinaryOp::And | BinaryOp::Or => return below(1),
            BinaryOp::Rem if other.low > 0 && !self.is_signed() => return below(other.high - 1),
            BinaryOp::BitAnd => {
                return below([self, other].iter().filter(|it| !it.is_signed()).map(|it| it.high).min()?);
            }
            BinaryOp::BitOr | BinaryOp::BitXor if !both.is_signed() => return below((1 << both.bits()) - 1),
            _ => false,
        };
        is_monotone.then(|| corners.map(|(a, b)| Self::only(op.on_integers(a, b))).reduce(Self::hull))?
    }

    /// The outcome of a comparison, if it is the same for all their numbers.
    pub fn compared(self, op: Comparison, other: Self) -> Option<bool> {
        op.between_ranges((self.low, self.high), (other.low, other.high))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_result_lies_in_its_interval() {
        let ends = [-128, -9, -1, 0, 1, 2, 7, 63, 127];
        let all = Vec::from_iter(ends.iter().flat_map(|&low| ends.map(|high| Interval { low, high })));
        let short = Vec::from_iter(all.into_iter().filter(|it| (0..=64).contains(&(it.high - it.low))));
        let ops = BinaryOp::ALL.iter().copied().filter(|op| op.definition().operands.admit(ScalarType::Si8));
        for (op, a) in ops.flat_map(|op| short.iter().map(move |&a| (op, a))) {
            for (b, found) in short.iter().filter_map(|&b| Some((b, a.combined(op, b)?.wrapped(ScalarType::Si8)))) {
                for (x, y) in (a.low..=a.high).flat_map(|x| (b.low..=b.high).map(move |y| (x, y))) {
                    let result = op.apply(Scalar::Si8(x as i8), Scalar::Si8(y as i8)).to_i128();
                    assert!(found.holds(Interval::only(result)), "{op:?} of {x} and {y} is outside {found:?}");
                }
            }
        }
    }
}
