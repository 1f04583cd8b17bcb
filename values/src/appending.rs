//! Adds a few rows to many without copying those, if nothing else holds them. So appending in a loop takes linear time.

use std::sync::Arc;

use ir::{ColumnType, Layout, MatrixType, ValueType};
use mdh::ScalarType;

use super::{Matrix, Vector};
use crate::{Array, FetchError};

/// With more rows than one for this many, a copy of both costs a bounded multiple of the addition.
const FEW: usize = 16;

fn is_small_addition(rows: usize, more: usize) -> bool {
    more > 0 && more.saturating_mul(FEW) <= rows
}

/// Both are on the host.
fn appended(array: Arc<Array>, more: &Array, shape: [usize; 2], are_codes: bool) -> Result<Arc<Array>, FetchError> {
    let mut array = Arc::try_unwrap(array).or_else(|shared| shared.copy())?;
    if are_codes {
        let codes =
            more.codes().iter().map(|&code| array.admit(more.strings().get(code))).collect::<Result<Vec<_>, _>>()?;
        array.extend(bytemuck::cast_slice(&codes), shape.to_vec())?;
    } else {
        array.extend(&more.cells().bytes[..more.bytes()], shape.to_vec())?;
    }
    Ok(array.into())
}

impl Matrix {
    /// Whether [`Self::appended`] takes `more` along `axis`.
    pub fn can_append(&self, more: &Self, axis: usize) -> bool {
        let is_plain = |it: &Self| it.pattern.is_none() && it.storage.is_on_host() && !it.storage.is_on_device();
        let ([own, other], element) = ([self, more].map(|it| it.ty.shape), self.ty.element);
        is_plain(self)
            && is_plain(more)
            && element == more.ty.element
            && own[1 - axis] == other[1 - axis]
            && own[1 - axis] > 0
            && is_small_addition(own[axis], other[axis])
    }

    /// Whether its rows (axis 0), or its columns, lie one after another.
    pub fn lies_along(&self, axis: usize) -> bool {
        (if axis == 0 { self.ty } else { self.ty.transposed() }).layout == Layout::RowMajor
    }

    /// The result lies along `axis`.
    pub fn appended(self, more: &Self, axis: usize) -> Result<Self, FetchError> {
        let turned = |it: Self| if axis == 0 { it } else { it.transposed() };
        let in_order = |it: Self| if it.lies_along(0) { Ok(it.storage) } else { it.to_array() };
        let (own, more) = (turned(self), turned(more.clone()));
        let MatrixType { element, shape: [rows, columns], .. } = own.ty;
        let shape = [rows + more.ty.shape[0], columns];
        let cells = appended(in_order(own)?, &*in_order(more)?, shape, element == ValueType::Text)?;
        Ok(turned(Self::dense(element, shape, cells)))
    }
}

impl Vector {
    /// `more` is like it.
    pub(crate) fn appended(self, more: &Self) -> Result<Self, FetchError> {
        let (ty, rows) = (self.ty, self.rows());
        if matches!(ty, ColumnType::Opaque(_)) || !is_small_addition(rows, more.rows()) {
            return Ok(Self::stacked(ty, &[self, more.clone()])?);
        }
        let shape = [rows + more.rows(), 1];
        let flags = |nulls: Option<Arc<Array>>, rows| {
            nulls.map_or_else(|| Array::zeroed(ScalarType::Ui8, vec![rows, 1]).map(Arc::new), Ok)
        };
        let nulls = match self.nulls.is_some() || more.nulls.is_some() {
            true => Some(appended(flags(self.nulls, rows)?, &*flags(more.nulls.clone(), more.rows())?, shape, false)?),
            false => None,
        };
        Ok(Self { ty, cells: appended(self.cells, &more.cells, shape, ty.is_coded())?, nulls })
    }
}
