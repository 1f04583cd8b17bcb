//! A relation with the labelled columns of the frame that it becomes.

use std::sync::Arc;

use ir::ColumnType;

use crate::expression::fresh_number;
use crate::relation::TableId;
use crate::{Aggregate, Column, Expr, Function, Operator, Relation, SortKey, Window};

/// What is known of a frame. Whoever runs the query knows its cells by the `id`.
#[derive(Clone, Debug)]
pub struct Table {
    pub id: TableId,
    pub name: Arc<str>,
    pub columns: Vec<(Arc<str>, ColumnType)>,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub relation: Relation,
    pub outputs: Vec<Output>,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub label: Arc<str>,
    pub value: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperation {
    Union,
    Intersect,
    Except,
}

impl Table {
    pub fn new(name: &str, columns: impl IntoIterator<Item = (Arc<str>, ColumnType)>) -> Self {
        Self { id: TableId(fresh_number()), name: name.into(), columns: columns.into_iter().collect() }
    }

    /// One that is to hold these.
    pub(crate) fn of(name: &str, outputs: &[Output]) -> Self {
        Self::new(name, outputs.iter().map(|output| (output.label.clone(), output.value.ty())))
    }

    /// All its rows and columns. Halves are computed with as `f32`.
    pub fn scan(&self, alias: &str) -> Query {
        let column = |(label, ty): &(Arc<str>, ColumnType)| Column::new(format!("{alias}.{label}"), *ty);
        let columns: Vec<_> = self.columns.iter().map(column).zip(0..).collect();
        let output = |(column, position): &(Column, usize)| {
            let is_half = matches!(column.expr().ty(), ColumnType::Number(ty) if ty.is_half());
            Output::new(
                &self.columns[*position].0,
                if is_half { column.expr().cast(ColumnType::F32) } else { column.expr() },
            )
        };
        let outputs = columns.iter().map(output).collect();
        Query { relation: Operator::Scan { table: self.id, name: alias.into(), columns }.over([]), outputs }
    }
}

impl Output {
    pub fn new(label: &str, value: Expr) -> Self {
        Self { label: label.into(), value }
    }

    /// A new column that stands for it from here on, with its former value.
    pub fn redefine(&mut self) -> (Column, Expr) {
        let column = Column::new(self.label.clone(), self.value.ty());
        let value = std::mem::replace(&mut self.value, column.expr());
        (column, value)
    }
}

impl Query {
    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|output| &*output.label)
    }

    pub fn values(&self) -> Vec<Expr> {
        self.outputs.iter().map(|output| output.value.clone()).collect()
    }

    /// With a last column that counts the copies of each row.
    pub(crate) fn with_copies_numbered(mut self) -> Self {
        let (window, number) = Window::numbering(self.values());
        self.outputs.push(Output::new("copy", number));
        Self { relation: Operator::Window(window).over([self.relation]), ..self }
    }

    /// Each row once, in ascending order.
    #[must_use]
    pub fn distinct(mut self) -> Self {
        // A column of `NULL` stays without a type. But a group needs a key, or it would be there without a row.
        let typed = self.outputs.iter_mut().filter(|output| !output.value.is_null_literal());
        let mut keys: Vec<_> = typed.map(Output::redefine).collect();
        keys.extend(keys.is_empty().then(|| (Column::new("all", ColumnType::SI64), Expr::integer(0))));
        Self {
            relation: Operator::Group { keys, aggregates: Vec::new(), is_sorted: true }.over([self.relation]),
            ..self
        }
    }

    /// Each row once, where it first occurs. With the number of that row.
    pub fn first_occurrences(mut self) -> (Self, Expr) {
        let ((numbered, row), first) = (self.relation.numbered(), Column::new("first row", ColumnType::SI64));
        let least = Aggregate { function: Function::Min, argument: row, is_distinct: false, propagates_nan: false };
        let keys = self.outputs.iter_mut().map(Output::redefine).collect();
        let groups =
            Operator::Group { keys, aggregates: vec![(first.clone(), least)], is_sorted: false }.over([numbered]);
        (Self { relation: groups.sorted(vec![SortKey::ascending(first.expr())]), ..self }, first.expr())
    }

    /// With repeated rows, under its own labels. Both have equally many columns.
    pub fn combined(mut self, operation: SetOperation, other: Self) -> Result<Self, String> {
        let (mut columns, mut conditions) = (Vec::new(), Vec::new());
        for (own, other) in self.outputs.iter_mut().zip(&other.outputs) {
            let pair = Expr::unified(&[own.value.clone(), other.value.clone()]);
            let pair = pair.map_err(|why| format!("in the column `{}`, {why}", own.label))?;
            if operation != SetOperation::Union {
                conditions.extend(Expr::same(&own.value, &other.value)?.conjuncts());
            } else if !pair.iter().all(Expr::is_null_literal) {
                own.value = pair[0].clone();
                columns.push((own.redefine().0, pair));
            }
        }
        let relation = match operation {
            SetOperation::Union => Operator::Stack(columns).over([self.relation, other.relation]),
            _ => self.relation.matched(other.relation, conditions, operation == SetOperation::Intersect),
        };
        Ok(Self { relation, outputs: self.outputs })
    }
}
