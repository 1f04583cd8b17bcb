//! What the columns of a matrix hold, and which encoding stores that in the fewest bytes.

use std::ops::Range;

use hashbrown::HashSet;
use ir::{Encoding, Meaning};
use mdh::Cells;
use mdh::ScalarType::{self, F32, F64, Si8, Si16, Si32, Ui8, Ui16};
use values::parallel;
use values::word::{self, Word};

/// A larger dictionary would not stay in the first cache.
const MOST_ENTRIES: usize = 4096;
const BYTE_ENTRIES: usize = 256;
/// A shorter column cannot pay for a dictionary.
const ROWS_FOR_DICTIONARY: usize = 2 * BYTE_ENTRIES;
const TILE_CELLS: usize = 1 << 12;
const SAMPLED_CELLS: usize = 1 << 15;
/// Adding and subtracting it rounds to a whole number, without an instruction that old CPUs lack.
const ROUNDER: f64 = (3_u64 << 51) as f64;

#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    Memory,
    /// Looking up is no faster than reading from memory, and the cells are kept as well.
    Speed,
}

#[derive(Clone)]
pub struct Column {
    pub least: f64,
    greatest: f64,
    /// Whether all are whole numbers whose sums with a code are exact. -0 is not.
    is_whole: bool,
    is_single: bool,
    /// Its different words, ascending, if they have been looked for and are few.
    pub distinct: Option<Vec<Word>>,
}

pub struct Choice {
    pub encoding: Encoding,
    /// `None` for one that has no codes.
    pub columns: Vec<Option<Column>>,
}

/// The rows that each task takes.
pub fn shares(rows: usize) -> impl Iterator<Item = Range<usize>> {
    parallel::runs(rows, rows.div_ceil(4 * parallel::threads()).max(TILE_CELLS))
}

/// Gives `visit` a few rows at a time, as words.
pub fn tiles(cells: Cells, columns: usize, rows: Range<usize>, mut visit: impl FnMut(Range<usize>, &[Word])) {
    let mut words = Vec::new();
    for tile in parallel::runs(rows.len(), TILE_CELLS / columns).map(|run| rows.start + run.start..rows.start + run.end)
    {
        words.clear();
        words.extend((tile.start * columns) as Word..(tile.end * columns) as Word);
        word::gather(cells.ty, cells.bytes, &mut words);
        visit(tile, &words);
    }
}

#[inline(always)]
pub fn number(ty: ScalarType, word: Word) -> f64 {
    match ty {
        F32 | F64 => word::float(word),
        ScalarType::Ui64 => word as f64,
        _ => word as i64 as f64,
    }
}

pub fn choose(cells: Cells, shape @ [rows, columns]: [usize; 2], aim: Aim) -> Option<Choice> {
    (cells.ty.bytes() > 1 && !cells.ty.is_half() && rows > 1 && columns > 0).then_some(())?;
    let dense = rows * columns * cells.ty.bytes();
    let (most, enough) = (dense / 4 * 3, dense / 10 * 3);
    let most = if aim == Aim::Memory { most } else { enough };
    let is_small = |(bytes, _): &(usize, Encoding)| *bytes <= most;
    if aim == Aim::Speed {
        let sample = ranges(cells, [rows.min(SAMPLED_CELLS.div_ceil(columns)), columns]);
        Some(cheapest(&sample, cells.ty, shape)).filter(is_small)?;
    }
    let mut profile = ranges(cells, shape);
    // Dictionaries are slow to decode, and so the last resort.
    if aim == Aim::Memory && rows >= ROWS_FOR_DICTIONARY && cheapest(&profile, cells.ty, shape).0 > enough {
        profile.iter_mut().zip(distinct(cells, shape)).for_each(|(column, words)| column.distinct = words);
    }
    let (_, encoding @ Encoding::Columns { codes, meaning, .. }) =
        Some(cheapest(&profile, cells.ty, shape)).filter(is_small)?
    else {
        unreachable!("only those are compared")
    };
    Some(Choice {
        encoding,
        columns: profile.into_iter().map(|column| column.fits(codes, meaning).then_some(column)).collect(),
    })
}

