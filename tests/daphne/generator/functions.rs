//! Random scalar functions, and associative operators for their results.

use mdh::operation::Operands;
use mdh::{BinaryOp, Comparison, Function, FunctionBuilder, NodeId, Operand, Operator, ScalarType, Size, UnaryOp};

use super::Generator;
use super::views::{forwards, shifted};

pub const COMPARISONS: [Comparison; 6] = {
    use Comparison::*;
    [Eq, Ne, Lt, Le, Gt, Ge]
};

/// The values that a stage combines, by the operators that suit them.
pub enum Family {
    /// Independent components.
    Tuple(Vec<ScalarType>),
    /// A key that is never NaN, and what it came with.
    Keyed(ScalarType, ScalarType),
    /// The maps `x -> a * x + b` on integers, with `a` odd so that no product decays to 0.
    AffineMaps(ScalarType),
}

impl Generator {
    pub(super) fn family(&mut self, is_combined: bool) -> Family {
        match self.between(0, 9) {
            0 | 1 if is_combined => Family::Keyed(self.ty(), self.one_of(&ScalarType::ALL).computed()),
            2 if is_combined => Family::AffineMaps(self.admitted(Operands::Integers, ScalarType::F64)),
            _ => Family::Tuple((0..self.one_of(&[1, 1, 1, 1, 2, 3])).map(|_| self.ty()).collect()),
        }
    }

    pub(super) fn operator(&mut self, family: &Family, types: &[ScalarType]) -> Operator {
        let mut builder = FunctionBuilder::default();
        let arguments: Vec<_> = types.repeat(2).into_iter().map(|ty| builder.argument(ty)).collect();
        let (left, right) = arguments.split_at(types.len());
        let results: Vec<_> = match family {
            Family::Keyed(..) if self.percent(80) => {
                self.labels.push("arg-reduction");
                let op = self.one_of(&[Comparison::Gt, Comparison::Gt, Comparison::Lt, Comparison::Ge]);
                let right_wins = builder.compare(op, right[0], left[0], ScalarType::Si32);
                left.iter().zip(right).map(|(&a, &b)| builder.select(right_wins, b, a)).collect()
            }
            Family::AffineMaps(_) if self.percent(85) => {
                self.labels.push("composed maps");
                let (slope, moved) = (
                    builder.binary(BinaryOp::Mul, left[0], right[0]),
                    builder.binary(BinaryOp::Mul, left[1], right[0]),
                );
                vec![slope, builder.binary(BinaryOp::Add, moved, right[1])]
            }
            // Sums of infinite keys could be NaN, for which a later arg-reduction would not be associative.
            Family::Keyed(..) => left.iter().zip(right).map(|(&a, &b)| builder.binary(BinaryOp::Max, a, b)).collect(),
            _ => left.iter().zip(right).map(|(&a, &b)| self.combined(&mut builder, a, b)).collect(),
        };
        Operator(builder.finish(&results))
    }

    fn combined(&mut self, builder: &mut FunctionBuilder, left: NodeId, right: NodeId) -> NodeId {
        use BinaryOp::{Add, And, Max, Min, Mul, Or};
        match self.between(0, 11) {
            0 => {
                self.labels.push("last value");
                right
            }
            1 => builder.select(left, left, right),
            _ => builder.binary(
                self.one_of(&[Add, Add, Add, Add, Add, Add, Add, Max, Max, Min, Min, Mul, And, Or]),
                left,
                right,
            ),
        }
    }

