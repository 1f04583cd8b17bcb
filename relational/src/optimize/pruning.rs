//! Drops the columns that nothing reads, and the orders that nothing sees.

use std::collections::{HashMap, HashSet};

use crate::{Column, ColumnId, Expr, Join, JoinKind, Operator, Relation, SortKey, TableId};

#[derive(Default)]
pub struct Needed {
    columns: HashSet<ColumnId>,
    /// The positions of the columns that are scanned, and whether a scan's order matters.
    tables: HashMap<TableId, (HashSet<usize>, bool)>,
}

impl Needed {
    pub fn add<'a>(&mut self, values: impl IntoIterator<Item = &'a Expr>) {
        self.columns.extend(values.into_iter().flat_map(Expr::columns).map(|column| column.id));
    }
}

/// `needed` has the columns that are read above `relation`, and gains those that it reads.
pub fn prune(relation: &mut Relation, needed: &mut Needed, order_matters: bool) {
    fn keep<T>(definitions: &mut Vec<(Column, T)>, needed: &Needed) {
        definitions.retain(|(column, _)| needed.columns.contains(&column.id));
    }
    let mut orders = vec![order_matters; relation.inputs.len()];
    match &mut relation.operator {
        Operator::Scan { table, columns, .. } => {
            keep(columns, needed);
            let (positions, is_ordered) = needed.tables.entry(*table).or_default();
            positions.extend(columns.iter().map(|(_, position)| position));
            *is_ordered |= order_matters;
        }
        Operator::With { table, values } => {
            prune(&mut relation.inputs[1], needed, order_matters);
            let Some((positions, is_ordered)) = needed.tables.remove(table) else {
                return *relation = relation.inputs.remove(1);
            };
            let unread = values.iter_mut().enumerate().filter(|(position, _)| !positions.contains(position));
            unread.for_each(|(_, value)| *value = Expr::null(value.ty()));
            needed.add(&*values);
            return prune(&mut relation.inputs[0], needed, is_ordered);
        }
        Operator::Window(window) => {
            window.functions.retain(|(column, ..)| needed.columns.contains(&column.id));
            if window.functions.is_empty() {
                *relation = relation.inputs.remove(0);
                return prune(relation, needed, order_matters);
            }
            orders[0] |= window.tells_peers_apart();
        }
        Operator::Recursion { .. } => orders.fill(true),
        Operator::Extend(definitions) => keep(definitions, needed),
        Operator::Stack(columns) => keep(columns, needed),
        Operator::Product { keeps_order, .. } => *keeps_order = order_matters,
        Operator::Join(Join { kind: JoinKind::Mark { .. }, .. }) => orders[1] = false,
        Operator::Join(join) => join.padded.iter_mut().for_each(|side| keep(side, needed)),
        Operator::Group { aggregates, is_sorted, .. } => {
            keep(aggregates, needed);
            *is_sorted &= order_matters;
            orders[0] = false;
        }
        Operator::Sort { .. } if !order_matters => {
            *relation = relation.inputs.remove(0);
            return prune(relation, needed, false);
        }
        Operator::Limit { skipped, count } => {
            if let Operator::Sort { needed, .. } = &mut relation.inputs[0].operator {
                *needed = Some(skipped.saturating_add(*count));
            }
            orders[0] = true;
        }
        Operator::Number(_) => orders[0] = true,
        Operator::Sort { keys, .. } => {
            // The order of groups only settles ties, which one sort can do as well.
            let mut below = &relation.inputs[0];
            while let Operator::Filter(_) = below.operator {
                below = &below.inputs[0];
            }
            if let Operator::Group { keys: groups, is_sorted: true, .. } = &below.operator {
                let ties =
                    groups.iter().map(|(key, _)| key.expr()).filter(|tie| keys.iter().all(|key| key.value != *tie));
                keys.extend(Vec::from_iter(ties.map(SortKey::ascending)));
                orders[0] = false;
            }
        }
        Operator::Unit | Operator::Filter(_) | Operator::AtMostOne(_) => {}
    }
    needed.add(&relation.operator.expressions());
    for (input, order_matters) in relation.inputs.iter_mut().zip(orders) {
        prune(input, needed, order_matters);
    }
}
