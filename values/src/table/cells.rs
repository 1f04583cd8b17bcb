//! Moving and converting the cells of dense matrices.

use ir::{ColumnType, Layout, MatrixType, ValueType};
use mdh::Scalar;
use relational::Datum;

use super::Outcome;
use crate::word::Word;
use crate::{Array, Matrix, OutOfMemory, Value, Vector, memory, vector, word};

/// A column.
pub fn from_positions(element: ValueType, positions: &[usize]) -> Result<Matrix, OutOfMemory> {
    let (shape, words) = ([positions.len(), 1], positions.iter().map(|&position| position as Word));
    Ok(Matrix::dense(element, shape, Array::of_words(element.storage(), shape.to_vec(), words)?))
}

/// Shares the cells if it is the only column.
pub fn column(matrix: &Matrix, column: usize) -> Result<Matrix, OutOfMemory> {
    let MatrixType { element, shape: [rows, columns], .. } = matrix.ty;
    if columns == 1 {
        return Ok(matrix.clone());
    }
    memory::admit(rows, size_of::<Word>())?;
    let mut words: Vec<_> = (0..rows).map(|row| matrix.ty.offset(row, column) as Word).collect();
    word::gather(matrix.storage.ty(), matrix.storage.cells().bytes, &mut words);
    let array = Array::of_words(element.storage(), vec![rows, 1], words)?;
    Ok(Matrix::dense(element, [rows, 1], array.copied_from(&matrix.storage)))
}

pub fn take_rows(matrix: &Matrix, rows: &[usize]) -> Result<Matrix, OutOfMemory> {
    let MatrixType { element, shape: [_, columns], layout, .. } = matrix.ty;
    let source = if layout == Layout::RowMajor { matrix.storage.clone() } else { matrix.to_array()? };
    Ok(Matrix::dense(element, [rows.len(), columns], vector::take_rows(&source, columns, rows, &|row| row)?))
}

/// As `as.f64` and its kin cast a matrix. Missing values stay so.
pub fn cast(values: &Vector, to: ValueType) -> Outcome<Vector> {
    let (from, target) = (values.ty, ColumnType::from(to));
    let cell = |datum: Datum| match (datum, from.as_cell()) {
        (Datum::Text(text), _) => Value::Text((*text).into()),
        (Datum::Number(number), Some(ty)) => Value::number(ty, number),
        _ => unreachable!("a matrix could hold it"),
    };
    Ok(match (from.as_cell(), to) {
        _ if from.is_like(target) || matches!(from, ColumnType::Opaque(_)) => values.exactly(target)?,
        (None, _) => values.mapped(target, |datum| datum.converted(from, target))?,
        (_, ValueType::Text) => values.mapped(target, |datum| Ok(Datum::Text((*cell(datum).to_text()).into())))?,
        (Some(ValueType::Text), _) => {
            values.mapped(target, |datum| Ok(Datum::Number(Value::parse(&cell(datum).to_text(), to)?.scalar())))?
        }
        (_, ValueType::Bool) => values.with_numbers(target, |x| Ok(Scalar::Ui8(x.is_true().into())))?,
        _ => values.with_numbers(target, |x| Ok(x.cast(to.storage())))?,
    })
}
