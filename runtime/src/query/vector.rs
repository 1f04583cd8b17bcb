//! A column in memory, with its missing values.

use std::sync::Arc;

use ir::ValueType;
use mdh::{Scalar, ScalarType};
use relational::Datum;

use super::Outcome;
use crate::library::table::{cells, keys};
use crate::value::{Matrix, strings};
use crate::{Array, OutOfMemory, parallel, word};

/// A row's number. -1 stands for no row.
pub type Position = i32;

pub const POSITION: ValueType = ValueType::Number(ScalarType::Si32);
pub const MAX_ROWS: usize = Position::MAX as usize;
/// What one thread takes at a time.
pub const RUN: usize = if cfg!(test) { 8 } else { 1 << 16 };

#[derive(Clone, Debug)]
pub struct Vector {
    pub ty: ValueType,
    pub cells: Arc<Array>,
    /// A byte for each cell, which is 1 where it is missing. The cell is then 0. Floats have NaN instead.
    pub nulls: Option<Arc<Array>>,
}

pub fn check_rows(rows: usize) -> Outcome<usize> {
    if rows > MAX_ROWS {
        return Err(format!("the result would have {rows} rows; a query's tables may have at most {MAX_ROWS}").into());
    }
    Ok(rows)
}

impl Vector {
    pub fn of(column: &Matrix) -> Self {
        Self { ty: column.ty.element, cells: column.storage.clone(), nulls: None }
    }

    /// `T` is the storage of `ty`, and `fill` is given zeros.
    pub fn build<T: bytemuck::Pod>(
        ty: ValueType,
        length: usize,
        fill: impl FnOnce(&mut [T]),
    ) -> Result<Self, OutOfMemory> {
        let mut array = Array::zeroed(ty.storage(), vec![length, 1])?;
        fill(bytemuck::cast_slice_mut(array.bytes_mut()));
        Ok(Self { ty, cells: array.into(), nulls: None })
    }

    pub fn copy_of<T: bytemuck::Pod>(ty: ValueType, values: &[T]) -> Result<Self, OutOfMemory> {
        Self::build(ty, values.len(), |cells| cells.copy_from_slice(values))
    }

    pub fn of_data(ty: ValueType, data: &[Datum]) -> Result<Self, OutOfMemory> {
        let cell = |datum: &Datum| match datum {
            Datum::Null => Scalar::F64(f64::NAN).cast(ty.storage()),
            Datum::Number(number) => *number,
            Datum::Text(text) => Scalar::Ui32(strings::code(text)),
        };
        let nulls = Vec::from_iter(data.iter().map(|datum| u8::from(*datum == Datum::Null)));
        let nulls =
            (!ty.is_float() && nulls.contains(&1)).then(|| Self::copy_of(ValueType::Bool, &nulls)).transpose()?;
        let cells = Matrix::collect(ty, [data.len(), 1], data.iter().map(cell))?.storage;
        Ok(Self { ty, cells, nulls: nulls.map(|nulls| nulls.cells) })
    }

    pub fn len(&self) -> usize {
        self.cells.shape().iter().product()
    }

