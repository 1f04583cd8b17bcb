//! Sparse matrices from entries in any order.

use ir::{Layout, ValueType};
use mdh::{Cells, Scalar, ScalarType};
use values::{Array, Matrix, Pattern, parallel, vector};

use super::{Problem, numbers};

/// Even an empty row takes memory, so a header alone could claim all there is.
const MAX_ROWS_BEYOND_ENTRIES: usize = 1 << 26;

#[derive(Clone, Copy)]
pub struct Entry {
    pub row: u32,
    pub column: u32,
    pub bits: u64,
}

/// What several entries for one cell mean.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeats {
    Add,
    CountOnce,
}

pub fn check_shape([rows, columns]: [usize; 2], entries: usize) -> Result<(), Problem> {
    let limit = if rows.max(columns) > Pattern::MAX_EXTENT {
        format!("{} rows and columns", Pattern::MAX_EXTENT)
    } else if rows.saturating_sub(entries) > MAX_ROWS_BEYOND_ENTRIES {
        format!("{MAX_ROWS_BEYOND_ENTRIES} more rows than entries")
    } else {
        return Ok(());
    };
    Err(Problem::new(format!("{rows} x {columns} is too large: a sparse matrix in a file has at most {limit}")))
}

/// The entries lie within `shape`. Those that are zero are not stored.
pub fn compress(
    ty: ScalarType,
    shape: [usize; 2],
    entries: impl Iterator<Item = Entry> + Clone,
    repeats: Repeats,
) -> Result<Matrix, Problem> {
    mdh::with_width!(ty, N => compress_as::<N>(ty, shape, entries, repeats))
}

