//! Scalar functions: straight-line, typed expressions over a few arguments.

use std::collections::HashMap;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use serde::{Deserialize, Serialize};

use crate::{BinaryOp, Comparison, Scalar, ScalarType, UnaryOp};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(u32);
entity_impl!(NodeId, "%");

/// Names a way for a kernel to fail. Whoever builds the kernel keeps its message and its place in the
/// source. When several fail, the lowest is reported, so they are numbered in program order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CheckId(u32);
entity_impl!(CheckId, "check");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Node {
    Argument(usize),
    Constant(Scalar),
    Unary(UnaryOp, NodeId),
    Binary(BinaryOp, NodeId, NodeId),
    /// 1 or 0, in the node's own type.
    Compare(Comparison, NodeId, NodeId),
    /// The second node if the first is not zero, else the third.
    Select(NodeId, NodeId, NodeId),
    /// To the node's own type.
    Cast(NodeId),
    /// The same bits in the node's own type, which is as wide.
    Bitcast(NodeId),
}

/// Every node follows its operands, and is needed by a result or a check.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    arguments: Vec<ScalarType>,
    nodes: PrimaryMap<NodeId, (Node, ScalarType)>,
    results: Vec<NodeId>,
    checks: Vec<(NodeId, CheckId)>,
}

impl Node {
    #[must_use]
    pub fn map(self, mut f: impl FnMut(NodeId) -> NodeId) -> Self {
        match self {
            Self::Argument(_) | Self::Constant(_) => self,
            Self::Unary(op, a) => Self::Unary(op, f(a)),
            Self::Binary(op, a, b) => Self::Binary(op, f(a), f(b)),
            Self::Compare(op, a, b) => Self::Compare(op, f(a), f(b)),
            Self::Select(condition, a, b) => Self::Select(f(condition), f(a), f(b)),
            Self::Cast(a) => Self::Cast(f(a)),
            Self::Bitcast(a) => Self::Bitcast(f(a)),
        }
    }

    /// The same for all ways to order its operands without changing its value.
    #[must_use]
    pub fn canonical(self) -> Self {
        match self {
            Self::Binary(op, a, b) if op.is_commutative() => Self::Binary(op, a.min(b), a.max(b)),
            Self::Compare(op @ (Comparison::Eq | Comparison::Ne), a, b) => Self::Compare(op, a.min(b), a.max(b)),
            Self::Compare(Comparison::Gt, a, b) => Self::Compare(Comparison::Lt, b, a),
            Self::Compare(Comparison::Ge, a, b) => Self::Compare(Comparison::Le, b, a),
            other => other,
        }
    }

    /// Its value in its own type `ty`, if that follows from the values `of` its operands.
    pub fn fold(self, ty: ScalarType, of: impl Fn(NodeId) -> Option<Scalar>) -> Option<Scalar> {
        Some(match self {
            Self::Argument(_) => return None,
            Self::Constant(value) => value,
            Self::Unary(op, a) => op.apply(of(a)?),
            Self::Binary(op, a, b) => op.apply(of(a)?, of(b)?),
            Self::Compare(op, a, b) => ty.of(op.apply(of(a)?, of(b)?).into()),
            Self::Select(condition, a, b) => of(if of(condition)?.is_true() { a } else { b })?,
            Self::Cast(a) => of(a)?.cast(ty),
            Self::Bitcast(a) => Scalar::from_bits(ty, of(a)?.bits()),
        })
    }

    pub fn operands(self) -> Vec<NodeId> {
        match self {
            Self::Argument(_) | Self::Constant(_) => Vec::new(),
            Self::Unary(_, a) | Self::Cast(a) | Self::Bitcast(a) => vec![a],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => vec![a, b],
            Self::Select(condition, a, b) => vec![condition, a, b],
        }
    }
}

impl Function {
    /// Returns its arguments.
    pub fn identity(types: &[ScalarType]) -> Self {
        let mut builder = FunctionBuilder::default();
        let results: Vec<_> = types.iter().map(|&ty| builder.argument(ty)).collect();
        builder.finish(&results)
    }

