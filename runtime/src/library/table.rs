//! The pieces that operations on frames are built from. Each looks at a column's type once, not once for each cell.

pub mod cells;
pub mod keys;

use super::Outcome;
use crate::value::{Column, Frame};

/// The given rows, which may repeat, in the given order.
pub fn take_rows(frame: &Frame, rows: &[usize]) -> Outcome<Frame> {
    if rows.iter().copied().eq(0..frame.rows) {
        return Ok(frame.clone());
    }
    cells::reserve(rows.len(), frame.row_bytes())?;
    let column = |column: &Column| Ok(column.with_cells(cells::take_rows(&column.cells, rows)?));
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
pub fn stacked(upper: &Frame, lower: &Frame) -> Outcome<Frame> {
    check_same_types(upper, lower)?;
    let column = |(upper, lower): (&Column, &Column)| Ok(upper.with_cells(cells::stacked(&upper.cells, &lower.cells)?));
    let columns = upper.columns.iter().zip(&lower.columns).map(column).collect::<Outcome<_>>()?;
    Ok(Frame { rows: upper.rows + lower.rows, columns })
}

pub fn check_same_types(first: &Frame, second: &Frame) -> Outcome<()> {
    if first.columns.len() != second.columns.len() {
        let (first, second) = (first.columns.len(), second.columns.len());
        return Err(format!("the frames must have as many columns as each other, but have {first} and {second}").into());
    }
    first.columns.iter().zip(&second.columns).try_for_each(|(first, second)| {
        let (own, other) = (first.cells.ty.element, second.cells.ty.element);
        match cells::are_alike(own, other) {
            true => Ok(()),
            false => Err(format!("the column `{}` is {own} in one frame and {other} in the other", first.label).into()),
        }
    })
}
