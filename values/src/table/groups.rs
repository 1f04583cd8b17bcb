//! Finds the rows with equal keys. They are dealt into partitions by their hashes, which threads then take one at a time.

use hashbrown::HashTable;

use super::keys::{Keys, TABLE_BYTES};
use crate::memory::admit;
use crate::parallel::RUN;
use crate::{FetchError, OutOfMemory, interrupt, parallel};

/// A partition's table should stay in the cache, and its rows should fill whole lines when they are dealt.
const MOST_PARTITIONS: usize = 256;
/// What a row takes once it is dealt, with the room that some hands have to spare.
const DEALT_BYTES: usize = 24;

/// Of fewer than 2^32 rows. The numbers of the groups depend on the keys alone, and not on the threads.
pub struct Groups {
    pub of_row: Vec<u32>,
    pub first_rows: Vec<u32>,
}

/// The rows of each group, ascending.
pub struct Members {
    starts: Vec<u32>,
    rows: Vec<u32>,
}

pub const HASH_FACTORS: [u64; 2] = [0x9e37_79b9_7f4a_7c15, 0xd6e8_feb8_6659_fd93];

/// A bijection.
#[inline]
pub fn hash_word(word: u64) -> u64 {
    HASH_FACTORS.iter().fold(word, |hash, &factor| hash.wrapping_mul(factor) ^ hash.wrapping_mul(factor) >> 32)
}

/// Of a single column it is a bijection, so that equal hashes are equal keys.
pub fn hash(columns: &[Keys], row: usize) -> u64 {
    columns.iter().fold(0, |hash: u64, keys| hash_word(hash.rotate_left(23) ^ keys[row]))
}

/// By bits that a table does not use.
fn partition_of(hash: u64, count: usize) -> usize {
    (hash >> 40) as usize & (count - 1)
}

/// Given that their hashes are equal, the last keys are if all the others are.
fn are_equal(columns: &[Keys], row: usize, other: impl Fn() -> u32) -> bool {
    columns.iter().rev().skip(1).all(|keys| keys[row] == keys[other() as usize])
}

impl Groups {
    pub fn new(rows: usize, columns: &[Keys]) -> Result<Self, FetchError> {
        let count = (rows / RUN).next_power_of_two().min(MOST_PARTITIONS);
        admit(rows, DEALT_BYTES)?;
        let dealt = parallel::map(parallel::runs(rows, RUN), |run| {
            let mut hands: Vec<_> = (0..count).map(|_| Vec::with_capacity(run.len() / count * 9 / 8)).collect();
            for (hash, row) in run.map(|row| (hash(columns, row), row as u32)) {
                hands[partition_of(hash, count)].push((hash, row));
            }
            hands
        });
        interrupt::check()?;
        let found = parallel::try_map(0..count, |partition| {
            let (mut table, mut first_rows) = (HashTable::new(), Vec::<u32>::new());
            let mut group_of = |&(own, row): &(u64, u32)| {
                if table.len() == table.capacity() {
                    admit(table.len(), TABLE_BYTES + 2 * size_of::<u32>())?;
                }
                let is_own = |&(hash, group): &(u64, u32)| {
                    hash == own && are_equal(columns, row as usize, || first_rows[group as usize])
                };
                let entry = table.entry(own, is_own, |&(hash, _)| hash).or_insert_with(|| {
                    first_rows.push(row);
                    (own, first_rows.len() as u32 - 1)
                });
                Ok::<_, OutOfMemory>(entry.get().1)
            };
            let mut groups = Vec::new();
            for hand in dealt.iter().map(|hands| &hands[partition]) {
                admit(hand.len(), size_of::<u32>())?;
                let mut own = Vec::with_capacity(hand.len());
                hand.iter().try_for_each(|row| group_of(row).map(|group| own.push(group)))?;
                groups.push(own);
            }
            Ok::<_, OutOfMemory>((first_rows, groups))
        })?;
        interrupt::check()?;
        admit(rows + 2 * found.iter().map(|(own, _)| own.len()).sum::<usize>(), size_of::<u32>())?;
        let (mut first_groups, mut first_rows, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
        for (own, groups) in found {
            first_groups.push(first_rows.len() as u32);
            first_rows.extend(own);
            numbers.push(groups);
        }
        let mut of_row = vec![0; rows];
        parallel::map(of_row.chunks_mut(RUN).zip(&dealt).enumerate(), |(run, (slots, hands))| {
            for ((hand, numbers), first) in hands.iter().zip(&numbers).zip(&first_groups) {
                hand.iter()
                    .zip(&numbers[run])
                    .for_each(|(&(_, row), number)| slots[row as usize % RUN] = first + number);
            }
        });
        Ok(Self { of_row, first_rows })
    }

    pub fn count(&self) -> usize {
        self.first_rows.len()
    }
}

impl Members {
    /// From the group of each row, which is below `count`.
    pub fn new(of_row: &[u32], count: usize) -> Result<Self, OutOfMemory> {
        admit(count + of_row.len(), size_of::<u32>())?;
        let mut starts = vec![0; count + 1];
        of_row.iter().for_each(|&group| starts[group as usize] += 1);
        (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        // Each entry begins as its group's end, and moves to its start as the group is filled from behind.
        let mut rows = vec![0; of_row.len()];
        for (row, &group) in of_row.iter().enumerate().rev() {
            starts[group as usize] -= 1;
            rows[starts[group as usize] as usize] = row as u32;
        }
        Ok(Self { starts, rows })
    }

    #[inline]
    pub fn of(&self, group: u32) -> &[u32] {
        &self.rows[self.starts[group as usize] as usize..self.starts[group as usize + 1] as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_share_a_group_exactly_if_they_share_all_keys() {
        let columns =
            vec![Vec::from_iter((0..500).map(|row| row % 7)), Vec::from_iter((0..500).map(|row| (row % 5) << 60))];
        let groups = Groups::new(500, &columns).unwrap();
        assert_eq!(groups.count(), 35);
        let members = Members::new(&groups.of_row, 35).unwrap();
        for row in 0..500 {
            assert_eq!(members.of(groups.of_row[row]), Vec::from_iter((row as u32 % 35..500).step_by(35)));
            assert_eq!(groups.first_rows[groups.of_row[row] as usize], row as u32 % 35);
        }
    }
}
