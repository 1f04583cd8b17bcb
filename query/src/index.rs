//! The side of a join that is looked into: by position where its keys are dense, and else through a hash table.

use std::sync::Arc;

use ir::ColumnType;
use mdh::{BinaryOp, Comparison};
use relational::{Column, Expr, Op};
use values::Dictionary;
use values::table::cells;
use values::table::groups::Groups;

use super::flow::{Binding, Flow, Lookup};
use super::vector::{POSITION, Position, Vector, keys_of};
use super::{Outcome, Runner};

/// A table of this many slots is cheap, whatever it is for.
const FEW_SLOTS: usize = 1 << 12;
const MOST_SLOTS: usize = 1 << 28;
/// Clearing this many slots costs about as much as hashing one row.
const SLOTS_A_ROW: usize = 8;

/// A condition that equates a value of each side.
#[derive(Clone, PartialEq)]
pub struct Key {
    pub condition: Expr,
    pub probed: Expr,
    pub indexed: Expr,
}

pub struct Index {
    pub flow: Flow,
    /// The rows that count and that can have a partner.
    pub survivors: Vector,
    pub keys: Vec<Key>,
    /// Of each key, if that is coded.
    dictionaries: Vec<Option<Dictionary>>,
    pub table: Table,
}

pub enum Table {
    Dense(Dense),
    Hashed { groups: Groups, has_nulls: Vec<bool> },
}

/// Of one key. Its slot is its distance from `origin`.
pub struct Dense {
    pub key: usize,
    origin: i64,
    slots: Arc<[u32]>,
    is_taken: Vector,
}

/// Parts the conditions between two flows into keys and the others.
pub fn keys_among(conditions: &[Expr], probed: &Flow, indexed: &Flow) -> (Vec<Key>, Vec<Expr>) {
    let (mut keys, mut others) = (Vec::new(), Vec::new());
    let is_of = |value: &Expr, flow: &Flow| {
        let columns = value.columns();
        !columns.is_empty() && columns.iter().all(|column| flow.bindings.contains_key(&column.id))
    };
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

impl Runner<'_> {
    /// For `probes` rows. With `tests_only`, all that is asked is whether a key is there.
    pub(crate) fn index(&mut self, mut flow: Flow, keys: Vec<Key>, probes: usize, tests_only: bool) -> Outcome<Index> {
        let is_strict = |key: &&Key| *key.condition.op() != Op::Same && flow.may_be_null(&key.indexed);
        let present: Vec<_> = keys.iter().filter(is_strict).map(|key| key.indexed.is_null().negated()).collect();
        self.restrict(&mut flow, &present)?;
        let survivors = self.survivors(&flow)?;
        let values =
            self.evaluate(&flow.only(&survivors), &Vec::from_iter(keys.iter().map(|key| key.indexed.clone())))?;
        let dictionaries = values.iter().map(|key| key.ty.is_coded().then(|| key.dictionary())).collect();
        let room = (SLOTS_A_ROW * (probes + survivors.rows())).clamp(FEW_SLOTS, MOST_SLOTS);
        let mut dense = None;
        for (position, key) in values.iter().enumerate().filter(|_| self.planner.optimizes_queries()) {
            if dense.is_none() {
                dense = Dense::new(position, key, room, tests_only && keys.len() == 1)?;
            }
        }
        let table = if let Some(dense) = dense {
            Table::Dense(dense)
        } else {
            let has_nulls: Vec<_> =
                values.iter().map(|key| key.key_flags().is_some_and(|flags| flags.contains(&1))).collect();
            let columns = keys_of(values.iter().zip(has_nulls.iter().copied()))?;
            Table::Hashed { groups: Groups::new(survivors.rows(), columns)?, has_nulls }
        };
        Ok(Index { flow, survivors, keys, dictionaries, table })
    }

    /// The value that `flow` seeks for one of the keys, with a string as its code in the index.
    pub(crate) fn sought(&mut self, flow: &mut Flow, index: &Index, key: usize) -> Outcome<Expr> {
        let value = self.lowered(flow, &index.keys[key].probed)?;
        index.dictionaries[key].as_ref().map_or(Ok(value.clone()), |dictionary| flow.codes_in(&value, dictionary))
    }

    /// Gives `flow` the columns of its partners, and the column of their positions. The other keys are still to be tested.
    pub(crate) fn look_up(&mut self, flow: &mut Flow, index: &Index, dense: &Dense) -> Outcome<(Lookup, Column)> {
        let lookup = self.probe(flow, index, dense)?;
        let rows = Vector::build(POSITION, lookup.slot_count, |rows: &mut [Position]| {
            dense.slots.iter().zip(index.survivors.slice()).for_each(|(&slot, &row)| rows[slot as usize] = row);
        })?;
        let row = flow.store(rows, Some(&lookup.slot));
        flow.attach(&index.flow, &row);
        Ok((lookup, row))
    }

    pub(crate) fn probe(&mut self, flow: &mut Flow, index: &Index, dense: &Dense) -> Outcome<Lookup> {
        let key = self.sought(flow, index, dense.key)?;
        // Codes that need no translation are still the column that they were.
        let key = match (key.op(), key.operands()) {
            (Op::Cast, [coded]) if coded.ty().is_coded() => coded.clone(),
            _ => key,
        };
        // A column of positions is trusted to stay inside, so only other types can be slots as they are.
        let slot = key
            .as_column()
            .filter(|column| dense.origin == 0 && column.ty != POSITION && !flow.may_be_null(&key))
            .cloned();
        let slot = slot.unwrap_or_else(|| {
            let distance = key.cast(ColumnType::SI64).binary(BinaryOp::Sub, &Expr::integer(dense.origin));
            let distance = if flow.may_be_null(&key) { distance.or_else(&Expr::integer(0)) } else { distance };
            let slot = Column::new("slot", ColumnType::SI64);
            flow.bind(&slot, Binding::Computed(distance));
            slot
        });
        let is_found = flow.store(dense.is_taken.clone(), Some(&slot)).expr();
        Ok(Lookup { slot, slot_count: dense.is_taken.rows(), slots: dense.slots.clone(), is_found })
    }
}

