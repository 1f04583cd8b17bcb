//! The values of one column, with marks for those that are missing.

use std::sync::Arc;

use ir::{ColumnType, ValueType};
use mdh::{Scalar, ScalarType};
use relational::Datum;

use super::{Dictionary, Matrix, Strings};
use crate::parallel::RUN;
use crate::recoding::recode;
use crate::{Array, FetchError, OutOfMemory, parallel, word};

#[derive(Clone, Debug)]
pub struct Vector {
    pub ty: ColumnType,
    /// Dense, so that they go to and from a matrix without a copy.
    pub cells: Arc<Array>,
    /// A byte for each cell, which is 1 where it is missing. The cell is then 0, or NaN among floats.
    pub nulls: Option<Arc<Array>>,
}

/// What a missing value has for its cell.
pub fn missing_cell(ty: ColumnType) -> Scalar {
    Scalar::F64(f64::NAN).cast(ty.storage())
}

impl Vector {
    /// Of a dense matrix with one column.
    pub fn of(column: &Matrix) -> Self {
        Self { ty: column.ty.element.into(), cells: column.storage.clone(), nulls: None }
    }

    /// `T` is the storage of `ty`, and `fill` is given zeros.
    pub fn build<T: bytemuck::Pod>(
        ty: ColumnType,
        length: usize,
        fill: impl FnOnce(&mut [T]),
    ) -> Result<Self, OutOfMemory> {
        let mut array = Array::zeroed(ty.storage(), vec![length, 1])?;
        fill(bytemuck::cast_slice_mut(array.bytes_mut()));
        Ok(Self { ty, cells: array.into(), nulls: None })
    }

    pub fn copy_of<T: bytemuck::Pod>(ty: ColumnType, values: &[T]) -> Result<Self, OutOfMemory> {
        Self::build(ty, values.len(), |cells| cells.copy_from_slice(values))
    }

    pub fn of_data(ty: ColumnType, data: &[Datum]) -> Result<Self, OutOfMemory> {
        let mut strings = Strings::default();
        let cell = |datum: &Datum| match datum {
            Datum::Null => Ok(missing_cell(ty)),
            Datum::Number(number) => Ok(*number),
            Datum::Decimal(number) => Ok(Scalar::F64(number.to_f64())),
            Datum::Text(text) => strings.push(text).map(Scalar::Ui32),
        };
        let words = data.iter().map(cell).map(|cell| cell.map(word::from_scalar)).collect::<Result<Vec<_>, _>>()?;
        let mut cells = Array::of_words(ty.storage(), vec![data.len(), 1], words)?;
        cells.dictionary = ty.is_coded().then(|| strings.into());
        let nulls = marks(data.len(), data.iter().map(|datum| *datum == Datum::Null))?;
        Ok(Self { ty, cells: cells.into(), nulls })
    }

    pub fn rows(&self) -> usize {
        self.cells.shape().iter().product()
    }

    /// What a row takes, without its string.
    pub(crate) fn row_bytes(&self) -> usize {
        self.cells.ty().bytes() + usize::from(self.nulls.is_some())
    }

    pub fn arrays(&self) -> impl Iterator<Item = &Arc<Array>> {
        [&self.cells].into_iter().chain(&self.nulls)
    }

    pub fn fetch(&self) -> Result<(), FetchError> {
        self.arrays().try_for_each(|array| array.fetch().map(drop))
    }

    /// See [`Array::cut`].
    pub fn cut(&self, rows: std::ops::Range<usize>) -> Result<Self, FetchError> {
        let cut = |array: &Arc<Array>| array.cut(rows.start, vec![rows.len(), 1]).map(Arc::new);
        Ok(Self { ty: self.ty, cells: cut(&self.cells)?, nulls: self.nulls.as_ref().map(cut).transpose()? })
    }

