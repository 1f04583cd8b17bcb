//! Columns that lie one after the other in one array, and so are a column-major matrix already.

use std::sync::Arc;

use mdh::ScalarType;

use crate::memory::Stretch;
use crate::{Array, FetchError, Memory, Writable};

impl Writable for Stretch {}

impl Array {
    /// `fill` writes every cell of the columns that it is lent, and drops them.
    pub fn adjacent_columns<T, E: From<FetchError>>(
        ty: ScalarType,
        [rows, count]: [usize; 2],
        fill: impl FnOnce(Vec<Self>) -> Result<T, E>,
    ) -> Result<(Vec<Self>, T), E> {
        let memory = Memory::stale(rows.saturating_mul(count * ty.bytes())).map_err(FetchError::from)?;
        let (memory, result) =
            memory.lend(count, |all| fill(all.into_iter().map(|it| Self::within(ty, vec![rows, 1], it)).collect()));
        let (whole, result) = (Arc::new(Self::holding(ty, vec![count, rows], memory)), result?);
        let column = |at: usize| {
            let mut column = whole.cut(at * rows, vec![rows, 1])?;
            column.line_of = Some((whole.clone(), at));
            Ok(column)
        };
        Ok(((0..count).map(column).collect::<Result<_, FetchError>>()?, result))
    }

    /// An array with each as a row, if they lie so.
    pub(crate) fn of_adjacent(columns: &[Arc<Self>]) -> Option<Self> {
        let (whole, first) = columns.first()?.line_of.as_ref()?;
        let follows = |(column, line): (&Arc<Self>, usize)| {
            column.line_of.as_ref().is_some_and(|(own, at)| Arc::ptr_eq(own, whole) && *at == line)
        };
        let rows = whole.shape()[1];
        columns.iter().zip(*first..).all(follows).then(|| whole.cut(first * rows, vec![columns.len(), rows]).ok())?
    }
}

#[cfg(test)]
mod tests {
    use ir::{ColumnType, ValueType};

    use super::*;
    use crate::{Column, Matrix, Vector};

    #[test]
    fn a_matrix_shares_neighbours_that_are_in_order_and_unchanged() {
        let fill = |places: Vec<Array>| {
            for (mut place, first) in places.into_iter().zip([0.0, 10.0, 20.0]) {
                bytemuck::cast_slice_mut(place.bytes_mut()).copy_from_slice(&[first, first + 1.0_f64]);
            }
            Ok::<_, FetchError>(())
        };
        let column = |cells: Array| Column {
            label: "x".into(),
            values: Vector { ty: ColumnType::F64, cells: cells.into(), nulls: None },
        };
        let mut columns =
            Vec::from_iter(Array::adjacent_columns(ScalarType::F64, [2, 3], fill).unwrap().0.into_iter().map(column));
        let check = |columns: &[Column], corner: f64| {
            let matrix = Matrix::of_columns(ValueType::F64, 2, columns).unwrap();
            assert_eq!(matrix.cell(0, 1).scalar().to_f64(), corner);
            matrix.storage.cells().bytes.as_ptr() == columns[0].values.cells.cells().bytes.as_ptr()
        };
        assert!(check(&columns[1..], 20.0) && !check(&[columns[0].clone(), columns[2].clone()], 20.0));
        Arc::get_mut(&mut columns[2].values.cells).unwrap().bytes_mut().fill(0);
        assert!(!check(&columns[1..], 0.0) && check(&columns[..2], 10.0));
    }
}
