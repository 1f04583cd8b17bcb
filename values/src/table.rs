//! The pieces that operations on frames are built from. Each looks at a column's type once, not once for each cell.

pub mod cells;
pub mod groups;
pub mod keys;

use std::sync::Arc;

use ir::ColumnType;

use crate::{Column, Frame};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// The given rows, which may repeat, in the given order.
pub fn take_rows(frame: &Frame, rows: &[usize]) -> Outcome<Frame> {
    if rows.iter().copied().eq(0..frame.rows) {
        return Ok(frame.clone());
    }
    crate::memory::admit(rows.len(), frame.row_bytes())?;
    let column = |column: &Column| Ok(column.with_values(column.values.taken(rows, |row| row)?));
    Ok(Frame { rows: rows.len(), columns: frame.columns.iter().map(column).collect::<Outcome<_>>()? })
}

/// The columns of both, which it shares with them.
pub fn side_by_side(left: &Frame, right: &Frame) -> Outcome<Frame> {
    Ok(Frame::new(common_rows(left.rows, right.rows)?, [&left.columns[..], &right.columns[..]].concat())?)
}

pub fn common_rows(left: usize, right: usize) -> Outcome<usize> {
    if left != right {
        return Err(format!("the frames must have as many rows as each other, but have {left} and {right}").into());
    }
    Ok(left)
}

/// The rows of both, under the labels of the first.
pub fn stacked(upper: Frame, lower: &Frame) -> Outcome<Frame> {
    check_same_types(&upper.schema(), &lower.schema())?;
    let column = |(Column { label, values }, lower): (Column, &Column)| {
        Ok(Column { label, values: values.appended(&lower.values)? })
    };
    let columns = upper.columns.into_iter().zip(&lower.columns).map(column).collect::<Outcome<_>>()?;
    Ok(Frame { rows: upper.rows + lower.rows, columns })
}

/// Of two frames, each given by the labels and types of its columns.
pub fn check_same_types(first: &[(Arc<str>, ColumnType)], second: &[(Arc<str>, ColumnType)]) -> Result<(), String> {
    if first.len() != second.len() {
        let (first, second) = (first.len(), second.len());
        return Err(format!("the frames must have as many columns as each other, but have {first} and {second}"));
    }
    match first.iter().zip(second).find(|((_, own), (_, other))| !own.is_like(*other)) {
        Some(((label, own), (_, other))) => {
            Err(format!("the column `{label}` is {own} in one frame and {other} in the other"))
        }
        None => Ok(()),
    }
}
