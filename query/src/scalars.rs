//! What each operation of the algebra is as part of a scalar function, missing values included.

use ir::ColumnType;
use mdh::ScalarType::Si32;
use mdh::{BinaryOp, Comparison, NodeId, Scalar, ScalarType, StageBuilder};
use relational::{LIMB_BITS, Op};

/// A truth value is an `si32`, and is 0 where it is missing. A float is NaN there.
#[derive(Clone, Copy)]
pub struct Nullable {
    pub value: NodeId,
    /// A float may be NaN without this mark.
    pub is_null: Option<NodeId>,
    /// There the rest has no meaning.
    pub fails: Option<NodeId>,
}

#[derive(Default)]
pub struct Scalars(pub StageBuilder);

pub fn node_type(ty: ColumnType) -> ScalarType {
    if ty == ColumnType::Bool { Si32 } else { ty.storage() }
}

impl Nullable {
    pub fn of(value: NodeId) -> Self {
        Self { value, is_null: None, fails: None }
    }
}

impl Scalars {
    pub fn null(&mut self, ty: ColumnType) -> Nullable {
        let (zero, always) = (self.0.constant(node_type(ty).of(0)), self.0.constant(Si32.of(1)));
        self.missing_where(Some(always), zero, ty)
    }

    /// `ty` is the result's. The operands have been given the types that `op` needs.
    pub fn apply(&mut self, op: &Op, operands: &[Nullable], ty: ColumnType) -> Nullable {
        let values: Vec<_> = operands.iter().map(|operand| operand.value).collect();
        let nulls: Vec<_> = operands.iter().map(|&operand| self.nullness(operand)).collect();
        let (any_null, never) = (self.any(nulls.iter().flatten().copied()), self.0.constant(Si32.of(0)));
        let (mut fails, mut overflows) = (self.any(operands.iter().filter_map(|operand| operand.fails)), None);
        // NaN passes through these by itself, so only marks must be handed on.
        let passed_on =
            if ty.is_float() { self.any(operands.iter().filter_map(|operand| operand.is_null)) } else { any_null };
        let (value, is_null) = match *op {
            Op::Unary(op) => (self.0.unary(op, values[0]), passed_on),
            Op::Binary(BinaryOp::Pow) => (self.0.binary(BinaryOp::Pow, values[0], values[1]), any_null),
            Op::Binary(own) | Op::Checked(own) => {
                let value = self.0.binary(own, values[0], values[1]);
                overflows = (*op == Op::Checked(own)).then(|| self.overflows(own, [values[0], values[1]], value, ty));
                let divides = matches!(own, BinaryOp::Div | BinaryOp::Rem);
                let by_zero = divides.then(|| self.0.compare_with(Comparison::Eq, values[1], 0));
                (value, self.any(passed_on.into_iter().chain(by_zero)))
            }
            Op::Scaled(scale) => {
                let unit = self.0.constant(Scalar::F64(10_i128.pow(scale.into()) as f64));
                (self.0.binary(BinaryOp::Div, values[0], unit), passed_on)
            }
            Op::HighLimb => {
                let base = self.0.ty(values[0]).of(1 << LIMB_BITS);
                let base = self.0.constant(base);
                let high = self.0.binary(BinaryOp::Div, values[0], base);
                (self.0.cast(high, ty.storage()), any_null)
            }
            Op::Compare(op) => (self.0.compare(op, values[0], values[1], Si32), any_null),
            Op::Cast if ty == ColumnType::Bool => (self.0.compare_with(Comparison::Ne, values[0], 0), any_null),
            Op::Cast => (self.0.cast(values[0], ty.storage()), passed_on),
            Op::Convert(factor) => {
                let (value, is_outside) = self.converted(values[0], factor, ty);
                overflows = Some(is_outside);
                (value, passed_on)
            }
            Op::Apply(ref applied) => {
                let results = self.0.call(&applied.function, &values);
                overflows = (!applied.failures.is_empty()).then(|| self.0.compare_with(Comparison::Ne, results[1], 0));
                (self.0.cast(results[0], node_type(ty)), any_null)
            }
            Op::Not => (self.not(values[0]), any_null),
            Op::IsNull => (any_null.unwrap_or(never), None),
            Op::IsMarked => (operands[0].is_null.unwrap_or(never), None),
            Op::Try => (values[0], self.any(operands[0].is_null.into_iter().chain(fails.take()))),
            Op::Fails => (fails.take().unwrap_or(never), None),
            Op::Same => {
                let equal = self.apply(&Op::Compare(Comparison::Eq), operands, ty).value;
                let both = nulls[0].zip(nulls[1]).map(|(a, b)| self.0.binary(BinaryOp::And, a, b));
                (self.any(both.into_iter().chain([equal])).expect("there is one"), None)
            }
            Op::And | Op::Or => return self.connected(*op == Op::And, operands),
            Op::If => {
                let mut chosen =
                    |a: Option<_>, b| a.or(b).map(|_| self.0.select(values[0], a.unwrap_or(never), b.unwrap_or(never)));
                let (is_null, arm_fails) =
                    (chosen(operands[1].is_null, operands[2].is_null), chosen(operands[1].fails, operands[2].fails));
                let fails = self.any(operands[0].fails.into_iter().chain(arm_fails));
                return Nullable { value: self.0.select(values[0], values[1], values[2]), is_null, fails };
            }
            Op::Column(_) | Op::Literal(_) | Op::Host(_) | Op::Tabulated(_) | Op::Among(_) => {
                unreachable!("they are read from memory")
            }
        };
        let overflows = overflows.map(|overflows| is_null.map_or(overflows, |is_null| self.unless(is_null, overflows)));
        Nullable { fails: self.any(fails.into_iter().chain(overflows)), ..self.missing_where(is_null, value, ty) }
    }

