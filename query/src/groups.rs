//! Numbers the groups, so that a kernel can add each row to its own. Where it can, the kernel computes that number too.

use ir::ColumnType;
use mdh::{BinaryOp, Comparison};
use relational::{Aggregate, Column, Expr, Function};
use values::Dictionary;
use values::table::groups::Groups;
use values::table::keys;

use super::aggregates::Totals;
use super::flow::{Binding, Flow};
use super::kernels::{Sets, Total};
use super::numbering::{Numbering, is_dense};
use super::packing::{Digit, Packing};
use super::vector::{CODE, POSITION, Position, Vector, first_rows, keys_of, tabulate, true_positions};
use super::{Outcome, Runner};

/// There may be this many numbers, used or not, however few the rows are.
const FEW_GROUPS: usize = 1024;
/// The totals of more have left the fastest cache.
const MANY_GROUPS: usize = 1 << 12;
const MOST_GROUPS: usize = 1 << 26;

/// The group of each row.
pub struct Numbers {
    pub of_row: Vector,
    /// All are below it.
    pub count: usize,
    /// Whether some numbers have no row.
    has_gaps: bool,
}

/// How the keys of a group are found.
enum Decoding {
    Computed(Packing),
    /// As those of the row at this position.
    Row(Vector),
    AnyRow,
}