/// With its bytes. Of equals, the quickest to decode.
fn cheapest(profile: &[Column], element: ScalarType, shape: [usize; 2]) -> (usize, Encoding) {
    let entries = profile.iter().filter_map(|column| Some(column.distinct.as_ref()?.len())).max().unwrap_or(1);
    let candidates = [Ui8, Si8, Si16, Ui16, Si32, F32].map(|codes| (codes, Meaning::Value)).into_iter().chain([
        (Ui8, Meaning::Offset),
        (Ui16, Meaning::Offset),
        // With an entry for every byte, no code needs to be checked.
        (Ui8, Meaning::Position(BYTE_ENTRIES)),
        (Ui16, Meaning::Position(entries)),
    ]);
    let weighed = |(codes, meaning)| {
        let encoding =
            Encoding::Columns { codes, meaning, uncoded: profile.iter().filter(|it| !it.fits(codes, meaning)).count() };
        (
            encoding.parts(element, shape).iter().map(|(ty, shape)| ty.bytes() * shape.iter().product::<usize>()).sum(),
            encoding,
        )
    };
    candidates.map(weighed).min_by_key(|&(bytes, _)| bytes).expect("there are some")
}

impl Column {
    fn fits(&self, codes: ScalarType, meaning: Meaning) -> bool {
        let [lowest, highest] = [codes.lowest(), codes.highest()].map(mdh::Scalar::to_f64);
        match meaning {
            Meaning::Value if codes == F32 => self.is_single,
            Meaning::Value => self.is_whole && lowest <= self.least && self.greatest <= highest,
            Meaning::Offset => self.is_whole && self.greatest - self.least <= highest,
            Meaning::Position(entries) => self.distinct.as_ref().is_some_and(|words| words.len() <= entries),
        }
    }
}

fn ranges(cells: Cells, [rows, columns]: [usize; 2]) -> Vec<Column> {
    let limit = (1_u64 << if cells.ty == F32 { f32::MANTISSA_DIGITS - 1 } else { f64::MANTISSA_DIGITS - 3 }) as f64;
    let of_share = |share| {
        // Apart, and with flags as wide as the numbers, so that the loop is vectorised.
        let (mut least, mut greatest) = (vec![f64::INFINITY; columns], vec![f64::NEG_INFINITY; columns]);
        let (mut fractions, mut doubles, mut numbers) = (vec![0_u64; columns], vec![0_u64; columns], Vec::new());
        tiles(cells, columns, share, |_, words| {
            numbers.clear();
            numbers.extend(words.iter().map(|&word| number(cells.ty, word)));
            for row in numbers.chunks_exact(columns) {
                let ends = least.iter_mut().zip(&mut greatest);
                for ((&x, (least, greatest)), (fraction, double)) in
                    row.iter().zip(ends).zip(fractions.iter_mut().zip(&mut doubles))
                {
                    (*least, *greatest) =
                        (if x < *least { x } else { *least }, if x > *greatest { x } else { *greatest });
                    *fraction |= (x + ROUNDER - ROUNDER).to_bits() ^ x.to_bits() | u64::from(x.is_nan());
                    *double |= f64::from(x as f32).to_bits() ^ x.to_bits();
                }
            }
        });
        Vec::from_iter((0..columns).map(|at| Column {
            least: least[at],
            greatest: greatest[at],
            is_whole: fractions[at] == 0 && -limit <= least[at] && greatest[at] <= limit,
            is_single: doubles[at] == 0 && cells.ty == F64,
            distinct: None,
        }))
    };
    let merged = |(a, b): (Column, Column)| Column {
        least: a.least.min(b.least),
        greatest: a.greatest.max(b.greatest),
        is_whole: a.is_whole && b.is_whole,
        is_single: a.is_single && b.is_single,
        distinct: None,
    };
    parallel::map(shares(rows), of_share)
        .into_iter()
        .reduce(|a, b| a.into_iter().zip(b).map(merged).collect())
        .unwrap_or_default()
}

fn distinct(cells: Cells, [rows, columns]: [usize; 2]) -> Vec<Option<Vec<Word>>> {
    // No dictionary is as large as a quarter of its column, which also bounds the memory of the search.
    let most = MOST_ENTRIES.min(rows / 4).max(BYTE_ENTRIES);
    let of_share = |share| {
        let mut sets = vec![Some(HashSet::new()); columns];
        tiles(cells, columns, share, |_, words| {
            for (column, set) in sets.iter_mut().enumerate() {
                set.iter_mut()
                    .for_each(|set| words[column..].iter().step_by(columns).for_each(|&word| _ = set.insert(word)));
                set.take_if(|set| set.len() > most);
            }
        });
        sets
    };
    let mut all = vec![Some(HashSet::new()); columns];
    for sets in parallel::map(shares(rows), of_share) {
        for (set, own) in all.iter_mut().zip(sets) {
            let joined = set.take().zip(own).map(|(set, own)| &set | &own);
            *set = joined.filter(|set| set.len() <= most);
        }
    }
    let sorted = |set: HashSet<Word>| {
        let mut words = Vec::from_iter(set);
        words.sort_unstable();
        words
    };
    all.into_iter().map(|set| set.map(sorted)).collect()
}
