//! NumPy's `.npy` files.

use std::io::{self, Write};

use ir::ValueType;
use mdh::{Kind, Scalar, ScalarType};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use values::{Array, Matrix, Strings};

use super::contents::write_cells;
use super::input::{Input, read_cells, read_rows};
use super::{Problem, Request};

const MAGIC: &[u8] = b"\x93NUMPY";
/// Room for NumPy's 64 axes. The parser's time and stack grow with the header, and with its nesting.
const MAX_HEADER_BYTES: usize = 4096;
const MAX_HEADER_BRACKETS: usize = 4;

/// What becomes of numbers of 16 bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Halves {
    /// They get 32 bits, so that arithmetic on them does not wrap early.
    Widened,
    /// They keep their type, if there is one.
    Kept,
}

/// Fortran order and big-endian values are converted. Booleans are read as `ui8`.
pub fn read_array(file: &mut dyn Input, halves: Halves) -> Result<Array, Problem> {
    let header = header(file)?;
    read_numbers(file, &header, halves)
}

/// An array of one axis is a column.
pub fn read_matrix(file: &mut dyn Input, request: &mut Request) -> Result<Matrix, Problem> {
    let header = header(file)?;
    let mut shape = match shape_of(&header)[..] {
        [] => [1, 1],
        [rows] => [rows, 1],
        [rows, columns] => [rows, columns],
        ref shape => return Err(Problem::new(format!("its array of shape {shape:?} is not a matrix; reshape it"))),
    };
    let mut numbers = |file: &mut dyn Input| match element_type(&header.dtype()) {
        Ok((ty, Endianness::Little | Endianness::Irrelevant))
            if request.is_for_share() && ty.bytes() != 2 && header.order() == Order::C =>
        {
            read_rows(file, ty, shape, request).inspect(|array| shape[0] = array.shape()[0])
        }
        _ => request.needs_all().and_then(|()| read_numbers(file, &header, Halves::Widened)),
    };
    let (element, array) = match header.dtype() {
        DType::Plain(name) if name.type_char() == TypeChar::UnicodeStr => {
            request.needs_all()?;
            (ValueType::Text, read_strings(file, &header, name.size_field() as usize, name.endianness())?)
        }
        DType::Plain(name) if name.type_char() == TypeChar::Bool => {
            let mut array = numbers(file)?;
            array.bytes_mut().iter_mut().for_each(|byte| *byte = (*byte).min(1));
            (ValueType::Bool, array)
        }
        _ => numbers(file).map(|array| (ValueType::Number(array.ty()), array))?,
    };
    Ok(Matrix::dense(element, shape, array))
}

fn shape_of(header: &NpyHeader) -> Vec<usize> {
    header.shape().iter().map(|&size| size as usize).collect()
}

fn read_numbers(file: &mut dyn Input, header: &NpyHeader, halves: Halves) -> Result<Array, Problem> {
    if let DType::Plain(name) = header.dtype()
        && name.size_field() == 2
        && (halves == Halves::Widened || element_type(&header.dtype()).is_err())
        && matches!(name.type_char(), TypeChar::Float | TypeChar::Int | TypeChar::Uint)
    {
        return in_row_order(read_widened(file, header, name.type_char(), name.endianness())?, header);
    }
    let (ty, endianness) = element_type(&header.dtype())?;
    in_row_order(read_words(file, ty, shape_of(header), endianness)?, header)
}

/// Numbers of 16 bits as those of 32, which hold them exactly.
fn read_widened(file: &mut dyn Input, header: &NpyHeader, kind: TypeChar, order: Endianness) -> Result<Array, Problem> {
    let halves = read_cells(file, ScalarType::Ui8, [shape_of(header), vec![2]].concat())?;
    let (ty, widen): (_, fn(u16) -> u32) = match kind {
        TypeChar::Float => (ScalarType::F32, |bits| half::f16::from_bits(bits).to_f32().to_bits()),
        TypeChar::Int => (ScalarType::Si32, |bits| bits as i16 as u32),
        _ => (ScalarType::Ui32, u32::from),
    };
    let bits = if order == Endianness::Big { u16::from_be_bytes } else { u16::from_le_bytes };
    let mut array = Array::zeroed(ty, shape_of(header))?;
    let cells = bytemuck::cast_slice_mut::<u8, u32>(array.bytes_mut());
    cells.iter_mut().zip(halves.cells().bytes.as_chunks().0).for_each(|(cell, &half)| *cell = widen(bits(half)));
    Ok(array)
}