impl Runner<'_> {
    pub(crate) fn group(
        &mut self,
        flow: Flow,
        keys: &[(Column, Expr)],
        aggregates: &[(Column, Aggregate)],
    ) -> Outcome<Flow> {
        let is_holistic = |own: &Aggregate| own.is_distinct || matches!(own.function, Function::Quantile { .. });
        let all = || aggregates.iter().map(|(_, aggregate)| aggregate);
        let (needed, mut derived) = self.independent(&flow, keys);
        let work =
            Vec::from_iter(needed.iter().map(|(_, key)| key).chain(all().flat_map(Aggregate::expressions)).cloned());
        let mut flow = if all().any(is_holistic) { self.compacted(flow)? } else { self.thinned(flow, &work)? };
        let (values, dictionaries) = self.key_numbers(&mut flow, needed.iter().map(|(_, key)| key))?;
        let may_run = !all().any(|own| is_holistic(own) || matches!(own.function, Function::Comoment(_)));
        let (sets, decoding) = self.sets(&mut flow, &values, may_run)?;
        let (mut groups, mut totals) = (Flow::of_rows(sets.count()), Totals::default());
        if let Sets::Numbered { has_gaps: true, .. } = sets {
            groups.conditions.push(totals.count(&Expr::truth(true)).compared(Comparison::Gt, &Expr::integer(0)));
        }
        match &decoding {
            Decoding::Computed(packing) => {
                let number = groups.row_number();
                for (((key, written), dictionary), value) in
                    needed.into_iter().zip(dictionaries).zip(packing.keys(&number))
                {
                    match dictionary {
                        Some(dictionary) => {
                            _ = groups.bind(&key, Binding::Coded { code: value.cast(CODE), dictionary })
                        }
                        None if key.ty.is_coded() => derived.push((key, written)),
                        None => _ = groups.bind(&key, Binding::Computed(value.cast(key.ty))),
                    }
                }
            }
            _ => derived.extend(needed),
        }
        let row = (!derived.is_empty()).then(|| match decoding {
            Decoding::Row(rows) => groups.store(rows, None),
            _ => totals.of(BinaryOp::Min, &flow.row_number().cast(POSITION), &Expr::truth(true)),
        });
        self.aggregated([&mut flow, &mut groups], &sets, aggregates, totals)?;
        if let Some(row) = row {
            groups.attach(&flow, &row)?;
            derived.iter().try_for_each(|(key, value)| self.define(&mut groups, key, value))?;
        }
        Ok(groups)
    }

    /// The keys that tell groups apart, and those that follow from them.
    #[expect(clippy::type_complexity)]
    fn independent(&self, flow: &Flow, keys: &[(Column, Expr)]) -> (Vec<(Column, Expr)>, Vec<(Column, Expr)>) {
        let (mut needed, mut derived) = (keys.to_vec(), Vec::new());
        for at in (0..keys.len()).rev().filter(|_| self.planner.optimizes_queries() && !flow.is_spread()) {
            let others =
                Vec::from_iter(needed.iter().enumerate().filter(|(own, _)| *own != at).map(|(_, (_, key))| key));
            if !others.is_empty() && !flow.may_fail(&needed[at].1) && flow.is_determined(&needed[at].1, &others) {
                derived.push(needed.remove(at));
            }
        }
        (needed, derived)
    }

    /// Each as a number that is equal where it is, and its dictionary if it is coded.
    fn key_numbers<'a>(
        &mut self,
        flow: &mut Flow,
        keys: impl Iterator<Item = &'a Expr>,
    ) -> Outcome<(Vec<Expr>, Vec<Option<Dictionary>>)> {
        keys.map(|key| self.narrowed(flow, key).and_then(|value| flow.identifying(&value))).collect()
    }

    /// By `keys` that are numbers. It may compact `flow`.
    fn sets(&mut self, flow: &mut Flow, keys: &[Expr], may_run: bool) -> Outcome<(Sets, Decoding)> {
        if keys.is_empty() {
            return Ok((Sets::All, Decoding::AnyRow));
        }
        let optimizes = self.planner.optimizes_queries();
        if optimizes && flow.rows > 0 && keys.iter().all(|key| !key.ty().is_float()) {
            let packing = self.bounded(flow, keys)?;
            let is_sorted = || may_run && flow.conditions.is_empty() && matches!(keys, [only] if flow.ascends(only));
            let most = if packing.count() > MANY_GROUPS as u128 && is_sorted() {
                0
            } else {
                flow.rows.clamp(FEW_GROUPS, MOST_GROUPS)
            };
            if let Some(count) = usize::try_from(packing.count()).ok().filter(|&count| count <= most) {
                self.explain(|| format!("group by computed numbers below {count}"));
                // Rounded, so that a kernel that was tuned under other filters still fits.
                let count = if count < MANY_GROUPS { count.next_power_of_two() } else { count };
                return Ok((
                    Sets::Numbered { number: packing.number(keys, CODE), count, has_gaps: true },
                    Decoding::Computed(packing),
                ));
            }
        }
        *flow = self.compacted(std::mem::take(flow))?;
        let (rows, vectors) = (flow.rows, self.key_vectors(flow, keys)?);
        let words = self.packed(rows, &vectors)?.map(|(_, words)| words).filter(|_| optimizes);
        if let Some(words) =
            words.as_ref().filter(|words| may_run && words.summary().is_some_and(|summary| summary.ascends))
        {
            let words = words.slice::<i64>();
            let is_first = tabulate(ColumnType::Bool, rows, |row| u8::from(row == 0 || words[row] != words[row - 1]))?;
            let firsts = true_positions(&is_first)?;
            let (count, all) = (firsts.rows(), firsts.slice::<Position>());
            self.explain(|| format!("group {rows} rows that are in order into {count} runs"));
            let starts =
                tabulate(ColumnType::SI64, count + 1, |run| all.get(run).map_or(rows as i64, |&row| row.into()))?;
            return Ok((Sets::Runs(starts), Decoding::Row(firsts)));
        }
        let (numbers, how) = self.numbered_by(rows, words, &vectors)?;
        let (count, has_gaps) = (numbers.count, numbers.has_gaps);
        self.explain(|| format!("group by {how} {rows} rows into numbers below {count}"));
        let decoding =
            if has_gaps { Decoding::AnyRow } else { Decoding::Row(first_rows(numbers.of_row.slice(), count)?) };
        Ok((Sets::Numbered { number: flow.store(numbers.of_row, None).expr(), count, has_gaps }, decoding))
    }

    /// For all rows, which spares their conditions.
    fn bounded(&mut self, flow: &Flow, keys: &[Expr]) -> Outcome<Packing> {
        let mut ranges = Vec::from_iter(keys.iter().map(|key| flow.range(key)));
        // Cells on ranks have no summary.
        if flow.is_spread() {
            let bounds = |key: &Expr| {
                [(BinaryOp::Min, i64::MAX), (BinaryOp::Max, i64::MIN)].map(|(op, identity)| {
                    let term = flow.unfailing(key).cast(ColumnType::SI64);
                    Total {
                        op,
                        term: if flow.may_be_null(&term) { term.or_else(&Expr::integer(identity)) } else { term },
                    }
                })
            };
            let all = Flow { conditions: Vec::new(), ..flow.clone() };
            let bounds = self.reduce("bounds", &all, &Sets::All, &Vec::from_iter(keys.iter().flat_map(bounds)))?;
            let end = |vector: &Vector| i128::from(vector.slice::<i64>()[0]);
            ranges = bounds.chunks(2).map(|ends| end(&ends[0])..=end(&ends[1])).collect();
        }
        Ok(ranges.into_iter().zip(keys).map(|(range, key)| Digit::new(range, flow.may_be_null(key))).collect())
    }

    /// The groups of all rows by `values`.
    pub(crate) fn numbered(&mut self, flow: &Flow, values: &[Expr]) -> Outcome<Numbers> {
        let mut flow = flow.clone();
        let (keys, _) = self.key_numbers(&mut flow, values.iter())?;
        let vectors = self.key_vectors(&flow, &keys)?;
        let words = self.packed(flow.rows, &vectors)?.map(|(_, words)| words);
        Ok(self.numbered_by(flow.rows, words, &vectors)?.0)
    }

    /// With the name of the method.
    fn numbered_by(&mut self, rows: usize, words: Option<Vector>, keys: &[Vector]) -> Outcome<(Numbers, &'static str)> {
        if let Some(words) =
            words.as_ref().filter(|words| words.summary().is_some_and(|summary| is_dense(summary, rows / 2)))
        {
            let numbering = Numbering::direct(words, false)?;
            let (count, has_gaps) = (numbering.count, numbering.distinct < numbering.count);
            return Ok((Numbers { of_row: numbering.numbers(words.slice())?, count, has_gaps }, "ranking"));
        }
        let keys = words.as_ref().map_or(keys, std::slice::from_ref);
        let groups =
            Groups::new(rows, &keys::packed(keys_of(keys.iter().map(|key| (key, key.key_flags().is_some())))?))?;
        Ok((
            Numbers { of_row: Vector::copy_of(CODE, &groups.of_row)?, count: groups.count(), has_gaps: false },
            "hashing",
        ))
    }
}

impl Numbers {
    /// Truth values: whether a row is the first of its group.
    pub fn firsts(&self) -> Outcome<Vector> {
        values::memory::admit(self.count, 1)?;
        let mut is_unseen = vec![1; self.count];
        Ok(Vector::build(ColumnType::Bool, self.of_row.rows(), |flags: &mut [u8]| {
            let numbers = self.of_row.slice::<u32>();
            flags
                .iter_mut()
                .zip(numbers)
                .for_each(|(flag, &number)| *flag = std::mem::take(&mut is_unseen[number as usize]));
        })?)
    }
}
