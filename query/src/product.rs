//! Inner joins. The largest table streams through the others, of which the one that is expected to leave fewest rows comes next.

use relational::{Expr, SortKey};

use super::flow::{Flow, Partner};
use super::index::{Index, Table, keys_among};
use super::pairs::paired;
use super::vector::{POSITION, Position, Vector};
use super::{Outcome, Runner};

const SAMPLED_ROWS: usize = 1024;
/// A table is better streamed than indexed until its filters leave less than one row in this many.
const STREAMING_ADVANTAGE: usize = 16;

/// An input that has not been joined yet.
struct Waiting {
    position: usize,
    flow: Flow,
    /// On the keys that it had with the joined inputs when it was last considered.
    index: Option<Index>,
}

impl Runner<'_> {
    pub(crate) fn product(&mut self, mut inputs: Vec<Flow>, conditions: &[Expr], keeps_order: bool) -> Outcome<Flow> {
        let (reorders, mut conditions) = (self.planner.optimizes_queries(), conditions.to_vec());
        let first = if reorders { self.streamed(&inputs)? } else { 0 };
        let written_order: Vec<_> = inputs.iter_mut().map(|input| SortKey::ascending(input.row_number())).collect();
        let mut waiting: Vec<_> =
            inputs.into_iter().enumerate().map(|(position, flow)| Waiting { position, flow, index: None }).collect();
        let mut flow = waiting.remove(first).flow;
        let rows = flow.rows;
        self.explain(|| format!("stream input {} with its {rows} rows", first + 1));
        let mut is_in_order = first == 0;
        // Whether some input was joined before one that is written before it.
        let mut has_overtaken = false;
        while !waiting.is_empty() {
            let next = if reorders { self.next_to_join(&flow, &mut waiting, &conditions)? } else { 0 };
            let Waiting { position, flow: other, index } = waiting.remove(next);
            let (keys, others) = keys_among(&conditions, &flow, &other);
            let index = index
                .filter(|index| index.keys == keys)
                .map_or_else(|| self.index(other, keys, flow.rows, false), Ok)?;
            self.explain(|| format!("join input {}: {}", position + 1, index.describe()));
            has_overtaken |= next > 0;
            is_in_order &= !has_overtaken || matches!(index.table, Table::Dense(_));
            let columns = &flow.columns() | &index.flow.columns();
            let ready: Vec<_>;
            (ready, conditions) = others.into_iter().partition(|condition| condition.reads_only(&columns));
            flow = self.inner_join(flow, index, &ready)?;
        }
        if keeps_order && !is_in_order { self.sort(flow, &written_order, None) } else { Ok(flow) }
    }

    fn streamed(&mut self, inputs: &[Flow]) -> Outcome<usize> {
        let mut best = (0, 0);
        for (position, input) in inputs.iter().enumerate() {
            if input.rows > best.1 {
                let weight =
                    input.rows.min((self.estimate(input)? * STREAMING_ADVANTAGE).max(input.rows / STREAMING_ADVANTAGE));
                best = if weight > best.1 { (position, weight) } else { best };
            }
        }
        Ok(best.0)
    }

    /// Of the rows that count, from a sample that is the same on every run.
    fn estimate(&mut self, flow: &Flow) -> Outcome<usize> {
        if flow.conditions.is_empty() || flow.rows <= SAMPLED_ROWS {
            return Ok(flow.rows);
        }
        // Multiples of the golden ratio fall into no pattern of rows.
        let row = |sample: u32| ((u64::from(sample.wrapping_mul(0x9e37_79b9)) * flow.rows as u64) >> 32) as Position;
        let sample = flow.taken(Vector::copy_of(POSITION, &Vec::from_iter((0..SAMPLED_ROWS as u32).map(row)))?);
        let passed = self.survivors(&Flow { conditions: flow.conditions.clone(), ..sample })?.rows();
        Ok((passed + 1) * flow.rows / (SAMPLED_ROWS + 1))
    }

    /// An input without a key comes last.
    fn next_to_join(&mut self, flow: &Flow, waiting: &mut [Waiting], conditions: &[Expr]) -> Outcome<usize> {
        let mut best = (0, f64::INFINITY);
        for (position, Waiting { flow: other, index, .. }) in waiting.iter_mut().enumerate() {
            let keys = keys_among(conditions, flow, other).0;
            if !keys.is_empty() && index.as_ref().is_none_or(|index| index.keys != keys) {
                *index = Some(self.index(other.clone(), keys, flow.rows, false)?);
            }
            let fan_out = index.as_ref().map_or(f64::INFINITY, Index::fan_out);
            best = if fan_out < best.1 { (position, fan_out) } else { best };
        }
        Ok(best.0)
    }

    fn inner_join(&mut self, mut flow: Flow, index: Index, conditions: &[Expr]) -> Outcome<Flow> {
        let (row, lookup) = if let Table::Dense(dense) = &index.table {
            let (lookup, row) = self.look_up(&mut flow, &index, dense)?;
            self.restrict(
                &mut flow,
                &[std::slice::from_ref(&lookup.is_found), &index.untested(), conditions].concat(),
            )?;
            (row, Some(lookup))
        } else {
            let rows = self.survivors(&flow)?;
            let (both, row) = paired([&flow, &index.flow], self.pairs(&flow, &rows, &index, conditions)?);
            flow = both;
            (row, None)
        };
        // Equal floats may differ in the sign of 0.
        let equal = index
            .keys
            .into_iter()
            .filter(|key| !key.probed.ty().is_float())
            .map(|key| [key.probed, key.indexed])
            .collect();
        flow.partners.push(Partner { flow: index.flow, survivors: index.survivors, row, lookup, equal }.into());
        Ok(flow)
    }
}
