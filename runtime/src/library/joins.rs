//! Products, hash joins and set operations on frames. Results keep the order of the left frame's rows.

use ir::{Accepts, Constant, Returns, ValueType};
use mdh::Scalar;

use super::foresight::any_rows;
use super::frames::{PAIR, giving_frame};
use super::grouping::Aggregate;
use super::table::keys::{self, Groups, Keys};
use super::table::{self, cells};
use super::{Entry, Outcome};
use crate::value::{Frame, Matrix, Value};

pub(super) fn all() -> Vec<Entry> {
    let on = [PAIR[0], PAIR[1], ("lhsOn", Accepts::Text), ("rhsOn", Accepts::Text)];
    let with_sum = [&on[..], &[("rhsAgg", Accepts::Text)]].concat();
    // Upstream needs a bound on the result's rows. Here they are counted first.
    let hinted = |entry: Entry| {
        entry.with(|builtin| builtin.optional("numRowRes", Accepts::Scalar, Constant::number(Scalar::Si64(-1))))
    };
    let frame_and_rows = [Returns::Frame, Returns::Matrix];
    let product = giving_frame("cartesian", &PAIR, |x| cartesian(x[0].frame(), x[1].frame()))
        .rehearsed(|x| x[0].rows()?.checked_mul(x[1].rows()?).map(Ok))
        .gives("Each row of `lhs` beside each row of `rhs`");
    let matching = [
        hinted(giving_frame("innerJoin", &on, |x| Join::new(x)?.inner()))
            .gives("Each row of `lhs` beside each row of `rhs` that has its key"),
        hinted(Entry::new("semiJoin", &on, &frame_and_rows, |x, _| Join::new(&x)?.semi()))
            .gives("The key column of the rows of `lhs` whose key is in `rhs`, and those rows' positions"),
        giving_frame("antiJoin", &on, |x| Join::new(x)?.anti()).gives("The rows of `lhs` whose key is not in `rhs`"),
        Entry::new("groupJoin", &with_sum, &frame_and_rows, |x, _| Join::new(&x)?.grouped(x[4].text())).gives(
            "Each key that both frames have, with the sum of `rhsAgg` over its rows in `rhs`; and its first row in `lhs`",
        ),
        giving_frame("intersect", &PAIR, |x| distinct_rows(x[0].frame(), x[1].frame(), true))
            .gives("The distinct rows that both frames have"),
        giving_frame("except", &PAIR, |x| distinct_rows(x[0].frame(), x[1].frame(), false))
            .gives("The distinct rows of `lhs` that `rhs` does not have"),
        giving_frame("merge", &PAIR, |x| union(x[0].frame(), x[1].frame()))
            .gives("The distinct rows that either frame has"),
    ];
    [product].into_iter().chain(matching.map(|entry| entry.rehearsed(any_rows))).collect()
}

/// Two frames, and keys that are equal where their key columns are.
struct Join<'a> {
    lhs: &'a Frame,
    rhs: &'a Frame,
    lhs_on: usize,
    lhs_keys: Vec<Keys>,
    rhs_keys: Vec<Keys>,
}

impl<'a> Join<'a> {
    fn new(operands: &'a [Value]) -> Outcome<Self> {
        let (lhs, rhs) = (operands[0].frame(), operands[1].frame());
        let lhs_on = lhs.position(operands[2].text())?;
        let (left, right) = (&lhs.columns[lhs_on], rhs.column(operands[3].text())?);
        let (own, other) = (left.cells.ty.element, right.cells.ty.element);
        if (own == ValueType::Text) != (other == ValueType::Text) {
            return Err(format!(
                "cannot join `{}`, which is {own}, with `{}`, which is {other}",
                left.label, right.label
            )
            .into());
        }
        let keys = |column: &Matrix| -> Outcome<_> {
            Ok(match own.promote(other) {
                _ if own == other => vec![keys::identifying(column, 0)],
                // `f32` holds too few integers to tell keys apart.
                common if common.is_float() => vec![keys::identifying(&cells::cast(column, ValueType::F64)?, 0)],
                _ => keys::of_mixed_integers(column, [own, other].map(ValueType::storage)),
            })
        };
        Ok(Self { lhs, rhs, lhs_on, lhs_keys: keys(&left.cells)?, rhs_keys: keys(&right.cells)? })
    }

