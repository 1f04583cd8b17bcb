//! How a stage with at most one operator combines, and the freedom which that leaves.

use mdh::{BinaryOp, Combine, Node, Operator, Scalar, ScalarType, Stage};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fold {
    pub operator: Operator,
    /// Ascending. A scan has one.
    pub dims: Vec<usize>,
    pub is_scan: bool,
    /// Whether its dimensions may be visited in any order.
    pub commutes: bool,
    pub identity: Option<Vec<Scalar>>,
}

impl Fold {
    pub fn of(stage: &Stage) -> Option<Self> {
        let dims: Vec<_> = (0..stage.dimensions()).filter(|&dim| stage.combine[dim] != Combine::Concat).collect();
        let combine = &stage.combine[*dims.first()?];
        let operator = combine.operator()?.clone();
        let is_scan = !combine.collapses();
        Some(Self {
            dims,
            is_scan,
            commutes: !is_scan && operator.is_commutative(),
            identity: operator.identity(),
            operator,
        })
    }

    /// Whether lanes and accumulators may each take every n-th element and meet at the end.
    pub fn interleaves(&self) -> bool {
        self.commutes && self.identity.is_some()
    }

    /// Whether comparing a term with the best so far costs less than combining it.
    pub fn can_skip(&self) -> bool {
        !self.is_scan && self.operator.components() > 1 && self.operator.left_wins_if().is_some()
    }

    /// Whether it takes a minimum or a maximum of floats, which must look out for NaN.
    pub fn has_float_extreme(&self) -> bool {
        let is_extreme = |node| matches!(node, Node::Binary(BinaryOp::Min | BinaryOp::Max, ..));
        self.operator.0.nodes().any(|(_, node, ty)| ty.is_float() && is_extreme(node))
    }

    /// Whether a long chain of it stagnates: past 2^24, adding 1 to an f32 changes nothing.
    pub fn adds_f32(&self) -> bool {
        self.operator
            .0
            .nodes()
            .any(|(_, node, ty)| ty == ScalarType::F32 && matches!(node, Node::Binary(BinaryOp::Add, ..)))
    }
}
