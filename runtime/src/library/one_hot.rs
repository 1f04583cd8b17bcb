//! One-hot encoding. Its result's width depends on the cells of an operand, so no block can be planned for it.

use std::collections::HashMap;

use ir::{Accepts, MatrixType, Returns, ValueType};
use values::{Array, Matrix, word};

use super::{Entry, Outcome};

pub(super) fn all() -> Vec<Entry> {
    let parameters = [("arg", Accepts::Matrix), ("info", Accepts::Matrix)];
    let entry = Entry::new("oneHot", &parameters, &[Returns::Matrix], |x, _| {
        Ok(vec![encode(x[0].matrix(), x[1].matrix())?.into()])
    });
    let entry = entry.foreseeing(|x| check_info(x[1].as_matrix()?, x[0].as_matrix()?.shape[1]).err().map(Err));
    let summary = "Each column as the number of 0/1 columns that the row `info` gives; -1 keeps it, and 0 drops it";
    vec![entry.gives(summary)]
}

fn check_info(info: MatrixType, columns: usize) -> Outcome<()> {
    if info.shape != [1, columns] || info.element == ValueType::Text {
        return Err(format!("`info` of `oneHot` must be a row of {columns} numbers, one for each column").into());
    }
    Ok(())
}

/// How many categories each column has, or `None` to keep it.
fn categories(info: &Matrix, columns: usize) -> Outcome<Vec<Option<usize>>> {
    check_info(info.ty, columns)?;
    let of_column = |column| match info.get(0, column) {
        count if count.to_f64() >= 0.0 => Ok(Some(usize::try_from(count.to_i128()).unwrap_or(usize::MAX))),
        count if count.to_f64() == -1.0 => Ok(None),
        count => Err(format!("`info` of `oneHot` holds {count}, but must hold -1, 0 or a number of categories").into()),
    };
    (0..columns).map(of_column).collect()
}

/// Strings are numbered within their column, in the order in which they first appear.
fn encode(arg: &Matrix, info: &Matrix) -> Outcome<Matrix> {
    let ([rows, columns], is_text) = (arg.ty.shape, arg.ty.element == ValueType::Text);
    let categories = categories(info, columns)?;
    let width = categories.iter().map(|count| count.unwrap_or(1)).fold(0, usize::saturating_add);
    if width == 0 {
        return Err("`info` of `oneHot` drops every column".into());
    }
    let element = if is_text { ValueType::SI64 } else { arg.ty.element };
    let (ty, mut first) = (element.storage(), 0);
    let mut array = Array::zeroed(ty, vec![rows, width])?;
    for (column, count) in categories.into_iter().enumerate().filter(|(_, count)| *count != Some(0)) {
        let mut numbers = HashMap::new();
        for row in 0..rows {
            let mut value = arg.get(row, column);
            if is_text {
                let next = ty.of(numbers.len() as i64);
                value = *numbers.entry(value).or_insert(next);
            }
            let (offset, cell) = match count {
                None => (0, value),
                Some(count) if (0.0..count as f64).contains(&value.to_f64()) => (value.to_i128() as usize, ty.of(1)),
                Some(count) => {
                    let found = if is_text { "more distinct strings".into() } else { format!("{value} in row {row}") };
                    return Err(format!(
                        "`oneHot` was given {count} categories for column {column}, which has {found}"
                    )
                    .into());
                }
            };
            word::scatter(ty, array.bytes_mut(), [(row * width + first + offset, word::from_scalar(cell))]);
        }
        first += count.unwrap_or(1);
    }
    Ok(Matrix::dense(element, [rows, width], array))
}
