//! Tables whose columns have labels and types of their own.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Matrix, Vector};

#[derive(Clone, Debug)]
pub struct Frame {
    pub rows: usize,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub label: Arc<str>,
    pub values: Vector,
}

impl Frame {
    /// Refuses a repeated label, and a column of another length.
    pub fn new(rows: usize, columns: Vec<Column>) -> Result<Self, String> {
        let mut labels = HashSet::new();
        for Column { label, values } in &columns {
            if !labels.insert(label) {
                return Err(Self::repeated(label));
            }
            if values.rows() != rows {
                return Err(format!("the column `{label}` is {}x1, but its frame needs {rows}x1", values.rows()));
            }
        }
        Ok(Self { rows, columns })
    }

    pub fn repeated(label: &str) -> String {
        format!("a frame's column labels must be unique, but `{label}` occurs more than once")
    }

    /// Says that `label` is not among `labels`.
    pub fn lack(label: &str, labels: &[&str]) -> String {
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

    pub fn schema(&self) -> Vec<(Arc<str>, ir::ColumnType)> {
        self.columns.iter().map(|column| (column.label.clone(), column.values.ty)).collect()
    }

    pub fn column(&self, label: &str) -> Result<&Column, String> {
        self.position(label).map(|position| &self.columns[position])
    }

    pub fn row_bytes(&self) -> usize {
        self.columns.iter().map(|column| column.values.row_bytes()).sum()
    }
}

impl Column {
    /// Of a matrix with one column, whose cells it shares.
    pub fn new(label: impl Into<Arc<str>>, cells: &Matrix) -> Result<Self, String> {
        let (label, [rows, columns]) = (label.into(), cells.ty.shape);
        if columns != 1 {
            return Err(format!("the column `{label}` is {rows}x{columns}, but its frame needs {rows}x1"));
        }
        Ok(Self { label, values: Vector::of(&cells.to_dense().map_err(|error| error.to_string())?) })
    }

    /// Other values under the same label.
    #[must_use]
    pub fn with_values(&self, values: Vector) -> Self {
        Self { label: self.label.clone(), values }
    }
}