/// In the matrix's own arrays, since a copy of the entries would be as large again.
fn compress_as<const BYTES: usize>(
    ty: ScalarType,
    shape: [usize; 2],
    entries: impl Iterator<Item = Entry> + Clone,
    repeats: Repeats,
) -> Result<Matrix, Problem> {
    // Counted two places on, so that filling a row moves its start to where the next row's belongs.
    let mut starts = vec![0_i64; shape[0] + 2];
    entries.clone().for_each(|entry| starts[entry.row as usize + 2] += 1);
    (2..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
    let count = starts[shape[0] + 1] as usize;
    let (mut all_places, mut all_values) =
        (Array::zeroed(ScalarType::Ui32, vec![count])?, Array::zeroed(ty, vec![count])?);
    let places: &mut [u32] = bytemuck::cast_slice_mut(all_places.bytes_mut());
    let values = all_values.bytes_mut().as_chunks_mut::<BYTES>().0;
    entries.for_each(|Entry { row, column, bits }| {
        let next = &mut starts[row as usize + 1];
        (places[*next as usize], values[*next as usize]) = (column, cell(bits));
        *next += 1;
    });
    starts.pop();
    if !sort_rows(ty, &starts, places, values) {
        let kept = merge(ty, &mut starts, places, values, repeats)?;
        (all_places, all_values) = (first_cells(&all_places, kept)?, first_cells(&all_values, kept)?);
    }
    all_values.look_for_ones();
    let pattern = Pattern::of_arrays(shape[1], vector(ScalarType::Si64, &starts)?, all_places.into());
    Ok(Matrix::sparse(ValueType::Number(ty), pattern.into(), all_values))
}

fn cell<const BYTES: usize>(bits: u64) -> [u8; BYTES] {
    std::array::from_fn(|byte| bits.to_le_bytes()[byte])
}

fn number<const BYTES: usize>(ty: ScalarType, cell: &[u8; BYTES]) -> Scalar {
    Cells { ty, bytes: cell }.get(0)
}

/// Stably, so that repeated entries are added in the file's order. Says whether none is repeated or zero.
fn sort_rows<const BYTES: usize>(
    ty: ScalarType,
    starts: &[i64],
    mut places: &mut [u32],
    mut values: &mut [[u8; BYTES]],
) -> bool {
    let blocks = parallel::runs(starts.len() - 1, 1 << 12).map(|rows| {
        let starts = &starts[rows.start..=rows.end];
        let length = (starts[rows.len()] - starts[0]) as usize;
        let both = places.split_off_mut(..length).zip(values.split_off_mut(..length));
        (starts, both.expect("the rows share out the entries"))
    });
    let zeros = [ty.of(0), Scalar::F64(-0.0).cast(ty)].map(|zero| cell::<BYTES>(zero.bits()));
    let are_clean = parallel::map(blocks, |(starts, (places, values))| {
        let (mut pairs, mut is_clean) = (Vec::new(), !values.iter().any(|value| zeros.contains(value)));
        for row in starts.windows(2).map(|row| (row[0] - starts[0]) as usize..(row[1] - starts[0]) as usize) {
            let (places, values) = (&mut places[row.clone()], &mut values[row]);
            if !places.is_sorted_by(|a, b| a < b) {
                pairs.extend(places.iter().copied().zip(values.iter().copied()));
                pairs.sort_by_key(|&(place, _)| place);
                pairs.drain(..).enumerate().for_each(|(at, pair)| (places[at], values[at]) = pair);
                is_clean &= places.is_sorted_by(|a, b| a < b);
            }
        }
        is_clean
    });
    are_clean.into_iter().all(|is_clean| is_clean)
}

/// Joins repeated entries and drops zeros. Gives how many are left.
fn merge<const BYTES: usize>(
    ty: ScalarType,
    starts: &mut [i64],
    places: &mut [u32],
    values: &mut [[u8; BYTES]],
    repeats: Repeats,
) -> Result<usize, Problem> {
    let (mut kept, mut next) = (0, 0);
    for (row, end) in starts[1..].iter_mut().enumerate() {
        while next < *end as usize {
            let (column, mut value) = (places[next], number(ty, &values[next]));
            next += 1;
            while next < *end as usize && places[next] == column {
                if repeats == Repeats::Add {
                    value = add(value, number(ty, &values[next])).ok_or_else(|| {
                        let cell = format!("row {}, column {}", row + 1, column + 1);
                        Problem::new(format!("the sum of the entries for {cell} is out of range for {ty}"))
                    })?;
                }
                next += 1;
            }
            if value.is_true() {
                (places[kept], values[kept]) = (column, cell(value.bits()));
                kept += 1;
            }
        }
        *end = kept as i64;
    }
    Ok(kept)
}

fn first_cells(array: &Array, count: usize) -> Result<Array, Problem> {
    let mut first = Array::zeroed(array.ty(), vec![count])?;
    first.bytes_mut().copy_from_slice(&array.cells().bytes[..count * array.ty().bytes()]);
    Ok(first)
}

fn add(left: Scalar, right: Scalar) -> Option<Scalar> {
    if left.ty().is_float() {
        Some(Scalar::F64(left.to_f64() + right.to_f64()).cast(left.ty()))
    } else {
        numbers::integer(left.to_i128() + right.to_i128(), left.ty())
    }
}

/// The stored entries `numbers` of a matrix that has `pattern`, in the order of storage.
pub fn entries<'a>(
    matrix: &'a Matrix,
    pattern: &'a Pattern,
    numbers: std::ops::Range<usize>,
) -> impl Iterator<Item = Entry> + Clone + 'a {
    let (starts, places, values) = (pattern.starts(), pattern.places(), matrix.storage.cells());
    let mut line = starts.partition_point(|&start| start as usize <= numbers.start) - 1;
    numbers.map(move |entry| {
        while starts[line + 1] as usize <= entry {
            line += 1;
        }
        let (row, column) = match matrix.ty.layout {
            Layout::RowMajor => (line as u32, places[entry]),
            Layout::ColumnMajor => (places[entry], line as u32),
        };
        Entry { row, column, bits: values.get(entry).bits() }
    })
}

/// A sparse matrix compressed by rows, whichever way it was.
pub fn by_rows(matrix: &Matrix) -> Result<Matrix, Problem> {
    let pattern = matrix.pattern.as_deref().expect("the matrix is sparse");
    let all = entries(matrix, pattern, 0..pattern.entries());
    compress(matrix.ty.element.storage(), matrix.ty.shape, all, Repeats::Add)
}
