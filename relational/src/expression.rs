//! Typed expressions over the columns of one row. Any value may be missing, and among floats that is NaN.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ir::ValueType;
use mdh::{BinaryOp, Comparison, Scalar, UnaryOp};

use crate::TextOp;

/// No two columns have the same, so plans can be put together without renaming.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ColumnId(u64);

#[derive(Clone, Debug)]
pub struct Column {
    pub id: ColumnId,
    pub ty: ValueType,
    /// Only for showing a plan.
    pub name: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Datum {
    Null,
    Number(Scalar),
    Text(Arc<str>),
}

/// Unless it says otherwise, the result is missing if an operand is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Column(Column),
    Literal(Datum),
    Unary(UnaryOp),
    /// A quotient or remainder is missing where the divisor is 0.
    Binary(BinaryOp),
    /// Of strings, only `Eq` and `Ne`.
    Compare(Comparison),
    /// Whether both are equal or both are missing.
    Same,
    /// Of any number of operands, in three-valued logic.
    And,
    Or,
    Not,
    IsNull,
    /// The second operand if the first is true, and else the third.
    If,
    /// Between numbers and truth values.
    Cast,
    Text(TextOp),
}

/// Cheap to clone. The constructors in `typing` give the operands of an operation one type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expr(Arc<Node>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Node {
    op: Op,
    operands: Vec<Expr>,
    ty: ValueType,
    size: usize,
    depth: usize,
}

pub(crate) fn fresh_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl Column {
    pub fn new(name: impl Into<Arc<str>>, ty: ValueType) -> Self {
        Self { id: ColumnId(fresh_number()), ty, name: name.into() }
    }

    pub fn expr(&self) -> Expr {
        Expr::new(Op::Column(self.clone()), Vec::new(), self.ty)
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Column {}

impl Hash for Column {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Expr {
    /// Checks and converts nothing.
    pub fn new(op: Op, operands: Vec<Self>, ty: ValueType) -> Self {
        let size = operands.iter().map(Self::size).fold(1, usize::saturating_add);
        let depth = 1 + operands.iter().map(Self::depth).max().unwrap_or(0);
        Self(Arc::new(Node { op, operands, ty, size, depth }))
    }

    pub fn op(&self) -> &Op {
        &self.0.op
    }

    pub fn operands(&self) -> &[Self] {
        &self.0.operands
    }

    pub fn ty(&self) -> ValueType {
        self.0.ty
    }

    /// Its operations, with shared ones counted at each use.
    pub fn size(&self) -> usize {
        self.0.size
    }

    pub fn depth(&self) -> usize {
        self.0.depth
    }

    pub fn as_column(&self) -> Option<&Column> {
        if let Op::Column(column) = self.op() { Some(column) } else { None }
    }

    pub fn as_literal(&self) -> Option<&Datum> {
        if let Op::Literal(datum) = self.op() { Some(datum) } else { None }
    }

    pub fn as_number(&self) -> Option<Scalar> {
        if let Datum::Number(number) = self.as_literal()? { Some(*number) } else { None }
    }

    /// Each that it reads, from left to right, with repeats.
    pub fn columns(&self) -> Vec<&Column> {
        let (mut found, mut open) = (Vec::new(), vec![self]);
        while let Some(expr) = open.pop() {
            found.extend(expr.as_column());
            open.extend(expr.operands().iter().rev());
        }
        found
    }

    pub fn reads_only(&self, columns: &HashSet<ColumnId>) -> bool {
        self.columns().iter().all(|column| columns.contains(&column.id))
    }

    /// The conditions that must all hold for it to.
    pub fn conjuncts(&self) -> Vec<Self> {
        match self.op() {
            Op::And => self.operands().iter().flat_map(Self::conjuncts).collect(),
            _ if self.as_number().is_some_and(Scalar::is_true) => Vec::new(),
            _ => vec![self.clone()],
        }
    }

    /// With the outermost parts replaced for which `replacement` gives one, of the same type.
    #[must_use]
    pub fn replaced(&self, replacement: &impl Fn(&Self) -> Option<Self>) -> Self {
        replacement(self).unwrap_or_else(|| match self.operands() {
            [] => self.clone(),
            operands => self.with_operands(operands.iter().map(|operand| operand.replaced(replacement)).collect()),
        })
    }

    /// With each of the columns written out.
    #[must_use]
    pub fn expanded(&self, definitions: &[(Column, Self)]) -> Self {
        self.replaced(&|expr| {
            let column = expr.as_column()?;
            definitions.iter().find(|(own, _)| own == column).map(|(_, definition)| definition.clone())
        })
    }

    /// With the columns in place of the expressions that define them.
    #[must_use]
    pub fn contracted(&self, definitions: &[(Column, Self)]) -> Self {
        self.replaced(&|expr| definitions.iter().find(|(_, own)| own == expr).map(|(column, _)| column.expr()))
    }

    #[must_use]
    pub fn with_operands(&self, operands: Vec<Self>) -> Self {
        Self::new(self.op().clone(), operands, self.ty())
    }
}
