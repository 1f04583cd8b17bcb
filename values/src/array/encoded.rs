//! Arrays that are stored in another form, from which their cells are decoded when they are needed.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mdh::ScalarType;

use super::{Array, FetchError};
use crate::Memory;

/// One that a script has asked for keeps its cells only once it has been decoded this often.
const DECODINGS_TO_KEEP: usize = 16;
/// Starting to decode takes as long as so many cells do.
const CELLS_A_VISIT: usize = 1 << 14;

pub trait Encoded: Any + std::fmt::Debug + Send + Sync {
    /// Those of the matrix that was encoded.
    fn columns(&self) -> usize;

    fn stored_bytes(&self) -> usize;

    /// `cells` have the length of these rows.
    fn decode(&self, rows: Range<usize>, cells: &mut [u8]) -> Result<(), String>;
}

#[derive(Debug)]
pub(super) struct EncodedCopy {
    form: Box<dyn Encoded>,
    /// Otherwise the compiler has chosen it, and nobody counts on its size.
    is_asked_for: bool,
    decoded_cells: AtomicUsize,
}

impl EncodedCopy {
    pub(super) fn decode(&self, ty: ScalarType, cells: Range<usize>) -> Result<Memory, FetchError> {
        let (columns, unit) = (self.form.columns().max(1), ty.bytes());
        let rows = cells.start / columns..cells.end.div_ceil(columns);
        let (mut memory, skipped) = (Memory::zeroed(rows.len() * columns * unit)?, cells.start % columns * unit);
        self.decoded_cells.fetch_add(CELLS_A_VISIT + rows.len() * columns, Relaxed);
        if !memory.is_empty() {
            self.form.decode(rows, &mut memory).map_err(FetchError::Decoding)?;
        }
        Ok(if memory.len() == cells.len() * unit {
            memory
        } else {
            Memory::copy_of(&memory[skipped..][..cells.len() * unit])?
        })
    }
}

impl Array {
    pub fn encoded_by(ty: ScalarType, shape: Vec<usize>, form: impl Encoded, is_asked_for: bool) -> Self {
        let array = Self::blank(ty, shape);
        _ = array.encoded.set(EncodedCopy { form: Box::new(form), is_asked_for, decoded_cells: 0.into() });
        array
    }

    /// Gives it this form as well, until it is written.
    pub fn add_encoded(&self, form: impl Encoded) {
        _ = self.encoded.set(EncodedCopy { form: Box::new(form), is_asked_for: false, decoded_cells: 0.into() });
    }

    /// It must be on the host.
    pub fn drop_encoded(&mut self) {
        self.encoded.take();
    }

    pub fn encoded<E: Encoded>(&self) -> Option<&E> {
        (&*self.encoded.get()?.form as &dyn Any).downcast_ref()
    }

    pub fn is_only_encoded(&self) -> bool {
        self.encoded.get().is_some() && !self.is_on_host()
    }

    /// Whether a script has asked for its encoded form.
    pub fn stays_encoded(&self) -> bool {
        self.encoded.get().is_some_and(|copy| copy.is_asked_for)
    }

    /// Those of its cells, and of its encoded form.
    pub fn stored_bytes(&self) -> usize {
        self.encoded.get().map_or(0, |copy| copy.form.stored_bytes())
            + if self.is_only_encoded() { 0 } else { self.bytes() }
    }

    /// Whether its cells, which are not on the host, had better be decoded again than be kept.
    pub fn is_decoded_anew(&self) -> bool {
        let cells = (self.bytes() / self.ty.bytes()).saturating_add(CELLS_A_VISIT);
        let is_seldom_needed = |copy: &EncodedCopy| copy.decoded_cells.load(Relaxed) / DECODINGS_TO_KEEP < cells;
        !self.is_on_host() && self.encoded.get().is_some_and(|copy| copy.is_asked_for && is_seldom_needed(copy))
    }

    /// Itself, unless it is only encoded. Then it is fetched, or a copy is made that lives no longer than it is used.
    pub fn decoded(self: &Arc<Self>) -> Result<Arc<Self>, FetchError> {
        match self.is_only_encoded() {
            true if self.is_decoded_anew() => {
                Ok(Self { hints: self.hints.clone(), ..self.cut(0, self.shape.clone())? }.into())
            }
            true => self.fetch().map(|_| self.clone()),
            false => Ok(self.clone()),
        }
    }
}
