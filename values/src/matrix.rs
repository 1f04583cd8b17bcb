//! Matrices, dense or sparse.

use std::ops::Range;
use std::sync::Arc;

use ir::{Layout, MatrixType, ValueType};
use mdh::Scalar;

use super::Pattern;
use crate::memory::{admit, reserve};
use crate::{Array, FetchError, OutOfMemory, word};

/// A view of cells that other values may share.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub ty: MatrixType,
    /// All cells, or those that `pattern` lists.
    pub storage: Arc<Array>,
    /// If it is sparse. Its lines are the rows or the columns, as the layout says.
    pub pattern: Option<Arc<Pattern>>,
}

impl Matrix {
    /// `cells` come row by row.
    pub fn dense(element: ValueType, shape: [usize; 2], cells: impl Into<Arc<Array>>) -> Self {
        Self { ty: MatrixType::dense(element, shape), storage: cells.into(), pattern: None }
    }

    /// Compressed by rows, with one of `values` for each entry of `pattern`.
    pub fn sparse(element: ValueType, pattern: Arc<Pattern>, values: impl Into<Arc<Array>>) -> Self {
        let ty = MatrixType { entries: Some(pattern.entries()), ..MatrixType::dense(element, pattern.shape()) };
        Self { ty, storage: values.into(), pattern: Some(pattern) }
    }

