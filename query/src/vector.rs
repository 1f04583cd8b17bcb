//! What queries need of a column beyond its values: positions in it, and keys of it.

use ir::ColumnType;
use mdh::ScalarType;
use values::table::keys;
use values::{OutOfMemory, parallel};

use super::Outcome;

pub use values::Vector;

/// Tests cross the ends of runs with few rows.
pub const RUN: usize = if cfg!(test) { 8 } else { values::RUN };

/// A row's number. -1 stands for no row.
pub type Position = i32;

pub const POSITION: ColumnType = ColumnType::Number(ScalarType::Si32);
pub const CODE: ColumnType = ColumnType::Number(ScalarType::Ui32);
pub const MAX_ROWS: usize = Position::MAX as usize;

pub fn check_rows(rows: usize) -> Outcome<usize> {
    if rows > MAX_ROWS {
        return Err(format!("the result would have {rows} rows; a query's tables may have at most {MAX_ROWS}").into());
    }
    Ok(rows)
}

/// The keys of each vector, with a second for missing values where its flag says so.
pub fn keys_of<'a>(vectors: impl Iterator<Item = (&'a Vector, bool)>) -> Outcome<Vec<keys::Keys>> {
    let each = vectors.map(|(vector, with_nulls)| vector.keys(with_nulls)).collect::<Result<Vec<_>, _>>()?;
    Ok(each.into_iter().flatten().collect())
}

/// A position outside takes the nearest cell, so there must be one.
pub(crate) fn gathered(vector: &Vector, positions: &[Position]) -> Result<Vector, OutOfMemory> {
    let last = vector.rows().saturating_sub(1);
    vector.taken(positions, |row| (row.max(0) as usize).min(last))
}

/// `T` is the storage of `ty`. All threads compute its cells.
pub fn tabulate<T: bytemuck::Pod + Send>(
    ty: ColumnType,
    length: usize,
    cell: impl Fn(usize) -> T + Sync,
) -> Result<Vector, OutOfMemory> {
    Vector::build(ty, length, |cells: &mut [T]| {
        parallel::map(cells.chunks_mut(RUN).enumerate(), |(number, run)| {
            run.iter_mut().zip(number * RUN..).for_each(|(slot, row)| *slot = cell(row));
        });
    })
}

/// For each number below `count`, the first row that has it, or 0.
pub fn first_rows(numbers: &[u32], count: usize) -> Result<Vector, OutOfMemory> {
    Vector::build(POSITION, count, |rows: &mut [Position]| {
        numbers.iter().enumerate().rev().for_each(|(row, &number)| rows[number as usize] = row as Position);
    })
}

/// Truth values that are 1 at these positions.
pub fn flags(length: usize, set: impl Iterator<Item = Position>) -> Result<Vector, OutOfMemory> {
    Vector::build(ColumnType::Bool, length, |flags: &mut [u8]| set.for_each(|row| flags[row as usize] = 1))
}

/// The positions at which a vector of truth values is 1.
pub(crate) fn true_positions(vector: &Vector) -> Result<Vector, OutOfMemory> {
    let runs = || vector.slice::<u8>().chunks(RUN);
    let count = |run: &[u8]| run.chunks(128).map(|part| usize::from(part.iter().sum::<u8>())).sum::<usize>();
    let counts = parallel::map(runs(), count);
    Vector::build(POSITION, counts.iter().sum(), |mut all: &mut [Position]| {
        let shares = counts.iter().map(|&count| all.split_off_mut(..count).expect("they were counted"));
        parallel::map(runs().zip(shares).enumerate(), |(number, (run, share))| {
            let ((blocks, rest), mut slots) = (run.as_chunks::<64>(), share.iter_mut());
            for (first, block) in (number * RUN..).step_by(64).zip(blocks) {
                // The product gathers the lowest bit of each byte.
                let eight = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56;
                let mut bits = block.as_chunks().0.iter().rfold(0, |bits, bytes| bits << 8 | eight(bytes));
                for slot in slots.by_ref().take(bits.count_ones() as usize) {
                    *slot = first as Position + bits.trailing_zeros() as Position;
                    bits &= bits - 1;
                }
            }
            let last = (number * RUN + 64 * blocks.len()..).zip(rest).filter(|(_, holds)| **holds != 0);
            slots.zip(last).for_each(|(slot, (row, _))| *slot = row as Position);
        });
    })
}