    /// As it is kept in memory: the cell, and the byte that says whether it is missing.
    pub fn stored(&mut self, Nullable { value, is_null, .. }: Nullable, ty: ColumnType) -> (NodeId, Option<NodeId>) {
        let zero = self.0.constant(node_type(ty).of(0));
        let value = is_null.filter(|_| !ty.is_float()).map_or(value, |is_null| self.0.select(is_null, zero, value));
        (self.0.cast(value, ty.storage()), is_null.map(|is_null| self.0.cast(is_null, ScalarType::Ui8)))
    }

    fn missing_where(&mut self, is_null: Option<NodeId>, value: NodeId, ty: ColumnType) -> Nullable {
        let value = match is_null {
            Some(is_null) if ty.is_float() => {
                let nan = self.0.constant(Scalar::F64(f64::NAN).cast(ty.storage()));
                self.0.select(is_null, nan, value)
            }
            Some(is_null) if ty == ColumnType::Bool => self.unless(is_null, value),
            _ => value,
        };
        Nullable { value, is_null, fails: None }
    }

    fn nullness(&mut self, Nullable { value, is_null, .. }: Nullable) -> Option<NodeId> {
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
        // A failure does not matter where another operand decides.
        let fails = self.any(operands.iter().filter_map(|operand| operand.fails)).map(|fails| {
            let decides = |operand: &Nullable| {
                let is_open = operand.fails.into_iter().chain(operand.is_null);
                let is_neutral = if is_and { operand.value } else { self.not(operand.value) };
                let is_open = self.any(is_open.chain([is_neutral])).expect("there is one");
                self.not(is_open)
            };
            let decisions: Vec<_> = operands.iter().map(decides).collect();
            let is_decided = self.any(decisions).expect("there are operands");
            self.unless(is_decided, fails)
        });
        Nullable { value, is_null, fails }
    }

    fn unless(&mut self, exception: NodeId, test: NodeId) -> NodeId {
        let is_usual = self.not(exception);
        self.0.binary(BinaryOp::And, is_usual, test)
    }

    pub fn any(&mut self, tests: impl IntoIterator<Item = NodeId>) -> Option<NodeId> {
        self.fold(BinaryOp::Or, tests)
    }

    fn fold(&mut self, op: BinaryOp, tests: impl IntoIterator<Item = NodeId>) -> Option<NodeId> {
        tests.into_iter().reduce(|a, b| self.0.binary(op, a, b))
    }

    fn not(&mut self, test: NodeId) -> NodeId {
        self.0.compare_with(Comparison::Eq, test, 0)
    }
}
