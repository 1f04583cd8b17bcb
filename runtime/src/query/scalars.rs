//! What each operation of the algebra is as part of a scalar function, missing values included.

use ir::ValueType;
use mdh::ScalarType::Si32;
use mdh::{BinaryOp, Comparison, FunctionBuilder, NodeId, Scalar, ScalarType};
use relational::Op;

/// A truth value is an `si32`, and is 0 where it is missing. A float is NaN there.
#[derive(Clone, Copy)]
pub struct Nullable {
    pub value: NodeId,
    /// Never for a float.
    pub is_null: Option<NodeId>,
}

#[derive(Default)]
pub struct Scalars(pub FunctionBuilder);

pub fn node_type(ty: ValueType) -> ScalarType {
    if ty == ValueType::Bool { Si32 } else { ty.storage() }
}

impl Scalars {
    pub fn null(&mut self, ty: ValueType) -> Nullable {
        let (zero, always) = (self.0.constant(node_type(ty).of(0)), self.0.constant(Si32.of(1)));
        self.missing_where(Some(always), zero, ty)
    }

    /// `ty` is the result's. The operands have been given the types that `op` needs.
    pub fn apply(&mut self, op: &Op, operands: &[Nullable], ty: ValueType) -> Nullable {
        let values: Vec<_> = operands.iter().map(|operand| operand.value).collect();
        let nulls: Vec<_> = operands.iter().map(|&operand| self.nullness(operand)).collect();
        let any_null = self.any(nulls.iter().flatten().copied());
        // NaN passes through these by itself.
        let unless_float = |any_null: Option<NodeId>| any_null.filter(|_| !ty.is_float());
        let (value, is_null) = match op {
            Op::Unary(op) => (self.0.unary(*op, values[0]), unless_float(any_null)),
            Op::Binary(op @ (BinaryOp::Div | BinaryOp::Rem)) => {
                let by_zero = self.0.compare_with(Comparison::Eq, values[1], 0);
                (
                    self.0.binary(*op, values[0], values[1]),
                    self.any(unless_float(any_null).into_iter().chain([by_zero])),
                )
            }
            Op::Binary(BinaryOp::Pow) => (self.0.binary(BinaryOp::Pow, values[0], values[1]), any_null),
            Op::Binary(op) => (self.0.binary(*op, values[0], values[1]), unless_float(any_null)),
            Op::Compare(op) => (self.0.compare(*op, values[0], values[1], Si32), any_null),
            Op::Cast if ty == ValueType::Bool => (self.0.compare_with(Comparison::Ne, values[0], 0), any_null),
            Op::Cast if ty.is_float() => (self.0.cast(values[0], ty.storage()), operands[0].is_null),
            Op::Cast => (self.0.cast(values[0], ty.storage()), any_null),
            Op::Not => (self.not(values[0]), any_null),
            Op::IsNull => (any_null.unwrap_or_else(|| self.0.constant(Si32.of(0))), None),
            Op::Same => {
                let equal = self.apply(&Op::Compare(Comparison::Eq), operands, ty).value;
                let both = nulls[0].zip(nulls[1]).map(|(a, b)| self.0.binary(BinaryOp::And, a, b));
                (self.any(both.into_iter().chain([equal])).expect("there is one"), None)
            }
            Op::And | Op::Or => return self.connected(*op == Op::And, operands),
            Op::If => {
                let never = self.0.constant(Si32.of(0));
                let [a, b] = [1, 2].map(|arm| operands[arm].is_null);
                let is_null = a.or(b).map(|_| self.0.select(values[0], a.unwrap_or(never), b.unwrap_or(never)));
                return Nullable { value: self.0.select(values[0], values[1], values[2]), is_null };
            }
            Op::Column(_) | Op::Literal(_) | Op::Text(_) => unreachable!("they are read from memory"),
        };
        self.missing_where(is_null, value, ty)
    }

    /// As it is kept in memory: the cell, and the byte that says whether it is missing.
    pub fn stored(&mut self, Nullable { value, is_null }: Nullable, ty: ValueType) -> (NodeId, Option<NodeId>) {
        let zero = self.0.constant(node_type(ty).of(0));
        let value = is_null.map_or(value, |is_null| self.0.select(is_null, zero, value));
        (self.0.cast(value, ty.storage()), is_null.map(|is_null| self.0.cast(is_null, ScalarType::Ui8)))
    }

    fn missing_where(&mut self, is_null: Option<NodeId>, value: NodeId, ty: ValueType) -> Nullable {
        match is_null {
            Some(is_null) if ty.is_float() => {
                let nan = self.0.constant(Scalar::F64(f64::NAN).cast(ty.storage()));
                Nullable { value: self.0.select(is_null, nan, value), is_null: None }
            }
            Some(missing) if ty == ValueType::Bool => {
                let is_there = self.not(missing);
                Nullable { value: self.0.binary(BinaryOp::And, is_there, value), is_null }
            }
            _ => Nullable { value, is_null },
        }
    }

    fn nullness(&mut self, Nullable { value, is_null }: Nullable) -> Option<NodeId> {
        if self.0.ty(value).is_float() { Some(self.0.compare(Comparison::Ne, value, value, Si32)) } else { is_null }
    }

    fn connected(&mut self, is_and: bool, operands: &[Nullable]) -> Nullable {
        let op = if is_and { BinaryOp::And } else { BinaryOp::Or };
        let value = self.fold(op, operands.iter().map(|operand| operand.value)).expect("there are operands");
        let is_null = operands.iter().any(|operand| operand.is_null.is_some()).then(|| {
            // It is missing where it is not true, but would be if all that is missing were.
            let at_best = |operand: &Nullable| self.any(operand.is_null.into_iter().chain([operand.value]));
            let at_best: Vec<_> = operands.iter().filter_map(at_best).collect();
            let (could_hold, fails) = (self.fold(op, at_best).expect("there are operands"), self.not(value));
            self.0.binary(BinaryOp::And, could_hold, fails)
        });
        Nullable { value, is_null }
    }

    fn any(&mut self, tests: impl IntoIterator<Item = NodeId>) -> Option<NodeId> {
        self.fold(BinaryOp::Or, tests)
    }

    fn fold(&mut self, op: BinaryOp, tests: impl IntoIterator<Item = NodeId>) -> Option<NodeId> {
        tests.into_iter().reduce(|a, b| self.0.binary(op, a, b))
    }

    fn not(&mut self, test: NodeId) -> NodeId {
        self.0.compare_with(Comparison::Eq, test, 0)
    }
}
