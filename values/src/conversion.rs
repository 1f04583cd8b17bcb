//! Columns in other types, and as the cells of a matrix.

use ir::{ColumnType, ValueType};
use mdh::{Scalar, ScalarType};
use relational::Datum;

use super::vector::missing_cell;
use super::{Column, Matrix, Vector, share_strings};
use crate::parallel::RUN;
use crate::{Array, parallel, word};

/// Rows of about this many cells are transposed at a time, within a core's cache.
const BLOCK_CELLS: usize = 1 << 15;

/// `value` in another type, if that holds it. A floating-point type may round it.
fn held(value: Scalar, ty: ScalarType) -> Option<Scalar> {
    let (cast, x) = (value.cast(ty), value.to_f64());
    let is_held = match ty.is_float() {
        true => cast.to_f64().is_finite() == x.is_finite(),
        false => x.fract() == 0.0 && cast.to_i128() == value.to_i128(),
    };
    is_held.then_some(cast)
}

impl Vector {
    /// What `change` gives for each value that is not missing.
    pub fn mapped(
        &self,
        to: ColumnType,
        change: impl Fn(Datum) -> Result<Datum, String> + Sync,
    ) -> Result<Self, String> {
        let value = |row| if self.is_missing(row) { Ok(Datum::Null) } else { change(self.datum(row)) };
        let runs = parallel::try_map(parallel::runs(self.rows(), RUN), |run| {
            Self::of_data(to, &run.map(value).collect::<Result<Vec<_>, _>>()?).map_err(|error| error.to_string())
        })?;
        Self::stacked(to, &runs).map_err(|error| error.to_string())
    }

    /// The same between types of numbers, whose cells are their values.
    pub(crate) fn with_numbers(
        &self,
        to: ColumnType,
        change: impl Fn(Scalar) -> Result<Scalar, String>,
    ) -> Result<Self, String> {
        let (cells, mut refusal) = (self.cells.cells(), Ok(()));
        let changed = (0..self.rows()).map_while(|row| {
            let cell = if self.is_missing(row) { Ok(missing_cell(to)) } else { change(cells.get(row)) };
            cell.map(word::from_scalar).map_err(|why| refusal = Err(why)).ok()
        });
        let array = Array::of_words(to.storage(), vec![self.rows(), 1], changed).map_err(|error| error.to_string())?;
        refusal.map(|()| Self { ty: to, cells: array.into(), nulls: self.nulls.clone() })
    }

    /// Refuses a value that `to` cannot hold, unless that is a float, which may round it.
    pub fn exactly(&self, to: ColumnType) -> Result<Self, String> {
        let (from, refusal) = (self.ty, |datum: &Datum| format!("{to} cannot hold {:.60}", datum.spelt(self.ty)));
        match (from, to) {
            _ if from.is_like(to) => Ok(Self { ty: to, ..self.clone() }),
            (ColumnType::Opaque(kind), _) => Err(format!("{kind} values cannot be computed with")),
            (ColumnType::Bool | ColumnType::Size | ColumnType::Number(_), ColumnType::Number(ty)) => {
                self.with_numbers(to, |value| held(value, ty).ok_or_else(|| refusal(&Datum::Number(value))))
            }
            _ => self.mapped(to, |datum| {
                let converted = datum.converted(from, to)?;
                let may_differ = to.is_float() || from == ColumnType::Text || to == ColumnType::Text;
                let is_kept =
                    may_differ || converted == Datum::Null || converted.converted(to, from).as_ref() == Ok(&datum);
                if is_kept { Ok(converted) } else { Err(refusal(&datum)) }
            }),
        }
    }

