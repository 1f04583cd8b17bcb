//! Medians and other quantiles, which pick one or two rows of each set.

use ir::ColumnType;
use mdh::{BinaryOp, Comparison};
use relational::{Decimal, Expr};
use values::table::groups::Members;
use values::table::keys;
use values::{memory, parallel};

use super::flow::Flow;
use super::frames::Frame;
use super::kernels::Sets;
use super::vector::{CODE, POSITION, Position, tabulate};
use super::{Outcome, Runner};

/// Two neighbours in the order, and how far the quantile lies from the first towards the second.
type Pick = ([u32; 2], f64);
/// The places of those neighbours among so many values, of which there is one.
type Rule<'a> = &'a (dyn Fn(usize) -> ([usize; 2], f64) + Sync);

impl Runner<'_> {
    /// Its value in `results`, for the sets that have one. All rows count.
    pub(crate) fn quantile(
        &mut self,
        value: &Expr,
        share: Decimal,
        interpolates: bool,
        [flow, results]: [&mut Flow; 2],
        sets: &Sets,
    ) -> Outcome<Expr> {
        let values = self.evaluate(flow, std::slice::from_ref(value))?.remove(0).with_nan_missing()?;
        let (keys, unit) = (keys::ordering(&values.raw(), 0)?, 10_i128.pow(share.scale.into()));
        let keyed = |row: u32| (!values.is_missing(row as usize)).then(|| (keys[row as usize], row));
        let rule = |count: usize| match interpolates {
            true => {
                let (place, rest) =
                    (share.digits * (count as i128 - 1) / unit, share.digits * (count as i128 - 1) % unit);
                ([place as usize, place as usize + usize::from(rest > 0)], rest as f64 / unit as f64)
            }
            false => ([((share.digits * count as i128 + unit - 1) / unit).max(1) as usize - 1; 2], 0.0),
        };
        memory::admit(flow.rows + sets.count(), 2 * size_of::<Pick>())?;
        let picks = match sets {
            Sets::Frames(frames) => of_frames(frames, &keyed, &rule)?,
            _ => {
                let number = sets.number().cloned().unwrap_or_else(|| Expr::integer(0).cast(CODE));
                let members = Members::new(self.evaluate(flow, &[number])?[0].slice(), sets.count())?;
                let of_set =
                    |set: usize| selected(members.of(set as u32).iter().copied().filter_map(keyed).collect(), &rule);
                parallel::map(parallel::runs(sets.count(), sets.count().div_ceil(64)), |run| {
                    Vec::from_iter(run.map(of_set))
                })
                .concat()
            }
        };
        let mut side = |side: usize| -> Outcome<Expr> {
            let row = results.store(tabulate(POSITION, picks.len(), |set| picks[set].0[side] as Position)?, None);
            Ok(results.store(values.clone(), Some(&row)).expr())
        };
        if !interpolates {
            return side(0);
        }
        let (low, high) = (side(0)?, side(1)?);
        let weight = results.store(tabulate(ColumnType::F64, picks.len(), |set| picks[set].1)?, None).expr();
        if !low.ty().is_float() {
            // A float would lose the last ticks of a time, but holds the distance well enough.
            let [start, end] = [&low, &high].map(|time| time.cast(ColumnType::SI64));
            let distance = end.binary(BinaryOp::Sub, &start).cast(ColumnType::UI64).cast(ColumnType::F64);
            let step = Expr::unary(mdh::UnaryOp::Round, &distance.binary(BinaryOp::Mul, &weight), "a quantile")?;
            return Ok(start.binary(BinaryOp::Add, &step.cast(ColumnType::UI64).cast(ColumnType::SI64)).cast(low.ty()));
        }
        let rest = Expr::integer(1).cast(ColumnType::F64).binary(BinaryOp::Sub, &weight);
        let between = low.binary(BinaryOp::Mul, &rest).binary(BinaryOp::Add, &high.binary(BinaryOp::Mul, &weight));
        Ok(Expr::choice(&low.compared(Comparison::Eq, &high), &low, &between))
    }
}

fn selected(mut keyed: Vec<(u64, u32)>, rule: Rule) -> Pick {
    if keyed.is_empty() {
        return Pick::default();
    }
    let ([first, second], weight) = rule(keyed.len());
    let (_, low, above) = keyed.select_nth_unstable(first);
    ([low.1, if second > first { above.iter().min().unwrap_or(low).1 } else { low.1 }], weight)
}

/// A Fenwick tree counts the rows of the current frame by their places among all.
fn of_frames(frames: &[Frame], keyed: &dyn Fn(u32) -> Option<(u64, u32)>, rule: Rule) -> Outcome<Vec<Pick>> {
    let mut sorted = Vec::from_iter((0..frames.len() as u32).filter_map(keyed));
    parallel::sort(&mut sorted, Ord::cmp)?;
    let (mut places, mut tree) = (vec![0; frames.len()], vec![0_i32; sorted.len().next_power_of_two() + 1]);
    sorted.iter().zip(1..).for_each(|(&(_, row), place): (_, usize)| places[row as usize] = place);
    let (mut latest, mut picks) = ([0; 2], Vec::with_capacity(frames.len()));
    for &[start, end] in frames {
        // A frame is the rows before its end, less those before its start.
        for (from, to, sign) in [(latest[1], end, 1), (latest[0], start, -1)] {
            for row in from.min(to)..from.max(to) {
                let mut node = places[row as usize];
                while (1..tree.len()).contains(&node) {
                    tree[node] += if from < to { sign } else { -sign };
                    node += node & node.wrapping_neg();
                }
            }
        }
        let row_at = |mut before: usize| {
            let steps = (0..(tree.len() - 1).ilog2()).rev().map(|bit| 1 << bit);
            let step = |place: usize, step: usize| match before.checked_sub(tree[place + step] as usize) {
                Some(rest) => (before = rest, place + step).1,
                None => place,
            };
            sorted[steps.fold(0, step)].1
        };
        let found = Some(tree[tree.len() - 1] as usize).filter(|&count| count > 0).map(rule);
        picks.push(found.map_or_else(Pick::default, |(both, weight)| (both.map(row_at), weight)));
        latest = [start, end];
    }
    Ok(picks)
}
