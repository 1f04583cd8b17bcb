//! The side of a join that is looked into. The lookup is a part of the other side's kernel.

use std::collections::HashSet;

use ir::ColumnType;
use mdh::Comparison;
use relational::{Column, ColumnId, Expr, Op};
use values::Dictionary;
use values::table::groups::{self, Members};

use super::flow::Flow;
use super::numbering::{Numbering, is_dense};
use super::packing::Packing;
use super::vector::{Vector, first_rows, keys_of, tabulate};
use super::{Outcome, Runner};

/// A condition that equates a value of each side.
#[derive(Clone)]
pub struct Key {
    pub condition: Expr,
    pub probed: Expr,
    pub indexed: Expr,
}

pub struct Index {
    /// Of the rows that count and that can have a partner.
    pub flow: Flow,
    pub keys: Vec<Key>,
    /// Of each key, if that is coded.
    dictionaries: Vec<Option<Dictionary>>,
    /// Without it the words are hashes, and the keys are still to be compared.
    packing: Option<Packing>,
    words: Vector,
    pub numbering: Numbering,
    /// Of single keys among several, by their positions. They rule out rows at less cost.
    filters: Vec<(usize, Numbering)>,
}

/// What a row finds in an index. All has been lowered, and is never missing.
pub struct Probe {
    pub is_found: Expr,
    /// Conditions that follow from that.
    pub filters: Vec<Expr>,
    pub number: Expr,
}

/// Parts the conditions between two sets of columns into keys and the others.
pub fn keys_among(
    conditions: &[Expr],
    probed: &HashSet<ColumnId>,
    indexed: &HashSet<ColumnId>,
) -> (Vec<Key>, Vec<Expr>) {
    let (mut keys, mut others) = (Vec::new(), Vec::new());
    let is_of = |value: &Expr, columns| !value.columns().is_empty() && value.reads_only(columns);
    for condition in conditions {
        let sides = match (condition.op(), condition.operands()) {
            (Op::Compare(Comparison::Eq) | Op::Same, [a, b]) => {
                [[a, b], [b, a]].into_iter().find(|[a, b]| is_of(a, probed) && is_of(b, indexed))
            }
            _ => None,
        };
        match sides {
            Some([a, b]) => keys.push(Key { condition: condition.clone(), probed: a.clone(), indexed: b.clone() }),
            None => others.push(condition.clone()),
        }
    }
    (keys, others)
}

impl Key {
    /// Whether a missing value matches nothing.
    pub fn is_strict(&self) -> bool {
        *self.condition.op() != Op::Same
    }
}

fn hashes(rows: usize, keys: &[Vector]) -> Outcome<Vector> {
    let columns = keys_of(keys.iter().map(|key| (key, !key.ty.is_float())))?;
    Ok(tabulate(ColumnType::SI64, rows, |row| groups::hash(&columns, row) as i64)?)
}

