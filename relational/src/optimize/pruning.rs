//! Drops the columns that nothing reads, and the orders that nothing sees.

use std::collections::HashSet;

use crate::{Column, ColumnId, Join, JoinKind, Operator, Relation, SortKey};

/// `needed` has the columns that are read above `relation`, and gains those that it reads.
pub fn prune(relation: &mut Relation, needed: &mut HashSet<ColumnId>, order_matters: bool) {
    fn keep<T>(definitions: &mut Vec<(Column, T)>, needed: &HashSet<ColumnId>) {
        definitions.retain(|(column, _)| needed.contains(&column.id));
    }
    let mut orders = vec![order_matters; relation.inputs.len()];
    match &mut relation.operator {
        Operator::Scan { columns, .. } => keep(columns, needed),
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
        Operator::Unit | Operator::Filter(_) | Operator::AtMostOne => {}
    }
    needed.extend(relation.operator.expressions().into_iter().flat_map(|expr| expr.columns()).map(|column| column.id));
    for (input, order_matters) in relation.inputs.iter_mut().zip(orders) {
        prune(input, needed, order_matters);
    }
}
