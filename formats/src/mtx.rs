//! Matrix Market files: `coordinate` for sparse matrices, and `array` for dense ones.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Read, Write};

use ir::{MatrixType, ValueType};
use mdh::{Scalar, ScalarType};
use values::{Array, Matrix, parallel};

use super::contents::store;
use super::meta::Meta;
use super::sparse::{Entry, Repeats};
use super::text::{Fault, Text, excerpt};
use super::{Problem, numbers, sparse, text};

#[derive(Clone, Copy, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
}

struct Header {
    shape: [usize; 2],
    /// How many entries a coordinate file lists.
    entries: Option<usize>,
    is_pattern: bool,
    symmetry: Symmetry,
    ty: ScalarType,
}

pub fn read(file: File, meta: Option<&Meta>) -> Result<Matrix, Problem> {
    let text = Text::read(file)?;
    let (header, body) = header(text.bytes(), meta).map_err(|fault| text.locate(fault))?;
    let Some(stated) = header.entries else { return read_array(&header, body).map_err(|fault| text.locate(fault)) };
    let lists = read_coordinates(&header, stated, body).map_err(|fault| text.locate(fault))?;
    drop(text);
    let repeats = if header.is_pattern { Repeats::CountOnce } else { Repeats::Add };
    sparse::compress(header.ty, header.shape, lists.iter().flat_map(List::entries), repeats)
}

/// What SystemDS writes for a matrix of zeros, as it reads no empty file.
pub const NO_CELLS: &str = "0 0 0";

/// A file of coordinates that has no header.
pub fn read_cells(file: File, shape: [usize; 2]) -> Result<Matrix, Problem> {
    let (text, ty) = (Text::read(file)?, ScalarType::F64);
    let header = Header { shape, entries: None, is_pattern: false, symmetry: Symmetry::General, ty };
    sparse::check_shape(shape, text.bytes().len())?;
    let body = if text.bytes().trim_ascii() == NO_CELLS.as_bytes() { &[] } else { text.bytes() };
    let pieces = parallel::try_map(text::pieces(body), |piece| list(&header, piece));
    let pieces = pieces.map_err(|fault| text.locate(fault))?;
    sparse::compress(ty, shape, pieces.iter().flat_map(|piece| piece.list.entries()), Repeats::Add)
}

/// See [`super::stated_sparse`].
pub fn stated(file: File, meta: Option<&Meta>) -> Option<(MatrixType, bool)> {
    const HEAD_BYTES: u64 = 16 << 10;
    let mut head = Vec::new();
    file.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    let (header, body) = header(&head[..memchr::memrchr(b'\n', &head)?], meta).ok()?;
    let entries = header.entries?.checked_mul(if header.symmetry == Symmetry::General { 1 } else { 2 })?;
    header.shape.iter().chain([&entries]).all(|&count| count <= u32::MAX as usize / 2).then_some(())?;
    let holds_ones = list(&header, body).ok()?.list.values == [header.ty.of(1).bits()];
    Some((
        MatrixType { entries: Some(entries), ..MatrixType::dense(ValueType::Number(header.ty), header.shape) },
        holds_ones,
    ))
}