    fn rhs_groups(&self) -> Groups {
        Groups::new(self.rhs.rows, &self.rhs_keys)
    }

    /// Those of `rows` of the left frame that have partners, each with their group.
    fn matches(&self, groups: &Groups, rows: impl IntoIterator<Item = usize>) -> Vec<(usize, usize)> {
        rows.into_iter().filter_map(|row| Some((row, groups.find(&self.lhs_keys, row)?))).collect()
    }

    fn inner(&self) -> Outcome<Frame> {
        let groups = self.rhs_groups();
        let (members, matches) = (groups.members(), self.matches(&groups, 0..self.lhs.rows));
        let count = matches.iter().map(|&(_, group)| members.of(group).len()).fold(0, usize::saturating_add);
        let pairs = matches.iter().flat_map(|&(left, group)| members.of(group).iter().map(move |&right| (left, right)));
        paired(self.lhs, self.rhs, count, pairs)
    }

    fn semi(&self) -> Outcome<Vec<Value>> {
        let rows: Vec<_> = self.matches(&self.rhs_groups(), 0..self.lhs.rows).into_iter().map(|(row, _)| row).collect();
        Ok(vec![self.key_column(&rows)?.into(), cells::from_positions(ValueType::Size, &rows)?.into()])
    }

    fn anti(&self) -> Outcome<Frame> {
        let groups = self.rhs_groups();
        let rows: Vec<_> = (0..self.lhs.rows).filter(|&row| groups.find(&self.lhs_keys, row).is_none()).collect();
        table::take_rows(self.lhs, &rows)
    }

    fn grouped(&self, summed: &str) -> Outcome<Vec<Value>> {
        let groups = self.rhs_groups();
        let sums = Frame { rows: groups.count(), columns: vec![Aggregate::Sum.of(self.rhs.column(summed)?, &groups)?] };
        let first_rows = Groups::new(self.lhs.rows, &self.lhs_keys).first_rows;
        let (rows, partners): (Vec<_>, Vec<_>) = self.matches(&groups, first_rows).into_iter().unzip();
        let frame = table::side_by_side(&self.key_column(&rows)?, &table::take_rows(&sums, &partners)?)?;
        Ok(vec![frame.into(), cells::from_positions(ValueType::Size, &rows)?.into()])
    }

    fn key_column(&self, rows: &[usize]) -> Outcome<Frame> {
        table::take_rows(&Frame { rows: self.lhs.rows, columns: vec![self.lhs.columns[self.lhs_on].clone()] }, rows)
    }
}

fn cartesian(lhs: &Frame, rhs: &Frame) -> Outcome<Frame> {
    let pairs = (0..lhs.rows).flat_map(|left| (0..rhs.rows).map(move |right| (left, right)));
    paired(lhs, rhs, lhs.rows.saturating_mul(rhs.rows), pairs)
}

/// A row of each frame, side by side, for each of `count` pairs.
fn paired(lhs: &Frame, rhs: &Frame, count: usize, pairs: impl Iterator<Item = (usize, usize)>) -> Outcome<Frame> {
    cells::reserve(count, lhs.row_bytes() + rhs.row_bytes() + size_of::<(usize, usize)>())
        .map_err(|why| format!("the result would have {count} rows; {why}"))?;
    let mut rows = (Vec::with_capacity(count), Vec::with_capacity(count));
    rows.extend(pairs);
    table::side_by_side(&table::take_rows(lhs, &rows.0)?, &table::take_rows(rhs, &rows.1)?)
}

fn row_keys(frame: &Frame) -> Vec<Keys> {
    frame.columns.iter().map(|column| keys::identifying(&column.cells, 0)).collect()
}

fn distinct_rows(lhs: &Frame, rhs: &Frame, in_rhs: bool) -> Outcome<Frame> {
    table::check_same_types(lhs, rhs)?;
    let (keys, others) = (row_keys(lhs), Groups::new(rhs.rows, &row_keys(rhs)));
    let mut rows = Groups::new(lhs.rows, &keys).first_rows;
    rows.retain(|&row| others.find(&keys, row).is_some() == in_rhs);
    table::take_rows(lhs, &rows)
}

fn union(lhs: &Frame, rhs: &Frame) -> Outcome<Frame> {
    let all = table::stacked(lhs, rhs)?;
    table::take_rows(&all, &Groups::new(all.rows, &row_keys(&all)).first_rows)
}
