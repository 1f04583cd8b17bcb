//! Operators on tables. Each hands on the columns of its inputs and may add some, unless it says otherwise.

use std::collections::HashSet;
use std::sync::Arc;

use ir::ColumnType;
use mdh::Comparison;

use crate::{Aggregate, Column, ColumnId, Expr, SortKey, Window};

#[derive(Clone, Debug)]
pub struct Relation {
    pub operator: Operator,
    pub inputs: Vec<Self>,
}

#[derive(Clone, Debug)]
pub enum Operator {
    /// Of a frame, or of a table that an operator above has named. Each column comes with its position in the table.
    Scan {
        table: TableId,
        name: Arc<str>,
        columns: Vec<(Column, usize)>,
    },
    /// One row without columns.
    Unit,
    Filter(Vec<Expr>),
    Extend(Vec<(Column, Expr)>),
    /// Counts the rows from 0, in `si64`.
    Number(Column),
    /// The inner join of all inputs. If it keeps order, its rows come as from loops over them, the first outermost.
    Product {
        conditions: Vec<Expr>,
        keeps_order: bool,
    },
    Join(Join),
    /// Gives only its own columns. Without keys it has exactly one row.
    Group {
        keys: Vec<(Column, Expr)>,
        aggregates: Vec<(Column, Aggregate)>,
        is_sorted: bool,
    },
    /// The rows of each input in turn. It gives only its own columns, each with its value in every input.
    Stack(Vec<(Column, Vec<Expr>)>),
    /// Stable. It may drop all but the `needed` first rows.
    Sort {
        keys: Vec<SortKey>,
        needed: Option<usize>,
    },
    Limit {
        skipped: usize,
        count: usize,
    },
    /// Fails on a second row with the same values.
    AtMostOne(Vec<Expr>),
    Window(Window),
    /// Gives its second input, in which `table` has these values for each row of the first.
    With {
        table: TableId,
        values: Vec<Expr>,
    },
    /// As `Stack`, but it repeats its second input until that adds no row. There, `table` has the rows that were added last.
    Recursion {
        table: TableId,
        columns: Vec<(Column, Vec<Expr>)>,
        is_distinct: bool,
    },
}

/// Of two inputs, in the order of the first. The columns of an input that may lack a partner are seen only through `padded`.
#[derive(Clone, Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub conditions: Vec<Expr>,
    /// For each input: values that are missing in the rows to which it gives nothing.
    pub padded: [Vec<(Column, Expr)>; 2],
    /// A table for the second input to scan. It has the distinct combinations of these values of the first.
    pub domain: Option<(TableId, Vec<Expr>)>,
}

#[derive(Clone, Debug)]
pub enum JoinKind {
    Left,
    Full,
    /// Adds to each row of the first input whether it has a partner. With `member`, a value of each input, it adds whether the
    /// first compares so with any of its partners' second, as `IN` and `ANY` do. A filter on that column makes a semi or an anti join.
    Mark {
        column: Column,
        member: Option<(Comparison, [Expr; 2])>,
    },
}

impl Join {
    pub fn new(kind: JoinKind, conditions: Vec<Expr>) -> Self {
        Self { kind, conditions, padded: Default::default(), domain: None }
    }

    pub fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        let Self { kind, conditions, padded, domain } = self;
        let member = if let JoinKind::Mark { member: Some((_, both)), .. } = kind { &mut both[..] } else { &mut [] };
        let padded = padded.iter_mut().flatten().map(|(_, value)| value);
        conditions
            .iter_mut()
            .chain(member)
            .chain(padded)
            .chain(domain.iter_mut().flat_map(|(_, values)| values))
            .collect()
    }

    /// Makes `value`, of the input on `side`, visible after the join.
    pub fn pad(&mut self, side: usize, value: &mut Expr) {
        let name = value.as_column().map_or_else(|| "value".into(), |column| column.name.clone());
        let column = Column::new(name, value.ty());
        self.padded[side].push((column.clone(), std::mem::replace(value, column.expr())));
    }
}

impl Operator {
    pub fn over(self, inputs: impl Into<Vec<Relation>>) -> Relation {
        Relation { operator: self, inputs: inputs.into() }
    }

    /// All that it computes from the rows of its inputs.
    pub fn expressions(&self) -> Vec<Expr> {
        self.clone().expressions_mut().into_iter().map(|value| value.clone()).collect()
    }

