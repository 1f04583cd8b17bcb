//! The sums of products that tensor cores can take, found by a stage's scalar function and operator.

use mdh::ScalarType::{Bf16, F16, F32, Si8, Si32, Ui8};
use mdh::{BinaryOp, Node, Outside, ScalarType, Stage, UnaryOp};

use crate::fold::Fold;

/// One instruction sums over this many bytes of each factor.
pub(crate) const STEP_BYTES: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Product {
    /// The operands that are multiplied, each with its type. `F32` stands for one that is rounded to TF32.
    pub factors: [(usize, ScalarType); 2],
}

impl Product {
    pub fn of(stage: &Stage) -> Option<Self> {
        let (function, fold) = (&stage.function, Fold::of(stage)?);
        let is_sum =
            !fold.is_scan && fold.operator.components() == 1 && fold.operator.simple_operation(0)? == BinaryOp::Add;
        (is_sum && stage.grouping.is_none() && !stage.can_fail()).then_some(())?;
        let result = *function.results().first()?;
        let Node::Binary(BinaryOp::Mul, x, y) = function.node(result) else { return None };
        let factor = |node| {
            let source = match function.node(node) {
                Node::Cast(source) if function.ty(source) != F32 => source,
                Node::Unary(UnaryOp::Tf32, source) => source,
                _ => return None,
            };
            let Node::Argument(operand) = function.node(source) else { return None };
            // Past the end of the sum, both factors must be 0.
            let has_border = matches!(stage.operands[operand].access()?.outside, Outside::Fill(it) if it.bits() != 0);
            (!has_border).then(|| (operand, function.ty(source)))
        };
        let factors = [factor(x)?, factor(y)?];
        let is_served = matches!(
            (function.ty(result), factors.map(|(_, ty)| ty)),
            (F32, [F16, F16] | [Bf16, Bf16] | [F32, F32]) | (Si32, [Si8 | Ui8, Si8 | Ui8])
        );
        is_served.then_some(Self { factors })
    }

    pub fn cell_bytes(&self) -> i64 {
        self.factors[0].1.bytes() as i64
    }
}