    /// Refuses an integer that the float `to` would round.
    pub fn check_not_rounded(&self, to: ScalarType) -> Result<(), String> {
        let is_whole = self.ty.is_integer() || self.ty.is_decimal() && self.ty.scale() == 0;
        let all_exact_below = 1
            << match to {
                ScalarType::F16 => mdh::f16::MANTISSA_DIGITS,
                ScalarType::Bf16 => mdh::bf16::MANTISSA_DIGITS,
                ScalarType::F32 => f32::MANTISSA_DIGITS,
                _ => f64::MANTISSA_DIGITS,
            };
        if !to.is_float() || !is_whole || *self.ty.range().end() <= all_exact_below {
            return Ok(());
        }
        let whole = |row| match self.ty.is_coded() {
            true => self.datum(row).exact(self.ty).map_or(0, |number| number.digits),
            false => self.cells.cells().get(row).to_i128(),
        };
        let is_rounded =
            |whole: &i128| whole.abs() > all_exact_below && Scalar::F64(*whole as f64).cast(to).to_i128() != *whole;
        (0..self.rows())
            .map(whole)
            .find(is_rounded)
            .map_or(Ok(()), |whole| Err(format!("{to} would round the integer {whole}")))
    }
}

impl Column {
    /// What a matrix holds its values as, if it can.
    pub fn cell_type(&self) -> Result<ValueType, String> {
        match self.values.ty {
            ColumnType::Opaque(kind) => Err(self.about(format!("{kind} values cannot be computed with"))),
            ty => Ok(ty.in_matrix()),
        }
    }

    pub fn about(&self, why: impl std::fmt::Display) -> String {
        format!("in the column `{:.60}`, {why}", self.label)
    }
}

impl Matrix {
    /// Of columns that have `rows` rows and are like `element`. Only floats can hold a missing value.
    pub fn of_columns(element: ValueType, rows: usize, columns: &[Column]) -> Result<Self, Box<dyn std::error::Error>> {
        fn interleave<const N: usize>(block: &mut [u8], columns: &[std::sync::Arc<Array>], first_row: usize) {
            for (index, column) in columns.iter().enumerate() {
                let cells = &column.cells().bytes.as_chunks::<N>().0[first_row..];
                let slots = block.as_chunks_mut::<N>().0[index..].iter_mut().step_by(columns.len());
                slots.zip(cells).for_each(|(slot, cell)| *slot = *cell);
            }
        }
        let first_missing = |column: &Column| Some((column.label.clone(), column.values.first_missing()?));
        if let Some((label, row)) = columns.iter().find_map(first_missing).filter(|_| !element.is_float()) {
            return Err(format!(
                "row {row} of the column `{label:.60}` is missing, which a matrix of {element} cannot hold; \
                 give it a value with COALESCE in a query, or filter it out"
            )
            .into());
        }
        let mut parts = columns.iter().map(|column| column.values.cells.canonical()).collect::<Result<Vec<_>, _>>()?;
        let (shape, width) = ([rows, parts.len()], element.storage().bytes());
        if let [only] = &parts[..] {
            return Ok(Self::dense(element, shape, only.clone()));
        }
        if let Some(array) = Array::of_adjacent(&parts) {
            let mut matrix = Self::dense(element, shape, array);
            matrix.ty.layout = ir::Layout::ColumnMajor;
            return Ok(matrix);
        }
        let mut array = Array::zeroed(element.storage(), shape.to_vec())?;
        let remark = parts.iter().find_map(|part| part.strings().remark.clone());
        array.dictionary = share_strings(&mut parts)?;
        if let (Some(super::Dictionary::Strings(strings)), Some(_)) = (&mut array.dictionary, &remark) {
            strings.unshared()?.remark = remark;
        }
        let block_rows = (BLOCK_CELLS / parts.len().max(1)).max(8);
        let blocks = array.bytes_mut().chunks_mut((block_rows * parts.len() * width).max(1));
        parallel::map(
            blocks.enumerate(),
            |(index, block)| mdh::with_width!(element.storage(), N => interleave::<N>(block, &parts, index * block_rows)),
        );
        Ok(Self::dense(element, shape, array))
    }
}
