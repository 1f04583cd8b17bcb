//! What a file holds, and how that becomes the matrix or the frame that a script asks for.

use std::io::{self, Write};
use std::sync::Arc;

use ir::{Layout, ValueType};
use mdh::{Scalar, ScalarType};

use super::meta::Meta;
use super::{Problem, numbers, sparse};
use crate::Array;
use crate::parallel;
use crate::value::{Column, Frame, Matrix};

/// Each column is an allocation of its own, and a file of no rows could claim any number of them.
const MAX_FRAME_COLUMNS: usize = 1 << 20;
/// Rows of about this many cells are transposed at a time, within a core's cache.
const BLOCK_CELLS: usize = 1 << 15;

#[derive(Clone, Debug)]
pub enum Contents {
    Matrix(Matrix),
    Frame(Frame),
}

impl Contents {
    pub(super) fn shape(&self) -> [usize; 2] {
        match self {
            Self::Matrix(matrix) => matrix.ty.shape,
            Self::Frame(frame) => [frame.rows, frame.columns.len()],
        }
    }

    pub(super) fn type_of(&self, column: usize) -> ValueType {
        match self {
            Self::Matrix(matrix) => matrix.ty.element,
            Self::Frame(frame) => frame.columns[column].cells.ty.element,
        }
    }

    pub(super) fn label(&self, column: usize) -> Arc<str> {
        match self {
            Self::Matrix(_) => default_label(column),
            Self::Frame(frame) => frame.columns[column].label.clone(),
        }
    }

    /// A string gives its code.
    pub(super) fn get(&self, row: usize, column: usize) -> Scalar {
        match self {
            Self::Matrix(matrix) => matrix.get(row, column),
            Self::Frame(frame) => frame.columns[column].cells.get(row, 0),
        }
    }

    pub(super) fn has_text(&self) -> bool {
        match self {
            Self::Matrix(matrix) => matrix.ty.element == ValueType::Text,
            Self::Frame(frame) => frame.columns.iter().any(|column| column.cells.ty.element == ValueType::Text),
        }
    }

    /// With the types and the layout that reading gives.
    pub(super) fn as_stored(&self, stays_sparse: bool) -> Result<Self, Problem> {
        let stored = |matrix: &Matrix| -> Result<Matrix, Problem> {
            if stays_sparse && matrix.pattern.is_some() {
                return sparse::by_rows(matrix);
            }
            Ok(Matrix::dense(stored_type(matrix.ty.element), matrix.ty.shape, matrix.to_array()?))
        };
        Ok(match self {
            Self::Matrix(matrix) => Self::Matrix(stored(matrix)?),
            Self::Frame(frame) => {
                let column = |own: &Column| Ok((own.label.clone(), stored(&own.cells)?));
                Self::Frame(frame_of(frame.rows, frame.columns.iter().map(column).collect::<Result<_, Problem>>()?)?)
            }
        })
    }

    /// `meta` has this shape.
    pub(super) fn into_matrix(self, meta: Option<&Meta>) -> Result<Matrix, Problem> {
        let stated = meta.map(Meta::matrix_type).transpose()?;
        match self {
            Self::Matrix(matrix) => converted(&matrix, stated.unwrap_or(matrix.ty.element), "it"),
            Self::Frame(frame) => {
                let own = || common_type(frame.columns.iter().map(|column| column.cells.ty.element));
                side_by_side(&frame, stated.map_or_else(own, Ok)?)
            }
        }
    }

    /// `meta` has this shape.
    pub(super) fn into_frame(self, meta: Option<&Meta>) -> Result<Frame, Problem> {
        let frame = match self {
            Self::Matrix(matrix) => columns_of(&matrix)?,
            Self::Frame(frame) => frame,
        };
        let Some(meta) = meta else { return Ok(frame) };
        meta.check_order(&frame.columns.iter().map(|column| &*column.label).collect::<Vec<_>>())?;
        let columns = parallel::try_map(frame.columns.iter().enumerate(), |(index, column)| {
            let label = meta.label(index).map_or_else(|| column.label.clone(), Arc::from);
            converted_column(column, meta.type_of(index)).map(|cells| (label, cells))
        })?;
        frame_of(frame.rows, columns)
    }
}

/// Files know neither booleans nor sizes.
pub fn stored_type(ty: ValueType) -> ValueType {
    if ty == ValueType::Text { ty } else { ValueType::Number(ty.storage()) }
}

fn default_label(column: usize) -> Arc<str> {
    format!("col_{column}").into()
}

pub fn check_frame_width(columns: usize) -> Result<(), Problem> {
    if columns > MAX_FRAME_COLUMNS {
        return Err(Problem::new(format!("it has {columns} columns, and a frame may have {MAX_FRAME_COLUMNS}")));
    }
    Ok(())
}

/// An empty label is replaced by the default one.
pub fn frame_of(rows: usize, columns: Vec<(Arc<str>, Matrix)>) -> Result<Frame, Problem> {
    let column = |(index, (label, cells)): (usize, (Arc<str>, Matrix))| Column {
        label: if label.is_empty() { default_label(index) } else { label },
        cells,
    };
    Frame::new(rows, columns.into_iter().enumerate().map(column).collect()).map_err(Problem::new)
}

