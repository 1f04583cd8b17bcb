//! The interpreter's verdict, and comparing results with it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::value::{Failures, Value};
use crate::{Cells, CheckId, Comparison, Kernel, Scalar, ScalarType};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    /// The lowest check that must fail. In a sample this covers only the points behind the sampled
    /// cells: the whole kernel may fail where the sample does not, or fail a lower check.
    pub failure: Option<CheckId>,
    /// Checks that fail or pass depending on rounding.
    doubtful: BTreeSet<CheckId>,
    outputs: Vec<(String, Vec<Cell>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Coverage {
    pub compared_cells: usize,
    pub unbounded_cells: usize,
}

impl Coverage {
    /// Whether every result would pass.
    pub fn is_vacuous(self) -> bool {
        self.compared_cells > 0 && self.unbounded_cells == self.compared_cells
    }
}

/// The values that one cell of an output may hold.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    /// Counted from the start of the buffer.
    pub index: usize,
    pub low: Scalar,
    pub high: Scalar,
    pub may_be_nan: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("cell {} of `{output}` is {actual}, not {expected} ({wrong} of {compared} cells are wrong)", expected.index)]
pub struct Mismatch {
    pub output: String,
    /// The first wrong cell.
    pub expected: Cell,
    pub actual: Scalar,
    pub wrong: usize,
    pub compared: usize,
}

impl Expected {
    pub(super) fn new(kernel: &Kernel) -> Self {
        let outputs = kernel.outputs().map(|(_, buffer)| (buffer.name.clone(), Vec::new())).collect();
        Self { failure: None, doubtful: BTreeSet::new(), outputs }
    }

    pub(super) fn insert(&mut self, output: usize, index: usize, value: Value, ty: ScalarType) {
        let (low, high) = value.ends(ty);
        self.outputs[output].1.push(Cell { index, low, high, may_be_nan: value.may_be_nan() });
    }

    pub(super) fn set_failures(&mut self, failures: &Failures) {
        self.failure = failures.certain;
        self.doubtful.clone_from(&failures.doubtful);
    }

    /// The known cells of the kernel's output number `output`.
    pub fn cells(&self, output: usize) -> &[Cell] {
        &self.outputs[output].1
    }

    /// How many cells are known, and how many of those may hold any number, so that comparing them proves nothing.
    pub fn coverage(&self) -> Coverage {
        let cells = || self.outputs.iter().flat_map(|(_, cells)| cells);
        let is_unbounded = |cell: &&Cell| (cell.low, cell.high) == (cell.low.ty().lowest(), cell.low.ty().highest());
        Coverage { compared_cells: cells().count(), unbounded_cells: cells().filter(is_unbounded).count() }
    }

    pub fn is_exact(&self) -> bool {
        self.outputs.iter().flat_map(|(_, cells)| cells).all(Cell::is_exact)
    }

    /// With each float allowed further off, by so many units in the last place of its output's largest finite cell.
    #[must_use]
    pub fn loosened(&self, units: f64) -> Self {
        let mut loosened = self.clone();
        for (_, cells) in &mut loosened.outputs {
            let ends = cells.iter().flat_map(|cell| [cell.low, cell.high]).map(|end| end.to_f64().abs());
            let largest = ends.filter(|end| end.is_finite()).fold(0.0, f64::max);
            for cell in cells.iter_mut().filter(|cell| cell.low.ty().is_float()) {
                let ty = cell.low.ty();
                let slack = units * largest * if ty == ScalarType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
                [cell.low, cell.high] =
                    [cell.low.to_f64() - slack, cell.high.to_f64() + slack].map(|end| Scalar::F64(end).cast(ty));
            }
        }
        loosened
    }

    /// Whether a run may end with this failure, or with none.
    pub fn allows(&self, outcome: Option<CheckId>) -> bool {
        let is_possible = |check| self.doubtful.contains(&check) && self.failure.is_none_or(|certain| check < certain);
        outcome == self.failure || outcome.is_some_and(is_possible)
    }

    /// Compares the known cells with a run's outputs, each of which must be as long as its buffer.
    pub fn compare(&self, outputs: &[Cells]) -> Result<(), Mismatch> {
        assert_eq!(outputs.len(), self.outputs.len(), "one run of cells for each output");
        for ((name, cells), actual) in self.outputs.iter().zip(outputs) {
            let mut wrong = cells.iter().filter(|cell| !cell.allows(actual.get(cell.index)));
            if let Some(&expected) = wrong.next() {
                let (actual, wrong) = (actual.get(expected.index), 1 + wrong.count());
                return Err(Mismatch { output: name.clone(), expected, actual, wrong, compared: cells.len() });
            }
        }
        Ok(())
    }
}

impl Cell {
    /// NaN equals NaN, and 0 equals -0.
    pub fn allows(&self, value: Scalar) -> bool {
        let at_most = |a, b| Comparison::Le.apply(a, b);
        if value.to_f64().is_nan() { self.may_be_nan } else { at_most(self.low, value) && at_most(value, self.high) }
    }

    /// Whether one value alone is allowed.
    pub fn is_exact(&self) -> bool {
        self.low.to_f64().is_nan() || (!self.may_be_nan && Comparison::Eq.apply(self.low, self.high))
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_exact() {
            write!(f, "{}", self.high)
        } else {
            write!(f, "between {} and {}{}", self.low, self.high, if self.may_be_nan { " or NaN" } else { "" })
        }
    }
}