impl Runner<'_> {
    /// For about `probes` rows. With `tests_only`, all that is asked is whether a key is there.
    pub(crate) fn index(&mut self, mut flow: Flow, keys: Vec<Key>, probes: usize, tests_only: bool) -> Outcome<Index> {
        let may_lack = keys.iter().filter(|key| key.is_strict() && flow.may_be_null(&key.indexed));
        let present = Vec::from_iter(may_lack.map(|key| key.indexed.is_null().negated()));
        self.restrict(&mut flow, &present)?;
        let (mut flow, mut values, mut dictionaries) = (self.compacted(flow)?, Vec::new(), Vec::new());
        for key in &keys {
            let value = self.lowered(&mut flow, &key.indexed)?;
            let (value, dictionary) = flow.identifying(&value)?;
            values.push(value);
            dictionaries.push(dictionary);
        }
        let vectors = self.key_vectors(&flow, &values)?;
        let (packing, words) = match self.packed(flow.rows, &vectors)? {
            Some((packing, words)) => (Some(packing), words),
            None => (None, hashes(flow.rows, &vectors)?),
        };
        let optimizes = self.planner.optimizes_queries() || keys.is_empty();
        let is_direct =
            |words: &Vector| optimizes && words.summary().is_some_and(|it| is_dense(it, flow.rows + probes / 4));
        let numbering = match is_direct(&words) {
            true => Numbering::direct(&words, tests_only && packing.is_some())?,
            false => Numbering::hashed(&words)?,
        };
        let mut filters = Vec::new();
        for (position, key) in
            vectors.iter().enumerate().filter(|(_, key)| keys.len() > 1 && key.nulls.is_none() && is_direct(key))
        {
            filters.push((position, Numbering::direct(key, true)?));
        }
        Ok(Index { flow, keys, dictionaries, packing, words, numbering, filters })
    }

    /// Of `sought`, which has a value of `flow` for each key.
    pub(crate) fn probe_for(&mut self, flow: &mut Flow, index: &Index, sought: &[Expr]) -> Outcome<Probe> {
        if index.flow.rows == 0 || flow.rows == 0 {
            return Ok(Probe { is_found: Expr::truth(false), filters: Vec::new(), number: Expr::integer(0) });
        }
        let mut values = Vec::new();
        for (value, dictionary) in sought.iter().zip(&index.dictionaries) {
            let value = self.lowered(flow, value)?;
            values.push(dictionary.as_ref().map_or(Ok(value.clone()), |dictionary| flow.codes_in(&value, dictionary))?);
        }
        let word = match &index.packing {
            Some(packing) => packing.word(&values),
            None => {
                let keys = self.key_vectors(flow, &Vec::from_iter(values.iter().map(|value| flow.unfailing(value))))?;
                let word = flow.store(hashes(flow.rows, &keys)?, None).expr();
                // It is to fail where a key does.
                let fallible = values.iter().filter(|value| flow.may_fail(value));
                fallible.fold(word, |word, value| Expr::choice(&value.is_null(), &word, &word))
            }
        };
        let mut filters = Vec::new();
        for (position, set) in index.filters.iter().filter(|_| !flow.may_fail(&word)).collect::<Vec<_>>() {
            let value = values[*position].cast(ColumnType::SI64);
            filters.extend(is_selective(set, flow, &value).then(|| set.probe(flow, &value)[0].clone()));
        }
        let [is_found, number] = index.numbering.probe(flow, &word);
        Ok(Probe { is_found, filters, number })
    }

    pub(crate) fn probe(&mut self, flow: &mut Flow, index: &Index) -> Outcome<Probe> {
        self.probe_for(flow, index, &Vec::from_iter(index.keys.iter().map(|key| key.probed.clone())))
    }
}

/// Whether testing `value` for being in the set is likely to drop most rows.
pub fn is_selective(set: &Numbering, flow: &Flow, value: &Expr) -> bool {
    2 * set.distinct < flow.domain(value)[0]
}

impl Index {
    /// The conditions of the keys, if finding a word does not settle them.
    pub fn untested(&self) -> Vec<Expr> {
        self.keys.iter().filter(|_| self.packing.is_none()).map(|key| key.condition.clone()).collect()
    }

    /// Whether it has rows, and no two with one word.
    pub fn is_unique(&self) -> bool {
        self.numbering.distinct == self.flow.rows && self.flow.rows > 0
    }

    /// Gives `flow` the columns of the rows with these numbers. It must be unique.
    pub fn attach_to(&self, flow: &mut Flow, number: Expr) -> Outcome<()> {
        let mut row = flow.named(number);
        let ascends = !self.numbering.is_hashed() && self.words.summary().is_some_and(|summary| summary.ascends);
        if !ascends || self.numbering.count > self.flow.rows {
            let numbers = self.numbering.numbers(self.words.slice())?;
            row = flow.store(first_rows(numbers.slice(), self.numbering.count)?, Some(&row));
        }
        flow.attach(&self.flow, &row)
    }

    /// Its rows, by their numbers.
    pub fn members(&self) -> Outcome<Members> {
        Ok(Members::new(self.numbering.numbers(self.words.slice())?.slice(), self.numbering.count)?)
    }

    /// Its keys that are columns, each with the column of the other side that has the same cells after an inner join.
    pub fn equal_columns(&self) -> impl Iterator<Item = [&Column; 2]> {
        let both = self.keys.iter().filter_map(|key| Some([key.indexed.as_column()?, key.probed.as_column()?]));
        both.filter(|[own, other]| self.packing.is_some() && own.ty == other.ty && !own.ty.is_coded())
    }

    pub fn describe(&self) -> String {
        let (rows, keys) =
            (self.flow.rows, Vec::from_iter(self.keys.iter().map(|key| key.indexed.to_string())).join(", "));
        match self.numbering.is_hashed() {
            _ if keys.is_empty() => format!("nested loops over {rows} rows"),
            true => format!("hash lookup of {keys} in {rows} rows"),
            false => format!("direct lookup of {keys} in {rows} rows"),
        }
    }
}