fn header<'a>(text: &'a [u8], meta: Option<&Meta>) -> Result<(Header, &'a [u8]), Fault<'a>> {
    let (banner, mut body) = text::split_line(text.trim_ascii_start());
    let lowered = String::from_utf8_lossy(&banner[..banner.len().min(200)]).to_lowercase();
    let ["%%matrixmarket" | "%matrixmarket", "matrix", layout, field, symmetry] =
        lowered.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return Err(Fault::new(banner, "it must start like `%%MatrixMarket matrix coordinate real general`"));
    };
    let unknown =
        |word: &str, known: &str| Fault::new(banner, format!("`{}` is not {known}", excerpt(word.as_bytes())));
    let own_type = match (layout, field) {
        ("coordinate", "pattern") | ("coordinate" | "array", "real" | "double") => ScalarType::F64,
        ("coordinate" | "array", "integer") => ScalarType::Si64,
        ("coordinate" | "array", "unsigned-integer") => ScalarType::Ui64,
        ("coordinate", _) => return Err(unknown(field, "real, integer or pattern")),
        ("array", _) => return Err(unknown(field, "real or integer")),
        _ => return Err(unknown(layout, "coordinate or array")),
    };
    let symmetry = match symmetry {
        "general" => Symmetry::General,
        "symmetric" | "hermitian" => Symmetry::Symmetric,
        "skew-symmetric" => Symmetry::Skew,
        _ => return Err(unknown(symmetry, "general, symmetric or skew-symmetric")),
    };
    let line = next_line(&mut body).ok_or_else(|| Fault::of_file("the file ends before its size is stated"))?;
    let size = |word: &[u8]| str::from_utf8(word).ok()?.parse::<usize>().ok().filter(|&size| size <= i64::MAX as usize);
    let (shape, entries) = match (layout, words(line).take(4).map(size).collect::<Option<Vec<_>>>().as_deref()) {
        ("coordinate", Some(&[rows, columns, entries])) => ([rows, columns], Some(entries)),
        ("array", Some(&[rows, columns])) => ([rows, columns], None),
        _ => {
            let sizes = if layout == "array" { "rows and columns" } else { "rows, columns and entries" };
            return Err(Fault::new(line, format!("`{}` is not the numbers of {sizes}", excerpt(line))));
        }
    };
    if symmetry != Symmetry::General && shape[0] != shape[1] {
        return Err(Fault::new(line, "a symmetric or skew-symmetric matrix must be square"));
    }
    meta.map_or(Ok(()), |meta| meta.check_shape(shape))?;
    let ty = match meta.map(Meta::matrix_type).transpose()? {
        Some(ValueType::Number(ty)) => ty,
        _ => own_type,
    };
    Ok((Header { shape, entries, is_pattern: field == "pattern", symmetry, ty }, body))
}

/// Takes the next line that is neither blank nor a comment.
#[inline]
fn next_line<'a>(text: &mut &'a [u8]) -> Option<&'a [u8]> {
    while !text.is_empty() {
        let (line, rest) = text::split_line(text);
        *text = rest;
        if let line @ [first, ..] = line.trim_ascii()
            && *first != b'%'
        {
            return Some(line);
        }
    }
    None
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn value(word: &[u8], ty: ScalarType) -> Result<u64, Fault<'_>> {
    if let Some((bits, _)) = numbers::prefix(word, ty).filter(|&(_, length)| length == word.len()) {
        return Ok(bits);
    }
    // Fortran programs write the exponent of a double with a D.
    let parsed = numbers::parse(&String::from_utf8_lossy(word).replace(['d', 'D'], "e"), ty);
    let parsed = parsed.unwrap_or_else(|| Err("is not a number".into()));
    parsed.map(Scalar::bits).map_err(|reason| Fault::new(word, format!("`{}` {reason}", excerpt(word))))
}

/// The value across the diagonal.
fn mirrored(bits: u64, header: &Header) -> Result<u64, String> {
    let (ty, value) = (header.ty, Scalar::from_bits(header.ty, bits));
    let opposite = match header.symmetry {
        Symmetry::Skew if ty.is_float() => Some(Scalar::F64(0.0 - value.to_f64()).cast(ty)),
        Symmetry::Skew => numbers::integer(-value.to_i128(), ty),
        _ => Some(value),
    };
    opposite.map(Scalar::bits).ok_or_else(|| format!("the opposite of {value} is out of range for {ty}"))
}

fn check_count(found: usize, stated: usize, what: &str) -> Result<(), Fault<'static>> {
    if found == stated {
        return Ok(());
    }
    let verdict = if found < stated { "is cut short" } else { "is too long" };
    Err(Fault::of_file(format!("the file {verdict}: its header calls for {stated} {what}, but it has {found}")))
}

/// What one piece of a coordinate file holds.
#[derive(Default)]
struct Listed<'a> {
    /// With their mirror images.
    list: List,
    lines: usize,
    /// The first line below the diagonal, and the first above it.
    sides: [Option<&'a [u8]>; 2],
}