/// Each string is `length` code points, padded with zeros.
fn read_strings(file: &mut dyn Input, header: &NpyHeader, length: usize, order: Endianness) -> Result<Array, Problem> {
    if length == 0 {
        return Err(Problem::new("its strings have no length"));
    }
    let points = read_words(file, ScalarType::Ui32, [shape_of(header), vec![length]].concat(), order)?;
    let (mut codes, mut strings) = (Array::zeroed(ScalarType::Ui32, shape_of(header))?, Strings::default());
    let padded = bytemuck::cast_slice::<u8, u32>(points.cells().bytes).chunks_exact(length);
    for (code, points) in codes.codes_mut().iter_mut().zip(padded) {
        let text: Option<String> = points.iter().map(|&point| char::from_u32(point)).collect();
        *code = strings.intern(text.ok_or_else(|| Problem::new("a string is not Unicode"))?.trim_end_matches('\0'))?;
    }
    Ok(in_row_order(codes, header)?.coded_by(strings))
}

fn read_words(file: &mut dyn Input, ty: ScalarType, shape: Vec<usize>, order: Endianness) -> Result<Array, Problem> {
    let mut array = read_cells(file, ty, shape)?;
    if order == Endianness::Big {
        array.bytes_mut().chunks_exact_mut(ty.bytes()).for_each(<[u8]>::reverse);
    }
    Ok(array)
}

fn in_row_order(array: Array, header: &NpyHeader) -> Result<Array, Problem> {
    if header.order() == Order::Fortran && array.shape().len() > 1 { to_row_major(&array) } else { Ok(array) }
}

/// Bounds what the library is asked to parse.
fn header(file: &mut dyn Input) -> Result<NpyHeader, Problem> {
    let mut bytes = Vec::new();
    let mut extend = |bytes: &mut Vec<u8>, count: usize| {
        let start = bytes.len();
        bytes.resize(start + count, 0);
        file.read_exact(&mut bytes[start..])
    };
    extend(&mut bytes, MAGIC.len() + 2)?;
    if bytes.starts_with(b"PK") {
        return Err(Problem::new("this is an archive (.npz), not a .npy file; give its name that extension"));
    } else if !bytes.starts_with(MAGIC) {
        return Err(Problem::new("this is not a .npy file"));
    }
    let length_bytes = if bytes[MAGIC.len()] == 1 { 2 } else { 4 };
    extend(&mut bytes, length_bytes)?;
    let length = bytes[MAGIC.len() + 2..].iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    if length > MAX_HEADER_BYTES {
        return Err(Problem::new(format!(
            "its header has {length} bytes; that of a plain array has at most {MAX_HEADER_BYTES}"
        )));
    }
    extend(&mut bytes, length)?;
    let text = String::from_utf8_lossy(&bytes[bytes.len() - length..]);
    if text.matches(['(', '[', '{']).count() > MAX_HEADER_BRACKETS {
        return Err(structured());
    }
    let numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<f64>().ok());
    if numbers.map(|number| number.max(1.0)).product::<f64>() >= i64::MAX as f64 {
        return Err(Problem::new("its header states a shape that is too large"));
    }
    NpyHeader::from_reader(bytes.as_slice()).map_err(|_| {
        Problem::new(format!("its header is malformed: {:.120}", text.trim_end().escape_debug().to_string()))
    })
}

fn structured() -> Problem {
    Problem::new("it holds a structured array; save one field with numpy.save")
}