    /// Ranks keep marks only if a value is missing.
    pub fn has_missing(&self) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_spread()) || self.first_missing().is_some()
    }

    pub fn slice<T: bytemuck::Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.cells.cells().bytes)
    }

    pub fn null_flags(&self) -> Option<&[u8]> {
        self.nulls.as_ref().map(|nulls| nulls.cells().bytes)
    }

    pub fn is_missing(&self, row: usize) -> bool {
        self.null_flags().is_some_and(|flags| flags[row] != 0)
    }

    pub fn first_missing(&self) -> Option<usize> {
        memchr::memchr(1, self.null_flags()?)
    }

    pub fn datum(&self, row: usize) -> Datum {
        match self.cells.cells().get(row) {
            _ if self.is_missing(row) => Datum::Null,
            // Only a row that a query passes over has the empty string for a decimal.
            Scalar::Ui32(0) if self.ty.is_wide_decimal() => Datum::Null,
            code if self.ty == ColumnType::Text || self.ty.is_wide_decimal() => {
                Datum::Text(self.cells.strings().get(code.bits() as u32).into())
            }
            number => Datum::Number(number),
        }
    }

    pub fn dictionary(&self) -> Dictionary {
        self.cells.dictionary.clone().unwrap_or_default()
    }

    /// Its cells as they are stored. Anything with strings in its dictionary counts as strings.
    pub fn raw(&self) -> Matrix {
        let stored = if self.ty.is_wide_decimal() { ValueType::Text } else { ValueType::Number(self.ty.storage()) };
        Matrix::dense(self.ty.as_cell().unwrap_or(stored), [self.rows(), 1], self.cells.clone())
    }

    /// With a mark on each NaN.
    pub fn with_nan_missing(self) -> Result<Self, OutOfMemory> {
        let nulls = match self.ty {
            ColumnType::F32 => marks(self.rows(), self.slice().iter().copied().map(f32::is_nan))?,
            ColumnType::F64 => marks(self.rows(), self.slice().iter().copied().map(f64::is_nan))?,
            ColumnType::Number(ty) if ty.is_half() => {
                marks(self.rows(), (0..self.rows()).map(|row| self.cells.cells().get(row).to_f64().is_nan()))?
            }
            _ => return Ok(self),
        };
        Ok(Self { nulls, ..self })
    }

    /// The row that `row_of` gives for each of `positions`.
    pub fn taken<P: Copy + Sync>(
        &self,
        positions: &[P],
        row_of: impl Fn(P) -> usize + Sync,
    ) -> Result<Self, OutOfMemory> {
        let gather = |from: &Arc<Array>| take_rows(from, 1, positions, &row_of).map(Arc::new);
        Ok(Self { ty: self.ty, cells: gather(&self.cells)?, nulls: self.nulls.as_ref().map(gather).transpose()? })
    }

    /// The rows of each in turn. All are like `ty`.
    pub fn stacked(ty: ColumnType, parts: &[Self]) -> Result<Self, OutOfMemory> {
        if let [only] = parts {
            return Ok(Self { ty, ..only.clone() });
        }
        let join = |ty: ScalarType, copy: &(dyn Fn(usize, &mut [u8]) + Sync)| {
            let mut array = Array::zeroed(ty, vec![parts.iter().map(Self::rows).sum(), 1])?;
            let (is_large, mut rest) = (array.bytes() > RUN, array.bytes_mut());
            let shares =
                parts.iter().map(|part| rest.split_off_mut(..part.rows() * ty.bytes()).expect("they were counted"));
            match is_large {
                true => _ = parallel::map(shares.enumerate(), |(position, share)| copy(position, share)),
                false => shares.enumerate().for_each(|(position, share)| copy(position, share)),
            }
            Ok(array)
        };
        let (dictionary, new_codes) = Dictionary::merged(&Vec::from_iter(parts.iter().map(Self::dictionary)))?;
        let mut cells = join(ty.storage(), &|position, share| match &new_codes[position] {
            Some(new_codes) => recode(parts[position].slice(), new_codes, bytemuck::cast_slice_mut(share)),
            None => share.copy_from_slice(parts[position].slice()),
        })?;
        cells.dictionary = ty.is_coded().then_some(dictionary);
        let copy_flags = |position: usize, share: &mut [u8]| {
            parts[position].null_flags().into_iter().for_each(|flags| share.copy_from_slice(flags));
        };
        let nulls = parts.iter().any(|part| part.nulls.is_some()).then(|| join(ScalarType::Ui8, &copy_flags));
        Ok(Self { ty, cells: cells.into(), nulls: nulls.transpose()?.map(Arc::new) })
    }
}

/// Among rows of so many `columns`, the one that `row_of` gives for each of `positions`.
pub(crate) fn take_rows<P: Copy + Sync>(
    source: &Array,
    columns: usize,
    positions: &[P],
    row_of: &(impl Fn(P) -> usize + Sync),
) -> Result<Array, OutOfMemory> {
    fn copy<const N: usize, P: Copy + Sync>(
        from: &[u8],
        positions: &[P],
        row_of: &(impl Fn(P) -> usize + Sync),
        to: &mut [u8],
    ) {
        let from = from.as_chunks::<N>().0;
        parallel::map(to.as_chunks_mut().0.chunks_mut(RUN).zip(positions.chunks(RUN)), |(slots, positions)| {
            slots.iter_mut().zip(positions).for_each(|(slot, &position)| *slot = from[row_of(position)]);
        });
    }
    let mut array = Array::zeroed(source.ty(), vec![positions.len(), columns])?;
    let (from, to) = (source.cells().bytes, array.bytes_mut());
    match columns * source.ty().bytes() {
        0 => {}
        1 => copy::<1, P>(from, positions, row_of, to),
        2 => copy::<2, P>(from, positions, row_of, to),
        4 => copy::<4, P>(from, positions, row_of, to),
        8 => copy::<8, P>(from, positions, row_of, to),
        width => {
            let slots = to.chunks_exact_mut(width).zip(positions);
            slots.for_each(|(slot, &position)| slot.copy_from_slice(&from[row_of(position) * width..][..width]));
        }
    }
    Ok(array.copied_from(source))
}

/// For `length` cells, unless none is missing.
pub fn marks(
    length: usize,
    are_missing: impl Iterator<Item = bool> + Clone,
) -> Result<Option<Arc<Array>>, OutOfMemory> {
    if !are_missing.clone().fold(false, |any, is_missing| any | is_missing) {
        return Ok(None);
    }
    let fill =
        |flags: &mut [u8]| flags.iter_mut().zip(are_missing).for_each(|(flag, is_missing)| *flag = is_missing.into());
    Ok(Some(Vector::build(ColumnType::Bool, length, fill)?.cells))
}
