//! An md_hom composed with the producers that are computed inline.

use std::collections::HashMap;

use cranelift_entity::EntityRef;
use ir::{Check, Node, NodeId, Span};
use mdh::{CheckId, Combine, Function, FunctionBuilder, Operator, ScalarType};

use crate::cells::{Point, Source, own_point};
use crate::placement::{Placed, Placement};

/// Runs over the dimensions of the md_hom that it was made from.
pub struct Nest {
    /// Each with the place of the operation that reads it.
    pub operands: Vec<(Source, Span)>,
    pub function: Function,
    /// The md_hom's own, with their checks numbered as the function's are.
    pub combine: Vec<Combine>,
}

impl Placed<'_> {
    /// Appends its checks to `checks`, producers' first. With `fold_constants`, known scalars are no operands.
    pub fn nest(&self, node: NodeId, fold_constants: bool, checks: &mut Vec<Check>) -> Nest {
        let (builder, operands, arguments, inlined) = Default::default();
        let point = own_point(self.hom(node));
        let mut composer = Composer {
            placed: self,
            fold_constants,
            dimensions: point.len(),
            builder,
            operands,
            arguments,
            inlined,
            checks,
        };
        let results = composer.compose(node, &point);
        let first_check = composer.checks.len() - self.hom(node).checks.len();
        let combine = self.hom(node).dimensions.iter().map(|(_, combine)| renumbered(combine, first_check)).collect();
        Nest { operands: composer.operands, function: composer.builder.finish(&results), combine }
    }
}

fn renumbered(combine: &Combine, first_check: usize) -> Combine {
    let mut combine = combine.clone();
    if let Combine::Reduce(Operator(function)) | Combine::Scan(Operator(function)) = &mut combine
        && !function.checks().is_empty()
    {
        let mut builder = FunctionBuilder::default();
        let arguments: Vec<_> = function.argument_types().iter().map(|&ty| builder.argument(ty)).collect();
        let results = copy(&mut builder, function, &arguments, first_check);
        *function = builder.finish(&results);
    }
    combine
}

struct Composer<'a> {
    placed: &'a Placed<'a>,
    fold_constants: bool,
    dimensions: usize,
    builder: FunctionBuilder,
    operands: Vec<(Source, Span)>,
    arguments: Vec<mdh::NodeId>,
    inlined: HashMap<(NodeId, Point), mdh::NodeId>,
    checks: &'a mut Vec<Check>,
}

impl Composer<'_> {
    fn compose(&mut self, node: NodeId, point: &Point) -> Vec<mdh::NodeId> {
        let (hom, span, graph) = (self.placed.hom(node), self.placed.origins[node].span, self.placed.graph);
        let arguments: Vec<_> = hom
            .operands
            .iter()
            .map(|&operand| self.operand(Source::of(graph, operand, point, self.dimensions), span))
            .collect();
        let first_check = self.checks.len();
        self.checks.extend(hom.checks.iter().map(|&message| Check { span, message }));
        copy(&mut self.builder, &hom.function, &arguments, first_check)
    }

    fn operand(&mut self, source: Source, span: Span) -> mdh::NodeId {
        let Source::Cells(cells) = &source else { return self.argument(source, ScalarType::Si64, span) };
        if self.placed.placements[cells.node] == Placement::Inline {
            let point = cells.point_of(self.placed.hom(cells.node), self.dimensions).expect("it was placed inline");
            let instance = (cells.node, point);
            let result =
                self.inlined.get(&instance).copied().unwrap_or_else(|| self.compose(instance.0, &instance.1)[0]);
            return *self.inlined.entry(instance).or_insert(result);
        }
        match (&self.placed.graph.nodes[cells.node], cells.ty) {
            (&Node::Constant(value), _) if self.fold_constants => self.builder.constant(value),
            (_, ty) => self.argument(source, ty, span),
        }
    }

    fn argument(&mut self, source: Source, ty: ScalarType, span: Span) -> mdh::NodeId {
        let position = self.operands.iter().position(|(known, _)| *known == source).unwrap_or_else(|| {
            self.arguments.push(self.builder.argument(ty));
            self.operands.push((source, span));
            self.operands.len() - 1
        });
        self.arguments[position]
    }
}

/// Unlike [`FunctionBuilder::call`], this folds constants and renumbers the checks.
fn copy(
    builder: &mut FunctionBuilder,
    function: &Function,
    arguments: &[mdh::NodeId],
    first_check: usize,
) -> Vec<mdh::NodeId> {
    let mut copies: Vec<mdh::NodeId> = Vec::new();
    for (_, node, ty) in function.nodes() {
        let new = |old: mdh::NodeId| copies[old.index()];
        copies.push(match node {
            mdh::Node::Argument(index) => arguments[index],
            mdh::Node::Constant(value) => builder.constant(value),
            mdh::Node::Unary(op, a) => builder.unary(op, new(a)),
            mdh::Node::Binary(op, a, b) => builder.binary(op, new(a), new(b)),
            mdh::Node::Compare(op, a, b) => builder.compare(op, new(a), new(b), ty),
            mdh::Node::Select(condition, a, b) => builder.select(new(condition), new(a), new(b)),
            mdh::Node::Cast(a) => builder.cast(new(a), ty),
        });
    }
    for &(violated, check) in function.checks() {
        builder.fail_if(copies[violated.index()], CheckId::new(first_check + check.index()));
    }
    function.results().iter().map(|result| copies[result.index()]).collect()
}
