//! Parsing the rows into cells.

use ir::ValueType;
use mdh::{Scalar, ScalarType};

use super::body::{Body, Piece};
use super::fields::{Field, Marks};
use crate::Array;
use crate::formats::contents::store;
use crate::formats::numbers;
use crate::formats::text::{Fault, excerpt};
use crate::parallel;
use crate::value::strings;

pub struct Rules<'t> {
    /// One for each array.
    pub types: &'t [ValueType],
    /// Whether a missing floating-point value is NaN, and not refused.
    pub allows_missing: bool,
    /// Whether spaces around a string without quotes are dropped.
    pub trims_text: bool,
}

impl<'t> Rules<'t> {
    /// For a file whose `.meta` file gives these types.
    pub fn stated(types: &'t [ValueType]) -> Self {
        Self { types, allows_missing: true, trims_text: false }
    }
}

/// Fills an array for each column, or a single one row by row.
pub fn parse<'a>(body: &Body<'a, '_>, rules: &Rules, arrays: &mut [Array]) -> Result<(), Fault<'a>> {
    parse_next(body, rules, &mut unfilled(arrays))?.check(body.separator, body.columns)
}

/// Of each array: the width of a cell, and the bytes that are still to be filled.
pub fn unfilled(arrays: &mut [Array]) -> Vec<(usize, &mut [u8])> {
    arrays.iter_mut().map(|array| (array.ty().bytes(), array.bytes_mut())).collect()
}

/// Fills the start of what is unfilled. The marks are still to be checked.
pub fn parse_next<'a>(
    body: &Body<'a, '_>,
    rules: &Rules,
    unshared: &mut [(usize, &mut [u8])],
) -> Result<Marks<'a>, Fault<'a>> {
    let cells_per_row = if unshared.len() == 1 { body.columns } else { 1 };
    let shares = body.pieces.iter().map(|piece| {
        let cells = body.rows_in(piece) * cells_per_row;
        let targets = unshared.iter_mut().map(|(width, bytes)| bytes.split_off_mut(..cells * *width));
        (piece, targets.collect::<Option<Vec<_>>>().expect("the arrays have room for every row"))
    });
    let marks = parallel::try_map(shares, |(piece, mut targets)| {
        let mut parser = Parser { body, rules, marks: Marks::default(), codes: hashbrown::HashMap::new() };
        parser.fill(piece, &mut targets).map(|()| parser.marks)
    })?;
    Ok(marks.into_iter().fold(Marks::default(), Marks::followed_by))
}

