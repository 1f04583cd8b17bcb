//! DAPHNE's binary format, version 1, as upstream's source lays it out. All numbers are little-endian.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use ir::{Layout, ValueType};
use mdh::{Cells, ScalarType};
use values::{Array, Frame, Matrix, Memory, Vector, parallel};

use super::contents::{Contents, frame_of, write_cells};
use super::input::{check_length, read_rest, read_rows};
use super::sparse::{Entry, Repeats};
use super::{Problem, Request, sparse};
use crate::schema::check_frame_width;

/// By their codes in upstream's source. Its manual lists other codes, which no file has.
const VALUE_TYPES: [ScalarType; 8] = {
    use ScalarType::{F32, F64, Si8, Si32, Si64, Ui8, Ui32, Ui64};
    [Si8, Si32, Si64, Ui8, Ui32, Ui64, F32, F64]
};
const VERSION: u8 = 1;
/// The kinds of a whole object, and of a matrix's block.
const EMPTY: u8 = 0;
const DENSE: u8 = 1;
const SPARSE: u8 = 2;
const FRAME: u8 = 3;
/// The row and the column at which the only block starts.
const ORIGIN: [u8; 16] = [0; 16];
/// An empty block takes no room in the file, so a header alone could claim all memory.
const MAX_EMPTY_CELLS: usize = 1 << 26;

pub fn read(mut file: File, request: &mut Request) -> Result<Contents, Problem> {
    let [VERSION, kind @ DENSE..=FRAME] = take(&mut file)? else {
        return Err(Problem::new("this is not a .dbdf file of version 1"));
    };
    let shape @ [rows, columns] = [take(&mut file)?, take(&mut file)?].map(usize::from_le_bytes);
    if rows.max(columns) > i64::MAX as usize {
        return Err(Problem::new(format!("{rows} x {columns} is too large")));
    }
    if kind != DENSE {
        request.needs_all()?;
    }
    if kind == FRAME {
        return read_frame(&read_rest(&mut file)?, shape).map(Contents::Frame);
    }
    let [code] = take(&mut file)?;
    let (ty, position) = (value_type(code)?, take(&mut file)?);
    let block = [take(&mut file)?, take(&mut file)?].map(|size| u32::from_le_bytes(size) as usize);
    if position != ORIGIN || block != shape {
        return Err(Problem::new("its first block is not the whole matrix; only one block can be read"));
    }
    let dense = |cells: Array| Matrix::dense(ValueType::Number(ty), [cells.shape()[0], columns], cells);
    Ok(Contents::Matrix(match take(&mut file)? {
        [EMPTY] => {
            request.needs_all()?;
            check_length(read_rest(&mut file)?.len(), 0, "the values of an empty block")?;
            if kind == DENSE && rows.saturating_mul(columns) > MAX_EMPTY_CELLS {
                let cause =
                    format!("{rows} x {columns} is too large: an empty block has at most {MAX_EMPTY_CELLS} cells");
                return Err(Problem::new(cause));
            } else if kind == DENSE {
                dense(Array::zeroed(ty, shape.to_vec())?)
            } else {
                sparse::check_shape(shape, 0)?;
                sparse::compress(ty, shape, std::iter::empty(), Repeats::Add)?
            }
        }
        [block] if block != kind || take(&mut file)? != [code] => {
            let layout = if kind == DENSE { "dense" } else { "sparse" };
            return Err(Problem::new(format!("its block does not hold {layout} {ty} values")));
        }
        [DENSE] => dense(read_rows(&mut file, ty, shape, request)?),
        _ => read_sparse(&mut file, ty, shape)?,
    }))
}

fn take<const N: usize>(source: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    source.read_exact(&mut bytes).map(|()| bytes)
}

fn value_type(code: u8) -> Result<ScalarType, Problem> {
    let ty = VALUE_TYPES.get(usize::from(code)).copied();
    ty.ok_or_else(|| Problem::new(format!("{code} is not the code of a numeric value type")))
}

fn code_of(ty: ScalarType) -> io::Result<u8> {
    let code = VALUE_TYPES.iter().position(|&own| own == ty).map(|code| code as u8);
    code.ok_or_else(|| io::Error::other(format!("a .dbdf file cannot hold {ty}; cast it to a wider type")))
}

fn read_sparse(file: &mut File, ty: ScalarType, shape @ [rows, columns]: [usize; 2]) -> Result<Matrix, Problem> {
    let count = usize::from_le_bytes(take(file)?);
    let body = read_rest(file)?;
    let needed = count.saturating_mul(8 + ty.bytes()).saturating_add(8 * (rows + 1));
    check_length(body.len(), needed, &format!("{count} entries in {rows} rows"))?;
    let (positions, values) = body.split_at(8 * (rows + 1 + count));
    let (starts, places) = bytemuck::cast_slice::<u8, usize>(positions).split_at(rows + 1);
    if starts[0] != 0 || starts[rows] != count || !starts.is_sorted() {
        return Err(Problem::new(format!("the starts of its rows do not ascend from 0 to {count}")));
    } else if let Some(place) = places.iter().find(|&&place| place >= columns) {
        return Err(Problem::new(format!("it has an entry in column {place}, but only {columns} columns")));
    }
    let values = Cells { ty, bytes: values };
    let entries = (0..rows).flat_map(|row| {
        let entry = move |at: usize| Entry { row: row as u32, column: places[at] as u32, bits: values.get(at).bits() };
        (starts[row]..starts[row + 1]).map(entry)
    });
    sparse::compress(ty, shape, entries, Repeats::Add)
}

