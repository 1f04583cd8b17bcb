//! Bounds on the share of a matrix's cells that are not 0.

use mdh::Scalar;

/// The share of a matrix's cells that are expected not to be 0, if zeros are spread evenly and independently and no
/// sum cancels. It is a range, as it may depend on values that are not known. No result may rest on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sparsity {
    pub least: f64,
    pub most: f64,
}

impl Default for Sparsity {
    fn default() -> Self {
        Self::UNKNOWN
    }
}

impl Sparsity {
    pub const UNKNOWN: Self = Self { least: 0.0, most: 1.0 };
    pub const EMPTY: Self = Self { least: 0.0, most: 0.0 };
    pub const FULL: Self = Self { least: 1.0, most: 1.0 };

    /// NaN, as from a matrix of no cells, tells nothing.
    pub fn about(share: f64) -> Self {
        Self::between(share, share)
    }

    pub fn of_value(value: Scalar) -> Self {
        Self::of_truth(value.is_true())
    }

    /// Of cells of which the share `weight` are like these, and the rest like `other`.
    #[must_use]
    pub fn mixed(self, other: Self, weight: f64) -> Self {
        let mix = |own: f64, other: f64| if own == other { own } else { own * weight + other * (1.0 - weight) };
        Self::between(mix(self.least, other.least), mix(self.most, other.most))
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), most: self.most.max(other.most) }
    }

    /// An end that moves is given up.
    pub(super) fn widened(self, later: Self) -> Self {
        Self {
            least: if later.least < self.least { 0.0 } else { self.least },
            most: if later.most > self.most { 1.0 } else { self.most },
        }
    }

    fn between(least: f64, most: f64) -> Self {
        if least <= most { Self { least: least.clamp(0.0, 1.0), most: most.clamp(0.0, 1.0) } } else { Self::UNKNOWN }
    }

    pub fn of_truth(holds: bool) -> Self {
        if holds { Self::FULL } else { Self::EMPTY }
    }

    /// Of a result that is like `then` where these cells are not 0.
    pub fn choose(self, then: Self, otherwise: Self) -> Self {
        then.mixed(otherwise, self.least).or(then.mixed(otherwise, self.most))
    }

    /// That any of `count` cells is not 0.
    pub fn any_of(self, count: usize) -> Self {
        let any = |share: f64| if count == 0 { 0.0 } else { -(count as f64 * (-share).ln_1p()).exp_m1() };
        Self::between(any(self.least), any(self.most))
    }
}
