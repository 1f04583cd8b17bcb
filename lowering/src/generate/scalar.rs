//! Scalar functions as kernel IR. Each operation gets the exact meaning that `mdh` gives it, out of
//! instructions that are undefined, or that trap, for some of their operands.

use cranelift_entity::EntityRef;
use mdh::operation::{Code, Expand, Formula};
use mdh::{BinaryOp, CheckId, Comparison, Function, Node, NodeId, Operator, Scalar, ScalarType, UnaryOp};

use super::Generator;
use crate::kir::{Arithmetic, Builder, Element, Op, Value};

#[derive(Clone, Copy)]
pub(super) struct Scalars<'a> {
    pub b: &'a Builder,
    pub has_fma: bool,
    /// A GPU's library serves all threads at once, where a CPU's takes one lane at a time.
    pub has_parallel_library: bool,
    /// Whether approximate functions are the C library's on `f64`, as they are in the evaluator.
    pub matches_evaluator: bool,
}

/// The results of `function` on scalars, with the bits that the evaluator gives, and whether any of its checks fails.
pub fn apply_to_scalars(b: &Builder, function: &Function, arguments: &[Value]) -> (Vec<Value>, Value) {
    let (results, checks) = apply_with_checks(b, function, arguments);
    (results, checks.into_iter().fold(b.boolean(false), |any, (violated, _)| b.or(any, violated)))
}

/// The same, with each check and whether it fails.
pub(crate) fn apply_with_checks(
    b: &Builder,
    function: &Function,
    arguments: &[Value],
) -> (Vec<Value>, Vec<(Value, CheckId)>) {
    let scalars = Scalars { b, has_fma: false, has_parallel_library: true, matches_evaluator: true };
    let values = scalars.nodes(function, arguments, false);
    let checked = |&(node, check): &(NodeId, _)| (scalars.truth(values[node.index()], function.ty(node)), check);
    let results = function.results().iter().map(|result| values[result.index()]).collect();
    (results, function.checks().iter().map(checked).collect())
}

impl<'a> Generator<'a> {
    pub(super) fn scalars(&self) -> Scalars<'a> {
        let (has_fma, has_parallel_library) = (self.machine.has_fma, self.machine.gpu.is_some());
        Scalars { b: self.b, has_fma, has_parallel_library, matches_evaluator: false }
    }
}