fn type_char(ty: ScalarType) -> TypeChar {
    match ty.kind() {
        // As NumPy saves the `bfloat16` of `ml_dtypes`.
        _ if ty == ScalarType::Bf16 => TypeChar::RawData,
        Kind::Float => TypeChar::Float,
        Kind::Unsigned => TypeChar::Uint,
        Kind::Signed => TypeChar::Int,
    }
}

fn element_type(dtype: &DType) -> Result<(ScalarType, Endianness), Problem> {
    let DType::Plain(name) = dtype else { return Err(structured()) };
    let kind = if name.type_char() == TypeChar::Bool { TypeChar::Uint } else { name.type_char() };
    match ScalarType::ALL.into_iter().find(|&ty| type_char(ty) == kind && ty.bytes() as u64 == name.size_field()) {
        Some(ty) => Ok((ty, name.endianness())),
        None => Err(Problem::new(format!(
            "its values have the type `{name}`; convert them to floats or integers of at most 64 bits"
        ))),
    }
}

/// `stored` has the right shape, but its first axis varies fastest.
fn to_row_major(stored: &Array) -> Result<Array, Problem> {
    let (shape, width) = (stored.shape(), stored.ty().bytes());
    let mut array = Array::zeroed(stored.ty(), shape.to_vec())?;
    let strides: Vec<usize> = (0..shape.len()).map(|axis| width * shape[..axis].iter().product::<usize>()).collect();
    let (bytes, mut index, mut source) = (stored.cells().bytes, vec![0; shape.len()], 0);
    for cell in array.bytes_mut().chunks_exact_mut(width) {
        cell.copy_from_slice(&bytes[source..source + width]);
        for axis in (0..shape.len()).rev() {
            (index[axis], source) = (index[axis] + 1, source + strides[axis]);
            if index[axis] < shape[axis] {
                break;
            }
            (index[axis], source) = (0, source - shape[axis] * strides[axis]);
        }
    }
    Ok(array)
}

pub fn write_array(out: &mut dyn Write, array: &Array) -> io::Result<()> {
    write_header(out, &descriptor(array.ty()), array.shape())?;
    out.write_all(array.cells().bytes)
}

pub fn write_matrix(out: &mut dyn Write, matrix: &Matrix) -> io::Result<()> {
    let shape @ [rows, columns] = matrix.ty.shape;
    if matrix.ty.element != ValueType::Text {
        let numbers = || descriptor(matrix.ty.element.storage());
        write_header(out, &if matrix.ty.element == ValueType::Bool { "|b1".into() } else { numbers() }, &shape)?;
        return write_cells(out, matrix);
    }
    let text = |code: Scalar| matrix.storage.strings().get(code.bits() as u32);
    let texts = || (0..rows * columns).map(|cell| text(matrix.get(cell / columns, cell % columns)));
    if texts().any(|text| text.ends_with('\0')) {
        return Err(io::Error::other("a .npy file cannot hold a string that ends in a zero character"));
    }
    let length = texts().map(|text| text.chars().count()).fold(1, usize::max);
    write_header(out, &format!("<U{length}"), &shape)?;
    texts().try_for_each(|text| {
        let mut points = text.chars().map(u32::from).chain(std::iter::repeat(0)).take(length);
        points.try_for_each(|point| out.write_all(&point.to_le_bytes()))
    })
}

fn descriptor(ty: ScalarType) -> String {
    format!("{}{}{}", if ty.bytes() == 1 { '|' } else { '<' }, type_char(ty).to_str(), ty.bytes())
}

/// Version 1.0. The library writes a header only together with the values, and those one by one.
fn write_header(out: &mut dyn Write, descr: &str, shape: &[usize]) -> io::Result<()> {
    let shape: String = shape.iter().map(|size| format!("{size},")).collect();
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    let preamble = MAGIC.len() + 4;
    let length = (preamble + text.len() + 1).next_multiple_of(64) - preamble;
    out.write_all(&[MAGIC, &[1, 0], &u16::try_from(length).map_err(io::Error::other)?.to_le_bytes()].concat())?;
    writeln!(out, "{text:<width$}", width = length - 1)
}
