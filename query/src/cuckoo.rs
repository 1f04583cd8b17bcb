//! A hash table that a kernel can probe: a word is in one of two slots, so a probe is two reads and no loop.

use ir::ColumnType;
use mdh::{BinaryOp, Comparison, Scalar};
use relational::Expr;
use values::table::groups::{HASH_FACTORS, hash_word};
use values::{memory, parallel};

use super::Outcome;
use super::flow::Flow;
use super::vector::{RUN, Vector};

/// Both slots of a word lie in one partition, which one thread fills and which should stay in its cache.
const PARTITION_BITS: u32 = 15;
const MOST_PARTITION_BITS: u32 = 8;
const MOST_EVICTIONS: usize = 500;

/// It holds the words' hashes, which are a bijection of them. 0 is an empty slot.
pub struct Cuckoo {
    table: Vector,
    shape: Shape,
}

#[derive(Clone, Copy)]
struct Shape {
    seed: u64,
    bits: u32,
    /// Of a slot's number within its partition.
    inner_bits: u32,
}

impl Shape {
    fn hash(self, word: i64) -> u64 {
        hash_word(word as u64 ^ self.seed)
    }

    fn slots(self, hash: u64) -> [usize; 2] {
        let first = hash >> (64 - self.bits);
        [first as usize, (first ^ hash & self.inner_mask()) as usize]
    }

    fn inner_mask(self) -> u64 {
        (1 << self.inner_bits) - 1
    }

    /// Whether it is new, unless there is no room for it.
    fn insert(self, mut hash: u64, partition: &mut [u64]) -> Option<bool> {
        let slots = |hash| self.slots(hash).map(|slot| slot & self.inner_mask() as usize);
        let [first, second] = slots(hash);
        if partition[first] == hash || partition[second] == hash || hash == 0 {
            return (hash != 0).then_some(false);
        }
        let mut slot = if partition[first] == 0 { first } else { second };
        for _ in 0..MOST_EVICTIONS {
            hash = std::mem::replace(&mut partition[slot], hash);
            if hash == 0 {
                return Some(true);
            }
            slot ^= slots(hash)[0] ^ slots(hash)[1];
        }
        None
    }
}

impl Cuckoo {
    /// With the number of different words.
    pub fn new(words: &[i64]) -> Outcome<(Self, usize)> {
        let least_bits = (words.len() * 5 / 2).max(64).next_power_of_two().ilog2().min(32);
        for attempt in 1_u32.. {
            values::interrupt::check()?;
            let (seed, bits) = (HASH_FACTORS[1].wrapping_mul(attempt.into()), (least_bits + attempt / 4).min(32));
            let shape = Shape {
                seed,
                bits,
                inner_bits: bits.min(PARTITION_BITS.max(bits.saturating_sub(MOST_PARTITION_BITS))),
            };
            let partitions = 1 << (bits - shape.inner_bits);
            memory::admit(words.len(), 2 * size_of::<u64>())?;
            let dealt = parallel::map(words.chunks(RUN), |run| {
                let mut hands =
                    Vec::from_iter((0..partitions).map(|_| Vec::with_capacity(run.len() / partitions * 9 / 8)));
                run.iter()
                    .map(|&word| shape.hash(word))
                    .for_each(|hash| hands[shape.slots(hash)[0] >> shape.inner_bits].push(hash));
                hands
            });
            let mut distinct = None;
            let table = Vector::build(ColumnType::UI64, 1 << bits, |table: &mut [u64]| {
                let fill = |(number, partition): (usize, &mut [u64])| {
                    let mut hashes = dealt.iter().flat_map(|hands| &hands[number]);
                    hashes.try_fold(0, |count, &hash| Some(count + usize::from(shape.insert(hash, partition)?)))
                };
                distinct = parallel::map(table.chunks_mut(1 << shape.inner_bits).enumerate(), fill).into_iter().sum();
            })?;
            if let Some(distinct) = distinct {
                return Ok((Self { table, shape }, distinct));
            }
        }
        unreachable!("each attempt is likely to succeed")
    }

    pub fn slot_count(&self) -> usize {
        self.table.rows()
    }

    /// Gives the slot of a word that it holds.
    pub fn slots(&self) -> impl Fn(i64) -> u32 + Sync {
        let (table, shape) = (self.table.slice::<u64>(), self.shape);
        move |word| {
            let hash = shape.hash(word);
            let [first, second] = shape.slots(hash);
            std::hint::select_unpredictable(table[first] == hash, first, second) as u32
        }
    }

    /// Whether it holds `word`, which is never missing, and in which slot.
    pub fn probe(&self, flow: &mut Flow, word: &Expr) -> [Expr; 2] {
        let (constant, Shape { seed, bits, .. }) = (|value: u64| Expr::number(Scalar::Ui64(value)), self.shape);
        let mix = |hash: Expr, &factor: &u64| {
            let product = hash.binary(BinaryOp::Mul, &constant(factor));
            flow.named(product.binary(BinaryOp::BitXor, &product.binary(BinaryOp::ShiftRight, &constant(32)))).expr()
        };
        let hash = HASH_FACTORS.iter().fold(word.cast(ColumnType::UI64).binary(BinaryOp::BitXor, &constant(seed)), mix);
        let first = hash.binary(BinaryOp::ShiftRight, &constant((64 - bits).into()));
        let second = first.binary(BinaryOp::BitXor, &hash.binary(BinaryOp::BitAnd, &constant(self.shape.inner_mask())));
        let slots = [first, second].map(|slot| flow.named(slot.cast(super::vector::CODE)));
        let [in_first, in_second] = slots
            .each_ref()
            .map(|slot| flow.store(self.table.clone(), Some(slot)).expr().compared(Comparison::Eq, &hash));
        let slot = Expr::choice(&in_first, &slots[0].expr(), &slots[1].expr());
        [
            Expr::choice(
                &hash.compared(Comparison::Ne, &constant(0)),
                &Expr::any(vec![in_first, in_second]),
                &Expr::truth(false),
            ),
            slot,
        ]
    }
}
