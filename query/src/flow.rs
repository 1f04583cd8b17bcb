//! A table that is not in memory: how each column follows from a row's number, and which rows count.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use mdh::BinaryOp;
use relational::{Column, ColumnId, Datum, Expr, Op};
use values::Dictionary;

use super::vector::{POSITION, Vector};

/// Its expressions have been lowered: they have no [`Op::Host`], and only numbers are compared. Unless it has no rows, no vector that a column in use reads is empty.
#[derive(Clone, Default)]
pub struct Flow {
    pub rows: usize,
    pub bindings: HashMap<ColumnId, Binding>,
    /// A row counts where all are true. In any other, the columns hold values of no meaning.
    pub conditions: Vec<Expr>,
    pub partners: Vec<Arc<Partner>>,
    /// The columns that may fail.
    pub fallible: HashSet<ColumnId>,
}

#[derive(Clone)]
pub enum Binding {
    /// The cell at the row, or at the position in `via`, which is never missing. One outside takes the nearest cell.
    Stored {
        vector: Vector,
        via: Option<Column>,
    },
    Computed(Expr),
    /// The value that has this code.
    Coded {
        code: Expr,
        dictionary: Dictionary,
    },
    Row,
}

/// A table that an inner join has attached. What depends on it alone can be worked out once for each of its own rows.
pub struct Partner {
    pub flow: Flow,
    /// Those of its rows that count.
    pub survivors: Vector,
    /// The position in it of each row's partner.
    pub row: Column,
    pub lookup: Option<Lookup>,
    /// Values of the rows, each with one of the partner that equals it.
    pub equal: Vec<[Expr; 2]>,
}

/// How a dense key leads to its partner.
#[derive(Clone)]
pub struct Lookup {
    pub slot: Column,
    /// The first and the last hold no key.
    pub slot_count: usize,
    /// That of each survivor.
    pub slots: Arc<[u32]>,
    /// The condition that there is a partner.
    pub is_found: Expr,
}

impl Flow {
    pub fn of_rows(rows: usize) -> Self {
        Self { rows, ..Self::default() }
    }

    pub fn bind(&mut self, column: &Column, binding: Binding) -> Expr {
        let may_fail = match &binding {
            Binding::Computed(value) | Binding::Coded { code: value, .. } => self.may_fail(value),
            Binding::Stored { via, .. } => via.as_ref().is_some_and(|via| self.fallible.contains(&via.id)),
            Binding::Row => false,
        };
        self.fallible.extend(may_fail.then_some(column.id));
        self.bindings.insert(column.id, binding);
        column.expr()
    }

    /// A new column.
    pub fn store(&mut self, vector: Vector, via: Option<&Column>) -> Column {
        let column = Column::new("stored", vector.ty);
        self.bind(&column, Binding::Stored { vector, via: via.cloned() });
        column
    }

    pub fn row_number(&mut self) -> Expr {
        self.bind(&Column::new("row", ir::ColumnType::SI64), Binding::Row)
    }

    pub fn columns(&self) -> HashSet<ColumnId> {
        self.bindings.keys().copied().collect()
    }

    /// Adds the columns of `other`, at the positions in `via`. Its conditions must hold there.
    pub fn attach(&mut self, other: &Self, via: &Column) {
        let rerouted = |binding: &Binding| match binding {
            Binding::Stored { vector, via: None } => Binding::Stored { vector: vector.clone(), via: Some(via.clone()) },
            Binding::Row => Binding::Computed(via.expr().cast(ir::ColumnType::SI64)),
            other => other.clone(),
        };
        self.bindings.extend(other.bindings.iter().map(|(&id, binding)| (id, rerouted(binding))));
        self.fallible.extend(&other.fallible);
    }

    /// Its rows at `positions`, all of which count.
    pub fn taken(&self, positions: Vector) -> Self {
        debug_assert_eq!(positions.ty, POSITION);
        let mut taken = Self { partners: self.partners.clone(), ..Self::of_rows(positions.rows()) };
        let via = taken.store(positions, None);
        taken.attach(self, &via);
        taken
    }

    /// It errs towards true.
    pub fn may_fail(&self, value: &Expr) -> bool {
        match value.op() {
            _ if value.may_fail() => true,
            _ if self.fallible.is_empty() => false,
            Op::Try | Op::Fails => false,
            Op::Column(column) => self.fallible.contains(&column.id),
            _ => value.operands().iter().any(|operand| self.may_fail(operand)),
        }
    }

    /// For computing `value` in rows that may not need it.
    pub fn unfailing(&self, value: &Expr) -> Expr {
        if self.may_fail(value) { value.tried() } else { value.clone() }
    }

    /// Whether a row counts. A condition that fails does not matter where another is not true.
    pub fn counts(&self) -> Expr {
        let may_fail = self.conditions.iter().any(|condition| self.may_fail(condition));
        Expr::all(
            self.conditions
                .iter()
                .map(|condition| if may_fail { condition.is_true() } else { condition.clone() })
                .collect(),
        )
    }

    /// It errs towards true.
    pub fn may_be_null(&self, value: &Expr) -> bool {
        let any = |operands: &[Expr]| operands.iter().any(|operand| self.may_be_null(operand));
        match value.op() {
            Op::Literal(datum) => *datum == Datum::Null,
            _ if value.ty().is_float() => true,
            Op::Column(column) => match &self.bindings[&column.id] {
                Binding::Stored { vector, .. } => vector.nulls.is_some(),
                Binding::Computed(definition) | Binding::Coded { code: definition, .. } => self.may_be_null(definition),
                Binding::Row => false,
            },
            Op::Same | Op::IsNull | Op::IsMarked | Op::Fails => false,
            Op::Tabulated(_) => any(&value.operands()[..1]),
            Op::If => any(&value.operands()[1..]),
            Op::Binary(BinaryOp::Div | BinaryOp::Rem) | Op::Checked(BinaryOp::Div | BinaryOp::Rem) => true,
            Op::Host(_) | Op::Try => true,
            _ => any(value.operands()),
        }
    }
}
