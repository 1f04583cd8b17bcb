//! Joins through a hash table, which list the positions of each pair of rows. Without keys, all rows are in one group.

use relational::{Column, Expr};
use values::table::groups::{Groups, Members};
use values::{memory, parallel};

use super::flow::Flow;
use super::index::{Index, Table};
use super::vector::{POSITION, Position, RUN, Vector, check_rows, keys_of};
use super::{Outcome, Runner};

/// Pairs that other conditions must still test are made about this many at a time.
const BATCH: usize = if cfg!(test) { 16 } else { 1 << 22 };
/// It would take minutes to test more.
const MAX_TESTED: usize = 1 << 35;

/// In the order of the first rows, then of the second.
pub type Pairs = [Vector; 2];

/// Both flows side by side, with the column that holds the second's positions.
pub fn paired([left, right]: [&Flow; 2], [first, second]: Pairs) -> (Flow, Column) {
    let mut flow = left.taken(first);
    let row = flow.store(second, None);
    flow.attach(right, &row);
    (flow, row)
}

impl Runner<'_> {
    /// Those of `rows` of `flow` whose keys the index has, each with its group there.
    pub(crate) fn matches(&mut self, flow: &Flow, rows: &Vector, index: &Index) -> Outcome<Vec<(Position, u32)>> {
        let Table::Hashed { groups, has_nulls } = &index.table else {
            unreachable!("a dense table is probed by a kernel")
        };
        let mut flow = flow.only(rows);
        let sought =
            (0..index.keys.len()).map(|key| self.sought(&mut flow, index, key)).collect::<Outcome<Vec<_>>>()?;
        let values = self.evaluate(&flow, &sought)?;
        let columns = keys_of(values.iter().zip(has_nulls.iter().copied()))?;
        let barred: Vec<_> = values
            .iter()
            .zip(has_nulls)
            .filter_map(|(key, has_nulls)| key.key_flags().filter(|_| !has_nulls))
            .collect();
        let (rows, groups): (&[Position], &Groups) = (rows.slice(), groups);
        let found = |at: usize| {
            Some((rows[at], groups.find(&columns, at).filter(|_| barred.iter().all(|flags| flags[at] == 0))?))
        };
        let of_run = |run: std::ops::Range<usize>| {
            memory::admit(run.len(), size_of::<(Position, u32)>()).map(|()| Vec::from_iter(run.filter_map(found)))
        };
        let runs = parallel::try_map(parallel::runs(rows.len(), RUN), of_run)?;
        memory::admit(runs.iter().map(Vec::len).sum(), size_of::<(Position, u32)>())?;
        Ok(runs.concat())
    }

    /// Refuses so many pairs before any memory is filled for them, if they or the result could not fit.
    fn admit_rows(&self, rows: usize) -> Outcome<usize> {
        memory::admit(check_rows(rows)?, 2 * size_of::<Position>() + self.row_bytes)
            .map_err(|why| format!("the result would have {rows} rows; {why}"))?;
        Ok(rows)
    }

    /// Those that have equal keys and meet the `conditions`.
    pub(crate) fn pairs(&mut self, flow: &Flow, rows: &Vector, index: &Index, conditions: &[Expr]) -> Outcome<Pairs> {
        let Table::Hashed { groups, .. } = &index.table else { unreachable!("a dense table is probed by a kernel") };
        let (matches, members) = (self.matches(flow, rows, index)?, groups.members()?);
        let total = count(&matches, &members);
        if conditions.is_empty() {
            self.admit_rows(total)?;
            return listed(&matches, &members, index.survivors.slice());
        }
        if total > MAX_TESTED {
            return Err(format!(
                "this join would test {total} pairs of rows, and the limit is {MAX_TESTED}; join on an equality"
            )
            .into());
        }
        let (mut kept, mut rest, mut length) = ([Vec::new(), Vec::new()], &matches[..], 0);
        while !rest.is_empty() {
            let mut pairs = 0;
            let has_room = |&&(_, group): &&(Position, u32)| {
                let has_room = pairs < BATCH;
                pairs += members.of(group).len();
                has_room
            };
            let batch = rest.split_off(..rest.iter().take_while(has_room).count()).expect("they were counted");
            let candidates = listed(batch, &members, index.survivors.slice())?;
            let mut both = paired([flow, &index.flow], candidates.clone()).0;
            self.restrict(&mut both, conditions)?;
            let passed = self.survivors(&both)?;
            length = self.admit_rows(length + passed.rows())?;
            for (kept, side) in kept.iter_mut().zip(candidates) {
                kept.push(crate::vector::gathered(&side, passed.slice())?);
            }
        }
        Ok([Vector::stacked(POSITION, &kept[0])?, Vector::stacked(POSITION, &kept[1])?])
    }
}

fn count(matches: &[(Position, u32)], members: &Members) -> usize {
    matches.iter().map(|&(_, group)| members.of(group).len()).sum()
}

/// The members of the groups are counted among `survivors`.
fn listed(matches: &[(Position, u32)], members: &Members, survivors: &[Position]) -> Outcome<Pairs> {
    let counts = parallel::map(matches.chunks(RUN), |run| count(run, members));
    let length = check_rows(counts.iter().sum())?;
    let side = |position: &(dyn Fn(Position, u32) -> Position + Sync)| {
        Vector::build(POSITION, length, |mut all: &mut [Position]| {
            let shares = counts.iter().map(|&count| all.split_off_mut(..count).expect("they were counted"));
            parallel::map(matches.chunks(RUN).zip(shares), |(run, share)| {
                let pairs =
                    run.iter().flat_map(|&(row, group)| members.of(group).iter().map(move |&member| (row, member)));
                share.iter_mut().zip(pairs).for_each(|(slot, (row, member))| *slot = position(row, member));
            });
        })
    };
    Ok([side(&|row, _| row)?, side(&|_, member| survivors[member as usize])?])
}
