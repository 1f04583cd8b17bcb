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
/// A row that needs only one partner tries so many before the rest.
const FIRST_TRIED: usize = if cfg!(test) { 2 } else { 16 };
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

    /// The rows of `flow` that count and whose keys are in the index.
    pub(crate) fn candidates(&mut self, flow: &Flow, index: &Index) -> Outcome<Candidates> {
        let mut probing = flow.clone();
        let probe = self.probe(&mut probing, index)?;
        self.restrict(&mut probing, &[probe.filters, vec![probe.is_found]].concat())?;
        let rows = self.survivors(&probing)?;
        let numbers = self.evaluate(&probing.only(&rows)?, &[probe.number.cast(CODE)])?.remove(0);
        Ok(Candidates { rows, numbers, members: index.members()? })
    }

    /// Those that count, have equal keys and meet the `conditions`.
    pub(crate) fn pairs(&mut self, flow: &Flow, index: &Index, conditions: &[Expr]) -> Outcome<Pairs> {
        let (candidates, conditions) = (self.candidates(flow, index)?, [&index.untested(), conditions].concat());
        let all = candidates.all();
        if conditions.is_empty() {
            let counts = all.counted();
            self.admit_rows(counts.iter().sum())?;
            return all.listed(&counts);
        }
        let (mut kept, mut length) = ([Vec::new(), Vec::new()], 0);
        for batch in all.batches()? {
            let (pairs, passed) = self.passing([flow, &index.flow], &batch, &conditions)?;
            length = self.admit_rows(length + passed.rows())?;
            for (kept, side) in kept.iter_mut().zip(pairs) {
                kept.push(gathered(&side, passed.slice())?);
            }
        }
        Ok([Vector::stacked(POSITION, &kept[0])?, Vector::stacked(POSITION, &kept[1])?])
    }

    /// For each row of `flow`, whether it is in such a pair. No pair is kept, and most rows that have one stop early.
    pub(crate) fn matched(
        &mut self,
        flow: &Flow,
        index: &Index,
        candidates: &Candidates,
        conditions: &[Expr],
    ) -> Outcome<Vector> {
        let conditions = [&index.untested(), conditions].concat();
        let mut is_matched = vec![0_u8; flow.rows];
        let test = |runner: &mut Self, partners: Partners, is_matched: &mut [u8]| -> Outcome<()> {
            for batch in partners.batches()? {
                let ([rows, _], passed) = runner.passing([flow, &index.flow], &batch, &conditions)?;
                let rows = rows.slice::<Position>();
                passed.slice::<Position>().iter().for_each(|&pair| is_matched[rows[pair as usize] as usize] = 1);
            }
            Ok(())
        };
        let all = candidates.all();
        test(self, Partners { places: [0, FIRST_TRIED], ..all }, &mut is_matched)?;
        let is_open = |&(&row, &number): &(&Position, &u32)| {
            is_matched[row as usize] == 0 && all.members.of(number).len() > FIRST_TRIED
        };
        let (rows, numbers): (Vec<Position>, Vec<u32>) = all.rows.iter().zip(all.numbers).filter(is_open).unzip();
        let rest = Partners { rows: &rows, numbers: &numbers, places: [FIRST_TRIED, usize::MAX], ..all };
        test(self, rest, &mut is_matched)?;
        Ok(Vector::copy_of(ir::ColumnType::Bool, &is_matched)?)
    }

    /// The pairs, and the positions of those that pass.
    fn passing(&mut self, flows: [&Flow; 2], partners: &Partners, conditions: &[Expr]) -> Outcome<(Pairs, Vector)> {
        let pairs = partners.listed(&partners.counted())?;
        let mut both = paired(flows, pairs.clone())?;
        self.restrict(&mut both, conditions)?;
        Ok((pairs, self.survivors(&both)?))
    }
}

/// Rows, each with the number of its key in an index.
pub struct Candidates {
    rows: Vector,
    numbers: Vector,
    members: Members,
}

impl Candidates {
    fn all(&self) -> Partners<'_> {
        let (rows, numbers) = (self.rows.slice(), self.numbers.slice());
        Partners { rows, numbers, members: &self.members, places: [0, usize::MAX] }
    }

    pub fn pair_count(&self) -> usize {
        self.all().counted().iter().sum()
    }
}

/// Some candidates, each with a stretch of the rows that have its key.
#[derive(Clone, Copy)]
struct Partners<'a> {
    rows: &'a [Position],
    numbers: &'a [u32],
    members: &'a Members,
    places: [usize; 2],
}

impl Partners<'_> {
    fn of(&self, number: u32) -> &[u32] {
        let all = self.members.of(number);
        &all[self.places[0].min(all.len())..self.places[1].min(all.len())]
    }

    /// The pairs of each run of rows.
    fn counted(&self) -> Vec<usize> {
        parallel::map(self.numbers.chunks(RUN), |run| run.iter().map(|&number| self.of(number).len()).sum())
    }

    fn batches(mut self) -> Outcome<Vec<Self>> {
        let (total, mut batches) = (self.counted().iter().sum::<usize>(), Vec::new());
        if total > MAX_TESTED {
            return Err(format!(
                "this join would test {total} pairs of rows, and the limit is {MAX_TESTED}; join on an equality"
            )
            .into());
        }
        while !self.rows.is_empty() {
            let mut pairs = 0;
            let has_room = |&&number: &&u32| (pairs < BATCH, pairs += self.of(number).len()).0;
            let count = if total <= BATCH { self.rows.len() } else { self.numbers.iter().take_while(has_room).count() };
            let both = self.rows.split_off(..count).zip(self.numbers.split_off(..count));
            let (rows, numbers) = both.expect("they were counted");
            batches.push(Self { rows, numbers, ..self });
        }
        Ok(batches)
    }

    fn listed(&self, counts: &[usize]) -> Outcome<Pairs> {
        let (length, mut second) = (check_rows(counts.iter().sum())?, None);
        let first = Vector::build(POSITION, length, |mut own: &mut [Position]| {
            second = Some(Vector::build(POSITION, length, |mut others: &mut [Position]| {
                let share = |&count: &usize| {
                    own.split_off_mut(..count).zip(others.split_off_mut(..count)).expect("they were counted")
                };
                parallel::map(
                    self.rows.chunks(RUN).zip(self.numbers.chunks(RUN)).zip(counts.iter().map(share)),
                    |((rows, numbers), (own, others))| {
                        let mut slots = own.iter_mut().zip(others);
                        for (&row, &number) in rows.iter().zip(numbers) {
                            let pairs = self.of(number).iter().zip(&mut slots);
                            pairs.for_each(|(&member, (a, b))| (*a, *b) = (row, member as Position));
                        }
                    },
                );
            }));
        })?;
        Ok([first, second.expect("it was just built")?])
    }
}