    #[must_use]
    pub fn with_unused_argument(&self, ty: ScalarType) -> Self {
        let mut builder = FunctionBuilder::default();
        let arguments: Vec<_> = self.argument_types().iter().map(|&ty| builder.argument(ty)).collect();
        builder.argument(ty);
        let results = builder.call(self, &arguments);
        builder.finish(&results)
    }

    /// With the same arguments and checks, and only these results.
    #[must_use]
    pub fn with_results(&self, results: std::ops::Range<usize>) -> Self {
        self.knowing(|_| None, results)
    }

    /// As [`Self::with_results`], and with what follows from the nodes that are `known` folded.
    #[must_use]
    pub fn knowing(&self, known: impl Fn(NodeId) -> Option<Scalar>, results: std::ops::Range<usize>) -> Self {
        let mut builder = FunctionBuilder::default();
        let arguments: Vec<_> = self.arguments.iter().map(|&ty| builder.argument(ty)).collect();
        let all = builder.call_knowing(self, &arguments, known);
        builder.finish(&all[results])
    }

    pub fn uses(&self, argument: usize) -> bool {
        self.nodes.values().any(|(node, _)| *node == Node::Argument(argument))
    }

    /// As if each constant had been written where it is first needed.
    #[must_use]
    pub fn with_constants_at_first_use(&self) -> Self {
        let (mut b, mut copies) = (FunctionBuilder::default(), vec![None; self.nodes.len()]);
        let copy = |b: &mut FunctionBuilder, copies: &[Option<NodeId>], id: NodeId| {
            copies[id.index()].unwrap_or_else(|| b.intern(self.node(id), self.ty(id)))
        };
        for (id, node, ty) in self.nodes().filter(|(_, node, _)| !matches!(node, Node::Constant(_))) {
            let node = node.map(|operand| copy(&mut b, &copies, operand));
            copies[id.index()] = Some(b.intern(node, ty));
        }
        b.checks = self.checks.iter().map(|&(violated, check)| (copy(&mut b, &copies, violated), check)).collect();
        let results = Vec::from_iter(self.results.iter().map(|&result| copy(&mut b, &copies, result)));
        FunctionBuilder { arguments: self.arguments.clone(), ..b }.finish(&results)
    }

    pub fn argument_types(&self) -> &[ScalarType] {
        &self.arguments
    }

    pub fn result_types(&self) -> Vec<ScalarType> {
        self.results.iter().map(|&result| self.ty(result)).collect()
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, Node, ScalarType)> {
        self.nodes.iter().map(|(id, &(node, ty))| (id, node, ty))
    }

    pub fn node(&self, id: NodeId) -> Node {
        self.nodes[id].0
    }

    pub fn ty(&self, id: NodeId) -> ScalarType {
        self.nodes[id].1
    }

    pub fn results(&self) -> &[NodeId] {
        &self.results
    }

    /// Each check fails where its node is not zero.
    pub fn checks(&self) -> &[(NodeId, CheckId)] {
        &self.checks
    }

    #[must_use]
    pub fn with_checks_renumbered(mut self, number: impl Fn(CheckId) -> CheckId) -> Self {
        self.checks.iter_mut().for_each(|(_, check)| *check = number(*check));
        self
    }

    /// The nodes that `root` is computed from, itself included, short of `cut`.
    pub fn nodes_behind(&self, root: NodeId, cut: Option<NodeId>) -> Vec<NodeId> {
        let mut is_needed = vec![false; root.index() + 1];
        is_needed[root.index()] = true;
        for id in (0..=root.index()).rev().map(NodeId::new) {
            is_needed[id.index()] &= Some(id) != cut;
            if is_needed[id.index()] {
                self.node(id).operands().iter().for_each(|operand| is_needed[operand.index()] = true);
            }
        }
        (0..=root.index()).filter(|&index| is_needed[index]).map(NodeId::new).collect()
    }

    /// Those of [`Self::nodes_behind`] that are arguments, each with its position.
    pub fn arguments_behind(&self, root: NodeId, cut: Option<NodeId>) -> Vec<(NodeId, usize)> {
        let position = |id| if let Node::Argument(position) = self.node(id) { Some((id, position)) } else { None };
        self.nodes_behind(root, cut).into_iter().filter_map(position).collect()
    }

