//! The strings behind the codes of one matrix or column. They are freed with the last cells that use them.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

/// An index of more strings than this has left the cache, and is only worth keeping up if it finds many repeats.
const FEW: usize = if cfg!(test) { 4 } else { 1 << 14 };

/// Code 0 is the empty string, as cells start at 0. A string may have several codes, but a matrix uses only its first.
#[derive(Clone, Debug)]
pub struct Strings {
    text: String,
    ends: Vec<usize>,
    /// Built when it is first needed, unless it was kept up from the start.
    index: OnceLock<Index>,
    pushes: usize,
    /// Its [bytes](Self::bytes) when none of its strings was known to be unused.
    settled_bytes: usize,
    /// Why a file's column of mostly numbers is text, for the message of whatever then needs numbers.
    pub remark: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default)]
struct Index {
    hasher: DefaultHashBuilder,
    table: HashTable<u32>,
    /// For each code, the first with the same string. Empty if there are no repeats.
    firsts: Vec<u32>,
}

impl Default for Strings {
    fn default() -> Self {
        let (text, index) = (String::new(), OnceLock::new());
        let strings = Self { text, ends: vec![0], index, pushes: 0, settled_bytes: 0, remark: None };
        strings.index();
        strings
    }
}

fn part<'a>(text: &'a str, ends: &[usize], code: u32) -> &'a str {
    &text[ends[code.saturating_sub(1) as usize]..ends[code as usize]]
}

impl Strings {
    /// All codes are below it.
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, code: u32) -> &str {
        part(&self.text, &self.ends, code)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.count()).map(|code| self.get(code as u32))
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.ends[..])
    }

    /// Its first code.
    pub fn find(&self, text: &str) -> Option<u32> {
        let Index { hasher, table, .. } = self.index();
        table.find(hasher.hash_one(text), |&code| self.get(code) == text).copied()
    }

    /// For each code, the first with the same string, unless each is its own.
    pub fn first_codes(&self) -> Option<&[u32]> {
        Some(&self.index().firsts[..]).filter(|firsts| !firsts.is_empty())
    }

    /// Refuses a further string of this length if growing for it could run out of memory.
    pub(crate) fn make_room(&self, length: usize) -> Result<(), crate::OutOfMemory> {
        let text = if self.text.len() + length > self.text.capacity() { self.text.len() + length } else { 0 };
        let ends = if self.ends.len() == self.ends.capacity() { size_of_val(&self.ends[..]) } else { 0 };
        let index = self.index.get().filter(|index| index.table.len() == index.table.capacity());
        crate::memory::admit(text + ends + index.map_or(0, |index| 8 * index.table.len()), 2)
    }

    /// The first code of `text`, which is added if it is new.
    pub fn intern(&mut self, text: &str) -> u32 {
        let next = self.next_code();
        self.index();
        let Index { hasher, table, firsts } = self.index.get_mut().expect("it was just built");
        let stored = |code: &u32| part(&self.text, &self.ends, *code);
        match table.entry(hasher.hash_one(text), |code| stored(code) == text, |code| hasher.hash_one(stored(code))) {
            Entry::Occupied(entry) => return *entry.get(),
            Entry::Vacant(entry) => entry.insert(next),
        };
        firsts.extend((!firsts.is_empty()).then_some(next));
        self.append(text)
    }

    /// A code for `text`. It stops looking for repeats once those have proved rare.
    pub fn push(&mut self, text: &str) -> u32 {
        self.pushes += 1;
        if self.count() > FEW && self.count() * 4 > self.pushes * 3 {
            self.index.take();
        }
        if self.index.get().is_some() { self.intern(text) } else { self.append(text) }
    }

    /// The strings of all, with the new code for each code of each. The first keeps its codes.
    pub fn merged(all: &[&Self]) -> (Self, Vec<Vec<u32>>) {
        let mut merged = Self { remark: all.iter().find_map(|own| own.remark.clone()), ..all[0].clone() };
        if all.iter().any(|own| own.index.get().is_none()) {
            merged.index.take();
            merged.text.reserve_exact(all[1..].iter().map(|own| own.text.len()).sum());
            merged.ends.reserve_exact(all[1..].iter().map(|own| own.count()).sum());
        }
        let later = all[1..].iter().map(|own| own.iter().map(|text| merged.push(text)).collect());
        let codes = [(0..all[0].count() as u32).collect()].into_iter().chain(later).collect();
        (merged, codes)
    }

    /// Whether assignments to `cells` cells may have left so many strings unused that sorting them out pays.
    pub(crate) fn has_outgrown(&self, cells: usize) -> bool {
        self.bytes() > 2 * self.settled_bytes + 16 * cells + 4096
    }

    /// With only the strings of `codes`, which it renumbers.
    pub(crate) fn kept_for(&self, codes: &mut [u32]) -> Self {
        let (mut kept, mut known) =
            (Self { remark: self.remark.clone(), ..Self::default() }, hashbrown::HashMap::new());
        codes.iter_mut().for_each(|code| *code = *known.entry(*code).or_insert_with(|| kept.intern(self.get(*code))));
        Self { settled_bytes: kept.bytes(), ..kept }
    }

    fn next_code(&self) -> u32 {
        u32::try_from(self.count()).expect("memory ends before the codes do")
    }

    fn append(&mut self, text: &str) -> u32 {
        let code = self.next_code();
        self.text.push_str(text);
        self.ends.push(self.text.len());
        code
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let (hasher, mut table) = (DefaultHashBuilder::default(), HashTable::with_capacity(self.count()));
            let first = |(code, text): (usize, &str)| {
                let rehash = |code: &u32| hasher.hash_one(self.get(*code));
                *table.entry(hasher.hash_one(text), |&own| self.get(own) == text, rehash).or_insert(code as u32).get()
            };
            let firsts = self.iter().enumerate().map(first).collect();
            Index { firsts: if table.len() == self.count() { Vec::new() } else { firsts }, hasher, table }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_that_was_not_looked_for_is_found_later() {
        let mut strings = Strings::default();
        let codes = ["a", "a", "b", "c", "d", "e", "f", "g", "a", ""].map(|text| strings.push(text));
        assert_eq!(codes, [1, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
        assert_eq!((strings.intern("a"), strings.intern("h"), strings.find("i")), (1, 10, None));
        assert_eq!(strings.first_codes().unwrap()[7..], [7, 1, 0, 10]);
    }
}