impl Dense {
    /// If the integers or codes of `key` fit in `room` slots, and none repeats.
    fn new(position: usize, key: &Vector, room: usize, may_repeat: bool) -> Outcome<Option<Self>> {
        if key.ty.is_float() || key.rows() == 0 || key.key_flags().is_some_and(|flags| flags.contains(&1)) {
            return Ok(None);
        }
        let words = cells::words(&Vector { cells: key.cells.canonical()?, ..key.clone() }.raw(), 0)?;
        let (least, greatest) =
            words.iter().fold((i64::MAX, i64::MIN), |(low, high), &word| (low.min(word as i64), high.max(word as i64)));
        let span = greatest.abs_diff(least);
        if span >= room as u64 {
            return Ok(None);
        }
        // Keys that start near 0 are their own slots.
        let origin = if (1..=(span as i64).max(FEW_SLOTS as i64)).contains(&least) { 0 } else { least.wrapping_sub(1) };
        values::memory::admit(words.len(), size_of::<u32>())?;
        let slots: Arc<[u32]> = words.iter().map(|&word| (word as i64).wrapping_sub(origin) as u32).collect();
        let mut repeats = 0;
        // Rounded, so that a kernel that was tuned under other filters still fits.
        let length = (greatest.wrapping_sub(origin) as usize + 2).next_power_of_two();
        let is_taken = Vector::build(ColumnType::Bool, length, |is_taken: &mut [u8]| {
            slots.iter().for_each(|&slot| repeats |= std::mem::replace(&mut is_taken[slot as usize], 1));
        })?;
        Ok((may_repeat || repeats == 0).then_some(Self { key: position, origin, slots, is_taken }))
    }
}

impl Index {
    /// The conditions of the keys that its table does not test.
    pub fn untested(&self) -> Vec<Expr> {
        let is_untested =
            |&(position, _): &(usize, &Key)| matches!(&self.table, Table::Dense(dense) if dense.key != position);
        self.keys.iter().enumerate().filter(is_untested).map(|(_, key)| key.condition.clone()).collect()
    }

    /// How many partners a row is expected to have, if its key is one of those that the side had before its filters.
    pub fn fan_out(&self) -> f64 {
        let (rows, share) = (self.survivors.rows() as f64, self.survivors.rows() as f64 / self.flow.rows.max(1) as f64);
        match &self.table {
            Table::Hashed { groups, .. } if groups.count() > 0 => {
                let repeats = rows / groups.count() as f64;
                repeats * share.powf(repeats.recip())
            }
            _ => share,
        }
    }

    pub fn describe(&self) -> String {
        let (rows, all) = (self.survivors.rows(), self.flow.rows);
        let keys = Vec::from_iter(self.keys.iter().map(|key| key.indexed.to_string())).join(", ");
        match &self.table {
            Table::Dense(dense) => format!("direct lookup of {} in {rows} of {all} rows", self.keys[dense.key].indexed),
            Table::Hashed { .. } if keys.is_empty() => format!("nested loops over {rows} of {all} rows"),
            Table::Hashed { .. } => format!("hash join on {keys} with {rows} of {all} rows"),
        }
    }
}
