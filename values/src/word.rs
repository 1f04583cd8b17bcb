//! Values of every type as 64-bit words, so that one loop serves all eight types.
//!
//! A float is held as an `f64`, and an integer is extended as its type says.

use mdh::{Scalar, ScalarType};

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

/// Rounds or wraps results that were computed in 64 bits.
#[inline]
pub fn narrow(ty: ScalarType, words: &mut [Word]) {
    let words = words.iter_mut();
    match ty {
        ScalarType::Si8 => words.for_each(|word| *word = *word as i8 as Word),
        ScalarType::Ui8 => words.for_each(|word| *word = *word as u8 as Word),
        ScalarType::Si32 => words.for_each(|word| *word = *word as i32 as Word),
        ScalarType::Ui32 => words.for_each(|word| *word = *word as u32 as Word),
        ScalarType::F32 => words.for_each(|word| *word = f64::from(float(*word) as f32).to_bits()),
        ScalarType::Si64 | ScalarType::Ui64 | ScalarType::F64 => {}
    }
}

/// Replaces each word, which is the index of a cell in `bytes`, with that cell.
pub fn gather(ty: ScalarType, bytes: &[u8], words: &mut [Word]) {
    fn each<const N: usize>(bytes: &[u8], words: &mut [Word], widen: impl Fn([u8; N]) -> Word) {
        let cells = bytes.as_chunks().0;
        words.iter_mut().for_each(|word| *word = widen(cells[*word as usize]));
    }
    match ty {
        ScalarType::Si8 => each(bytes, words, |cell| i8::from_le_bytes(cell) as Word),
        ScalarType::Ui8 => each(bytes, words, |cell| u8::from_le_bytes(cell).into()),
        ScalarType::Si32 => each(bytes, words, |cell| i32::from_le_bytes(cell) as Word),
        ScalarType::Ui32 => each(bytes, words, |cell| u32::from_le_bytes(cell).into()),
        ScalarType::F32 => each(bytes, words, |cell| f64::from(f32::from_le_bytes(cell)).to_bits()),
        ScalarType::Si64 | ScalarType::Ui64 | ScalarType::F64 => each(bytes, words, u64::from_le_bytes),
    }
}

/// Writes each word to the cell with its index.
pub fn scatter(ty: ScalarType, bytes: &mut [u8], words: impl IntoIterator<Item = (usize, Word)>) {
    fn each<const N: usize>(bytes: &mut [u8], cells: impl Iterator<Item = (usize, [u8; N])>) {
        let slots = bytes.as_chunks_mut().0;
        cells.for_each(|(index, cell)| slots[index] = cell);
    }
    let words = words.into_iter();
    match ty.bytes() {
        1 => each(bytes, words.map(|(index, word)| (index, [word as u8]))),
        4 if ty.is_float() => each(bytes, words.map(|(index, word)| (index, (float(word) as f32).to_le_bytes()))),
        4 => each(bytes, words.map(|(index, word)| (index, (word as u32).to_le_bytes()))),
        _ => each(bytes, words.map(|(index, word)| (index, word.to_le_bytes()))),
    }
}
