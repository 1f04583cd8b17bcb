//! Comparing and sorting rows. Cells of every type first become unsigned keys, so one loop serves all types.
//!
//! -0 equals 0, and NaN equals NaN and is greater than any number.

use std::cmp::Ordering;

use hashbrown::HashMap;
use ir::ValueType;

use crate::memory::admit;
use crate::parallel::RUN;
use crate::{FetchError, Matrix, OutOfMemory, Vector, parallel, word};

/// One for each row of a column.
pub type Keys = Vec<u64>;

/// The key of NaN in a column of floats.
const NAN: u64 = u64::MAX;
const SIGN: u64 = 1 << 63;
/// The most that an entry of 16 bytes takes in a hash table.
pub const TABLE_BYTES: usize = 40;

/// Equal for equal cells, also across columns of one type and one dictionary. They order numbers, but not strings.
pub fn identifying(matrix: &Matrix, column: usize) -> Result<Keys, OutOfMemory> {
    let mut keys = of_cells(matrix, column)?;
    if let Some(firsts) =
        (matrix.ty.element == ValueType::Text).then(|| matrix.storage.strings().first_codes()).transpose()?.flatten()
    {
        keys.iter_mut().for_each(|key| *key = firsts[*key as usize].into());
    }
    Ok(keys)
}

fn of_cells(matrix: &Matrix, column: usize) -> Result<Keys, OutOfMemory> {
    admit(matrix.ty.shape[0], size_of::<u64>())?;
    let (mut all, ty, cells) = (vec![0; matrix.ty.shape[0]], matrix.storage.ty(), matrix.storage.cells().bytes);
    let shape = matrix.ty;
    parallel::map(all.chunks_mut(RUN).enumerate(), |(run, keys)| {
        keys.iter_mut().zip(run * RUN..).for_each(|(key, row)| *key = shape.offset(row, column) as u64);
        word::gather(ty, cells, keys);
        if ty.is_float() {
            keys.iter_mut().for_each(|key| *key = of_float(word::float(*key)));
        } else if !ty.is_unsigned() {
            keys.iter_mut().for_each(|key| *key ^= SIGN);
        }
    });
    Ok(all)
}

fn of_float(value: f64) -> u64 {
    match value {
        _ if value.is_nan() => NAN,
        _ if value < 0.0 => !value.to_bits(),
        _ => value.to_bits() | SIGN,
    }
}

/// In the order of the cells. Strings are ordered by their bytes, and only within this column.
pub fn ordering(matrix: &Matrix, column: usize) -> Result<Keys, FetchError> {
    let mut keys = of_cells(matrix, column)?;
    if matrix.ty.element == ValueType::Text {
        let most = keys.len().min(matrix.storage.strings().count());
        admit(most, 2 * TABLE_BYTES)?;
        let mut ranks = HashMap::<u64, u64>::with_capacity(most);
        keys.iter().for_each(|&code| _ = ranks.insert(code, 0));
        let mut texts: Vec<_> = ranks.keys().map(|&code| (matrix.storage.strings().get(code as u32), code)).collect();
        parallel::sort(&mut texts, Ord::cmp)?;
        for (equal, rank) in texts.chunk_by(|a, b| a.0 == b.0).zip(0..) {
            ranks.extend(equal.iter().map(|&(_, code)| (code, rank)));
        }
        keys.iter_mut().for_each(|key| *key = ranks[&*key]);
    }
    Ok(keys)
}

/// For sorting by `values`. A NaN goes with the missing ones.
pub fn sorting(values: &Vector, descends: bool, nulls_first: bool) -> Result<Vec<Keys>, FetchError> {
    let ascending = ordering(&values.raw(), 0)?;
    // NaN is the greatest by itself.
    let needs_flags = if values.ty.is_float() { nulls_first != descends } else { values.nulls.is_some() };
    let is_null = |row: usize| if values.ty.is_float() { ascending[row] == NAN } else { values.is_missing(row) };
    admit(values.rows() * usize::from(needs_flags), size_of::<u64>())?;
    let flags = needs_flags.then(|| (0..values.rows()).map(|row| u64::from(is_null(row) != nulls_first)).collect());
    let keys = if descends { ascending.into_iter().map(|key| !key).collect() } else { ascending };
    Ok(flags.into_iter().chain([keys]).collect())
}