    /// Uses every operand, and may add some for its checks.
    pub(super) fn function(&mut self, extents: &[Size], operands: &mut Vec<Operand>, family: &Family) -> Function {
        let mut builder = FunctionBuilder::default();
        let arguments: Vec<_> =
            operands.iter().map(|operand| builder.argument(self.kernel.operand_type(operand))).collect();
        let mut unused = arguments.clone();
        for _ in 0..self.one_of(&[0, 0, 1, 2, 3, 5]) {
            let first = unused.swap_remove(self.between(0, unused.len() as i64 - 1) as usize);
            unused.push(self.operation(&mut builder, first, &arguments));
        }
        let types = match *family {
            Family::Tuple(ref types) => types.clone(),
            Family::Keyed(key, payload) => vec![key, payload],
            Family::AffineMaps(ty) => vec![ty, ty],
        };
        let mut results = vec![self.joined(&mut builder, &unused, types[0])];
        for &ty in &types[1..] {
            let source = match family {
                Family::Keyed(..) if !extents.is_empty() => {
                    let indices = (0..extents.len()).map(|dim| forwards(extents, dim));
                    operands.extend(indices.reduce(|sum, index| index.plus(&3.into(), &sum)).map(Operand::Index));
                    builder.argument(ScalarType::Si64)
                }
                _ => self.one_of(&arguments),
            };
            results.push(builder.cast(source, ty));
        }
        let (first, one) = (results[0], builder.constant(types[0].of(1)));
        match family {
            Family::Keyed(key, _) if key.is_float() => {
                let is_nan = builder.compare(Comparison::Ne, first, first, ScalarType::Si32);
                results[0] = builder.select(is_nan, one, first);
            }
            Family::AffineMaps(_) => {
                let even = builder.binary(BinaryOp::Add, first, first);
                results[0] = builder.binary(BinaryOp::Add, even, one);
            }
            _ => {}
        }
        for _ in 0..if self.has_checks { self.between(0, 2) } else { 0 } {
            self.add_check(&mut builder, extents, operands, first);
        }
        builder.finish(&results)
    }

    fn joined(&mut self, builder: &mut FunctionBuilder, nodes: &[NodeId], ty: ScalarType) -> NodeId {
        let mut result = builder.cast(nodes[0], ty);
        for (count, &node) in (1..).zip(&nodes[1..]) {
            let op = if count < 3 && self.percent(60) {
                BinaryOp::Mul
            } else {
                self.one_of(&[BinaryOp::Add, BinaryOp::Sub])
            };
            let node = builder.cast(node, ty);
            result = builder.binary(op, result, node);
        }
        result
    }

    fn operation(&mut self, builder: &mut FunctionBuilder, first: NodeId, arguments: &[NodeId]) -> NodeId {
        let ty = builder.ty(first);
        let second = if self.percent(30) { builder.constant(self.ordinary_value(ty)) } else { self.one_of(arguments) };
        let second = builder.cast(second, ty);
        match self.between(0, 9) {
            0..=2 => {
                let op = self.one_of(UnaryOp::ALL);
                let operand = builder.cast(first, self.admitted(op.definition().operands, ty));
                builder.unary(op, operand)
            }
            3..=6 => {
                let op = self.one_of(BinaryOp::ALL);
                let ty = self.admitted(op.definition().operands, ty);
                let [first, second] = [first, second].map(|operand| builder.cast(operand, ty));
                builder.binary(op, first, second)
            }
            7 => builder.compare(self.one_of(&COMPARISONS), first, second, self.ty()),
            8 => builder.select(self.one_of(arguments), first, second),
            _ => {
                let to = self.one_of(&ScalarType::ALL);
                // The bits of a NaN, and the sign of a zero, are not defined, so floats are only made.
                let source =
                    ScalarType::of_kind(mdh::Kind::Unsigned, to.bytes()).filter(|_| to.is_float() && self.percent(50));
                let value = builder.cast(first, source.unwrap_or(to));
                let value = builder.bitcast(value, to);
                builder.computed(value)
            }
        }
    }

    pub(super) fn admitted(&mut self, operands: Operands, preferred: ScalarType) -> ScalarType {
        let all = Vec::from_iter(ScalarType::ALL.into_iter().filter(|&ty| operands.admit(ty) && !ty.is_half()));
        if operands.admit(preferred) { preferred } else { self.one_of(&all) }
    }

    fn add_check(
        &mut self,
        builder: &mut FunctionBuilder,
        extents: &[Size],
        operands: &mut Vec<Operand>,
        result: NodeId,
    ) {
        let violated = if self.may_fail && self.percent(40) {
            builder.compare_with(Comparison::Eq, result, self.between(1, 30))
        } else if extents.is_empty() || self.percent(50) {
            self.labels.push("check that a masked lane's zero would fail");
            operands.push(self.divisors(extents));
            let divisor = builder.argument(self.kernel.operand_type(&operands[operands.len() - 1]));
            builder.compare_with(Comparison::Eq, divisor, 0)
        } else {
            self.labels.push("check that an index past the end would fail");
            let dim = self.between(0, extents.len() as i64 - 1) as usize;
            let limit = extents[dim].clone() - i64::from(self.may_fail && self.percent(50));
            operands.push(Operand::Index(shifted(&forwards(extents, dim), limit * -1)));
            let excess = builder.argument(ScalarType::Si64);
            builder.compare_with(Comparison::Ge, excess, 0)
        };
        builder.fail_if(violated, self.check());
    }
}
