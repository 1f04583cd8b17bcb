//! Tables whose columns have labels and types of their own.

use std::collections::HashSet;
use std::sync::Arc;

use super::Matrix;

#[derive(Clone, Debug)]
pub struct Frame {
    pub rows: usize,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub label: Arc<str>,
    /// Dense, with one column, so that it goes to and from a matrix without a copy.
    pub cells: Matrix,
}

impl Frame {
    /// Refuses a repeated label, and a column of another length.
    pub fn new(rows: usize, columns: Vec<Column>) -> Result<Self, String> {
        let mut labels = HashSet::new();
        for Column { label, cells } in &columns {
            if !labels.insert(label) {
                return Err(Self::repeated(label));
            }
            if cells.ty.shape != [rows, 1] {
                let [height, width] = cells.ty.shape;
                return Err(format!("the column `{label}` is {height}x{width}, but its frame needs {rows}x1"));
            }
        }
        Ok(Self { rows, columns })
    }

    pub(crate) fn repeated(label: &str) -> String {
        format!("a frame's column labels must be unique, but `{label}` occurs more than once")
    }

    /// Says that `label` is not among `labels`.
    pub(crate) fn lack(label: &str, labels: &[&str]) -> String {
        const SHOWN: usize = 20;
        let (shown, more) =
            (labels[..labels.len().min(SHOWN)].join(", "), if labels.len() > SHOWN { ", …" } else { "" });
        let closest = ir::closest(label, labels.iter().copied());
        let hint = closest.map_or_else(|| "its".into(), |meant| format!("did you mean `{meant}`? Its"));
        format!("the frame has no column `{label}`; {hint} labels are [{shown}{more}]")
    }

    pub fn position(&self, label: &str) -> Result<usize, String> {
        let labels = self.columns.iter().map(|column| &*column.label);
        labels.clone().position(|own| own == label).ok_or_else(|| Self::lack(label, &Vec::from_iter(labels)))
    }

    pub fn schema(&self) -> Vec<(Arc<str>, ir::ValueType)> {
        self.columns.iter().map(|column| (column.label.clone(), column.cells.ty.element)).collect()
    }

    pub fn column(&self, label: &str) -> Result<&Column, String> {
        self.position(label).map(|position| &self.columns[position])
    }

    pub fn row_bytes(&self) -> usize {
        self.columns.iter().map(|column| column.cells.storage.ty().bytes()).sum()
    }
}

impl Column {
    /// Other cells under the same label.
    #[must_use]
    pub fn with_cells(&self, cells: Matrix) -> Self {
        Self { label: self.label.clone(), cells }
    }
}
