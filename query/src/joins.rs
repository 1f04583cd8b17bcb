//! Outer joins, and the marks that semi and anti joins filter by.

use ir::ColumnType;
use mdh::{Comparison, Scalar};
use relational::{Aggregate, Column, Expr, Function, HostOp, Join, JoinKind, Op, Relation};

use super::flow::Flow;
use super::index::{Index, keys_among};
use super::pairs::{Pairs, paired};
use super::vector::{POSITION, Position, Vector, check_rows, flags, gathered};
use super::{Outcome, Runner};

/// With more pairs than this for each row of both sides, grouping one side costs less than testing them.
const MANY_PARTNERS: usize = 8;

impl Runner<'_> {
    /// The second input of a join, for which the first says what is needed.
    #[inline(never)]
    pub(crate) fn second_input(&mut self, join: &Join, left: &mut Flow, right: &Relation) -> Outcome<Flow> {
        if let Some((table, values)) = &join.domain {
            *left = self.compacted(std::mem::take(left))?;
            let keys =
                Vec::from_iter(values.iter().map(|value| (Column::new("outer", value.ty()), left.unfailing(value))));
            let domain = self.group(left.clone(), &keys, &[])?;
            let domain = self.compacted(domain)?;
            self.tables.insert(*table, (domain, keys.into_iter().map(|(key, _)| key).collect()));
        } else if !matches!(join.kind, JoinKind::Full) {
            let right = self.informed(right.clone(), left, &join.conditions)?;
            return self.flow(&right);
        }
        self.flow(right)
    }

    pub(crate) fn join(&mut self, join: &Join, mut left: Flow, right: Flow) -> Outcome<Flow> {
        let JoinKind::Mark { column, member } = &join.kind else { return self.outer_join(join, left, right) };
        self.row_bytes = 0;
        let mut exists = |left: &mut Flow, also: Expr| {
            self.has_partner(left, right.clone(), &[join.conditions.clone(), also.conjuncts()].concat())
        };
        let mark = match member {
            None => exists(&mut left, Expr::truth(true))?,
            Some((op, [value, candidate])) => {
                let mut alternatives = vec![exists(&mut left, Expr::compare(*op, value, candidate)?)?];
                // It is unknown if a candidate is missing, or if the value is and there is any candidate.
                let unknown = |test: Expr| Expr::all(vec![test, Expr::null(ColumnType::Bool)]);
                if right.may_be_null(candidate) {
                    alternatives.push(unknown(exists(&mut left, candidate.is_null())?));
                }
                if left.may_be_null(value) {
                    alternatives.push(unknown(Expr::all(vec![value.is_null(), exists(&mut left, Expr::truth(true))?])));
                }
                Expr::any(alternatives)
            }
        };
        self.define(&mut left, column, &mark)?;
        Ok(left)
    }

    /// With the conditions that are no keys.
    fn indexed(
        &mut self,
        left: &Flow,
        mut right: Flow,
        conditions: &[Expr],
        tests_only: bool,
    ) -> Outcome<(Index, Vec<Expr>)> {
        let columns = right.columns();
        let (keys, others) = keys_among(conditions, &left.columns(), &columns);
        let (own, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|condition| condition.reads_only(&columns));
        self.restrict(&mut right, &own)?;
        let index = self.index(right, keys, left.rows, tests_only && others.is_empty())?;
        self.explain(|| index.describe());
        Ok((index, others))
    }

    /// A truth value that is never missing. `left` keeps its rows.
    pub(crate) fn has_partner(&mut self, left: &mut Flow, right: Flow, conditions: &[Expr]) -> Outcome<Expr> {
        let (index, conditions) = self.indexed(left, right, conditions, true)?;
        if index.flow.rows == 0 || conditions.is_empty() && index.untested().is_empty() {
            let probe = self.probe(left, &index)?;
            return Ok(Expr::all([probe.filters, vec![probe.is_found]].concat()));
        }
        let candidates = self.candidates(left, &index)?;
        if self.planner.optimizes_queries()
            && candidates.pair_count() > MANY_PARTNERS * (left.rows + index.flow.rows)
            && let Some((extremes, conditions)) = self.extremes(left, &index, &conditions)?
        {
            self.explain(|| "compare with the least and the greatest value of each key".into());
            return self.has_partner(left, extremes, &conditions);
        }
        let matched = self.matched(left, &index, &candidates, &conditions)?;
        Ok(left.store(matched, None).expr())
    }

    /// If one inequality is all that relates the sides beyond their keys, it holds for some partner just if it holds for
    /// the least or the greatest. This gives a row for each key with those two, and the conditions on that row.
    fn extremes(&mut self, left: &Flow, index: &Index, conditions: &[Expr]) -> Outcome<Option<(Flow, Vec<Expr>)>> {
        let (own, others) = (left.columns(), index.flow.columns());
        let (mut kept, mixed): (Vec<_>, Vec<_>) = conditions.iter().cloned().partition(|it| it.reads_only(&own));
        let [test] = &mixed[..] else { return Ok(None) };
        let (Op::Compare(op) | Op::Host(HostOp::Compare(op))) = *test.op() else { return Ok(None) };
        let operands = test.operands();
        let side = (0..2).find(|&side| operands[side].reads_only(&others) && operands[1 - side].reads_only(&own));
        let Some(side) = side.filter(|&side| op != Comparison::Eq && !index.flow.may_fail(&operands[side])) else {
            return Ok(None);
        };
        let with = |condition: &Expr, value: &Expr, column: &Column| {
            let replaced = |operand: &Expr| if operand == value { column.expr() } else { operand.clone() };
            condition.with_operands(condition.operands().iter().map(replaced).collect())
        };
        let (value, mut aggregates) = (&operands[side], Vec::new());
        for (function, holds) in [(Function::Min, op.holds(side, 1 - side)), (Function::Max, op.holds(1 - side, side))]
        {
            if holds {
                aggregates.push((Column::new("extreme", value.ty()), Aggregate::new(function, value)?));
            }
        }
        let keys = index.keys.iter().map(|key| (Column::new("key", key.indexed.ty()), key.indexed.clone()));
        let keys = Vec::from_iter(keys);
        kept.extend(index.keys.iter().zip(&keys).map(|(key, (column, value))| with(&key.condition, value, column)));
        kept.push(Expr::any(aggregates.iter().map(|(column, _)| with(test, value, column)).collect()));
        Ok(Some((self.group(index.flow.clone(), &keys, &aggregates)?, kept)))
    }

    fn outer_join(&mut self, join: &Join, mut left: Flow, mut right: Flow) -> Outcome<Flow> {
        let is_full = matches!(join.kind, JoinKind::Full);
        if is_full {
            right = self.compacted(right)?;
        }
        let number = right.row_number().cast(POSITION);
        let (index, conditions) = self.indexed(&left, right.clone(), &join.conditions, false)?;
        let right = if is_full { &right } else { &index.flow };
        let (mut flow, is_there) = if index.is_unique() && !is_full && left.rows > 0 {
            let probe = self.probe(&mut left, &index)?;
            index.attach_to(&mut left, probe.number)?;
            let is_matched = Column::new("is matched", ColumnType::Bool);
            self.define(
                &mut left,
                &is_matched,
                &Expr::all([vec![probe.is_found], index.untested(), conditions].concat()),
            )?;
            (left, [Expr::truth(true), is_matched.expr()])
        } else {
            let left = self.compacted(left)?;
            let mut pairs = self.pairs(&left, &index, &conditions)?;
            if is_full {
                pairs[1] = gathered(&self.evaluate(&index.flow, &[number])?[0], pairs[1].slice())?;
            }
            let pairs = padded(pairs, left.rows, is_full.then_some(right.rows))?;
            let mut flow = paired([&left, right], pairs.clone())?;
            let is_there = [(&pairs[0], left.rows), (&pairs[1], right.rows)].map(|(side, rows)| match rows {
                0 => Expr::truth(false),
                _ => flow.store(side.clone(), None).expr().compared(Comparison::Ge, &Expr::number(Scalar::Si32(0))),
            });
            (flow, is_there)
        };
        for (values, is_there) in join.padded.iter().zip(is_there) {
            values.iter().try_for_each(|(column, value)| self.define(&mut flow, column, &value.only_if(&is_there)))?;
        }
        Ok(flow)
    }
}

