//! Groups the rows of a file a piece at a time, and merges the results. So the file need not fit in memory.

use ir::ColumnType;
use mdh::BinaryOp;
use relational::{Aggregate, Column, Expr, Function, Operator, Relation, TableId};

use super::flow::Flow;
use super::{Outcome, Runner};

/// It does not depend on the threads, so that no sum does.
pub const PIECE_ROWS: usize = 1 << 19;

/// Whether it follows from sums, minima and maxima of the pieces.
pub fn can_merge(aggregate: &Aggregate) -> bool {
    let is_mean = aggregate.function == Function::Avg && aggregate.ty() == ColumnType::F64;
    !aggregate.is_distinct
        && (is_mean || matches!(aggregate.function, Function::Count | Function::Sum | Function::Min | Function::Max))
}

impl Runner<'_> {
    /// The one whose rows would reach a group above `input`.
    pub(crate) fn stream_into(&self, input: &Relation) -> Option<TableId> {
        match &input.operator {
            Operator::Scan { table, .. } => self.streams.contains_key(table).then_some(*table),
            Operator::Group { .. } => None,
            _ => input.inputs.iter().find_map(|input| self.stream_into(input)),
        }
    }

    #[inline(never)]
    pub(crate) fn group_stream(
        &mut self,
        table: TableId,
        input: &Relation,
        keys: &[(Column, Expr)],
        aggregates: &[(Column, Aggregate)],
    ) -> Outcome<Flow> {
        let (mut partials, mut finishes) = (Vec::new(), Vec::new());
        let mut partial = |function: Function, argument: &Expr| -> Outcome<Expr> {
            let aggregate = Aggregate::new(function, argument)?;
            partials.push((Column::new("partial", aggregate.ty()), aggregate));
            Ok(partials[partials.len() - 1].0.expr())
        };
        for (_, Aggregate { function, argument, .. }) in aggregates {
            finishes.push(match function {
                Function::Avg => {
                    let (sum, count) =
                        (partial(Function::Sum, argument)?.float("a mean")?, partial(Function::Count, argument)?);
                    sum.binary(BinaryOp::Div, &count.cast(ColumnType::F64))
                }
                _ => partial(function.clone(), argument)?,
            });
        }
        let own_keys = Vec::from_iter(keys.iter().map(|(key, _)| (key.clone(), key.expr())));
        let merging = |(column, own): &(Column, Aggregate)| {
            let function = if own.function == Function::Count { Function::Sum } else { own.function.clone() };
            Ok((column.clone(), Aggregate::new(function, &column.expr())?))
        };
        let merges = partials.iter().map(merging).collect::<Outcome<Vec<_>>>()?;
        let columns = Vec::from_iter(keys.iter().map(|(key, _)| key).chain(partials.iter().map(|(column, _)| column)));
        let values = Vec::from_iter(columns.iter().map(|column| column.expr()));
        let merged = |this: &mut Self, parts| -> Outcome<Flow> {
            let stacked = Vec::from_iter(columns.iter().map(|column| column.twin()));
            let renamed = Vec::from_iter(columns.iter().zip(&stacked).map(|(own, twin)| ((*own).clone(), twin.expr())));
            let mut group = Operator::Group { keys: own_keys.clone(), aggregates: merges.clone(), is_sorted: false };
            group.expressions_mut().into_iter().for_each(|value| *value = value.expanded(&renamed));
            this.operate(&group, vec![super::stacking::stacked(stacked.iter(), parts)?])
        };

        let (stream, known, mut parts) = (self.streams[&table].clone(), self.key_sets.len(), Vec::new());
        for piece in stream.pieces(PIECE_ROWS) {
            self.provide(table, stream.only(piece))?;
            let rows = self.flow(input)?;
            let groups = self.group(rows, keys, &partials)?;
            parts.push(self.part_of_stack(groups, &values)?);
            self.frames.remove(&table);
            self.stored.remove(&table);
            self.key_sets.truncate(known);
            self.tabulations.clear();
            // Whenever they have doubled, so that they take no more memory than the groups need, and little more time.
            if parts.iter().map(|(rows, _)| rows).sum::<usize>() > 2 * parts[0].0 + PIECE_ROWS {
                let groups = merged(self, std::mem::take(&mut parts))?;
                parts.push(self.part_of_stack(groups, &values)?);
            }
        }
        let mut groups = merged(self, parts)?;
        aggregates
            .iter()
            .zip(finishes)
            .try_for_each(|((column, _), value)| self.define(&mut groups, column, &value))?;
        Ok(groups)
    }
}
