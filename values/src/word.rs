//! Values of every type as 64-bit words, so that one loop serves all types.
//!
//! A float is held as an `f64`, and an integer is extended as its type says.

use mdh::{Kind, Number, Scalar, ScalarType, with_type};

pub type Word = u64;

#[inline]
pub fn float(word: Word) -> f64 {
    f64::from_bits(word)
}

#[inline]
pub fn integer(ty: ScalarType, word: Word) -> i128 {
    if ty == ScalarType::Ui64 { word.into() } else { (word as i64).into() }
}

pub fn from_scalar(value: Scalar) -> Word {
    if value.ty().is_float() { value.to_f64().to_bits() } else { value.to_i128() as Word }
}

pub fn to_scalar(ty: ScalarType, word: Word) -> Scalar {
    if ty.is_float() { Scalar::F64(float(word)) } else { Scalar::Ui64(word) }.cast(ty)
}

#[inline]
pub fn is_true(ty: ScalarType, word: Word) -> bool {
    if ty.is_float() { float(word) != 0.0 } else { word != 0 }
}

/// The Rust type of a cell.
pub trait Element: Copy {
    fn to_word(self) -> Word;

    /// Rounds or wraps a result that was computed in 64 bits.
    fn from_word(word: Word) -> Self;
}

macro_rules! elements {
    ({} $($variant:ident $name:literal $rust:ty, $kind:ident,)*) => {$(
        impl Element for $rust {
            #[inline(always)]
            fn to_word(self) -> Word {
                if matches!(Kind::$kind, Kind::Float) { self.as_float().to_bits() } else { self.as_integer() as Word }
            }

            #[inline(always)]
            fn from_word(word: Word) -> Self {
                if matches!(Kind::$kind, Kind::Float) { Self::of_float(float(word)) } else { Self::of_unsigned(word) }
            }
        }
    )*};
}
mdh::element_types!(elements! {});

/// Rounds or wraps results that were computed in 64 bits.
#[inline]
pub fn narrow(ty: ScalarType, words: &mut [Word]) {
    if ty.bytes() < size_of::<Word>() {
        with_type!(ty, T => words.iter_mut().for_each(|word| *word = T::from_word(*word).to_word()));
    }
}

/// Replaces each word, which is the index of a cell in `bytes`, with that cell.
pub fn gather(ty: ScalarType, bytes: &[u8], words: &mut [Word]) {
    with_type!(ty, T => {
        let cells = bytes.as_chunks().0;
        words.iter_mut().for_each(|word| *word = T::from_le_bytes(cells[*word as usize]).to_word());
    });
}

/// Writes each word to the cell with its index.
pub fn scatter(ty: ScalarType, bytes: &mut [u8], words: impl IntoIterator<Item = (usize, Word)>) {
    with_type!(ty, T => {
        let cells = bytes.as_chunks_mut().0;
        words.into_iter().for_each(|(index, word)| cells[index] = T::from_word(word).to_le_bytes());
    });
}