/// The type of a matrix that holds columns of all these types.
pub fn common_type(mut types: impl Iterator<Item = ValueType>) -> Result<ValueType, Problem> {
    let first = types.next().unwrap_or(ValueType::F64);
    types.try_fold(first, |common, ty| match (common, ty) {
        _ if common == ty => Ok(ty),
        (ValueType::Text, _) | (_, ValueType::Text) => {
            Err(Problem::new("it has columns of strings and of numbers, which no matrix holds; use readFrame"))
        }
        _ => Ok(if common.is_float() || ty.is_float() { ValueType::F64 } else { ValueType::SI64 }),
    })
}

/// Stores the low bytes of `bits` as the cell `index`.
#[inline]
pub fn store(cells: &mut [u8], ty: ScalarType, index: usize, bits: u64) {
    match ty.bytes() {
        8 => cells.as_chunks_mut().0[index] = bits.to_le_bytes(),
        4 => cells.as_chunks_mut().0[index] = (bits as u32).to_le_bytes(),
        _ => cells[index] = bits as u8,
    }
}

/// All cells, row by row.
pub fn write_cells(out: &mut dyn Write, matrix: &Matrix) -> io::Result<()> {
    let ([rows, columns], width) = (matrix.ty.shape, matrix.ty.element.storage().bytes());
    if matrix.pattern.is_none() && matrix.ty.layout == Layout::RowMajor {
        return out.write_all(matrix.storage.cells().bytes);
    }
    (0..rows * columns)
        .try_for_each(|cell| out.write_all(&matrix.get(cell / columns, cell % columns).bits().to_le_bytes()[..width]))
}

fn converted_column(column: &Column, ty: ValueType) -> Result<Matrix, Problem> {
    converted(&column.cells, ty, &format!("the column `{:.60}`", column.label))
}

/// Refuses a value that `ty` cannot hold.
fn converted(matrix: &Matrix, ty: ValueType, subject: &str) -> Result<Matrix, Problem> {
    let own = matrix.ty.element;
    if own == ty {
        return Ok(matrix.clone());
    } else if own == ValueType::Text || ty == ValueType::Text {
        return Err(Problem::new(format!("{subject} holds {own}, but the .meta file says {ty}")));
    }
    let (cells, mut array) = (matrix.storage.cells(), Array::zeroed(ty.storage(), matrix.storage.shape().to_vec())?);
    let target = array.bytes_mut();
    for index in 0..cells.len() {
        let value = cells.get(index);
        let refusal = || Problem::new(format!("{subject} holds {value}, which cannot be read as {ty}"));
        store(target, ty.storage(), index, numbers::converted(value, ty.storage()).ok_or_else(refusal)?.bits());
    }
    Ok(match &matrix.pattern {
        Some(pattern) => Matrix::sparse(ty, pattern.clone(), array),
        None => Matrix::dense(ty, matrix.ty.shape, array),
    })
}

fn side_by_side(frame: &Frame, ty: ValueType) -> Result<Matrix, Problem> {
    fn interleave<const N: usize>(block: &mut [u8], columns: &[Matrix], first_row: usize) {
        for (index, column) in columns.iter().enumerate() {
            let cells = &column.storage.cells().bytes.as_chunks::<N>().0[first_row..];
            let slots = block.as_chunks_mut::<N>().0[index..].iter_mut().step_by(columns.len());
            slots.zip(cells).for_each(|(slot, cell)| *slot = *cell);
        }
    }
    let columns = parallel::try_map(&frame.columns, |column| converted_column(column, ty))?;
    let (shape, width) = ([frame.rows, columns.len()], ty.storage().bytes());
    let mut array = Array::zeroed(ty.storage(), shape.to_vec())?;
    let block_rows = (BLOCK_CELLS / columns.len().max(1)).max(8);
    let blocks = array.bytes_mut().chunks_mut((block_rows * columns.len() * width).max(1));
    parallel::map(blocks.enumerate(), |(index, block)| match width {
        8 => interleave::<8>(block, &columns, index * block_rows),
        4 => interleave::<4>(block, &columns, index * block_rows),
        _ => interleave::<1>(block, &columns, index * block_rows),
    });
    Ok(Matrix::dense(ty, shape, array))
}

fn columns_of(matrix: &Matrix) -> Result<Frame, Problem> {
    let [rows, columns] = matrix.ty.shape;
    check_frame_width(columns)?;
    if matrix.pattern.is_some() {
        return Err(Problem::new("it holds a sparse matrix, which no frame does; use readMatrix"));
    }
    let column = |column| {
        let cells = Matrix::collect(matrix.ty.element, [rows, 1], (0..rows).map(|row| matrix.get(row, column)));
        cells.map(|cells| (default_label(column), cells))
    };
    frame_of(rows, parallel::try_map(0..columns, column)?)
}
