//! Typed expressions over the columns of one row. Any value may be missing, and a NaN counts as missing.
//!
//! A value may also fail, as an overflow does. That is an error only if a row that counts needs the value.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ir::ColumnType;
use mdh::{BinaryOp, Comparison, Scalar, UnaryOp};

use crate::HostOp;
use crate::datum::Datum;

/// No two columns have the same, so plans can be put together without renaming.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ColumnId(u64);

#[derive(Clone, Debug)]
pub struct Column {
    pub id: ColumnId,
    pub ty: ColumnType,
    /// Only for showing a plan.
    pub name: Arc<str>,
}

/// Unless it says otherwise, the result is missing if an operand is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Column(Column),
    Literal(Datum),
    Unary(UnaryOp),
    /// Integers wrap. A quotient or remainder is missing where the divisor is 0.
    Binary(BinaryOp),
    /// As `Binary` on cells of `si64`, but it fails where the result is outside the range of its type.
    Checked(BinaryOp),
    /// Its operand, an `f64` that holds a whole number, divided by this power of ten. Sums and products of such round only once.
    Scaled(u8),
    /// Of coded values, only `Eq` and `Ne`.
    Compare(Comparison),
    /// Whether both are equal or both are missing.
    Same,
    /// Of any number of operands, in three-valued logic.
    And,
    Or,
    Not,
    IsNull,
    /// Whether a float is marked as missing, and is not just NaN.
    IsMarked,
    /// The second operand if the first is true, and else the third.
    If,
    /// Converts the cell, whatever it stands for. It wraps.
    Cast,
    /// As [`HostOp::Convert`], where that multiplies the cell by this factor. It fails outside the range of its type.
    Convert(i64),
    /// Missing where its operand fails.
    Try,
    /// Whether its operand fails.
    Fails,
    Host(HostOp),
    /// A function of the script.
    Apply(Arc<ir::TypedFunction>),
    /// For the executor: a host operation's result, whether it fails, and then the operands that it had.
    Tabulated(HostOp),
    /// For the executor: an integer without its lowest limb.
    HighLimb,
    /// For the executor: it may be false only where its operand is not in the set of keys with this number.
    Among(usize),
}

/// Cheap to clone. The constructors in `typing` give the operands of an operation one type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expr(Arc<Node>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Node {
    op: Op,
    operands: Vec<Expr>,
    ty: ColumnType,
    size: usize,
    depth: usize,
    range: RangeInclusive<i128>,
    may_fail: bool,
}

pub(crate) fn fresh_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

pub(crate) fn covers(outer: &RangeInclusive<i128>, inner: &RangeInclusive<i128>) -> bool {
    outer.contains(inner.start()) && outer.contains(inner.end())
}

/// A cast is not checked, and so may leave more digits in a cell than its type has.
fn limits(op: &Op, ty: ColumnType) -> RangeInclusive<i128> {
    if *op == Op::Cast && ty.is_decimal() && !ty.is_wide_decimal() { ColumnType::SI64.range() } else { ty.range() }
}

/// If nothing wrapped or failed.
pub(crate) fn range_of(op: &Op, operands: &[Expr]) -> Option<RangeInclusive<i128>> {
    range_from(op, operands, &|operand| operand.range().clone())
}

fn range_from(
    op: &Op,
    operands: &[Expr],
    range: &dyn Fn(&Expr) -> RangeInclusive<i128>,
) -> Option<RangeInclusive<i128>> {
    let ends = |at: usize| <[i128; 2]>::from(range(&operands[at]).into_inner());
    let hull = |ends: &[i128]| Some(*ends.iter().min()?..=*ends.iter().max()?);
    if *op != Op::If && operands.iter().any(|operand| operand.ty().is_float() || operand.ty().is_coded()) {
        return None;
    }
    match *op {
        Op::Literal(Datum::Null) => Some(0..=0),
        Op::Literal(Datum::Number(number)) if !number.ty().is_float() => hull(&[number.to_i128()]),
        Op::Cast | Op::Try => hull(&ends(0)),
        Op::Convert(factor) => hull(&ends(0).map(|end| end.saturating_mul(factor.into()))),
        Op::If => hull([ends(1), ends(2)].as_flattened()),
        Op::Binary(op) | Op::Checked(op) => {
            let ([a, b], [c, d]) = (ends(0), ends(1));
            match op {
                BinaryOp::Add => Some(a + c..=b + d),
                BinaryOp::Sub => Some(a - d..=b - c),
                BinaryOp::Mul => hull(&[(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| x.saturating_mul(y))),
                BinaryOp::Div if c < 0 && d >= -1 => hull(&[a, b, -a, -b]),
                BinaryOp::Div if c < 0 => hull(&[a / 2, b / 2, -a / 2, -b / 2, 0]),
                BinaryOp::Div => hull(&[a, b, 0]),
                BinaryOp::Rem => Some(a.clamp(-c.abs().max(d.abs()), 0)..=b.clamp(0, c.abs().max(d.abs()))),
                _ => None,
            }
        }
        _ => None,
    }
}

impl Column {
    pub fn new(name: impl Into<Arc<str>>, ty: ColumnType) -> Self {
        Self { id: ColumnId(fresh_number()), ty, name: name.into() }
    }

    /// Another of its name and type.
    #[must_use]
    pub fn twin(&self) -> Self {
        Self::new(self.name.clone(), self.ty)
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
    pub fn new(op: Op, operands: Vec<Self>, ty: ColumnType) -> Self {
        let size = operands.iter().map(Self::size).fold(1, usize::saturating_add);
        let depth = 1 + operands.iter().map(Self::depth).max().unwrap_or(0);
        let may_fail = match op {
            Op::Try | Op::Fails => false,
            Op::Checked(_) | Op::Convert(_) | Op::Tabulated(_) => true,
            Op::Apply(ref function) if !function.failures.is_empty() => true,
            Op::Host(op) if op.may_fail(operands[0].ty(), ty) => true,
            _ => operands.iter().any(Self::may_fail),
        };
        let limits = limits(&op, ty);
        let range = range_of(&op, &operands).filter(|range| covers(&limits, range)).unwrap_or(limits);
        Self(Arc::new(Node { op, operands, ty, size, depth, range, may_fail }))
    }

    /// Bounds on its [whole number](ColumnType::range), which spare most checks for an overflow.
    pub fn range(&self) -> &RangeInclusive<i128> {
        &self.0.range
    }

    /// Bounds from better ones on its operands, unless those leave it room to wrap or to overflow.
    pub fn range_given(&self, range: &dyn Fn(&Self) -> RangeInclusive<i128>) -> Option<RangeInclusive<i128>> {
        range_from(self.op(), self.operands(), range).filter(|own| covers(&limits(self.op(), self.ty()), own))
    }

    /// Whether it or any part of it is such.
    pub fn has_part(&self, is_such: &impl Fn(&Self) -> bool) -> bool {
        is_such(self) || self.operands().iter().any(|operand| operand.has_part(is_such))
    }

    /// By itself: the columns that it reads may too.
    pub fn may_fail(&self) -> bool {
        self.0.may_fail
    }

    pub fn op(&self) -> &Op {
        &self.0.op
    }

    pub fn operands(&self) -> &[Self] {
        &self.0.operands
    }

    pub fn ty(&self) -> ColumnType {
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
        match self.as_literal()? {
            Datum::Number(number) => Some(*number),
            Datum::Decimal(number) => Some(Scalar::F64(number.to_f64())),
            Datum::Null | Datum::Text(_) => None,
        }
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