    /// The first result, and the lowest check that fails, as far as they follow from the arguments that are `known`.
    pub fn fold(&self, known: impl Fn(usize) -> Option<Scalar>) -> (Option<Scalar>, Option<CheckId>) {
        let mut values: Vec<Option<Scalar>> = Vec::with_capacity(self.nodes.len());
        for (_, node, ty) in self.nodes() {
            values.push(match node {
                Node::Argument(position) => known(position),
                _ => node.fold(ty, |operand| values[operand.index()]),
            });
        }
        let failed = self.checks.iter().filter(|(violated, _)| values[violated.index()].is_some_and(Scalar::is_true));
        (values[self.results[0].index()], failed.map(|&(_, check)| check).min())
    }
}

/// Most functions have no more nodes than this, and comparing with each is quicker than hashing.
const SEARCHED_NODES: usize = 24;

/// Shares equal nodes and folds constants. Operands of one operation must have one type: callers cast.
/// An operation on halves is made one on `f32`, whose result is rounded.
#[derive(Default)]
pub struct FunctionBuilder {
    arguments: Vec<ScalarType>,
    nodes: PrimaryMap<NodeId, (Node, ScalarType)>,
    /// All but the first [`SEARCHED_NODES`].
    known: HashMap<(Node, ScalarType), NodeId>,
    checks: Vec<(NodeId, CheckId)>,
    /// An `si32` that is not zero where the code being built is needed.
    reached: Option<NodeId>,
}

impl FunctionBuilder {
    /// Declares the next argument.
    pub fn argument(&mut self, ty: ScalarType) -> NodeId {
        self.arguments.push(ty);
        self.intern(Node::Argument(self.arguments.len() - 1), ty)
    }

    pub fn ty(&self, id: NodeId) -> ScalarType {
        self.nodes[id].1
    }

