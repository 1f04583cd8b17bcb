//! A stage's index space at known sizes, the affine functions on it, and tiles of it.

use mdh::{Access, Affine, Combine, Kernel, Stage};

/// A set of dimensions. The highest ones share a bit.
pub type Mask = u64;
/// Stands for the shape of the tile, on which every row depends.
pub const SHAPE: Mask = 1 << 63;

pub fn bit(dimension: usize) -> Mask {
    1 << dimension.min(62)
}

/// An affine function, as an index into its [`Space`].
#[derive(Clone, Copy)]
pub struct Linear(usize);

pub struct Space {
    /// The stage's, and one more of 1, for a tile that has a single row or column.
    pub extents: Vec<usize>,
    /// For each affine function, a step for each extent and then the offset.
    terms: Vec<i64>,
}

/// A side of a tile: at most `length` successive indices of a dimension.
#[derive(Clone, Copy)]
pub struct Side {
    pub dimension: usize,
    pub length: usize,
}

/// Some rows of points, which lie side by side in a row of words.
pub struct Tile {
    /// Of its first point.
    pub indices: Vec<usize>,
    pub rows: Side,
    pub columns: Side,
}

/// The values of an affine function over a tile.
#[derive(Clone, Copy, Default)]
pub struct Grid {
    pub start: i64,
    pub row_step: i64,
    pub step: i64,
    pub rows: usize,
    pub width: usize,
}

impl Space {
    pub fn new(stage: &Stage, sizes: &[i64]) -> Self {
        let extents = stage.extents.iter().map(|extent| extent.evaluate(sizes).max(0) as usize);
        Self { extents: extents.chain([1]).collect(), terms: Vec::new() }
    }

    pub fn unit(&self) -> Side {
        Side { dimension: self.extents.len() - 1, length: 1 }
    }

    /// As much of a dimension as `most` allows, in pieces of about one length.
    pub fn side(&self, dimension: usize, most: usize) -> Side {
        let extent = self.extents[dimension].max(1);
        Side { dimension, length: extent.div_ceil(extent.div_ceil(most.max(1))) }
    }

    pub fn add(&mut self, affine: &Affine, sizes: &[i64]) -> Linear {
        self.sum([(affine, 1)], sizes)
    }

    /// [`Kernel::address`], without its arithmetic on polynomials.
    pub fn address(&mut self, kernel: &Kernel, access: &Access, sizes: &[i64]) -> Option<Linear> {
        let strides = kernel.buffers[access.buffer].strides.iter().map(|stride| stride.evaluate(sizes));
        Some(self.sum(access.affine_positions()?.into_iter().zip(strides), sizes))
    }

    fn sum<'a>(&mut self, scaled: impl IntoIterator<Item = (&'a Affine, i64)>, sizes: &[i64]) -> Linear {
        let start = self.terms.len();
        self.terms.resize(start + self.extents.len() + 1, 0);
        let (offset, steps) = self.terms[start..].split_last_mut().expect("it has an offset");
        for (affine, factor) in scaled {
            for (sum, term) in steps.iter_mut().zip(&affine.steps).chain([(&mut *offset, &affine.offset)]) {
                *sum = sum.wrapping_add(term.evaluate(sizes).wrapping_mul(factor));
            }
        }
        Linear(start)
    }

    pub fn steps(&self, linear: Linear) -> &[i64] {
        &self.terms[linear.0..][..self.extents.len()]
    }

    pub fn dependence(&self, linear: Linear) -> Mask {
        let steps = self.steps(linear).iter().enumerate();
        steps.filter(|&(_, &step)| step != 0).fold(0, |mask, (dimension, _)| mask | bit(dimension))
    }

    /// Lets a dimension take over the one before it, wherever that one only continues it. This lengthens the rows.
    pub fn merge(&mut self, combine: &[Combine]) {
        for is_combined in [false, true] {
            let mut previous = None;
            for inner in (0..combine.len()).filter(|&at| combine[at].operator().is_some() == is_combined) {
                let extent = self.extents[inner];
                if extent == 1 {
                    continue;
                }
                if let Some(outer) = previous.replace(inner)
                    && combine[outer] == combine[inner]
                    && !matches!(combine[inner], Combine::Scan(_))
                    && let Some(merged) = extent.checked_mul(self.extents[outer]).filter(|&merged| merged > 0)
                    && (self.terms.chunks_exact(self.extents.len() + 1))
                        .all(|steps| steps[inner].checked_mul(extent as i64) == Some(steps[outer]))
                {
                    (self.extents[outer], self.extents[inner]) = (1, merged);
                }
            }
        }
    }

    pub fn grid(&self, linear: Linear, tile: &Tile) -> Grid {
        let (steps, offset) = (self.steps(linear), self.terms[linear.0 + self.extents.len()]);
        let terms = steps.iter().zip(&tile.indices).map(|(step, &index)| step.wrapping_mul(index as i64));
        Grid {
            start: terms.fold(offset, i64::wrapping_add),
            row_step: steps[tile.rows.dimension],
            step: steps[tile.columns.dimension],
            rows: self.length(tile, tile.rows),
            width: self.length(tile, tile.columns),
        }
    }

    /// Less than the side's at an edge.
    pub fn length(&self, tile: &Tile, side: Side) -> usize {
        side.length.min(self.extents[side.dimension] - tile.indices[side.dimension])
    }

    /// Moves to the next tile, with the last of the `loops` innermost. After the last tile, it returns to the first.
    pub fn advance(&self, indices: &mut [usize], loops: &[Side]) -> bool {
        for &Side { dimension, length } in loops.iter().rev() {
            indices[dimension] += length;
            if indices[dimension] < self.extents[dimension] {
                return true;
            }
            indices[dimension] = 0;
        }
        false
    }
}

impl Grid {
    /// The same values in one row, if they are evenly spaced.
    pub fn flattened(self) -> Self {
        match self {
            Self { width: 1, .. } => Self { step: self.row_step, rows: 1, width: self.rows, ..self },
            _ if self.row_step == self.step.wrapping_mul(self.width as i64) => {
                Self { rows: 1, width: self.rows * self.width, ..self }
            }
            _ => self,
        }
    }

    pub fn row_start(self, row: usize) -> i64 {
        self.start.wrapping_add(self.row_step.wrapping_mul(row as i64))
    }

    pub fn is_below(self, extent: u64) -> bool {
        let reach = |step: i64, count: usize| i128::from(step) * (count as i128 - 1);
        let (down, across, start) =
            (reach(self.row_step, self.rows), reach(self.step, self.width), i128::from(self.start));
        start + down.min(0) + across.min(0) >= 0 && start + down.max(0) + across.max(0) < extent.into()
    }

    /// `self + factor * other`, in the shape of `other`.
    pub fn plus(self, factor: i64, other: Self) -> Self {
        let sum = |own: i64, other: i64| own.wrapping_add(other.wrapping_mul(factor));
        let (start, row_step) = (sum(self.start, other.start), sum(self.row_step, other.row_step));
        Self { start, row_step, step: sum(self.step, other.step), ..other }
    }
}
