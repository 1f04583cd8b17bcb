//! The points at which a kernel visits sparse matrices. The executor lists them from the patterns before each call.

use mdh::CheckId;

use crate::ValueId;

/// Some points of a plane, line by line, and where each matrix stores its cell for each.
#[derive(Clone, Debug, PartialEq)]
pub struct Walk {
    /// Lines, then the places in each.
    pub shape: [usize; 2],
    pub readings: Vec<Reading>,
    pub points: Points,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Points {
    All,
    /// Where any of the first `drivers` readings is stored and, with `first_gaps`, the first other place of each line.
    Stored {
        drivers: usize,
        first_gaps: bool,
    },
    /// The terms of a product of two readings, whose planes share an axis of `inner` places. Each cell of the walk's
    /// plane that has any terms is a line.
    Pairs {
        inner: usize,
    },
    /// The same for two whole matrices, but each point of an earlier walk over the plane is a line, and no other cell is.
    MaskedPairs {
        mask: usize,
    },
}

/// A matrix as it is read in a plane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub value: ValueId,
    /// Its lines as they are stored, then the places in each.
    pub shape: [usize; 2],
    /// For its line and for its place: an axis of the plane, and how the index along that gives the position.
    pub coordinates: [(usize, Mapping); 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mapping {
    /// `offset` plus the index or, if `is_reversed`, minus it. Nothing is stored outside the matrix.
    Shifted { offset: i64, is_reversed: bool },
    /// The cell of a column of integers. The check fails if one is outside the matrix.
    Listed(ValueId, CheckId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WalkPart {
    /// For each point, as a `ui32`.
    Lines,
    Places,
    /// For each point, where this reading's cell is stored or -1, as an `si64`.
    Order(usize),
    /// For each line and then for the end, the number of its first point, as an `si64`.
    Starts,
    /// For each line, the number of its last point or -1, as an `si64`.
    Lasts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultPattern {
    /// That of the walk with this number, which may have to be reshaped.
    Walked(usize),
    /// The kernel writes all cells, and those that are not 0 are kept.
    Compressed,
}

/// A size that is known only at the call, so that one kernel serves every pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// Of the walk with this number.
    Points(usize),
    Lines(usize),
    /// The cells that a matrix stores.
    Stored(ValueId),
}

impl Mapping {
    pub const SAME: Self = Self::Shifted { offset: 0, is_reversed: false };
}

impl Walk {
    /// If its points are just the entries of one whole matrix: whether they come as those of its transpose would.
    pub fn flips_one_pattern(&self) -> Option<bool> {
        let ([reading], Points::Stored { first_gaps: false, .. }) = (&self.readings[..], self.points) else {
            return None;
        };
        let is_whole = |(&(axis, mapping), &extent): (&(usize, Mapping), &usize)| {
            mapping == Mapping::SAME && self.shape[axis] == extent
        };
        reading.coordinates.iter().zip(&reading.shape).all(is_whole).then_some(reading.coordinates[0].0 == 1)
    }

    /// The matrices and their lists of positions.
    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        self.readings.iter().flat_map(|reading| {
            let lists = reading.coordinates.into_iter().filter_map(|(_, mapping)| match mapping {
                Mapping::Listed(list, _) => Some(list),
                Mapping::Shifted { .. } => None,
            });
            lists.chain([reading.value])
        })
    }
}
