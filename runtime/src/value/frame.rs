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
                return Err(format!("a frame's column labels must be unique, but `{label}` occurs more than once"));
            }
            if cells.ty.shape != [rows, 1] {
                let [height, width] = cells.ty.shape;
                return Err(format!("the column `{label}` is {height}x{width}, but its frame needs {rows}x1"));
            }
        }
        Ok(Self { rows, columns })
    }

    pub fn position(&self, label: &str) -> Result<usize, String> {
        const SHOWN: usize = 20;
        self.columns.iter().position(|column| &*column.label == label).ok_or_else(|| {
            let labels: Vec<_> = self.columns.iter().take(SHOWN).map(|column| &*column.label).collect();
            let more = if self.columns.len() > SHOWN { ", …" } else { "" };
            let closest = ir::closest(label, self.columns.iter().map(|column| &*column.label));
            let hint = closest.map_or_else(|| "its".into(), |meant| format!("did you mean `{meant}`? Its"));
            format!("the frame has no column `{label}`; {hint} labels are [{}{more}]", labels.join(", "))
        })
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
