//! Moving and converting the cells of dense matrices.

use ir::{ColumnType, Layout, MatrixType, ValueType};
use mdh::Scalar;
use relational::Datum;

use super::Outcome;
use crate::word::Word;
use crate::{Array, Matrix, OutOfMemory, Value, Vector, memory, word};

/// The cells of one column. Strings give their codes.
pub fn words(matrix: &Matrix, column: usize) -> Result<Vec<Word>, OutOfMemory> {
    memory::admit(matrix.ty.shape[0], size_of::<Word>())?;
    let mut words: Vec<_> = (0..matrix.ty.shape[0]).map(|row| matrix.ty.offset(row, column) as Word).collect();
    word::gather(matrix.storage.ty(), matrix.storage.cells().bytes, &mut words);
    Ok(words)
}

fn array_of(element: ValueType, words: impl ExactSizeIterator<Item = Word>) -> Result<Array, OutOfMemory> {
    let mut array = Array::zeroed(element.storage(), vec![words.len(), 1])?;
    word::scatter(element.storage(), array.bytes_mut(), words.enumerate());
    Ok(array)
}

/// A column.
pub fn from_positions(element: ValueType, positions: &[usize]) -> Result<Matrix, OutOfMemory> {
    Ok(Matrix::dense(
        element,
        [positions.len(), 1],
        array_of(element, positions.iter().map(|&position| position as Word))?,
    ))
}

/// Shares the cells if it is the only column.
pub fn column(matrix: &Matrix, column: usize) -> Result<Matrix, OutOfMemory> {
    if matrix.ty.shape[1] == 1 {
        return Ok(matrix.clone());
    }
    let array = array_of(matrix.ty.element, words(matrix, column)?.into_iter())?;
    Ok(Matrix::dense(matrix.ty.element, [matrix.ty.shape[0], 1], array.copied_from(&matrix.storage)))
}

pub fn take_rows(matrix: &Matrix, rows: &[usize]) -> Result<Matrix, OutOfMemory> {
    fn take<const N: usize>(from: &[u8], rows: &[usize], to: &mut [u8]) {
        let from = from.as_chunks::<N>().0;
        to.as_chunks_mut().0.iter_mut().zip(rows).for_each(|(slot, &row)| *slot = from[row]);
    }
    let MatrixType { element, shape: [_, columns], layout, .. } = matrix.ty;
    let source = if layout == Layout::RowMajor { matrix.storage.clone() } else { matrix.to_array()? };
    let mut array = Array::zeroed(element.storage(), vec![rows.len(), columns])?;
    let (from, to) = (source.cells().bytes, array.bytes_mut());
    match columns * element.storage().bytes() {
        0 => {}
        1 => take::<1>(from, rows, to),
        4 => take::<4>(from, rows, to),
        8 => take::<8>(from, rows, to),
        width => {
            let slots = to.chunks_exact_mut(width).zip(rows);
            slots.for_each(|(slot, &row)| slot.copy_from_slice(&from[row * width..][..width]));
        }
    }
    Ok(Matrix::dense(element, [rows.len(), columns], array.copied_from(&source)))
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