fn read_frame(mut body: &[u8], [rows, columns]: [usize; 2]) -> Result<Frame, Problem> {
    check_frame_width(columns)?;
    let (mut types, mut labels) = (Vec::new(), Vec::new());
    for _ in 0..columns {
        types.push(value_type(take::<1>(&mut body)?[0])?);
    }
    for column in 1..=columns {
        let mut label = vec![0; u16::from_le_bytes(take(&mut body)?).into()];
        body.read_exact(&mut label)?;
        let label = str::from_utf8(&label).map(Arc::<str>::from);
        labels.push(label.map_err(|_| Problem::new(format!("the label of column {column} is not UTF-8")))?);
    }
    if take(&mut body)? != ORIGIN {
        return Err(Problem::new("its first block is not the whole frame; only one block can be read"));
    }
    let row_bytes: usize = types.iter().map(|ty| ty.bytes()).sum();
    check_length(body.len(), rows.saturating_mul(row_bytes), &format!("its {rows} rows"))?;
    let offsets = types.iter().scan(0, |offset, &ty| Some((ty, std::mem::replace(offset, *offset + ty.bytes()))));
    let cells = parallel::try_map(offsets, |(ty, offset)| {
        let cells = Memory::of_rows(body.get(offset..).unwrap_or_default(), [rows, ty.bytes()], row_bytes)?;
        let array = Array::holding(ty, vec![rows, 1], cells);
        Ok::<_, Problem>(Vector::of(&Matrix::dense(ValueType::Number(ty), [rows, 1], array)))
    })?;
    frame_of(rows, labels.into_iter().zip(cells).collect())
}

pub fn write(out: &mut dyn Write, contents: &Contents) -> io::Result<()> {
    let kind = match contents {
        Contents::Matrix(matrix) if matrix.pattern.is_some() => SPARSE,
        Contents::Matrix(_) => DENSE,
        Contents::Frame(_) => FRAME,
    };
    out.write_all(&[VERSION, kind])?;
    out.write_all(contents.shape().map(usize::to_le_bytes).as_flattened())?;
    let matrix = match contents {
        Contents::Matrix(matrix) => matrix,
        Contents::Frame(frame) => return write_frame(out, frame),
    };
    let [Ok(rows), Ok(columns)] = matrix.ty.shape.map(u32::try_from) else {
        return Err(io::Error::other("a .dbdf file holds fewer than 2^32 rows and columns"));
    };
    let code = code_of(matrix.ty.element.storage())?;
    out.write_all(&[&[code][..], &ORIGIN, &rows.to_le_bytes(), &columns.to_le_bytes(), &[kind, code]].concat())?;
    if kind == DENSE { write_cells(out, matrix) } else { write_sparse(out, matrix) }
}

fn write_sparse(out: &mut dyn Write, matrix: &Matrix) -> io::Result<()> {
    let matrix = match matrix.ty.layout {
        Layout::RowMajor => matrix.clone(),
        Layout::ColumnMajor => sparse::by_rows(matrix).map_err(|problem| io::Error::other(problem.cause))?,
    };
    let pattern = matrix.pattern.as_deref().expect("the matrix is sparse");
    out.write_all(&pattern.entries().to_le_bytes())?;
    out.write_all(bytemuck::cast_slice(pattern.starts()))?;
    pattern.places().iter().try_for_each(|&place| out.write_all(&u64::from(place).to_le_bytes()))?;
    out.write_all(matrix.storage.cells().bytes)
}

fn write_frame(out: &mut dyn Write, frame: &Frame) -> io::Result<()> {
    frame.columns.iter().try_for_each(|column| out.write_all(&[code_of(column.values.ty.storage())?]))?;
    for column in &frame.columns {
        let length = u16::try_from(column.label.len());
        let length = length.map_err(|_| io::Error::other("a label in a .dbdf file has at most 65535 bytes"))?;
        out.write_all(&[&length.to_le_bytes(), column.label.as_bytes()].concat())?;
    }
    out.write_all(&ORIGIN)?;
    let columns: Vec<Cells> = frame.columns.iter().map(|column| column.values.cells.cells()).collect();
    for row in 0..if columns.is_empty() { 0 } else { frame.rows } {
        for Cells { ty, bytes } in &columns {
            out.write_all(&bytes[row * ty.bytes()..][..ty.bytes()])?;
        }
    }
    Ok(())
}
