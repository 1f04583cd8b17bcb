//! What queries need of a column beyond its values: positions in it, and keys of it.

use ir::ColumnType;
use mdh::ScalarType;

use super::Outcome;
use crate::library::table::keys;
pub use crate::value::{RUN, Vector};
use crate::{OutOfMemory, parallel};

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
    let each = vectors.map(|(vector, with_nulls)| vector.keys(with_nulls)).collect::<Outcome<Vec<_>>>()?;
    Ok(each.into_iter().flatten().collect())
}

impl Vector {
    /// The marks that a key needs beside its cell. A missing float is told by its NaN.
    pub(super) fn key_flags(&self) -> Option<&[u8]> {
        self.null_flags().filter(|_| !self.ty.is_float())
    }

    /// Equal for equal cells. With `with_nulls` there are two, so that a missing value equals only another.
    fn keys(&self, with_nulls: bool) -> Outcome<Vec<keys::Keys>> {
        let cells = keys::identifying(&self.raw(), 0)?;
        crate::memory::admit(self.rows() * usize::from(with_nulls), size_of::<u64>())?;
        let flags = || {
            self.key_flags()
                .map_or_else(|| vec![0; self.rows()], |flags| flags.iter().map(|&flag| flag.into()).collect())
        };
        Ok([cells].into_iter().chain(with_nulls.then(flags)).collect())
    }

    /// A position of -1 takes the first cell, so there must be one.
    pub(super) fn gathered(&self, positions: &[Position]) -> Result<Self, OutOfMemory> {
        self.taken(positions, |row| row.max(0) as usize)
    }

    /// The positions at which this vector of truth values is 1.
    pub(super) fn true_positions(&self) -> Result<Self, OutOfMemory> {
        let runs = || self.slice::<u8>().chunks(RUN);
        let counts = parallel::map(runs(), |run| run.iter().map(|&holds| u32::from(holds)).sum::<u32>() as usize);
        Self::build(POSITION, counts.iter().sum(), |mut all: &mut [Position]| {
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
}