#[derive(Default)]
struct List {
    positions: Vec<[u32; 2]>,
    /// Only one, for as long as all are the same.
    values: Vec<u64>,
}

impl List {
    #[inline]
    fn push(&mut self, Entry { row, column, bits }: Entry) {
        if self.values != [bits] {
            self.values.resize(self.positions.len(), self.values.first().copied().unwrap_or(bits));
            self.values.push(bits);
        }
        self.positions.push([row, column]);
    }

    fn entries(&self) -> impl Iterator<Item = Entry> + Clone {
        let entry = |(at, &[row, column]): (usize, &[u32; 2])| Entry {
            row,
            column,
            bits: self.values[at.min(self.values.len() - 1)],
        };
        self.positions.iter().enumerate().map(entry)
    }
}

fn read_coordinates<'a>(header: &Header, stated: usize, body: &'a [u8]) -> Result<Vec<List>, Fault<'a>> {
    sparse::check_shape(header.shape, stated)?;
    let pieces = parallel::try_map(text::pieces(body), |piece| list(header, piece))?;
    check_count(pieces.iter().map(|piece| piece.lines).sum(), stated, "entries")?;
    if let [Some(below), Some(above)] = [0, 1].map(|side| pieces.iter().find_map(|piece| piece.sides[side])) {
        let later = std::cmp::max_by_key(below, above, |line| line.as_ptr());
        let cause = "there are entries on both sides of the diagonal; list one side, or call the matrix general";
        return Err(Fault::new(later, cause));
    }
    Ok(pieces.into_iter().map(|piece| piece.list).collect())
}

fn list<'a>(header: &Header, mut piece: &'a [u8]) -> Result<Listed<'a>, Fault<'a>> {
    let mut listed = Listed::default();
    listed.list.positions.reserve_exact(memchr::memchr_iter(b'\n', piece).count() + 1);
    loop {
        let (line, entry @ Entry { row, column, bits }) = match plain_entry(header, &mut piece) {
            Some(found) => found,
            None if let Some(line) = next_line(&mut piece) => (line, entry(header, line)?),
            None => return Ok(listed),
        };
        listed.list.push(entry);
        listed.lines += 1;
        if header.symmetry != Symmetry::General && row != column {
            let bits = mirrored(bits, header).map_err(|cause| Fault::new(line, cause))?;
            listed.list.push(Entry { row: column, column: row, bits });
            listed.sides[usize::from(row < column)].get_or_insert(line);
        } else if header.symmetry == Symmetry::Skew && Scalar::from_bits(header.ty, bits).is_true() {
            return Err(Fault::new(line, "the diagonal of a skew-symmetric matrix must be zero"));
        }
    }
}

/// Takes the next line if it is as programs write them, without looking for its end first.
#[inline]
fn plain_entry<'a>(header: &Header, text: &mut &'a [u8]) -> Option<(&'a [u8], Entry)> {
    let position = |text: &'a [u8], axis: usize| {
        let (number, length) = numbers::integer_prefix(text)?;
        (1..=header.shape[axis] as i64).contains(&number).then(|| ((number - 1) as u32, &text[length..]))
    };
    let (row, rest) = position(text, 0)?;
    let (column, rest) = position(rest.strip_prefix(b" ")?, 1)?;
    let (bits, length) = match rest {
        _ if header.is_pattern => (header.ty.of(1).bits(), 0),
        [b' ', digit @ b'0'..=b'9', b'\n', ..] if header.ty == ScalarType::F64 => {
            (f64::from(digit - b'0').to_bits(), 2)
        }
        _ => numbers::prefix(rest.strip_prefix(b" ")?, header.ty).map(|(bits, length)| (bits, length + 1))?,
    };
    let line = &text[..text.len() - rest.len() + length];
    *text = rest[length..].strip_prefix(b"\n")?;
    Some((line, Entry { row, column, bits }))
}

