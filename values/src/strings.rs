//! The strings behind the codes of one matrix or column. They are freed with the last cells that use them.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::OutOfMemory;
use crate::memory::admit;

/// The most that the index takes for a string.
const INDEX_BYTES: usize = 16;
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

    /// Those of `codes` in whose strings the needle may start. One search through all their text finds them.
    pub fn containing<'a>(
        &'a self,
        codes: std::ops::Range<usize>,
        needle: &'a memchr::memmem::Finder,
    ) -> impl Iterator<Item = u32> {
        let (mut next, end) = (codes.start, codes.end);
        std::iter::from_fn(move || {
            let start = (next < end).then(|| self.ends[next.saturating_sub(1)])?;
            let found = start + needle.find(&self.text.as_bytes()[start..self.ends[end - 1]])?;
            next += 1 + self.ends[next..end].iter().position(|&own| own >= found + needle.needle().len().min(1))?;
            Some(next as u32 - 1)
        })
    }

    /// Its first code.
    pub fn find(&self, text: &str) -> Result<Option<u32>, OutOfMemory> {
        let Index { hasher, table, .. } = self.admitted_index()?;
        Ok(table.find(hasher.hash_one(text), |&code| self.get(code) == text).copied())
    }

    /// For each code, the first with the same string, unless each is its own.
    pub fn first_codes(&self) -> Result<Option<&[u32]>, OutOfMemory> {
        Ok(Some(&self.admitted_index()?.firsts[..]).filter(|firsts| !firsts.is_empty()))
    }

    /// The first code of `text`, which is added if it is new.
    pub fn intern(&mut self, text: &str) -> Result<u32, OutOfMemory> {
        let next = self.next_code();
        self.admitted_index()?;
        self.make_room(text.len())?;
        let Index { hasher, table, firsts } = self.index.get_mut().expect("it was just built");
        let stored = |code: &u32| part(&self.text, &self.ends, *code);
        match table.entry(hasher.hash_one(text), |code| stored(code) == text, |code| hasher.hash_one(stored(code))) {
            Entry::Occupied(entry) => return Ok(*entry.get()),
            Entry::Vacant(entry) => entry.insert(next),
        };
        firsts.extend((!firsts.is_empty()).then_some(next));
        Ok(self.append(text))
    }

    /// As [`Self::intern`], in a copy if the string is new and others hold them too.
    pub(crate) fn intern_shared(self: &mut Arc<Self>, text: &str) -> Result<u32, OutOfMemory> {
        self.find(text)?.map_or_else(|| self.unshared()?.intern(text), Ok)
    }

    pub(crate) fn unshared(self: &mut Arc<Self>) -> Result<&mut Self, OutOfMemory> {
        if Arc::strong_count(self) > 1 {
            admit(self.bytes() + self.count() * INDEX_BYTES, 1)?;
        }
        Ok(Arc::make_mut(self))
    }

    /// A code for `text`. It stops looking for repeats once those have proved rare.
    pub fn push(&mut self, text: &str) -> Result<u32, OutOfMemory> {
        self.pushes += 1;
        if self.count() > FEW && self.count() * 4 > self.pushes * 3 {
            self.index.take();
        }
        if self.index.get().is_some() {
            self.intern(text)
        } else {
            self.make_room(text.len()).map(|()| self.append(text))
        }
    }

    /// The strings of all, with the new code for each code of each. The first keeps its codes.
    pub fn merged(all: &[&Self]) -> Result<(Self, Vec<Vec<u32>>), OutOfMemory> {
        admit(
            all.iter().map(|own| own.bytes() + own.count() * size_of::<u32>()).sum::<usize>()
                + all[0].count() * INDEX_BYTES,
            1,
        )?;
        let mut merged = Self { remark: all.iter().find_map(|own| own.remark.clone()), ..all[0].clone() };
        if all.iter().any(|own| own.index.get().is_none()) {
            merged.index.take();
            merged.text.reserve_exact(all[1..].iter().map(|own| own.text.len()).sum());
            merged.ends.reserve_exact(all[1..].iter().map(|own| own.count()).sum());
        }
        let later = all[1..].iter().map(|own| own.iter().map(|text| merged.push(text)).collect());
        let codes = [Ok((0..all[0].count() as u32).collect())].into_iter().chain(later).collect::<Result<_, _>>()?;
        Ok((merged, codes))
    }

    /// Whether assignments to `cells` cells may have left so many strings unused that sorting them out pays.
    pub(crate) fn has_outgrown(&self, cells: usize) -> bool {
        self.bytes() > 2 * self.settled_bytes + 16 * cells + 4096
    }

    /// With only the strings of `codes`, which it renumbers unless it fails.
    pub(crate) fn kept_for(&self, codes: &mut [u32]) -> Result<Self, OutOfMemory> {
        admit(codes.len().min(self.count()), 2 * INDEX_BYTES)?;
        let (mut kept, mut known) =
            (Self { remark: self.remark.clone(), ..Self::default() }, hashbrown::HashMap::new());
        for &code in &*codes {
            if let hashbrown::hash_map::Entry::Vacant(entry) = known.entry(code) {
                entry.insert(kept.intern(self.get(code))?);
            }
        }
        codes.iter_mut().for_each(|code| *code = known[&*code]);
        Ok(Self { settled_bytes: kept.bytes(), ..kept })
    }

    /// Refuses a further string of this length if growing for it would run out of memory.
    #[inline]
    fn make_room(&self, length: usize) -> Result<(), OutOfMemory> {
        let text = if self.text.len() + length > self.text.capacity() { 2 * (self.text.len() + length) } else { 0 };
        let ends = if self.ends.len() == self.ends.capacity() { 2 * size_of_val(&self.ends[..]) } else { 0 };
        let index = self.index.get().filter(|index| index.table.len() == index.table.capacity());
        match text + ends + index.map_or(0, |index| INDEX_BYTES * index.table.len()) {
            0 => Ok(()),
            bytes => admit(bytes, 1),
        }
    }

    fn admitted_index(&self) -> Result<&Index, OutOfMemory> {
        self.index.get().map_or_else(|| admit(self.count(), INDEX_BYTES).map(|()| self.index()), Ok)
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
        let codes = ["a", "a", "b", "c", "d", "e", "f", "g", "a", ""].map(|text| strings.push(text).unwrap());
        assert_eq!(codes, [1, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
        assert_eq!(
            (strings.intern("a").unwrap(), strings.intern("h").unwrap(), strings.find("i").unwrap()),
            (1, 10, None)
        );
        assert_eq!(strings.first_codes().unwrap().unwrap()[7..], [7, 1, 0, 10]);
    }
}
