//! Outer joins, and the marks that semi and anti joins filter by.

use ir::ColumnType;
use mdh::{Comparison, Scalar};
use relational::{Column, Expr, Join, JoinKind};

use super::flow::Flow;
use super::index::{Index, Table, keys_among};
use super::pairs::{Pairs, paired};
use super::vector::{POSITION, Position, Vector, check_rows};
use super::{Outcome, Runner};

impl Runner<'_> {
    pub(crate) fn join(&mut self, join: &Join, mut left: Flow, right: Flow) -> Outcome<Flow> {
        let JoinKind::Mark { column, member } = &join.kind else { return self.outer_join(join, left, right) };
        self.row_bytes = 0;
        let mut exists = |left: &mut Flow, also: Expr| {
            self.has_partner(left, right.clone(), &[join.conditions.clone(), also.conjuncts()].concat())
        };
        let mark = match member {
            None => exists(&mut left, Expr::truth(true))?,
            Some([value, candidate]) => {
                let mut alternatives = vec![exists(&mut left, Expr::compare(Comparison::Eq, value, candidate)?)?];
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

    /// With the conditions that the index does not test.
    fn indexed(
        &mut self,
        left: &Flow,
        mut right: Flow,
        conditions: &[Expr],
        tests_only: bool,
    ) -> Outcome<(Index, Vec<Expr>)> {
        let (keys, others) = keys_among(conditions, left, &right);
        let columns = right.columns();
        let (own, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|condition| condition.reads_only(&columns));
        self.restrict(&mut right, &own)?;
        let index = self.index(right, keys, left.rows, tests_only && others.is_empty())?;
        self.explain(|| index.describe());
        let untested = [index.untested(), others].concat();
        Ok((index, untested))
    }

    /// A truth value that is never missing. `left` keeps its rows.
    pub(crate) fn has_partner(&mut self, left: &mut Flow, right: Flow, conditions: &[Expr]) -> Outcome<Expr> {
        let (index, conditions) = self.indexed(left, right, conditions, true)?;
        let matched = match &index.table {
            _ if index.survivors.rows() == 0 => return Ok(Expr::truth(false)),
            _ if index.keys.is_empty() && conditions.is_empty() => return Ok(Expr::truth(true)),
            Table::Dense(dense) if conditions.is_empty() => return Ok(self.probe(left, &index, dense)?.is_found),
            Table::Dense(dense) => {
                // `IN` joins the same table again, which would move these columns. So the result goes to memory.
                let mut both = left.clone();
                let is_found = self.look_up(&mut both, &index, dense)?.0.is_found;
                self.restrict(&mut both, &[vec![is_found], conditions].concat())?;
                flags(left.rows, self.survivors(&both)?.slice().iter().copied())?
            }
            Table::Hashed { .. } => {
                let rows = self.survivors(left)?;
                match conditions.is_empty() {
                    true => flags(left.rows, self.matches(left, &rows, &index)?.into_iter().map(|(row, _)| row))?,
                    false => {
                        flags(left.rows, self.pairs(left, &rows, &index, &conditions)?[0].slice().iter().copied())?
                    }
                }
            }
        };
        Ok(left.store(matched, None).expr())
    }

    fn outer_join(&mut self, join: &Join, left: Flow, right: Flow) -> Outcome<Flow> {
        let unmatched = matches!(join.kind, JoinKind::Full).then(|| self.survivors(&right)).transpose()?;
        let has_rows = [left.rows > 0, right.rows > 0];
        let (index, conditions) = self.indexed(&left, right, &join.conditions, false)?;
        let (mut flow, is_there) = match &index.table {
            Table::Dense(dense) if unmatched.is_none() => {
                let mut flow = left;
                let is_found = self.look_up(&mut flow, &index, dense)?.0.is_found;
                let is_matched = Column::new("is matched", ColumnType::Bool);
                self.define(&mut flow, &is_matched, &Expr::all([vec![is_found], conditions].concat()))?;
                (flow, [Expr::truth(true), is_matched.expr()])
            }
            _ => {
                let rows = self.survivors(&left)?;
                let pairs =
                    padded(self.all_pairs(&left, &rows, &index, conditions)?, &rows, unmatched, index.flow.rows)?;
                let mut flow = Flow { partners: Vec::new(), ..paired([&left, &index.flow], pairs.clone()).0 };
                let is_there = pairs
                    .map(|side| flow.store(side, None).expr().compared(Comparison::Ge, &Expr::number(Scalar::Si32(0))));
                (flow, is_there)
            }
        };
        for ((values, is_there), has_rows) in join.padded.iter().zip(is_there).zip(has_rows) {
            for (column, value) in values {
                self.define(
                    &mut flow,
                    column,
                    &if has_rows { value.only_if(&is_there) } else { Expr::null(column.ty) },
                )?;
            }
        }
        Ok(flow)
    }

    /// Through either kind of table.
    fn all_pairs(&mut self, left: &Flow, rows: &Vector, index: &Index, conditions: Vec<Expr>) -> Outcome<Pairs> {
        let Table::Dense(dense) = &index.table else { return self.pairs(left, rows, index, &conditions) };
        let mut both = left.clone();
        let (lookup, partner) = self.look_up(&mut both, index, dense)?;
        let own = both.row_number();
        self.restrict(&mut both, &[vec![lookup.is_found], conditions].concat())?;
        let both = self.compacted(both)?;
        let positions = self.evaluate(&both, &[own.cast(POSITION), partner.expr()])?;
        Ok(positions.try_into().expect("both were asked for"))
    }
}

fn flags(length: usize, set: impl Iterator<Item = Position>) -> Outcome<Vector> {
    Ok(Vector::build(ColumnType::Bool, length, |flags: &mut [u8]| set.for_each(|row| flags[row as usize] = 1))?)
}

/// Adds each of `rows` that is in no pair, in its place, and then each of `others`, of a side with `length` rows.
fn padded(pairs: Pairs, rows: &Vector, others: Option<Vector>, length: usize) -> Outcome<Pairs> {
    let mut matched = pairs[0].slice::<Position>().iter().zip(pairs[1].slice::<Position>()).peekable();
    let mut all: (Vec<Position>, Vec<Position>) = Default::default();
    let most = pairs[0].rows() + rows.rows() + others.as_ref().map_or(0, Vector::rows);
    [&mut all.0, &mut all.1].into_iter().try_for_each(|side| values::memory::reserve(side, most))?;
    for &row in rows.slice::<Position>() {
        if matched.peek().is_none_or(|(own, _)| **own != row) {
            all.extend([(row, -1)]);
        }
        all.extend(std::iter::from_fn(|| matched.next_if(|(own, _)| **own == row)).map(|(own, other)| (*own, *other)));
    }
    if let Some(others) = others {
        let is_matched = flags(length, pairs[1].slice().iter().copied())?;
        let lone = others.slice::<Position>().iter().filter(|&&row| is_matched.slice::<u8>()[row as usize] == 0);
        all.extend(lone.map(|&row| (-1, row)));
    }
    check_rows(all.0.len())?;
    Ok([Vector::copy_of(POSITION, &all.0)?, Vector::copy_of(POSITION, &all.1)?])
}
