//! The flow of each operator. Joins and groups have files of their own.

use relational::{Expr, Op, Operator, Relation, SortKey};

use super::flow::{Binding, Flow};
use super::vector::{POSITION, Position, Vector};
use super::{Outcome, Runner};

impl Runner<'_> {
    pub(crate) fn flow(&mut self, relation @ Relation { operator, inputs }: &Relation) -> Outcome<Flow> {
        let inputs = match operator {
            _ if let Some(scan) = self.stored_scan(relation) => return self.pushed_down(scan),
            Operator::Product { conditions, keeps_order } => return self.product(relation, conditions, *keeps_order),
            Operator::Recursion { table, columns, is_distinct } => {
                return self.recursion(*table, inputs, columns, *is_distinct);
            }
            Operator::With { table, values } => {
                self.share(*table, &inputs[0], values)?;
                return self.flow(&inputs[1]);
            }
            Operator::Group { keys, aggregates, is_sorted } if let Some(table) = self.stream_into(&inputs[0]) => {
                let groups = self.group_stream(table, &inputs[0], keys, aggregates)?;
                return self.sorted_groups(groups, keys, *is_sorted);
            }
            Operator::Join(join) => {
                let mut left = self.flow(&inputs[0])?;
                let right = self.second_input(join, &mut left, &inputs[1])?;
                vec![left, right]
            }
            _ => inputs.iter().map(|input| self.flow(input)).collect::<Outcome<_>>()?,
        };
        self.row_bytes = if std::ptr::eq(relation, self.result.0) { self.result.1 } else { 0 };
        self.operate(operator, inputs)
    }

    /// Apart from [`Self::flow`], whose frames are as many as the plan is deep.
    #[inline(never)]
    pub(crate) fn operate(&mut self, operator: &Operator, mut inputs: Vec<Flow>) -> Outcome<Flow> {
        let mut flow = match operator {
            Operator::Stack(columns) => {
                let values = |position: usize| Vec::from_iter(columns.iter().map(|(_, all)| all[position].clone()));
                let parts = inputs
                    .into_iter()
                    .enumerate()
                    .map(|(position, input)| self.part_of_stack(input, &values(position)));
                return super::stacking::stacked(
                    columns.iter().map(|(column, _)| column),
                    parts.collect::<Outcome<_>>()?,
                );
            }
            Operator::Scan { table, columns, .. } if self.tables.contains_key(table) => {
                return self.scan_shared(*table, columns);
            }
            Operator::Scan { table, columns, .. } => return Flow::of_frame(&self.frames[table], columns),
            Operator::Unit => return Ok(Flow::of_rows(1)),
            _ => inputs.remove(0),
        };
        match operator {
            Operator::Filter(conditions) => {
                let is_on_host = |condition: &Expr| condition.has_part(&|part| matches!(part.op(), Op::Host(_)));
                let (costly, cheap): (Vec<_>, Vec<_>) = conditions.iter().cloned().partition(is_on_host);
                self.restrict(&mut flow, &cheap)?;
                for condition in costly.chunks(1) {
                    flow = if flow.is_costly(&condition[0]) { self.thinned(flow, condition)? } else { flow };
                    self.restrict(&mut flow, condition)?;
                }
            }
            Operator::Window(window) => return self.window(flow, window),
            Operator::Extend(values) => {
                values.iter().try_for_each(|(column, value)| self.define(&mut flow, column, value))?
            }
            Operator::Number(column) => {
                flow = self.compacted(flow)?;
                flow.bind(column, Binding::Row);
            }
            Operator::Join(join) => return self.join(join, flow, inputs.remove(0)),
            Operator::Group { keys, aggregates, is_sorted } => {
                let groups = self.group(flow, keys, aggregates)?;
                return self.sorted_groups(groups, keys, *is_sorted);
            }
            Operator::Sort { keys, needed } => return self.sort(flow, keys, *needed),
            Operator::Limit { skipped, count } => {
                let survivors = self.survivors(&flow)?;
                let rest = survivors.slice::<Position>().get(*skipped..).unwrap_or_default();
                flow = flow.only(&Vector::copy_of(POSITION, &rest[..rest.len().min(*count)])?)?;
            }
            Operator::AtMostOne(keys) => {
                flow = self.compacted(flow)?;
                if keys.is_empty() && flow.rows > 1 {
                    return Err(format!("a subquery that stands for one value has {} rows", flow.rows).into());
                } else if flow.rows > 1 && self.numbered(&flow, keys)?.firsts()?.slice::<u8>().contains(&0) {
                    return Err("a subquery that stands for one value has several rows".into());
                }
            }
            Operator::Product { .. }
            | Operator::Recursion { .. }
            | Operator::With { .. }
            | Operator::Stack(_)
            | Operator::Scan { .. }
            | Operator::Unit => {}
        }
        Ok(flow)
    }

    fn sorted_groups(&mut self, groups: Flow, keys: &[(relational::Column, Expr)], is_sorted: bool) -> Outcome<Flow> {
        let order = Vec::from_iter(keys.iter().map(|(key, _)| SortKey::ascending(key.expr())));
        if is_sorted && !keys.is_empty() { self.sort(groups, &order, None) } else { Ok(groups) }
    }
}
