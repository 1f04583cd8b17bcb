//! Comparing, sorting and hashing rows. Cells of every type first become unsigned keys, so one loop serves all types.
//!
//! -0 equals 0, and NaN equals NaN and is greater than any number.

use hashbrown::{HashMap, HashSet};
use ir::ValueType;
use mdh::ScalarType;

use super::cells;
use crate::value::{Matrix, strings};
use crate::word;

/// One for each row of a column.
pub type Keys = Vec<u64>;

/// The key of NaN in a column of floats.
pub const NAN: u64 = u64::MAX;
const SIGN: u64 = 1 << 63;

/// Equal for equal cells, also across columns of one type. They order numbers, but not strings.
pub fn identifying(matrix: &Matrix, column: usize) -> Keys {
    let (mut keys, ty) = (cells::words(matrix, column), matrix.storage.ty());
    if ty.is_float() {
        keys.iter_mut().for_each(|key| *key = of_float(word::float(*key)));
    } else if !ty.is_unsigned() {
        keys.iter_mut().for_each(|key| *key ^= SIGN);
    }
    keys
}

/// Equal for equal integers, across columns of both `types`.
pub fn of_mixed_integers(column: &Matrix, types: [ScalarType; 2]) -> Vec<Keys> {
    let words = cells::words(column, 0);
    // Only a large `ui64` has the word of a negative number.
    let is_negative = |&word| u64::from(word::integer(column.storage.ty(), word) < 0);
    let is_ambiguous = types.contains(&ScalarType::Ui64) && types.iter().any(|ty| !ty.is_unsigned());
    let signs = is_ambiguous.then(|| words.iter().map(is_negative).collect());
    signs.into_iter().chain([words]).collect()
}

fn of_float(value: f64) -> u64 {
    match value {
        _ if value.is_nan() => NAN,
        _ if value < 0.0 => !value.to_bits(),
        _ => value.to_bits() | SIGN,
    }
}

/// In the order of the cells. Strings are ordered by their bytes, and only within this column.
pub fn ordering(matrix: &Matrix, column: usize) -> Keys {
    let mut keys = identifying(matrix, column);
    if matrix.ty.element == ValueType::Text {
        let distinct: HashSet<u64> = keys.iter().copied().collect();
        let mut texts: Vec<_> = distinct.into_iter().map(|code| (strings::text(code as u32), code)).collect();
        texts.sort_unstable();
        let ranks: HashMap<u64, u64> = texts.into_iter().map(|(_, code)| code).zip(0..).collect();
        keys.iter_mut().for_each(|key| *key = ranks[&*key]);
    }
    keys
}

pub fn descending(keys: Keys) -> Keys {
    keys.into_iter().map(|key| !key).collect()
}

/// The rows in ascending order of the first column, then of the second, and so on. Equal rows keep their order.
pub fn sort_permutation(rows: usize, columns: &[Keys]) -> Vec<usize> {
    let mut pairs: Vec<_> = (0..rows).map(|row| (0, row)).collect();
    for keys in columns.iter().rev() {
        pairs.iter_mut().for_each(|(key, row)| *key = keys[*row]);
        pairs.sort_by_key(|&(key, _)| key);
    }
    pairs.into_iter().map(|(_, row)| row).collect()
}

/// Rows with equal keys, numbered in the order in which they first occur.
pub struct Groups {
    pub of_row: Vec<usize>,
    pub first_rows: Vec<usize>,
    /// For each column: from a row's group by the earlier columns, and its key, to its group by this one too.
    refinements: Vec<HashMap<(usize, u64), usize>>,
}

impl Groups {
    pub fn new(rows: usize, columns: &[Keys]) -> Self {
        let mut of_row = vec![0; rows];
        let refine = |keys: &Keys| {
            let mut numbers = HashMap::new();
            for (group, &key) in of_row.iter_mut().zip(keys) {
                let next = numbers.len();
                *group = *numbers.entry((*group, key)).or_insert(next);
            }
            numbers
        };
        let (refinements, mut first_rows) = (columns.iter().map(refine).collect(), Vec::new());
        for (row, &group) in of_row.iter().enumerate() {
            if group == first_rows.len() {
                first_rows.push(row);
            }
        }
        Self { of_row, first_rows, refinements }
    }

    pub fn count(&self) -> usize {
        self.first_rows.len()
    }

    /// The group that has the keys of a row of other columns.
    pub fn find(&self, columns: &[Keys], row: usize) -> Option<usize> {
        let refine = |group, (numbers, keys): (&HashMap<_, _>, &Keys)| numbers.get(&(group, keys[row])).copied();
        self.refinements.iter().zip(columns).try_fold(0, refine).filter(|&group| group < self.count())
    }

    pub fn sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.count()];
        self.of_row.iter().for_each(|&group| sizes[group] += 1);
        sizes
    }

    pub fn members(&self) -> Members {
        let mut starts = self.sizes();
        starts.push(0);
        (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        // Each entry begins as its group's end, and moves to its start as the group is filled from behind.
        let mut rows = vec![0; self.of_row.len()];
        for (row, &group) in self.of_row.iter().enumerate().rev() {
            starts[group] -= 1;
            rows[starts[group]] = row;
        }
        Members { starts, rows }
    }
}

/// The rows of each group, ascending.
pub struct Members {
    starts: Vec<usize>,
    rows: Vec<usize>,
}

impl Members {
    pub fn of(&self, group: usize) -> &[usize] {
        &self.rows[self.starts[group]..self.starts[group + 1]]
    }
}