struct Parser<'a, 'p> {
    body: &'p Body<'a, 'p>,
    rules: &'p Rules<'p>,
    marks: Marks<'a>,
    /// Spares the lock of the table of all strings.
    codes: hashbrown::HashMap<(&'a [u8], bool), u32>,
}

impl<'a> Parser<'a, '_> {
    fn fill(&mut self, piece: &Piece<'a>, targets: &mut [&mut [u8]]) -> Result<(), Fault<'a>> {
        let body = self.body;
        if !piece.is_plain {
            return body.records(piece).enumerate().try_for_each(|(row, record)| self.fill_row(row, record, targets));
        }
        let mut text = piece.text;
        for row in 0..body.rows_in(piece) {
            text = match self.plain_row(row, text, targets) {
                Some(rest) => rest,
                None => {
                    let (record, rest) = body.separator.split_record(text);
                    self.fill_row(row, record, targets)?;
                    rest
                }
            };
        }
        Ok(())
    }

    /// Reads a line of nothing but numbers without first looking for its end, and gives what follows it.
    #[inline]
    fn plain_row(&mut self, row: usize, mut text: &'a [u8], targets: &mut [&mut [u8]]) -> Option<&'a [u8]> {
        let (columns, is_single) = (self.body.columns, targets.len() == 1);
        for column in 0..columns {
            let (target, index) = if is_single { (0, row * columns + column) } else { (column, row) };
            let (ty, end) =
                (self.rules.types[target], if column + 1 == columns { b'\n' } else { self.body.separator.0 });
            let (bits, rest) = self.plain_number(text, ty, end)?;
            store(targets[target], ty.storage(), index, bits);
            text = rest?;
        }
        Some(text).filter(|_| columns > 0)
    }

    fn fill_row(&mut self, row: usize, record: &'a [u8], targets: &mut [&mut [u8]]) -> Result<(), Fault<'a>> {
        let (body, mut rest, is_single) = (self.body, Some(record), targets.len() == 1);
        for column in 0..body.columns {
            let Some(text) = rest else { return body.check_width(record) };
            let (target, index) = if is_single { (0, row * body.columns + column) } else { (column, row) };
            let ty = self.rules.types[target];
            let bits;
            (bits, rest) = match self.plain_number(text, ty, body.separator.0) {
                Some(found) => found,
                None => {
                    self.any_field(text, ty, column).map_err(|fault| body.check_width(record).err().unwrap_or(fault))?
                }
            };
            store(targets[target], ty.storage(), index, bits);
        }
        if rest.is_some() { body.check_width(record) } else { Ok(()) }
    }

    /// The fast way, for a number that `end` follows at once, or nothing.
    #[inline]
    fn plain_number(&mut self, text: &'a [u8], ty: ValueType, end: u8) -> Option<(u64, Option<&'a [u8]>)> {
        let ValueType::Number(ty) = ty else { return None };
        let (bits, length) = numbers::prefix(text, ty)?;
        if text.get(length).is_some_and(|&next| next != end) {
            return None;
        }
        if ty.is_float() && !self.marks.has_decimal_point() {
            self.marks.note(&text[..length]);
        }
        Some((bits, text.get(length + 1..)))
    }

    fn any_field(
        &mut self,
        text: &'a [u8],
        ty: ValueType,
        column: usize,
    ) -> Result<(u64, Option<&'a [u8]>), Fault<'a>> {
        let (field, rest) = self.body.separator.split_field(text)?;
        let bits = if ty == ValueType::Text {
            self.code(field)?.into()
        } else {
            self.number(field, ty.storage(), column)?.bits()
        };
        Ok((bits, rest))
    }

    fn code(&mut self, field: Field<'a>) -> Result<u32, Fault<'a>> {
        let key = (field.bytes, field.is_quoted);
        if let Some(&code) = self.codes.get(&key) {
            return Ok(code);
        }
        let text = field.string()?;
        let code = strings::code(if self.rules.trims_text && !field.is_quoted { text.trim_ascii() } else { &text });
        self.codes.insert(key, code);
        Ok(code)
    }

    fn number(&mut self, field: Field<'a>, ty: ScalarType, column: usize) -> Result<Scalar, Fault<'a>> {
        let text = field.bytes.trim_ascii();
        let reason = match field.number(ty) {
            Some(Ok(value)) => {
                self.marks.note(text);
                return Ok(value);
            }
            Some(Err(reason)) => reason,
            None if !field.is_missing() => {
                let is_spaced = |c: char| c.is_ascii_digit() || c.is_whitespace() || ".,'+-".contains(c);
                let advice = "; separate fields by commas, semicolons or tabs, and do not group digits";
                format!(
                    "is not a number{}",
                    if String::from_utf8_lossy(text).chars().all(is_spaced) { advice } else { "" }
                )
            }
            None if !ty.is_float() => format!("is a missing value, which {ty} cannot hold"),
            None if self.rules.allows_missing => return Ok(Scalar::F64(f64::NAN).cast(ty)),
            None => "is a missing value; write nan for it, or use readFrame".into(),
        };
        let subject = if text.is_empty() { "the empty".into() } else { format!("`{}` in", excerpt(text)) };
        Err(Fault::new(field.bytes, format!("{subject} field {} {reason}", column + 1)))
    }
}
