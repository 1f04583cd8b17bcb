//! Where an exact operation fails, as parts of a scalar function.

use std::ops::RangeInclusive;

use ir::ColumnType;
use mdh::ScalarType::{F64, Si32, Si64};
use mdh::{BinaryOp, Comparison, NodeId, Scalar, UnaryOp};

use super::scalars::Scalars;

impl Scalars {
    /// Whether `wrapped`, the `si64` result of `op`, is not the true one or is outside the range of `ty`.
    pub fn overflows(&mut self, op: BinaryOp, [a, b]: [NodeId; 2], wrapped: NodeId, ty: ColumnType) -> NodeId {
        let has_wrapped = match op {
            BinaryOp::Add | BinaryOp::Sub => {
                let backwards = if op == BinaryOp::Add { Comparison::Lt } else { Comparison::Gt };
                let went_back = self.0.compare(backwards, wrapped, a, Si32);
                let should_go_back = self.0.compare_with(Comparison::Lt, b, 0);
                self.0.compare(Comparison::Ne, went_back, should_go_back, Si32)
            }
            // Wrapping changes a product by at least 2^64, which is far more than rounding does.
            BinaryOp::Mul => {
                let [a, b, wrapped] = [a, b, wrapped].map(|node| self.0.cast(node, F64));
                let product = self.0.binary(BinaryOp::Mul, a, b);
                let error = self.0.binary(BinaryOp::Sub, product, wrapped);
                let (error, bound) = (self.0.unary(UnaryOp::Abs, error), self.0.constant(Scalar::F64(2_f64.powi(62))));
                self.0.compare(Comparison::Gt, error, bound, Si32)
            }
            BinaryOp::Div => {
                let [is_least, flips] =
                    [(a, i64::MIN), (b, -1)].map(|(node, value)| self.0.compare_with(Comparison::Eq, node, value));
                self.0.binary(BinaryOp::And, is_least, flips)
            }
            _ => self.0.constant(Si32.of(0)),
        };
        let is_outside = self.is_outside(wrapped, ty.range());
        self.0.binary(BinaryOp::Or, has_wrapped, is_outside)
    }

    /// `value` times `factor` as a cell of `ty`, and whether that cannot hold it.
    pub fn converted(&mut self, value: NodeId, factor: i64, ty: ColumnType) -> (NodeId, NodeId) {
        let (cast, range) = (self.0.cast(value, ty.storage()), ty.range());
        if ty.is_float() {
            let [was_finite, is_finite] = [value, cast].map(|node| {
                let infinity = self.0.ty(node).highest();
                let (size, infinity) = (self.0.unary(UnaryOp::Abs, node), self.0.constant(infinity));
                self.0.compare(Comparison::Lt, size, infinity, Si32)
            });
            return (cast, self.0.compare(Comparison::Ne, was_finite, is_finite, Si32));
        }
        if self.0.ty(value).is_float() {
            // The least value and the one after the greatest are 0 or powers of two, and so are exact.
            let [least, beyond] = [*range.start(), range.end() + 1].map(|end| self.0.constant(Scalar::F64(end as f64)));
            let value = self.0.cast(value, F64);
            let raised = self.0.unary(UnaryOp::Ceil, value);
            let (below, above) = (
                self.0.compare(Comparison::Lt, raised, least, Si32),
                self.0.compare(Comparison::Ge, value, beyond, Si32),
            );
            return (cast, self.0.binary(BinaryOp::Or, below, above));
        }
        let fails = self.is_outside(value, range.start() / i128::from(factor)..=range.end() / i128::from(factor));
        if factor == 1 {
            return (cast, fails);
        }
        let factor = self.0.constant(Si64.of(factor));
        (self.0.binary(BinaryOp::Mul, cast, factor), fails)
    }

    fn is_outside(&mut self, value: NodeId, range: RangeInclusive<i128>) -> NodeId {
        let own = ColumnType::Number(self.0.ty(value)).range();
        let ends = [
            (Comparison::Lt, *range.start(), own.start() < range.start()),
            (Comparison::Gt, *range.end(), own.end() > range.end()),
        ];
        let tests: Vec<_> = ends
            .into_iter()
            .filter(|end| end.2)
            .map(|(op, end, _)| self.0.compare_with(op, value, end as i64))
            .collect();
        self.any(tests).unwrap_or_else(|| self.0.constant(Si32.of(0)))
    }
}