impl Scalars<'_> {
    /// Checks fail only where `live` is set.
    pub fn apply(self, function: &Function, arguments: &[Value], live: Value) -> Vec<Value> {
        self.evaluate(function, arguments, live, false)
    }

    /// Here alone a product may be fused into the sum that takes it.
    pub fn combine(self, operator: &Operator, left: &[Value], right: &[Value], live: Value) -> Vec<Value> {
        self.evaluate(&operator.0, &[left, right].concat(), live, self.has_fma)
    }

    fn evaluate(self, function: &Function, arguments: &[Value], live: Value, fuse: bool) -> Vec<Value> {
        let (b, values) = (self.b, self.nodes(function, arguments, fuse));
        for &(violated, check) in function.checks() {
            b.fail(b.and(self.truth(values[violated.index()], function.ty(violated)), live), check);
        }
        function.results().iter().map(|result| values[result.index()]).collect()
    }

    fn nodes(self, function: &Function, arguments: &[Value], fuse: bool) -> Vec<Value> {
        let b = self.b;
        let mut values: Vec<Value> = Vec::new();
        for (_, node, ty) in function.nodes() {
            let of = |id: NodeId| values[id.index()];
            let is_argument = |id: NodeId| matches!(function.node(id), Node::Argument(_));
            values.push(match node {
                Node::Argument(index) => arguments[index],
                Node::Constant(value) => b.number(value),
                Node::Unary(op, x) => self.unary(op, of(x), ty),
                Node::Binary(BinaryOp::Add, x, y) if fuse && ty.is_float() && is_argument(x) && is_argument(y) => {
                    self.fused_sum(of(x), of(y))
                }
                Node::Binary(op @ (BinaryOp::Min | BinaryOp::Max), x, y)
                    if fuse && ty.is_float() && !self.has_parallel_library =>
                {
                    self.binary(op, of(x), self.beside_comparisons(of(y), ty), ty)
                }
                Node::Binary(op, x, y) => self.binary(op, of(x), of(y), ty),
                Node::Compare(op, x, y) => self.number_of(b.compare(op, of(x), of(y)), ty),
                Node::Select(condition, x, y) => {
                    b.select(self.truth(of(condition), function.ty(condition)), of(x), of(y))
                }
                Node::Cast(x) => self.cast(of(x), function.ty(x), ty),
                Node::Bitcast(x) => b.bitcast(of(x), ty),
            });
        }
        values
    }

    /// Some CPUs add and compare on the same units, and have others that multiply and add. A sum is moved to those.
    fn beside_comparisons(self, term: Value, ty: ScalarType) -> Value {
        let b = self.b;
        let Some(Op::Binary(Arithmetic::Add, p, q)) = b.definition(term).filter(|_| b.lanes(term) > 1) else {
            return term;
        };
        // LLVM would turn a constant 1 back into a sum.
        let one = b.binary(Arithmetic::Min, b.add(b.task(), b.index(1)), b.index(1));
        b.multiply_add(p, b.convert(b.convert(one, Element::Number(ScalarType::Si32)), Element::Number(ty)), q)
    }

    fn in_f64(self, ty: ScalarType, operands: [Value; 2], apply: impl FnOnce([Value; 2]) -> Value) -> Value {
        let wide = operands.map(|operand| self.b.convert(operand, Element::Number(ScalarType::F64)));
        self.b.convert(apply(wide), Element::Number(ty))
    }

    fn fused_sum(self, x: Value, y: Value) -> Value {
        match (self.b.definition(x), self.b.definition(y)) {
            (_, Some(Op::Binary(Arithmetic::Mul, p, q))) => self.b.multiply_add(p, q, x),
            (Some(Op::Binary(Arithmetic::Mul, p, q)), _) => self.b.multiply_add(p, q, y),
            _ => self.b.add(x, y),
        }
    }

    fn number_of(self, condition: Value, ty: ScalarType) -> Value {
        self.b.select(condition, self.b.number(ty.of(1)), self.b.number(ty.of(0)))
    }

    fn truth(self, value: Value, ty: ScalarType) -> Value {
        self.b.compare(Comparison::Ne, value, self.b.number(ty.of(0)))
    }

    fn unary(self, op: UnaryOp, x: Value, ty: ScalarType) -> Value {
        let b = self.b;
        match op {
            _ if let Code::Expansion(expand) = op.definition().code => self.expanded(expand, &[x], ty),
            _ if self.matches_evaluator && op.is_approximate() => self.in_f64(ty, [x; 2], |[x, _]| b.unary(op, x)),
            _ if ty.is_float() => self.elementary(op, x, ty),
            UnaryOp::Neg => b.sub(b.number(ty.of(0)), x),
            _ if ty.is_unsigned() => x,
            _ => b.binary(Arithmetic::Max, x, self.unary(UnaryOp::Neg, x, ty)),
        }
    }

    fn binary(self, op: BinaryOp, x: Value, y: Value, ty: ScalarType) -> Value {
        let b = self.b;
        match op {
            _ if let Code::Expansion(expand) = op.definition().code => self.expanded(expand, &[x, y], ty),
            BinaryOp::Add => b.add(x, y),
            BinaryOp::Sub => b.sub(x, y),
            BinaryOp::Mul => b.mul(x, y),
            BinaryOp::Div => self.divide(Arithmetic::Div, x, y, ty),
            BinaryOp::Rem => self.divide(Arithmetic::Rem, x, y, ty),
            BinaryOp::Pow if ty.is_float() && self.matches_evaluator => {
                self.in_f64(ty, [x, y], |[x, y]| b.binary(Arithmetic::Pow, x, y))
            }
            BinaryOp::Pow if ty.is_float() => self.float_power(x, y, ty),
            BinaryOp::Pow => self.integer_power(x, y, ty),
            BinaryOp::Min if ty.is_float() => self.extreme(Comparison::Lt, x, y, ty),
            BinaryOp::Max if ty.is_float() => self.extreme(Comparison::Gt, x, y, ty),
            BinaryOp::Min => b.binary(Arithmetic::Min, x, y),
            BinaryOp::Max => b.binary(Arithmetic::Max, x, y),
            BinaryOp::And => self.number_of(b.and(self.truth(x, ty), self.truth(y, ty)), ty),
            BinaryOp::Or => self.number_of(b.or(self.truth(x, ty), self.truth(y, ty)), ty),
            BinaryOp::BitAnd => b.and(x, y),
            BinaryOp::BitOr => b.or(x, y),
            BinaryOp::BitXor => b.binary(Arithmetic::Xor, x, y),
            BinaryOp::ShiftLeft => self.shift(Arithmetic::ShiftLeft, x, y, ty),
            BinaryOp::ShiftRight => {
                // The instruction shifts zeros in, so a negative number is complemented before and after.
                let [zero, ones] = [0, -1].map(|value| b.number(ty.of(value)));
                let sign = b.select(b.compare(Comparison::Lt, x, zero), ones, zero);
                let shifted = self.shift(Arithmetic::ShiftRight, b.binary(Arithmetic::Xor, x, sign), y, ty);
                b.binary(Arithmetic::Xor, shifted, sign)
            }
            _ => unreachable!("{op:?} needs an expansion or instructions"),
        }
    }

    fn expanded(self, expand: Expand, operands: &[Value], ty: ScalarType) -> Value {
        self.apply(&Formula::function(expand, operands.len(), ty), operands, self.b.boolean(true))[0]
    }

    /// The first select is the CPU's own minimum or maximum, which passes on only a NaN in `x`.
    /// A NaN in `y` gives the NaN whose bits are all set, so that the second select is a mere `or`.
    /// In a chain, two values share that one, and one comparison finds a NaN in either.
    fn extreme(self, wins: Comparison, x: Value, y: Value, ty: ScalarType) -> Value {
        let (b, nan) = (self.b, self.b.number(Scalar::from_bits(ty, u64::MAX)));
        let mut is_nan = b.compare(Comparison::Ne, y, y);
        let mut earlier = x;
        if let Some(Op::Select(test, poison, chosen)) = b.definition(x)
            && matches!(b.definition(test), Some(Op::Compare(Comparison::Ne, p, q)) if p == q)
            && poison == b.broadcast(nan, b.lanes(x))
        {
            (earlier, is_nan) = (chosen, b.or(test, is_nan));
        }
        b.select(is_nan, nan, b.select(b.compare(wins, y, earlier), y, earlier))
    }

    /// 0 for a count that the instruction is undefined for.
    fn shift(self, op: Arithmetic, x: Value, count: Value, ty: ScalarType) -> Value {
        let b = self.b;
        let masked = b.and(count, b.number(ty.of(8 * ty.bytes() as i64 - 1)));
        b.select(b.compare(Comparison::Eq, masked, count), b.binary(op, x, masked), b.number(ty.of(0)))
    }

    fn divide(self, op: Arithmetic, x: Value, y: Value, ty: ScalarType) -> Value {
        let b = self.b;
        if ty.is_float() {
            return b.binary(op, x, y);
        }
        let [zero, one, minus_one] = [0, 1, -1].map(|value| b.number(ty.of(value)));
        let by_zero = b.compare(Comparison::Eq, y, zero);
        // The lowest value over -1 traps as well.
        let negates = if ty.is_unsigned() { b.boolean(false) } else { b.compare(Comparison::Eq, y, minus_one) };
        let result = b.binary(op, x, b.select(b.or(by_zero, negates), one, y));
        b.select(by_zero, zero, b.select(negates, b.sub(zero, result), result))
    }

    fn integer_power(self, base: Value, exponent: Value, ty: ScalarType) -> Value {
        let b = self.b;
        let [zero, one] = [0, 1].map(|value| b.number(ty.of(value)));
        let bits = match b.definition(exponent) {
            Some(Op::Constant(bits)) => 128 - Scalar::from_bits(ty, bits[0]).to_i128().unsigned_abs().leading_zeros(),
            _ => 8 * ty.bytes() as u32,
        };
        let magnitude = b.convert(self.unary(UnaryOp::Abs, exponent, ty), Element::Number(ScalarType::Ui64));
        let lanes = b.lanes(base).max(b.lanes(exponent));
        let initial = vec![b.broadcast(one, lanes), base, magnitude];
        let power = b.repeat_fixed(bits, initial, |carried| {
            let (power, square, rest, low_bit) = (carried[0], carried[1], carried[2], b.number(Scalar::Ui64(1)));
            let is_odd = self.truth(b.and(rest, low_bit), ScalarType::Ui64);
            vec![
                b.select(is_odd, b.mul(power, square), power),
                b.mul(square, square),
                b.binary(Arithmetic::ShiftRight, rest, low_bit),
            ]
        })[0];
        let is_unit = b.compare(Comparison::Eq, self.unary(UnaryOp::Abs, base, ty), one);
        b.select(b.and(b.compare(Comparison::Lt, exponent, zero), b.not(is_unit)), zero, power)
    }

    fn cast(self, x: Value, from: ScalarType, to: ScalarType) -> Value {
        let b = self.b;
        if from.is_half() {
            return self.widened_half(x, from);
        }
        if to.is_half() {
            return self.rounded_to_half(x, to);
        }
        if !from.is_float() || to.is_float() {
            return b.convert(x, Element::Number(to));
        }
        let limit = |value: f64| b.number(Scalar::F64(value).cast(from));
        let (low, past_high) = (limit(to.lowest().to_f64()), limit((to.highest().to_i128() + 1) as f64));
        let fits = b.and(b.compare(Comparison::Gt, x, low), b.compare(Comparison::Lt, x, past_high));
        let converted = b.convert(b.select(fits, x, limit(0.0)), Element::Number(to));
        let raised = b.select(b.compare(Comparison::Le, x, low), b.number(to.lowest()), converted);
        b.select(b.compare(Comparison::Ge, x, past_high), b.number(to.highest()), raised)
    }
}