fn entry<'a>(header: &Header, line: &'a [u8]) -> Result<Entry, Fault<'a>> {
    let malformed = || {
        let parts = if header.is_pattern { "a row and a column" } else { "a row, a column and a value" };
        Fault::new(line, format!("`{}` is not {parts}", excerpt(line)))
    };
    let mut rest = line;
    let mut position = |axis: usize| {
        let (number, length) = numbers::integer_prefix(rest).ok_or_else(malformed)?;
        if rest.get(length).is_some_and(|byte| !byte.is_ascii_whitespace()) {
            return Err(malformed());
        }
        rest = rest[length..].trim_ascii_start();
        let (name, extent) = (["row", "column"][axis], header.shape[axis]);
        if number < 1 || number as usize > extent {
            return Err(Fault::new(line, format!("there is no {name} {number}: they count from 1 to {extent}")));
        }
        Ok((number - 1) as u32)
    };
    let (row, column) = (position(0)?, position(1)?);
    let bits = match (header.is_pattern, rest.is_empty()) {
        (true, true) => header.ty.of(1).bits(),
        (false, false) => {
            value(rest, header.ty).map_err(|fault| if words(rest).count() > 1 { malformed() } else { fault })?
        }
        _ => return Err(malformed()),
    };
    Ok(Entry { row, column, bits })
}

/// The values come column by column, and of a symmetric matrix only from the diagonal down.
fn read_array<'a>(header: &Header, body: &'a [u8]) -> Result<Matrix, Fault<'a>> {
    let Header { shape: shape @ [rows, columns], ty, symmetry, .. } = *header;
    let pieces = parallel::try_map(text::pieces(body), |mut piece| {
        let lines = std::iter::from_fn(|| next_line(&mut piece));
        lines.flat_map(words).map(|word| value(word, ty)).collect::<Result<Vec<_>, _>>()
    })?;
    let stated = match symmetry {
        Symmetry::General => rows.saturating_mul(columns),
        Symmetry::Symmetric => rows.saturating_mul(rows + 1) / 2,
        Symmetry::Skew => rows.saturating_mul(rows.saturating_sub(1)) / 2,
    };
    check_count(pieces.iter().map(Vec::len).sum(), stated, "values")?;
    let first_row = |column: usize| match symmetry {
        Symmetry::General => 0,
        Symmetry::Symmetric => column,
        Symmetry::Skew => column + 1,
    };
    let positions = (0..columns).flat_map(|column| (first_row(column)..rows).map(move |row| (row, column)));
    let mut array = Array::zeroed(ty, shape.to_vec())?;
    let cells = array.bytes_mut();
    for (&bits, (row, column)) in pieces.iter().flatten().zip(positions) {
        store(cells, ty, row * columns + column, bits);
        if symmetry != Symmetry::General {
            store(cells, ty, column * columns + row, mirrored(bits, header).map_err(Fault::of_file)?);
        }
    }
    Ok(Matrix::dense(ValueType::Number(ty), shape, array))
}

pub fn write(out: &mut dyn Write, matrix: &Matrix) -> io::Result<()> {
    let ([rows, columns], ty) = (matrix.ty.shape, matrix.ty.element.storage());
    let field = if ty.is_float() { "real" } else { "integer" };
    let Some(pattern) = &matrix.pattern else {
        writeln!(out, "%%MatrixMarket matrix array {field} general\n{rows} {columns}")?;
        return text::write_runs(out, rows * columns, |cells, text| {
            for cell in cells {
                numbers::push_shortest(matrix.get(cell % rows, cell / rows), text);
                text.push('\n');
            }
        });
    };
    writeln!(out, "%%MatrixMarket matrix coordinate {field} general\n{rows} {columns} {}", pattern.entries())?;
    text::write_runs(out, pattern.entries(), |run, text| {
        for Entry { row, column, bits } in sparse::entries(matrix, pattern, run) {
            // Writing to a string cannot fail.
            let _ = write!(text, "{} {} ", row + 1, column + 1);
            numbers::push_shortest(Scalar::from_bits(ty, bits), text);
            text.push('\n');
        }
    })
}