    pub fn slice<T: bytemuck::Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.cells.cells().bytes)
    }

    pub fn null_flags(&self) -> Option<&[u8]> {
        self.nulls.as_ref().map(|nulls| nulls.cells().bytes)
    }

    pub fn is_null(&self, row: usize) -> bool {
        match self.null_flags() {
            Some(flags) => flags[row] != 0,
            None => self.ty.is_float() && self.cells.cells().get(row).to_f64().is_nan(),
        }
    }

    pub fn datum(&self, row: usize) -> Datum {
        match self.cells.cells().get(row) {
            _ if self.is_null(row) => Datum::Null,
            code if self.ty == ValueType::Text => Datum::Text(strings::text(code.bits() as u32)),
            number => Datum::Number(number),
        }
    }

    pub fn matrix(&self) -> Matrix {
        Matrix::dense(self.ty, [self.len(), 1], self.cells.clone())
    }

    /// Equal for equal cells. With `with_nulls` there are two, so that a missing value equals only another.
    pub fn keys(&self, with_nulls: bool) -> Vec<keys::Keys> {
        let flags = || {
            self.null_flags()
                .map_or_else(|| vec![0; self.len()], |flags| flags.iter().map(|&flag| flag.into()).collect())
        };
        [keys::identifying(&self.matrix(), 0)].into_iter().chain(with_nulls.then(flags)).collect()
    }

    /// A position of -1 takes the first cell, so there must be one.
    pub fn gathered(&self, positions: &[Position]) -> Result<Self, OutOfMemory> {
        fn copy<const N: usize>(from: &[u8], positions: &[Position], to: &mut [u8]) {
            let from = from.as_chunks::<N>().0;
            parallel::map(to.as_chunks_mut().0.chunks_mut(RUN).zip(positions.chunks(RUN)), |(slots, positions)| {
                slots.iter_mut().zip(positions).for_each(|(slot, &row)| *slot = from[row.max(0) as usize]);
            });
        }
        let gather = |from: &Arc<Array>| {
            let mut array = Array::zeroed(from.ty(), vec![positions.len(), 1])?;
            let copy = match from.ty().bytes() {
                1 => copy::<1>,
                4 => copy::<4>,
                _ => copy::<8>,
            };
            copy(from.cells().bytes, positions, array.bytes_mut());
            Ok(Arc::new(array))
        };
        Ok(Self { ty: self.ty, cells: gather(&self.cells)?, nulls: self.nulls.as_ref().map(gather).transpose()? })
    }

    /// The rows of each in turn. All have the type `ty`.
    pub fn stacked(ty: ValueType, parts: &[Self]) -> Result<Self, OutOfMemory> {
        let length = parts.iter().map(Self::len).sum();
        let join = |ty: ScalarType, bytes: &dyn Fn(&Self) -> Option<&[u8]>| {
            let (mut array, mut start) = (Array::zeroed(ty, vec![length, 1])?, 0);
            for part in parts {
                let own = bytes(part).unwrap_or_default();
                array.bytes_mut()[start..start + own.len()].copy_from_slice(own);
                start += part.len() * ty.bytes();
            }
            Ok(Arc::new(array))
        };
        let nulls = parts.iter().any(|part| part.nulls.is_some()).then(|| join(ScalarType::Ui8, &Self::null_flags));
        Ok(Self { ty, cells: join(ty.storage(), &|part| Some(part.slice()))?, nulls: nulls.transpose()? })
    }

    /// The positions at which this vector of truth values is 1.
    pub fn true_positions(&self) -> Result<Self, OutOfMemory> {
        let runs = || self.slice::<u8>().chunks(RUN);
        let counts = parallel::map(runs(), |run| run.iter().map(|&holds| u32::from(holds)).sum::<u32>() as usize);
        Self::build(POSITION, counts.iter().sum(), |mut all: &mut [Position]| {
            let shares = counts.iter().map(|&count| all.split_off_mut(..count).expect("they were counted"));
            parallel::map(runs().zip(shares).enumerate(), |(number, (run, share))| {
                // Each row is written, and kept only if it counts: a branch would often be mispredicted.
                let mut next = 0;
                for (row, &holds) in (number * RUN..).zip(run) {
                    let Some(slot) = share.get_mut(next) else { break };
                    *slot = row as Position;
                    next += usize::from(holds);
                }
            });
        })
    }

    /// As a frame holds it: a missing string is empty, and a missing integer makes the column `f64`.
    pub fn into_cells(self) -> Outcome<Matrix> {
        let flags = self.null_flags().filter(|flags| self.ty != ValueType::Text && flags.contains(&1));
        let Some(flags) = flags else { return Ok(self.matrix()) };
        let mut words = cells::words(&self.matrix(), 0);
        for (word, &is_null) in words.iter_mut().zip(flags) {
            let value = word::integer(self.ty.storage(), *word);
            if value as f64 as i128 != value {
                return Err(
                    format!("has missing values, so it becomes f64, which cannot hold {value}; use COALESCE").into()
                );
            }
            *word = if is_null == 1 { f64::NAN } else { value as f64 }.to_bits();
        }
        Ok(cells::from_words(ValueType::F64, words.into_iter())?)
    }
}
