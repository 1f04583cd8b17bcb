//! The labels and types of the columns of a file.

use std::collections::HashSet;
use std::sync::Arc;

use ir::{ColumnType, ValueType};

use crate::Problem;

/// Each column is an allocation of its own, and a file of no rows could claim any number of them.
pub(super) const MAX_FRAME_COLUMNS: usize = 1 << 20;

pub(super) fn default_label(column: usize) -> Arc<str> {
    format!("col_{column}").into()
}

/// An empty label is replaced by the default one, and a repeated one gets the first suffix `_1`, `_2`, … that is free.
pub fn unique_labels(labels: &[Arc<str>]) -> Vec<Arc<str>> {
    let (given, mut taken): (HashSet<_>, _) =
        (labels.iter().collect(), std::collections::HashMap::<Arc<str>, usize>::new());
    let unique = |(position, own): (usize, &Arc<str>)| {
        let stem = if own.is_empty() { default_label(position) } else { own.clone() };
        let mut label = stem.clone();
        while taken.contains_key(&label) || label != *own && given.contains(&label) {
            let repeats = taken.entry(stem.clone()).or_default();
            *repeats += 1;
            label = format!("{stem}_{repeats}").into();
        }
        taken.insert(label.clone(), 0);
        label
    };
    labels.iter().enumerate().map(unique).collect()
}

pub fn check_frame_width(columns: usize) -> Result<(), Problem> {
    if columns > MAX_FRAME_COLUMNS {
        return Err(Problem::new(format!("it has {columns} columns, and a frame may have {MAX_FRAME_COLUMNS}")));
    }
    Ok(())
}

/// The type of a matrix that holds columns of all these types.
pub fn common_type(types: impl Iterator<Item = ColumnType>) -> Result<ValueType, Problem> {
    let mut types = types.map(ColumnType::in_matrix);
    let first = types.next().unwrap_or(ValueType::F64);
    types.try_fold(first, |common, ty| match (common, ty) {
        _ if common == ty => Ok(ty),
        (ValueType::Text, _) | (_, ValueType::Text) => Err(Problem::new(
            "it has columns of strings and of numbers, which no matrix holds; use readFrame, or `columns`",
        )),
        _ => Ok(if common.is_float() || ty.is_float() { ValueType::F64 } else { ValueType::SI64 }),
    })
}