    pub fn as_constant(&self, id: NodeId) -> Option<Scalar> {
        match self.nodes[id].0 {
            Node::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub fn constant(&mut self, value: Scalar) -> NodeId {
        self.intern(Node::Constant(value), value.ty())
    }

    pub fn unary(&mut self, op: UnaryOp, a: NodeId) -> NodeId {
        assert!(op.definition().operands.admit(self.ty(a)), "{op:?} of {}", self.ty(a));
        match self.as_constant(a) {
            Some(a) => self.constant(op.apply(a)),
            None => self.in_computed_type([a], |this, [a]| this.intern(Node::Unary(op, a), this.ty(a))),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, a: NodeId, b: NodeId) -> NodeId {
        let ty = self.common_type(a, b);
        assert!(op.definition().operands.admit(ty), "{op:?} of {ty}");
        match (self.as_constant(a), self.as_constant(b)) {
            (Some(a), Some(b)) => self.constant(op.apply(a, b)),
            (_, Some(exponent)) if op == BinaryOp::Pow && exponent == ty.of(2) => self.binary(BinaryOp::Mul, a, a),
            _ => self.in_computed_type([a, b], |this, [a, b]| this.intern(Node::Binary(op, a, b), this.ty(a))),
        }
    }

    /// 1 or 0 in the type `ty`.
    pub fn compare(&mut self, op: Comparison, a: NodeId, b: NodeId, ty: ScalarType) -> NodeId {
        self.common_type(a, b);
        match (self.as_constant(a), self.as_constant(b)) {
            (Some(a), Some(b)) => self.constant(ty.of(op.apply(a, b).into())),
            _ => {
                let [a, b] = [a, b].map(|node| self.computed(node));
                self.intern(Node::Compare(op, a, b), ty)
            }
        }
    }

    /// Compares `a` with a small constant, giving an `si32`.
    pub fn compare_with(&mut self, op: Comparison, a: NodeId, constant: i64) -> NodeId {
        let b = self.constant(self.ty(a).of(constant));
        self.compare(op, a, b, ScalarType::Si32)
    }

    pub fn select(&mut self, condition: NodeId, a: NodeId, b: NodeId) -> NodeId {
        let ty = self.common_type(a, b);
        match self.as_constant(condition) {
            Some(condition) if condition.is_true() => a,
            Some(_) => b,
            None => {
                let condition = self.computed(condition);
                self.intern(Node::Select(condition, a, b), ty)
            }
        }
    }

    pub fn cast(&mut self, a: NodeId, to: ScalarType) -> NodeId {
        match self.nodes[a] {
            (_, ty) if ty == to => a,
            (Node::Constant(value), _) => self.constant(value.cast(to)),
            (comparison @ Node::Compare(..), _) => self.intern(comparison, to),
            (_, ty) if (ty.is_half() || to.is_half()) && ![ty, to].contains(&ScalarType::F32) => {
                let single = self.cast(a, ScalarType::F32);
                self.cast(single, to)
            }
            _ => self.intern(Node::Cast(a), to),
        }
    }

    /// Also between integers, a value that `to` cannot hold becomes its lowest or highest.
    pub fn saturating_cast(&mut self, mut a: NodeId, to: ScalarType) -> NodeId {
        let from = self.ty(a);
        let ends = [(BinaryOp::Max, from.lowest(), to.lowest()), (BinaryOp::Min, from.highest(), to.highest())];
        for (op, own, end) in ends.into_iter().filter(|_| !from.is_float() && !to.is_float()) {
            if own.to_i128().abs() > end.to_i128().abs() {
                let end = self.constant(end.cast(from));
                a = self.binary(op, a, end);
            }
        }
        self.cast(a, to)
    }

    pub fn bitcast(&mut self, a: NodeId, to: ScalarType) -> NodeId {
        assert_eq!(self.ty(a).bytes(), to.bytes(), "a bit cast keeps the width");
        match self.as_constant(a) {
            Some(value) => self.constant(Scalar::from_bits(to, value.bits())),
            None if self.ty(a) == to || !(to.is_float() || self.ty(a).is_float()) => self.cast(a, to),
            None => self.intern(Node::Bitcast(a), to),
        }
    }

    /// In the type that it is computed with.
    pub fn computed(&mut self, a: NodeId) -> NodeId {
        self.cast(a, self.ty(a).computed())
    }

    fn in_computed_type<const N: usize>(
        &mut self,
        operands: [NodeId; N],
        operation: impl FnOnce(&mut Self, [NodeId; N]) -> NodeId,
    ) -> NodeId {
        let (ty, operands) = (self.ty(operands[0]), operands.map(|node| self.computed(node)));
        let result = operation(self, operands);
        self.cast(result, ty)
    }

    /// A count of bits in another type, where it must not wrap to a small one.
    pub fn cast_count(&mut self, count: NodeId, to: ScalarType) -> NodeId {
        let (wide, most) = (self.cast(count, ScalarType::Ui64), self.constant(Scalar::Ui64(64)));
        let clamped = if self.ty(count) == to { count } else { self.binary(BinaryOp::Min, wide, most) };
        self.cast(clamped, to)
    }

    /// Makes the kernel fail `check` where `violated` is not zero.
    pub fn fail_if(&mut self, violated: NodeId, check: CheckId) {
        let violated = self.and_reached(Comparison::Ne, violated);
        if self.as_constant(violated).is_none_or(Scalar::is_true) && !self.checks.contains(&(violated, check)) {
            self.checks.push((violated, check));
        }
    }

    /// Builds one arm of a conditional: its checks count only where `condition` is `taken`.
    pub fn branch<T>(&mut self, condition: NodeId, taken: bool, build: impl FnOnce(&mut Self) -> T) -> T {
        let reached = self.and_reached(if taken { Comparison::Ne } else { Comparison::Eq }, condition);
        let outer = self.reached.replace(reached);
        let result = build(self);
        self.reached = outer;
        result
    }

    /// A node of another function, whose operands are already nodes of this one, as its `arguments` are.
    pub fn add(&mut self, node: Node, ty: ScalarType, arguments: &[NodeId]) -> NodeId {
        match node {
            Node::Argument(index) => self.cast(arguments[index], ty),
            Node::Constant(value) => self.constant(value),
            Node::Unary(op, a) => self.unary(op, a),
            Node::Binary(op, a, b) => self.binary(op, a, b),
            Node::Compare(op, a, b) => self.compare(op, a, b, ty),
            Node::Select(condition, a, b) => self.select(condition, a, b),
            Node::Cast(a) => self.cast(a, ty),
            Node::Bitcast(a) => self.bitcast(a, ty),
        }
    }

    /// Copies `function` in, with its checks, and returns its results.
    pub fn call(&mut self, function: &Function, arguments: &[NodeId]) -> Vec<NodeId> {
        self.call_knowing(function, arguments, |_| None)
    }

    /// As [`Self::call`], where some of its nodes are `known`.
    pub fn call_knowing(
        &mut self,
        function: &Function,
        arguments: &[NodeId],
        known: impl Fn(NodeId) -> Option<Scalar>,
    ) -> Vec<NodeId> {
        let mut copies: Vec<NodeId> = Vec::with_capacity(function.nodes.len());
        for (id, node, ty) in function.nodes() {
            let node = known(id).map_or(node.map(|operand| copies[operand.index()]), Node::Constant);
            copies.push(self.add(node, ty, arguments));
        }
        for &(violated, check) in &function.checks {
            self.fail_if(copies[violated.index()], check);
        }
        function.results.iter().map(|result| copies[result.index()]).collect()
    }

    /// Copies the nodes of `function` in, without its checks, and returns the copy of each. `replaced` may stand in for any,
    /// and must for the arguments that are needed.
    pub fn copy_nodes(
        &mut self,
        function: &Function,
        replaced: impl Fn(NodeId) -> Option<NodeId>,
    ) -> Vec<Option<NodeId>> {
        let mut copies: Vec<Option<NodeId>> = Vec::new();
        for (id, node, ty) in function.nodes() {
            let is_complete =
                !matches!(node, Node::Argument(_)) && node.operands().iter().all(|it| copies[it.index()].is_some());
            let own = |this: &mut Self| this.intern(node.map(|it| copies[it.index()].expect("it is complete")), ty);
            let copy = replaced(id).or_else(|| is_complete.then(|| own(self)));
            copies.push(copy);
        }
        copies
    }

    pub fn finish(self, results: &[NodeId]) -> Function {
        let mut needed = vec![false; self.nodes.len()];
        for root in results.iter().chain(self.checks.iter().map(|(node, _)| node)) {
            needed[root.index()] = true;
        }
        for (id, (node, _)) in self.nodes.iter().rev() {
            if needed[id.index()] {
                node.operands().into_iter().for_each(|operand| needed[operand.index()] = true);
            }
        }
        let mut nodes = PrimaryMap::new();
        let mut renamed = vec![NodeId::new(0); needed.len()];
        for (id, (node, ty)) in self.nodes.iter().filter(|(id, _)| needed[id.index()]) {
            renamed[id.index()] = nodes.push((node.map(|operand| renamed[operand.index()]), *ty));
        }
        Function {
            arguments: self.arguments,
            nodes,
            results: results.iter().map(|result| renamed[result.index()]).collect(),
            checks: self.checks.iter().map(|(node, check)| (renamed[node.index()], *check)).collect(),
        }
    }

    fn and_reached(&mut self, against_zero: Comparison, value: NodeId) -> NodeId {
        let holds = match self.nodes[value].0 {
            Node::Compare(..) if against_zero == Comparison::Ne => self.cast(value, ScalarType::Si32),
            _ => self.compare_with(against_zero, value, 0),
        };
        match self.reached {
            Some(reached) if self.as_constant(holds).is_none_or(Scalar::is_true) => {
                self.binary(BinaryOp::And, reached, holds)
            }
            _ => holds,
        }
    }

    fn common_type(&self, a: NodeId, b: NodeId) -> ScalarType {
        assert_eq!(self.ty(a), self.ty(b), "operands must be cast to one type");
        self.ty(a)
    }

    fn intern(&mut self, node: Node, ty: ScalarType) -> NodeId {
        if let Some(at) = self.nodes.values().take(SEARCHED_NODES).position(|known| *known == (node, ty)) {
            return NodeId::new(at);
        }
        if self.nodes.len() < SEARCHED_NODES {
            return self.nodes.push((node, ty));
        }
        *self.known.entry((node, ty)).or_insert_with(|| self.nodes.push((node, ty)))
    }
}