    pub fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        fn values(definitions: &mut [(Column, Expr)]) -> impl Iterator<Item = &mut Expr> {
            definitions.iter_mut().map(|(_, value)| value)
        }
        match self {
            Self::Scan { .. } | Self::Unit | Self::Number(_) | Self::Limit { .. } => Vec::new(),
            Self::Filter(all)
            | Self::Product { conditions: all, .. }
            | Self::AtMostOne(all)
            | Self::With { values: all, .. } => all.iter_mut().collect(),
            Self::Extend(definitions) => values(definitions).collect(),
            Self::Join(join) => join.expressions_mut(),
            Self::Group { keys, aggregates, .. } => values(keys)
                .chain(aggregates.iter_mut().flat_map(|(_, aggregate)| aggregate.expressions_mut()))
                .collect(),
            Self::Stack(columns) | Self::Recursion { columns, .. } => {
                columns.iter_mut().flat_map(|(_, values)| values).collect()
            }
            Self::Sort { keys, .. } => keys.iter_mut().map(|key| &mut key.value).collect(),
            Self::Window(window) => window.expressions_mut(),
        }
    }

    /// The columns that it adds.
    pub fn defined(&self) -> Vec<&Column> {
        fn named<T>(definitions: &[(Column, T)]) -> Vec<&Column> {
            definitions.iter().map(|(column, _)| column).collect()
        }
        match self {
            Self::Scan { columns, .. } => named(columns),
            Self::Extend(definitions) => named(definitions),
            Self::Number(column) | Self::Join(Join { kind: JoinKind::Mark { column, .. }, .. }) => vec![column],
            Self::Join(join) => join.padded.iter().flat_map(|side| named(side)).collect(),
            Self::Group { keys, aggregates, .. } => [named(keys), named(aggregates)].concat(),
            Self::Stack(columns) | Self::Recursion { columns, .. } => named(columns),
            Self::Window(window) => window.functions.iter().map(|(column, ..)| column).collect(),
            _ => Vec::new(),
        }
    }
}

impl Relation {
    #[must_use]
    pub fn filtered(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { Operator::Filter(conditions).over([self]) }
    }

    pub fn product(inputs: impl Into<Vec<Self>>, conditions: Vec<Expr>) -> Self {
        Operator::Product { conditions, keeps_order: true }.over(inputs)
    }

    /// The rows that have a partner in `other`, or those that have none.
    #[must_use]
    pub fn matched(self, other: Self, conditions: Vec<Expr>, has_partner: bool) -> Self {
        let mark = Column::new("has partner", ColumnType::Bool);
        let wanted = if has_partner { mark.expr() } else { mark.expr().negated() };
        Operator::Join(Join::new(JoinKind::Mark { column: mark, member: None }, conditions))
            .over([self, other])
            .filtered(vec![wanted])
    }

    /// With the number of each row.
    pub fn numbered(self) -> (Self, Expr) {
        let number = Column::new("row", ColumnType::SI64);
        (Operator::Number(number.clone()).over([self]), number.expr())
    }

    #[must_use]
    pub fn sorted(self, keys: Vec<SortKey>) -> Self {
        if keys.is_empty() { self } else { Operator::Sort { keys, needed: None }.over([self]) }
    }

    /// Itself, then all below it.
    pub fn walk(&self) -> Vec<&Self> {
        let (mut all, mut open) = (Vec::new(), vec![self]);
        while let Some(relation) = open.pop() {
            all.push(relation);
            open.extend(relation.inputs.iter().rev());
        }
        all
    }

    /// Those of all its operators.
    pub fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        let (mut all, mut open) = (Vec::new(), vec![self]);
        while let Some(Self { operator, inputs }) = open.pop() {
            all.extend(operator.expressions_mut());
            open.extend(inputs);
        }
        all
    }

    /// The columns that it reads but does not define, each once. They belong to the queries around it.
    pub fn outer_columns(&self) -> Vec<Column> {
        let mut known = self.columns();
        let values = Vec::from_iter(self.walk().into_iter().flat_map(|part| part.operator.expressions()));
        values.iter().flat_map(Expr::columns).filter(|column| known.insert(column.id)).cloned().collect()
    }

    /// The table of each scan in it.
    pub fn scanned(&self) -> impl Iterator<Item = TableId> {
        let table = |part: &Self| if let Operator::Scan { table, .. } = part.operator { Some(table) } else { None };
        self.walk().into_iter().filter_map(table)
    }

    pub fn scans(&self, wanted: TableId) -> bool {
        self.scanned().any(|table| table == wanted)
    }

    /// Refuses to group or sort by values that cannot be compared.
    pub fn check_keys(&self) -> Result<(), String> {
        let check = |part: &Self| match &part.operator {
            Operator::Group { keys, aggregates, .. } => {
                let distinct = aggregates.iter().filter(|(_, own)| own.is_distinct).map(|(_, own)| &own.argument);
                let mut keys = keys.iter().map(|(_, key)| key).chain(distinct);
                keys.try_for_each(|key| key.comparable("grouping").map(drop))
            }
            Operator::Sort { keys, .. } => keys.iter().try_for_each(|key| key.value.comparable("sorting").map(drop)),
            Operator::Window(Window { partition, order, .. }) => {
                let mut keys = partition.iter().chain(order.iter().map(|key| &key.value));
                keys.try_for_each(|key| key.comparable("a window").map(drop))
            }
            Operator::Recursion { columns, is_distinct: true, .. } => {
                columns.iter().try_for_each(|(column, _)| column.expr().comparable("UNION").map(drop))
            }
            _ => Ok(()),
        };
        self.walk().into_iter().try_for_each(check)
    }

    pub fn has_outer_join(&self) -> bool {
        let is_outer = |join: &Join| !matches!(join.kind, JoinKind::Mark { .. });
        self.walk().iter().any(|part| matches!(&part.operator, Operator::Join(join) if is_outer(join)))
    }

    /// Those that are defined in it, visible or not.
    pub fn columns(&self) -> HashSet<ColumnId> {
        self.walk().into_iter().flat_map(|relation| relation.operator.defined()).map(|column| column.id).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableId(pub(crate) u64);
