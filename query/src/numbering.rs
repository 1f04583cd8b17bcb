//! Gives each word of a set a number of its own, in a way that a kernel can follow.

use ir::ColumnType;
use mdh::{BinaryOp, Comparison, ScalarType};
use relational::Expr;
use values::{Summary, parallel};

use super::Outcome;
use super::codes::code;
use super::cuckoo::Cuckoo;
use super::flow::Flow;
use super::vector::{CODE, Vector, tabulate};

/// A table of this many slots is cheap, whatever it is for.
const FEW_SLOTS: usize = 1 << 16;
const MOST_SLOTS: usize = 1 << 30;
/// Clearing and ranking this many slots costs about as much as hashing one row.
const SLOTS_A_ROW: usize = 32;
/// A slot's rank within its block fits in a byte.
const BLOCK_BITS: u32 = 7;

pub struct Numbering {
    method: Method,
    /// All numbers are below it.
    pub count: usize,
    pub distinct: usize,
}

enum Method {
    /// The words are all those from this one on, and count from it.
    Consecutive(i64),
    /// A word's slot is its distance from `origin`, and is 0 if it is not taken, as the first and the last are.
    /// With `bases`, which count the words before each block, a slot holds its rank in its block. Otherwise it is the number.
    Direct {
        origin: i64,
        slots: Vector,
        bases: Option<Vector>,
    },
    Hashed(Cuckoo),
}

/// Whether a byte for each possible word is cheaper than hashing so many rows.
pub fn is_dense(summary: Summary, rows: usize) -> bool {
    summary.span() <= (SLOTS_A_ROW * rows).clamp(FEW_SLOTS, MOST_SLOTS) as u128
}

impl Numbering {
    pub fn hashed(words: &Vector) -> Outcome<Self> {
        let (cuckoo, distinct) = Cuckoo::new(words.slice())?;
        Ok(Self { count: cuckoo.slot_count(), method: Method::Hashed(cuckoo), distinct })
    }

    /// Of `words` that are dense. Their numbers keep their order. With `tests_only`, nobody asks for those.
    pub fn direct(words: &Vector, tests_only: bool) -> Outcome<Self> {
        let summary = words.summary().expect("there are words");
        let (least, span, words) = (summary.least as i64, summary.span() as usize, words.slice::<i64>());
        let consecutive = Self { method: Method::Consecutive(least), count: span, distinct: span };
        if summary.ascends && summary.runs == span {
            return Ok(consecutive);
        }
        // Words that start near 0 are their own slots.
        let origin = if (1..=span.max(FEW_SLOTS) as i64).contains(&least) { 0 } else { least.wrapping_sub(1) };
        let slot = |word: &i64| word.wrapping_sub(origin) as usize;
        // Rounded, so that a kernel that was tuned under other filters still fits.
        let length = (slot(&(summary.greatest as i64)) + 2).next_power_of_two().max(1 << BLOCK_BITS);
        let is_ranked = !tests_only && length > FEW_SLOTS && span > 2 * words.len().min(summary.runs);
        let mut counts = Vec::new();
        let slots = Vector::build(ColumnType::Number(ScalarType::Ui8), length, |slots: &mut [u8]| {
            if !summary.ascends {
                words.iter().for_each(|word| slots[slot(word)] = 1);
            }
            counts = parallel::map(slots.chunks_mut(1 << 18).enumerate(), |(number, part)| {
                if summary.ascends {
                    let [from, to] = [number, number + 1].map(|it| words.partition_point(|word| slot(word) < it << 18));
                    words[from..to].iter().for_each(|word| part[slot(word) - (number << 18)] = 1);
                }
                let count = |block: &mut [u8]| if is_ranked { rank(block) } else { block.iter().sum::<u8>() };
                Vec::from_iter(part.chunks_mut(1 << BLOCK_BITS).map(count))
            });
        })?;
        let mut distinct = 0;
        let bases =
            Vec::from_iter(counts.iter().flatten().map(|&own| (distinct as u32, distinct += usize::from(own)).0));
        let bases = is_ranked.then(|| Vector::copy_of(CODE, &bases)).transpose()?;
        let count = if is_ranked { distinct } else { length };
        Ok(if distinct == span {
            consecutive
        } else {
            Self { method: Method::Direct { origin, slots, bases }, count, distinct }
        })
    }

