//! Lists of matrices.

use std::collections::VecDeque;

use ir::ValueType;

use super::Matrix;

#[derive(Clone, Debug)]
pub struct List {
    /// Of every matrix. An empty list keeps it.
    pub element: ValueType,
    /// They are brought to the host as they enter. Removing the first is as cheap as removing the last.
    pub matrices: VecDeque<Matrix>,
}
