//! Functions of the rows near a row, in some order.

use ir::ColumnType;

use crate::{Aggregate, Column, Expr};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortKey {
    pub value: Expr,
    pub descends: bool,
    pub nulls_first: bool,
}

/// Rows that tie in the order are peers, and stay in the order that they came in.
#[derive(Clone, Debug)]
pub struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    /// Each with the first and the last row of its frame.
    pub functions: Vec<(Column, WindowFunction, [Edge; 2])>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WindowFunction {
    Aggregate(Aggregate),
    /// At this position in the frame, from 0. A negative one counts from the end.
    Nth {
        value: Expr,
        position: i64,
        skips_nulls: bool,
    },
    /// The number of the row's peers among all sets of peers, from 1.
    DenseRank,
}

/// One end of a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edge {
    /// That of the partition.
    Unbounded,
    /// So many rows on.
    Rows(i64),
    /// So many sets of peers on.
    Peers(i64),
    /// Where the first value, which follows the order, passes the row's second. They have one type.
    Value([Expr; 2]),
}

impl SortKey {
    pub fn ascending(value: Expr) -> Self {
        Self { value, descends: false, nulls_first: false }
    }
}

impl WindowFunction {
    pub fn ty(&self) -> ColumnType {
        match self {
            Self::Aggregate(aggregate) => aggregate.ty(),
            Self::Nth { value, .. } => value.ty(),
            Self::DenseRank => ColumnType::SI64,
        }
    }
}

impl Window {
    /// With one function, which numbers the rows of each partition from 1.
    pub fn numbering(partition: Vec<Expr>) -> (Self, Expr) {
        let number = Column::new("number", ColumnType::SI64);
        let count = (number.clone(), WindowFunction::Aggregate(Aggregate::of_rows()), [Edge::Unbounded, Edge::Rows(0)]);
        (Self { partition, order: Vec::new(), functions: vec![count] }, number.expr())
    }

    /// Whether the order of peers may change a result.
    pub fn tells_peers_apart(&self) -> bool {
        self.functions.iter().any(|(_, function, frame)| {
            matches!(function, WindowFunction::Nth { .. }) || frame.iter().any(|edge| matches!(edge, Edge::Rows(_)))
        })
    }

    pub fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        let mut all = Vec::from_iter(self.partition.iter_mut().chain(self.order.iter_mut().map(|key| &mut key.value)));
        for (_, function, frame) in &mut self.functions {
            match function {
                WindowFunction::Aggregate(aggregate) => all.extend(aggregate.expressions_mut()),
                WindowFunction::Nth { value, .. } => all.push(value),
                WindowFunction::DenseRank => {}
            }
            all.extend(
                frame.iter_mut().flat_map(|edge| if let Edge::Value(both) = edge { &mut both[..] } else { &mut [] }),
            );
        }
        all
    }
}
