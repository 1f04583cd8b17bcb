//! What a planner wants to know of a column's cells. It is kept until they are written.

use std::sync::OnceLock;

#[derive(Debug, Default)]
pub struct Statistics {
    pub summary: OnceLock<Option<Summary>>,
    pub distinct: OnceLock<usize>,
}

/// Of all cells, those of missing values included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub least: i128,
    pub greatest: i128,
    /// Whether none is below the one before it.
    pub ascends: bool,
    /// Of equal neighbours.
    pub runs: usize,
}

impl Summary {
    /// How many whole numbers lie between its ends, with both.
    pub fn span(self) -> u128 {
        self.greatest.abs_diff(self.least) + 1
    }
}
