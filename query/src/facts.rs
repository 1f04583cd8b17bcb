//! What is known of a flow's values without computing them.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use mdh::ScalarType;
use relational::{Column, ColumnId, Expr, Op};

use super::flow::{Binding, Flow};
use super::vector::Vector;

impl Flow {
    /// Whether some of its cells are on other ranks, from where a sample would fetch them all.
    pub fn is_spread(&self) -> bool {
        self.bindings
            .values()
            .any(|binding| matches!(binding, Binding::Stored { vector, .. } if vector.cells.is_spread()))
    }

    /// Without the columns that only rename another, and the casts that keep each value and the order.
    pub fn resolved<'a>(&'a self, value: &'a Expr) -> &'a Expr {
        let keeps = |from: ScalarType, to: ScalarType| {
            !from.is_float() && (from == to || to == ScalarType::Si64 && from != ScalarType::Ui64)
        };
        match (value.op(), value.operands()) {
            (Op::Cast, [own])
                if value.ty() != ir::ColumnType::Bool && keeps(own.ty().storage(), value.ty().storage()) =>
            {
                self.resolved(own)
            }
            (Op::Column(column), _) if let Binding::Computed(definition) = &self.bindings[&column.id] => {
                Some(self.resolved(definition)).filter(|own| own.as_column().is_some()).unwrap_or(value)
            }
            _ => value,
        }
    }

    /// The vector whose cells it has, and the column of their positions.
    fn stored(&self, value: &Expr) -> Option<(&Vector, Option<&Column>)> {
        let Binding::Stored { vector, via } = &self.bindings[&self.resolved(value).as_column()?.id] else {
            return None;
        };
        Some((vector, via.as_ref()))
    }

    /// Bounds on the cells of an exact value that has been lowered, where it is not missing and does not fail.
    pub fn range(&self, value: &Expr) -> RangeInclusive<i128> {
        let known = match (value.op(), value.operands()) {
            (Op::Column(column), _) => match &self.bindings[&column.id] {
                Binding::Stored { vector, .. } => vector.summary().map(|summary| summary.least..=summary.greatest),
                Binding::Row => Some(0..=self.rows.max(1) as i128 - 1),
                other => other.source().map(|definition| self.range(&definition)),
            },
            (Op::Cast, [coded]) if coded.ty().is_coded() => {
                let (own, last) = (self.range(coded), self.dictionary(coded).strings().count() as i128 - 1);
                Some(*own.start().max(&0)..=last.min(*own.end()))
            }
            (Op::Tabulated(_), [result, ..]) => Some(self.range(result)),
            _ => value.range_given(&|operand| self.range(operand)),
        };
        known.unwrap_or_else(|| value.range().clone())
    }

    /// Whether it is never missing, and never below its value in the row before.
    pub fn ascends(&self, value: &Expr) -> bool {
        self.stored(value).is_some_and(|(vector, via)| {
            let ascends = vector.nulls.is_none() && vector.summary().is_some_and(|summary| summary.ascends);
            ascends && via.is_none_or(|via| self.ascends(&via.expr()))
        })
    }

    /// Estimates of how many values it has before any filter, and in how many rows.
    pub fn domain(&self, value: &Expr) -> [usize; 2] {
        self.stored(value)
            .map_or([self.rows; 2], |(vector, _)| [vector.distinct(), vector.rows()])
            .map(|count| count.max(1))
    }

    /// Whether rows that agree in all `keys` agree in `value`. So do those that have looked up the same partner.
    pub fn is_determined(&self, value: &Expr, keys: &[&Expr]) -> bool {
        let mut known = HashSet::new();
        // Equal floats may differ in the sign of 0.
        for key in keys.iter().filter(|key| !key.ty().is_float()) {
            known.extend(self.resolved(key).as_column().map(|column| column.id));
            let is_unique = |vector: &Vector| {
                !vector.ty.is_coded() && vector.summary().is_some_and(|it| it.ascends && it.runs == vector.rows())
            };
            match self.stored(key).filter(|(vector, _)| is_unique(vector)) {
                Some((_, Some(via))) => _ = known.insert(via.id),
                Some((_, None)) => return true,
                None => {}
            }
        }
        self.follows_from(value, &mut known)
    }

    fn follows_from(&self, value: &Expr, known: &mut HashSet<ColumnId>) -> bool {
        value.columns().into_iter().all(|column| {
            let is_derived = |known: &mut _| {
                self.bindings[&column.id].source().is_some_and(|source| self.follows_from(&source, known))
            };
            known.contains(&column.id) || is_derived(known) && known.insert(column.id)
        })
    }
}
