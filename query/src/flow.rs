//! A table that is not in memory: how each column follows from a row's number, and which rows count.

use std::collections::{HashMap, HashSet};

use mdh::BinaryOp;
use relational::{Column, ColumnId, Datum, Expr, Op};
use values::{Dictionary, Frame};

use super::Outcome;
use super::vector::{POSITION, Vector, check_rows, gathered};

/// Its expressions have been lowered: they have no [`Op::Host`], and only numbers are compared. Unless it has no rows, no vector that a column in use reads is empty.
#[derive(Clone, Default)]
pub struct Flow {
    pub rows: usize,
    pub bindings: HashMap<ColumnId, Binding>,
    /// A row counts where all are true. In any other, the columns hold values of no meaning.
    pub conditions: Vec<Expr>,
    /// The operations that the host has done for all its rows, each with what it was lowered to.
    pub hosted: HashMap<Expr, Expr>,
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
    /// A wide decimal. Lowering makes codes of it only where nothing else will do.
    Digits(Digits),
    Row,
}

/// An exact number as an `si64` over a power of ten.
#[derive(Clone)]
pub struct Digits {
    pub whole: Expr,
    pub scale: u8,
}

impl Binding {
    /// What it follows from.
    pub fn source(&self) -> Option<Expr> {
        match self {
            Self::Computed(value) | Self::Coded { code: value, .. } | Self::Digits(Digits { whole: value, .. }) => {
                Some(value.clone())
            }
            Self::Stored { via, .. } => via.as_ref().map(Column::expr),
            Self::Row => None,
        }
    }
}

impl Flow {
    pub fn of_rows(rows: usize) -> Self {
        Self { rows, ..Self::default() }
    }

    /// Each of `columns` comes with its position in the frame.
    pub fn of_frame(frame: &Frame, columns: &[(Column, usize)]) -> Outcome<Self> {
        let mut flow = Self::of_rows(check_rows(frame.rows)?);
        for (column, position) in columns {
            flow.bind(column, Binding::Stored { vector: frame.columns[*position].values.clone(), via: None });
        }
        Ok(flow)
    }

    pub fn bind(&mut self, column: &Column, binding: Binding) -> Expr {
        let may_fail = binding.source().is_some_and(|source| self.may_fail(&source));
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

    /// A column for a value that has been lowered, which is new unless it is one already.
    pub fn named(&mut self, value: Expr) -> Column {
        value.as_column().cloned().unwrap_or_else(|| {
            let column = Column::new("computed", value.ty());
            self.bind(&column, Binding::Computed(value));
            column
        })
    }

    pub fn row_number(&mut self) -> Expr {
        self.bind(&Column::new("row", ir::ColumnType::SI64), Binding::Row)
    }

    pub fn columns(&self) -> HashSet<ColumnId> {
        self.bindings.keys().copied().collect()
    }

    /// Adds the columns of `other`, at the positions in `via`. Its conditions must hold there.
    pub fn attach(&mut self, other: &Self, via: &Column) -> Outcome<()> {
        let table = match &self.bindings[&via.id] {
            Binding::Stored { vector, via } if vector.ty == POSITION && vector.cells.is_on_host() => {
                Some((vector.clone(), via.clone()))
            }
            _ => None,
        };
        let followed = |binding: &Binding| {
            if let Binding::Stored { via, .. } = binding { via.as_ref().map(|it| it.id) } else { None }
        };
        let followed: HashSet<_> = other.bindings.values().filter_map(followed).collect();
        for (&id, binding) in &other.bindings {
            let is_path =
                |it: &Vector| followed.contains(&id) && it.ty == POSITION && it.rows() > 0 && it.cells.is_on_host();
            let rerouted = match (binding, &table) {
                // Two lists of positions become one, so that no cell is ever more than a step away.
                (Binding::Stored { vector, via: None }, Some((table, via))) if is_path(vector) => {
                    Binding::Stored { vector: gathered(vector, table.slice())?, via: via.clone() }
                }
                (Binding::Stored { vector, via: None }, _) => {
                    Binding::Stored { vector: vector.clone(), via: Some(via.clone()) }
                }
                (Binding::Row, _) => Binding::Computed(via.expr().cast(ir::ColumnType::SI64)),
                (other, _) => other.clone(),
            };
            self.bindings.insert(id, rerouted);
        }
        self.fallible.extend(&other.fallible);
        self.hosted.extend(other.hosted.clone());
        Ok(())
    }

    /// Its rows at `positions`, all of which count.
    pub fn taken(&self, positions: Vector) -> Outcome<Self> {
        debug_assert_eq!(positions.ty, POSITION);
        let mut taken = Self::of_rows(positions.rows());
        let via = taken.store(positions, None);
        taken.attach(self, &via)?;
        Ok(taken)
    }

    /// The same, of positions that ascend.
    pub fn only(&self, survivors: &Vector) -> Outcome<Self> {
        if survivors.rows() == self.rows {
            Ok(Self { conditions: Vec::new(), ..self.clone() })
        } else {
            self.taken(survivors.clone())
        }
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
                other => other.source().is_some_and(|definition| self.may_be_null(&definition)),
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
