//! A borrowed run of values of one type: the contents of a buffer.

use crate::{Scalar, ScalarType};

#[derive(Clone, Copy, Debug)]
pub struct Cells<'a> {
    pub ty: ScalarType,
    pub bytes: &'a [u8],
}

impl Cells<'_> {
    pub fn len(&self) -> usize {
        self.bytes.len() / self.ty.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn get(&self, index: usize) -> Scalar {
        crate::with_type!(self.ty, T => T::from_le_bytes(self.bytes.as_chunks().0[index]).into())
    }

    /// The bytes of a buffer that holds `values`.
    pub fn encode(values: impl IntoIterator<Item = Scalar>) -> Vec<u8> {
        values.into_iter().flat_map(|value| value.bits().to_le_bytes().into_iter().take(value.ty().bytes())).collect()
    }
}
