//! Operators on tables. Each hands on the columns of its inputs and may add some, unless it says otherwise.

use std::collections::HashSet;
use std::sync::Arc;

use ir::ColumnType;

use crate::{Column, ColumnId, Expr};

#[derive(Clone, Debug)]
pub struct Relation {
    pub operator: Operator,
    pub inputs: Vec<Self>,
}

#[derive(Clone, Debug)]
pub enum Operator {
    /// Each column comes with its position in the table.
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
    /// Fails on a second row.
    AtMostOne,
}

/// Of two inputs, in the order of the first. The columns of an input that may lack a partner are seen only through `padded`.
#[derive(Clone, Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub conditions: Vec<Expr>,
    /// For each input: values that are missing in the rows to which it gives nothing.
    pub padded: [Vec<(Column, Expr)>; 2],
}

#[derive(Clone, Debug)]
pub enum JoinKind {
    Left,
    Full,
    /// Adds to each row of the first input whether it has a partner. With `member`, a value of each input, it adds whether the
    /// first is among its partners' second, as `IN` does. A filter on that column makes a semi or an anti join.
    Mark {
        column: Column,
        member: Option<[Expr; 2]>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    Avg,
}

/// Over no values, all but a count are missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Aggregate {
    pub function: Function,
    pub argument: Expr,
    pub is_distinct: bool,
    /// As the built-ins do, unless it is marked as missing. Otherwise it is skipped.
    pub propagates_nan: bool,
}

#[derive(Clone, Debug)]
pub struct SortKey {
    pub value: Expr,
    pub descends: bool,
    pub nulls_first: bool,
}

impl Aggregate {
    pub fn new(function: Function, argument: &Expr) -> Result<Self, String> {
        let argument = match (function, argument.ty()) {
            (Function::Count, _) | (Function::Sum | Function::Avg, ColumnType::Duration(_)) => argument.clone(),
            (Function::Sum, _) => argument.numeric("a sum")?,
            (Function::Avg, ty) if ty.is_decimal() && !ty.is_wide_decimal() => argument.clone(),
            (Function::Avg, _) => argument.float("a mean")?,
            (Function::Min | Function::Max, _) => argument.comparable("a minimum or a maximum")?,
        };
        Ok(Self { function, argument, is_distinct: false, propagates_nan: false })
    }

    pub fn ty(&self) -> ColumnType {
        match (self.function, self.argument.ty()) {
            (Function::Count, _) => ColumnType::SI64,
            (Function::Sum, ColumnType::Decimal { scale, .. }) => {
                ColumnType::Decimal { precision: ColumnType::MAX_PRECISION, scale }
            }
            (Function::Avg, ColumnType::Decimal { .. }) => ColumnType::F64,
            (_, ty) => ty,
        }
    }
}

impl SortKey {
    pub fn ascending(value: Expr) -> Self {
        Self { value, descends: false, nulls_first: false }
    }
}

impl Join {
    pub fn mark(column: &Column, member: Option<[Expr; 2]>, conditions: Vec<Expr>) -> Self {
        Self { kind: JoinKind::Mark { column: column.clone(), member }, conditions, padded: Default::default() }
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
    pub fn expressions(&self) -> Vec<&Expr> {
        fn values(definitions: &[(Column, Expr)]) -> impl Iterator<Item = &Expr> {
            definitions.iter().map(|(_, value)| value)
        }
        match self {
            Self::Scan { .. } | Self::Unit | Self::Number(_) | Self::Limit { .. } | Self::AtMostOne => Vec::new(),
            Self::Filter(conditions) | Self::Product { conditions, .. } => conditions.iter().collect(),
            Self::Extend(definitions) => values(definitions).collect(),
            Self::Join(Join { kind, conditions, padded }) => {
                let member = if let JoinKind::Mark { member: Some(member), .. } = kind { &member[..] } else { &[] };
                conditions.iter().chain(member).chain(padded.iter().flat_map(|side| values(side))).collect()
            }
            Self::Group { keys, aggregates, .. } => {
                values(keys).chain(aggregates.iter().map(|(_, aggregate)| &aggregate.argument)).collect()
            }
            Self::Stack(columns) => columns.iter().flat_map(|(_, values)| values).collect(),
            Self::Sort { keys, .. } => keys.iter().map(|key| &key.value).collect(),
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
            Self::Stack(columns) => named(columns),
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
        Operator::Join(Join::mark(&mark, None, conditions)).over([self, other]).filtered(vec![wanted])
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

    /// Refuses to group or sort by values that cannot be compared.
    pub fn check_keys(&self) -> Result<(), String> {
        let check = |part: &Self| match &part.operator {
            Operator::Group { keys, aggregates, .. } => {
                let distinct = aggregates.iter().filter(|(_, own)| own.is_distinct).map(|(_, own)| &own.argument);
                let mut keys = keys.iter().map(|(_, key)| key).chain(distinct);
                keys.try_for_each(|key| key.comparable("grouping").map(drop))
            }
            Operator::Sort { keys, .. } => keys.iter().try_for_each(|key| key.value.comparable("sorting").map(drop)),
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