/// Adds each of so many `rows` that is in no pair, in its place, and then each such of so many `others`.
fn padded(pairs: Pairs, rows: usize, others: Option<usize>) -> Outcome<Pairs> {
    let [first, second] = pairs.each_ref().map(Vector::slice::<Position>);
    let lone = |side: &[Position], count: usize| -> Outcome<Vec<Position>> {
        let is_matched = flags(count, side.iter().copied())?;
        values::memory::admit(count, size_of::<Position>())?;
        Ok(memchr::memchr_iter(0, is_matched.slice()).map(|row| row as Position).collect())
    };
    let (own, last) = (lone(first, rows)?, others.map_or(Ok(Vec::new()), |count| lone(second, count))?);
    let length = check_rows(first.len() + own.len() + last.len())?;
    let side = |is_first: bool| {
        Vector::build(POSITION, length, |slots: &mut [Position]| {
            let (matched, mut copied) = (if is_first { first } else { second }, 0);
            for (before, &row) in own.iter().enumerate() {
                let end = copied + first[copied..].iter().take_while(|&&other| other < row).count();
                slots[copied + before..end + before].copy_from_slice(&matched[copied..end]);
                (slots[end + before], copied) = (if is_first { row } else { -1 }, end);
            }
            let (rest, end) = slots[copied + own.len()..].split_at_mut(first.len() - copied);
            rest.copy_from_slice(&matched[copied..]);
            end.iter_mut().zip(&last).for_each(|(slot, &row)| *slot = if is_first { -1 } else { row });
        })
    };
    Ok([side(true)?, side(false)?])
}
