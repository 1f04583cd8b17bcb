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

/// A position of -1 takes the first cell, so there must be one.
pub(crate) fn gathered(vector: &Vector, positions: &[Position]) -> Result<Vector, OutOfMemory> {
    vector.taken(positions, |row| row.max(0) as usize)
}

/// The positions at which a vector of truth values is 1.
pub(crate) fn true_positions(vector: &Vector) -> Result<Vector, OutOfMemory> {
    let runs = || vector.slice::<u8>().chunks(RUN);
    let counts = parallel::map(runs(), |run| run.iter().map(|&holds| u32::from(holds)).sum::<u32>() as usize);
    Vector::build(POSITION, counts.iter().sum(), |mut all: &mut [Position]| {
        let shares = counts.iter().map(|&count| all.split_off_mut(..count).expect("they were counted"));
        parallel::map(runs().zip(shares).enumerate(), |(number, (run, share))| {
            // Each row is written, and kept only if it counts: a branch would often be mispredicted.
            let mut next = 0;
            for (row, &holds) in (number * RUN..).zip(run) {
                let Some(slot) = share.get_mut(next) else { break };
                *slot = row as Position;
                next += usize::from(holds);
            }
        });
    })
}
