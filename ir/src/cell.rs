//! Scalar functions with DaphneDSL's typing: operands are promoted, and failures get a message.

use cranelift_entity::EntityRef;
use mdh::{BinaryOp, CheckId, Combine, Comparison, Operand, Scalar, Size, Stage, StageBuilder, UnaryOp};

use crate::ValueType;

/// A scalar, or one cell of a matrix.
#[derive(Clone, Copy)]
pub(crate) struct Cell {
    node: mdh::NodeId,
    pub ty: ValueType,
}

pub(crate) struct CellBuilder {
    builder: StageBuilder,
    /// The number of the first of `checks`.
    first_check: usize,
    checks: Vec<&'static str>,
}

impl CellBuilder {
    pub fn new(first_check: usize) -> Self {
        Self { builder: StageBuilder::default(), first_check, checks: Vec::new() }
    }

    pub fn read(&mut self, operand: Operand, ty: ValueType) -> Cell {
        Cell { node: self.builder.read(operand, ty.storage()), ty }
    }

    pub fn constant(&mut self, ty: ValueType, value: i64) -> Cell {
        Cell { node: self.builder.constant(ty.storage().of(value)), ty }
    }

    pub fn number(&mut self, ty: ValueType, value: f64) -> Cell {
        Cell { node: self.builder.constant(Scalar::F64(value).cast(ty.storage())), ty }
    }

    pub fn cast(&mut self, x: Cell, ty: ValueType) -> Cell {
        if ty == ValueType::Bool && x.ty != ty {
            return self.test(Comparison::Ne, x, 0);
        }
        Cell { node: self.builder.cast(x.node, ty.storage()), ty }
    }

    /// Integers become `f64` where `op` needs a float.
    pub fn unary(&mut self, op: UnaryOp, x: Cell) -> Cell {
        let x = self.cast(x, if op.needs_float() { x.ty.floating() } else { x.ty.arithmetic() });
        Cell { node: self.builder.unary(op, x.node), ..x }
    }

    pub fn binary(&mut self, op: BinaryOp, a: Cell, b: Cell) -> Cell {
        if op.definition().takes_count {
            let a = self.cast(a, a.ty.arithmetic());
            let count = self.builder.cast_count(b.node, a.ty.storage());
            return Cell { node: self.builder.binary(op, a.node, count), ..a };
        }
        let keeps_booleans = matches!(op, BinaryOp::Min | BinaryOp::Max | BinaryOp::And | BinaryOp::Or);
        let ty = if keeps_booleans { a.ty.promote(b.ty) } else { a.ty.promote(b.ty).arithmetic() };
        let ty = if op.needs_float() { ty.floating() } else { ty };
        let (a, b) = (self.cast(a, ty), self.cast(b, ty));
        Cell { node: self.builder.binary(op, a.node, b.node), ty }
    }

    /// One of a single argument, which is converted, and without checks.
    pub fn call(&mut self, function: &mdh::Function, x: Cell) -> Cell {
        let node = self.builder.call(function, &[x.node])[0];
        Cell { node, ty: ValueType::Number(self.builder.ty(node)) }
    }

    pub fn add(&mut self, a: Cell, b: Cell) -> Cell {
        self.binary(BinaryOp::Add, a, b)
    }

    pub fn subtract(&mut self, a: Cell, b: Cell) -> Cell {
        self.binary(BinaryOp::Sub, a, b)
    }

    pub fn multiply(&mut self, a: Cell, b: Cell) -> Cell {
        self.binary(BinaryOp::Mul, a, b)
    }

    /// Makes no check for a divisor of 0.
    pub fn divide(&mut self, a: Cell, b: Cell) -> Cell {
        self.binary(BinaryOp::Div, a, b)
    }

    /// 1 or 0, in the operands' promoted type.
    pub fn compare(&mut self, op: Comparison, a: Cell, b: Cell) -> Cell {
        let ty = a.ty.promote(b.ty);
        let (a, b) = (self.cast(a, ty), self.cast(b, ty));
        Cell { node: self.builder.compare(op, a.node, b.node, ty.storage()), ty }
    }

    /// Compares with a small constant, giving a boolean.
    pub fn test(&mut self, op: Comparison, x: Cell, constant: i64) -> Cell {
        let holds = self.builder.compare_with(op, x.node, constant);
        Cell { node: self.builder.cast(holds, ValueType::Bool.storage()), ty: ValueType::Bool }
    }

    pub fn select(&mut self, condition: Cell, a: Cell, b: Cell) -> Cell {
        let ty = a.ty.promote(b.ty);
        let (a, b) = (self.cast(a, ty), self.cast(b, ty));
        Cell { node: self.builder.select(condition.node, a.node, b.node), ty }
    }

    /// `x` where `condition` holds, else 0.
    pub fn keep_if(&mut self, condition: Cell, x: Cell) -> Cell {
        let zero = self.constant(x.ty, 0);
        self.select(condition, x, zero)
    }

    /// Stops the script with `message` where `x op constant` holds.
    pub fn refuse(&mut self, x: Cell, op: Comparison, constant: i64, message: &'static str) {
        let violated = self.test(op, x, constant);
        self.builder.fail_if(violated.node, CheckId::new(self.first_check + self.checks.len()));
        self.checks.push(message);
    }

    /// With the message of each check.
    pub fn finish(
        self,
        dimensions: impl Iterator<Item = (Size, Combine)>,
        results: &[Cell],
    ) -> (Stage, Vec<&'static str>) {
        (self.builder.finish(dimensions, &Vec::from_iter(results.iter().map(|cell| cell.node))), self.checks)
    }
}