    pub fn is_hashed(&self) -> bool {
        matches!(self.method, Method::Hashed(_))
    }

    /// Of words that it has.
    pub fn numbers(&self, words: &[i64]) -> Outcome<Vector> {
        let count = words.len();
        Ok(match &self.method {
            Method::Consecutive(origin) | Method::Direct { origin, bases: None, .. } => {
                tabulate(CODE, count, |row| words[row].wrapping_sub(*origin) as u32)?
            }
            Method::Direct { origin, slots, bases: Some(bases) } => {
                let (ranks, bases) = (slots.slice::<u8>(), bases.slice::<u32>());
                let number = |slot: usize| bases[slot >> BLOCK_BITS] + u32::from(ranks[slot]) - 1;
                tabulate(CODE, count, |row| number(words[row].wrapping_sub(*origin) as usize))?
            }
            Method::Hashed(cuckoo) => {
                let slot = cuckoo.slots();
                tabulate(CODE, count, |row| slot(words[row]))?
            }
        })
    }

    /// Whether it has `word`, an `si64` that has been lowered, and its number if so. Neither is ever missing.
    pub fn probe(&self, flow: &mut Flow, word: &Expr) -> [Expr; 2] {
        let word = if word.operands().len() > 1 { flow.named(word.clone()).expr() } else { word.clone() };
        let may_be_null = flow.may_be_null(&word);
        let distance = |origin: i64, outside: i64| {
            let distance = if origin == 0 { word.clone() } else { word.binary(BinaryOp::Sub, &Expr::integer(origin)) };
            if may_be_null { distance.or_else(&Expr::integer(outside)) } else { distance }
        };
        match &self.method {
            Method::Consecutive(least) => {
                let (number, range) = (distance(*least, -1), flow.range(&word));
                let own = i128::from(*least)..i128::from(*least) + self.count as i128;
                if own.contains(range.start()) && own.contains(range.end()) && !may_be_null && !flow.may_fail(&word) {
                    return [Expr::truth(true), number];
                }
                let [unsigned, bound] =
                    [&number, &Expr::integer(self.count as i64)].map(|it| it.cast(ColumnType::UI64));
                [unsigned.compared(Comparison::Lt, &bound), number]
            }
            Method::Direct { origin, slots, bases } => {
                let slot = flow.resolved(&distance(*origin, 0)).clone();
                let slot = flow.named(slot);
                let (entry, number) =
                    (flow.store(slots.clone(), Some(&slot)).expr(), slot.expr().cast(ColumnType::SI64));
                let Some(bases) = bases else { return [entry.cast(ColumnType::Bool), slot.expr()] };
                let block = flow.named(number.binary(BinaryOp::ShiftRight, &Expr::integer(BLOCK_BITS.into())));
                let base = flow.store(bases.clone(), Some(&block)).expr();
                [
                    entry.cast(ColumnType::Bool),
                    base.binary(BinaryOp::Add, &entry.cast(CODE)).binary(BinaryOp::Sub, &code(1)),
                ]
            }
            Method::Hashed(cuckoo) => {
                let [is_found, slot] = cuckoo.probe(flow, &distance(0, 0));
                [
                    if may_be_null { Expr::choice(&word.is_null(), &Expr::truth(false), &is_found) } else { is_found },
                    slot,
                ]
            }
        }
    }
}

/// Replaces each 1 by its place among them, eight at a time, and counts them.
fn rank(block: &mut [u8]) -> u8 {
    const EACH_BYTE: u64 = u64::MAX / 255;
    block.as_chunks_mut().0.iter_mut().fold(0, |before, bytes| {
        let flags = u64::from_le_bytes(*bytes);
        let sums = (flags + u64::from(before)).wrapping_mul(EACH_BYTE);
        *bytes = (sums & (flags * 255)).to_le_bytes();
        (sums >> 56) as u8
    })
}