/// The rows in ascending order of the first column, then of the second, and so on. Equal rows keep their order.
pub fn sort_permutation(rows: usize, columns: Vec<Keys>) -> Result<Vec<usize>, FetchError> {
    first_in_order(rows, &packed(columns), rows)
}

#[inline]
pub fn compared(columns: &[Keys], row: usize, other: usize) -> Ordering {
    columns.iter().map(|keys| keys[row].cmp(&keys[other])).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// The start of the [`sort_permutation`].
pub fn first_in_order(rows: usize, columns: &[Keys], count: usize) -> Result<Vec<usize>, FetchError> {
    admit(rows.min(count.saturating_mul(rows.div_ceil(RUN))), size_of::<(u64, usize)>())?;
    let Some((first, later)) = columns.split_first() else { return Ok((0..rows.min(count)).collect()) };
    let order =
        |a: &(u64, usize), b: &(u64, usize)| a.0.cmp(&b.0).then_with(|| compared(later, a.1, b.1).then(a.1.cmp(&b.1)));
    let mut runs = parallel::map(parallel::runs(rows, RUN.max(count.saturating_mul(8))), |run| {
        let mut pairs = Vec::from_iter(first[run.clone()].iter().copied().zip(run));
        if count < pairs.len() {
            pairs.select_nth_unstable_by(count, order);
            pairs = pairs[..count].to_vec();
        }
        pairs
    });
    let mut pairs = if let [_] = runs[..] { runs.remove(0) } else { runs.concat() };
    parallel::sort(&mut pairs, order)?;
    admit(pairs.len().min(count), size_of::<usize>())?;
    Ok(pairs.iter().take(count).map(|&(_, row)| row).collect())
}

/// With neighbours joined where their ranges fit in one word. Rows compare with each other as before.
pub fn packed(columns: Vec<Keys>) -> Vec<Keys> {
    if columns.len() < 2 {
        return columns;
    }
    let (mut all, mut free): (Vec<Keys>, _) = (Vec::new(), 0);
    for mut keys in columns {
        let widen = |(low, high): (u64, u64), (least, greatest)| (low.min(least), high.max(greatest));
        let ranges =
            parallel::map(keys.chunks(RUN), |run| run.iter().map(|&key| (key, key)).fold((u64::MAX, 0), widen));
        let (least, greatest) = ranges.into_iter().fold((u64::MAX, 0), widen);
        let bits = u64::BITS - greatest.saturating_sub(least).leading_zeros();
        if let Some(words) = all.last_mut().filter(|_| bits <= free) {
            parallel::map(words.chunks_mut(RUN).zip(keys.chunks(RUN)), |(words, keys)| {
                words.iter_mut().zip(keys).for_each(|(word, key)| *word = word.unbounded_shl(bits) | (key - least));
            });
            free -= bits;
        } else {
            parallel::map(keys.chunks_mut(RUN), |run| run.iter_mut().for_each(|key| *key -= least));
            all.push(keys);
            free = u64::BITS - bits;
        }
    }
    all
}

impl crate::Vector {
    /// The marks that a key needs beside its cell. A missing float is told by its NaN.
    pub fn key_flags(&self) -> Option<&[u8]> {
        self.null_flags().filter(|_| !self.ty.is_float())
    }

    /// Equal for equal cells. With `with_nulls` there are two, so that a missing value equals only another.
    pub fn keys(&self, with_nulls: bool) -> Result<Vec<Keys>, crate::OutOfMemory> {
        let cells = identifying(&self.raw(), 0)?;
        crate::memory::admit(self.rows() * usize::from(with_nulls), size_of::<u64>())?;
        let flags = || {
            self.key_flags()
                .map_or_else(|| vec![0; self.rows()], |flags| flags.iter().map(|&flag| flag.into()).collect())
        };
        Ok([cells].into_iter().chain(with_nulls.then(flags)).collect())
    }
}