    /// `cells` come row by row, in the storage type of `element`.
    pub fn collect(
        element: ValueType,
        shape: [usize; 2],
        cells: impl Iterator<Item = Scalar>,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self::dense(
            element,
            shape,
            Array::of_words(element.storage(), shape.to_vec(), cells.map(word::from_scalar))?,
        ))
    }

    /// `texts` come row by row.
    pub fn of_strings(
        shape: [usize; 2],
        texts: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self::dense(ValueType::Text, shape, Array::of_strings(shape.to_vec(), texts)?))
    }

    /// Sparse. Each entry has its cell's number, counted row by row, and they ascend.
    pub fn of_entries(element: ValueType, shape: [usize; 2], entries: &[(usize, Scalar)]) -> Result<Self, OutOfMemory> {
        let pattern = Pattern::of_sorted(shape, entries.iter().map(|(cell, _)| [cell / shape[1], cell % shape[1]]))?;
        let values = Self::collect(element, [entries.len(), 1], entries.iter().map(|&(_, value)| value))?;
        Ok(Self::sparse(element, pattern.into(), values.storage))
    }

    /// A string gives its code, which is the same for equal strings of this matrix.
    pub fn get(&self, row: usize, column: usize) -> Scalar {
        let place = match (&self.pattern, self.ty.layout) {
            (None, _) => Some(self.ty.offset(row, column)),
            (Some(pattern), Layout::RowMajor) => pattern.find(row, column),
            (Some(pattern), Layout::ColumnMajor) => pattern.find(column, row),
        };
        place.map_or_else(|| self.storage.ty().of(0), |place| self.storage.cells().get(place))
    }

    /// Whether each row is one run of its storage.
    pub fn has_plain_rows(&self) -> bool {
        self.pattern.is_none() && self.ty.layout == Layout::RowMajor
    }

    /// See [`Array::cut`]. It must have plain rows.
    pub fn cut(&self, rows: Range<usize>) -> Result<Self, FetchError> {
        let shape = [rows.len(), self.ty.shape[1]];
        Ok(Self::dense(self.ty.element, shape, self.storage.cut(rows.start * shape[1], shape.to_vec())?))
    }

    /// See [`Array::decoded`].
    pub fn decoded(&self) -> Result<Self, FetchError> {
        Ok(Self { storage: self.storage.decoded()?, ..self.clone() })
    }

    #[must_use]
    pub fn transposed(self) -> Self {
        Self { ty: self.ty.transposed(), ..self }
    }

    /// Its pattern, which it must have, or that flipped.
    pub fn oriented_pattern(&self, is_flipped: bool) -> Result<Arc<Pattern>, OutOfMemory> {
        let pattern = self.pattern.as_ref().expect("the matrix is sparse");
        if is_flipped { pattern.flipped() } else { Ok(pattern.clone()) }
    }

    /// All cells, in its own layout. A sparse matrix makes a copy.
    pub fn all_cells(&self) -> Result<Arc<Array>, FetchError> {
        let Some(pattern) = &self.pattern else { return Ok(self.storage.clone()) };
        self.storage.fetch()?;
        Ok(Self::sparse(self.ty.element, pattern.clone(), self.storage.clone()).to_dense()?.storage)
    }

    /// Its cells under the shape and layout of `ty`. A sparse matrix stays sparse, whatever `ty` says of that.
    pub fn seen_as(&self, ty: MatrixType) -> Result<Self, FetchError> {
        let ty = MatrixType { entries: self.ty.entries, ..ty };
        let Some(pattern) = &self.pattern else { return Ok(Self { ty, ..self.clone() }) };
        let lines = ty.as_stored(ty.shape);
        if lines == pattern.shape() {
            return Ok(Self { ty, ..self.clone() });
        }
        if lines[0].max(lines[1]) > Pattern::MAX_EXTENT {
            return Ok(Self { ty: MatrixType { entries: None, ..ty }, storage: self.all_cells()?, pattern: None });
        }
        let cells = pattern.positions().map(|[line, place]| line * pattern.shape()[1] + place);
        let pattern = Pattern::of_sorted(lines, cells.map(|cell| [cell / lines[1], cell % lines[1]]))?;
        Ok(Self { ty, storage: self.storage.clone(), pattern: Some(pattern.into()) })
    }

    /// A sparse matrix of `element`, with a block replaced by zeros and the cells `filled`, counted from its corner.
    pub fn with_block(
        &self,
        element: ValueType,
        [rows, columns]: [Range<usize>; 2],
        filled: impl Iterator<Item = ([usize; 2], Scalar)>,
    ) -> Result<Self, OutOfMemory> {
        let is_outside = |([row, column], _): &([usize; 2], Scalar)| !rows.contains(row) || !columns.contains(column);
        let new = filled
            .filter(|(_, value)| value.is_true())
            .map(|([row, column], value)| ([rows.start + row, columns.start + column], value));
        let mut entries = Vec::new();
        for ([row, column], value) in self.stored_cells().filter(is_outside).chain(new) {
            reserve(&mut entries, 1)?;
            entries.push((row * self.ty.shape[1] + column, value.cast(element.storage())));
        }
        admit(entries.len(), size_of::<(usize, Scalar)>())?;
        entries.sort_by_key(|&(cell, _)| cell);
        Self::of_entries(element, self.ty.shape, &entries)
    }

    /// A dense matrix as a sparse one in the same layout, without its zeros.
    pub fn compressed(&self) -> Result<Self, FetchError> {
        let (cells, [rows, columns]) = (self.storage.fetch()?, self.ty.shape);
        let (lines, width) = (self.ty.as_stored(self.ty.shape), cells.ty.bytes());
        let mut entries = Vec::new();
        // Runs of clear bits are passed over quickly.
        for (run, bytes) in cells.bytes[..rows * columns * width].chunks(64).enumerate() {
            if bytes.iter().fold(0, |any, byte| any | byte) != 0 {
                reserve(&mut entries, bytes.len())?;
                let all = (run * 64 / width..).take(bytes.len() / width).map(|cell| (cell, cells.get(cell)));
                entries.extend(all.filter(|(_, value)| value.is_true()));
            }
        }
        let by_lines = Self::of_entries(self.ty.element, lines, &entries)?;
        Ok(Self { ty: MatrixType { entries: by_lines.ty.entries, ..self.ty }, ..by_lines })
    }

    /// From a sample of a dense matrix on the host, which is the same on every run.
    pub fn estimate_non_zeros(&self) -> usize {
        const SAMPLES: u64 = 2048;
        let (cells, count) = (self.storage.cells(), self.ty.shape[0] * self.ty.shape[1]);
        // Multiples of the golden ratio fall into no pattern of rows.
        let place =
            |sample: u64| ((u128::from(sample.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * count as u128) >> 64) as usize;
        let found = (0..SAMPLES).filter(|&sample| cells.get(place(sample)).is_true()).count();
        (found + 1) * (count / SAMPLES as usize)
    }

    /// Each with its row and column.
    pub fn stored_cells(&self) -> Box<dyn Iterator<Item = ([usize; 2], Scalar)> + '_> {
        let ([rows, columns], values) = (self.ty.shape, self.storage.cells());
        let Some(pattern) = &self.pattern else {
            let positions = (0..rows * columns).map(move |cell| [cell / columns, cell % columns]);
            return Box::new(positions.map(|at| (at, self.get(at[0], at[1]))));
        };
        Box::new(pattern.positions().enumerate().map(move |(entry, at)| (self.ty.as_stored(at), values.get(entry))))
    }

    /// Itself if it is dense, else a row-major copy.
    pub fn to_dense(&self) -> Result<Self, OutOfMemory> {
        let Some(pattern) = &self.pattern else { return Ok(self.clone()) };
        let MatrixType { element, shape, layout, .. } = self.ty;
        let (mut array, values) = (Array::zeroed(element.storage(), shape.to_vec())?, self.storage.cells());
        let place = |[line, across]: [usize; 2]| match layout {
            Layout::RowMajor => line * shape[1] + across,
            Layout::ColumnMajor => across * shape[1] + line,
        };
        let cells =
            pattern.positions().enumerate().map(|(entry, at)| (place(at), word::from_scalar(values.get(entry))));
        word::scatter(element.storage(), array.bytes_mut(), cells);
        Ok(Self::dense(element, shape, array))
    }

    /// A dense, row-major array of this shape: the storage itself if it is one, else a copy.
    pub fn to_array(&self) -> Result<Arc<Array>, OutOfMemory> {
        let MatrixType { element, shape: shape @ [rows, columns], layout, entries } = self.ty;
        if entries.is_some() {
            return Ok(self.to_dense()?.storage);
        }
        if layout == Layout::RowMajor && self.storage.shape() == shape {
            return Ok(self.storage.clone());
        }
        let cells = (0..rows * columns).map(|cell| self.get(cell / columns, cell % columns));
        let array = Array::of_words(element.storage(), shape.to_vec(), cells.map(word::from_scalar))?;
        Ok(array.copied_from(&self.storage).into())
    }
}
