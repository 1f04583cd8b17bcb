//! Joins in which a row may have several partners. They list the positions of each pair of rows.

use relational::Expr;
use values::table::groups::Members;
use values::{memory, parallel};

use super::flow::Flow;
use super::index::Index;
use super::vector::{CODE, POSITION, Position, RUN, Vector, check_rows, gathered};
use super::{Outcome, Runner};

/// Pairs that other conditions must still test are made about this many at a time.
const BATCH: usize = if cfg!(test) { 16 } else { 1 << 22 };
/// It would take minutes to test more.
const MAX_TESTED: usize = 1 << 35;

/// In the order of the first rows, then of the second.
pub type Pairs = [Vector; 2];

/// Both flows side by side.
pub fn paired([left, right]: [&Flow; 2], [first, second]: Pairs) -> Outcome<Flow> {
    let mut flow = left.taken(first)?;
    let row = flow.store(second, None);
    flow.attach(right, &row)?;
    Ok(flow)
}

impl Runner<'_> {
    /// Refuses so many pairs before any memory is filled for them, if they or the result could not fit.
    fn admit_rows(&self, rows: usize) -> Outcome<usize> {
        memory::admit(check_rows(rows)?, 2 * size_of::<Position>() + self.row_bytes)
            .map_err(|why| format!("the result would have {rows} rows; {why}"))?;
        Ok(rows)
    }

    /// Those that count, have equal keys and meet the `conditions`.
    pub(crate) fn pairs(&mut self, flow: &Flow, index: &Index, conditions: &[Expr]) -> Outcome<Pairs> {
        let (mut probing, conditions) = (flow.clone(), [&index.untested(), conditions].concat());
        let probe = self.probe(&mut probing, index)?;
        self.restrict(&mut probing, &[probe.filters, vec![probe.is_found]].concat())?;
        let rows = self.survivors(&probing)?;
        let numbers = self.evaluate(&probing.only(&rows)?, &[probe.number.cast(CODE)])?.remove(0);
        let (mut rows, mut numbers, members) = (rows.slice::<Position>(), numbers.slice::<u32>(), index.members()?);
        let counts = counted(numbers, &members);
        let total = counts.iter().sum();
        if conditions.is_empty() {
            self.admit_rows(total)?;
            return listed(rows, numbers, &counts, &members);
        }
        if total > MAX_TESTED {
            return Err(format!(
                "this join would test {total} pairs of rows, and the limit is {MAX_TESTED}; join on an equality"
            )
            .into());
        }
        let (mut kept, mut length) = ([Vec::new(), Vec::new()], 0);
        while !rows.is_empty() {
            let mut pairs = 0;
            let has_room = |&&number: &&u32| (pairs < BATCH, pairs += members.of(number).len()).0;
            let count = if total <= BATCH { rows.len() } else { numbers.iter().take_while(has_room).count() };
            let (batch, own) = rows.split_off(..count).zip(numbers.split_off(..count)).expect("they were counted");
            let candidates = listed(batch, own, &counted(own, &members), &members)?;
            let mut both = paired([flow, &index.flow], candidates.clone())?;
            self.restrict(&mut both, &conditions)?;
            let passed = self.survivors(&both)?;
            length = self.admit_rows(length + passed.rows())?;
            for (kept, side) in kept.iter_mut().zip(candidates) {
                kept.push(gathered(&side, passed.slice())?);
            }
        }
        Ok([Vector::stacked(POSITION, &kept[0])?, Vector::stacked(POSITION, &kept[1])?])
    }
}

/// The pairs of each run of rows.
fn counted(numbers: &[u32], members: &Members) -> Vec<usize> {
    parallel::map(numbers.chunks(RUN), |run| run.iter().map(|&number| members.of(number).len()).sum())
}

fn listed(rows: &[Position], numbers: &[u32], counts: &[usize], members: &Members) -> Outcome<Pairs> {
    let (length, mut second) = (check_rows(counts.iter().sum())?, None);
    let first = Vector::build(POSITION, length, |mut own: &mut [Position]| {
        second = Some(Vector::build(POSITION, length, |mut others: &mut [Position]| {
            let share = |&count: &usize| {
                own.split_off_mut(..count).zip(others.split_off_mut(..count)).expect("they were counted")
            };
            parallel::map(
                rows.chunks(RUN).zip(numbers.chunks(RUN)).zip(counts.iter().map(share)),
                |((rows, numbers), (own, others))| {
                    let mut slots = own.iter_mut().zip(others);
                    for (&row, &number) in rows.iter().zip(numbers) {
                        members
                            .of(number)
                            .iter()
                            .zip(&mut slots)
                            .for_each(|(&member, (a, b))| (*a, *b) = (row, member as Position));
                    }
                },
            );
        }));
    })?;
    Ok([first, second.expect("it was just built")?])
}
