//! An md_hom composed with the producers that are computed inline.

use std::collections::HashMap;

use cranelift_entity::EntityRef;
use ir::{Check, Node, NodeId, Span};
use mdh::{CheckId, Function, FunctionBuilder, ScalarType};

use crate::cells::{Point, Source, own_point};
use crate::placement::{Placed, Placement};

/// Runs over the dimensions of the md_hom that it was made from.
pub struct Nest {
    /// Each with the place of the operation that reads it.
    pub operands: Vec<(Source, Span)>,
    pub function: Function,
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
        Nest { operands: composer.operands, function: composer.builder.finish(&results) }
    }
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
        self.copy(&hom.function, &arguments, first_check)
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

    /// Unlike [`FunctionBuilder::call`], this folds constants and renumbers the checks.
    fn copy(&mut self, function: &Function, arguments: &[mdh::NodeId], first_check: usize) -> Vec<mdh::NodeId> {
        let mut copies: Vec<mdh::NodeId> = Vec::new();
        for (_, node, ty) in function.nodes() {
            let new = |old: mdh::NodeId| copies[old.index()];
            copies.push(match node {
                mdh::Node::Argument(index) => arguments[index],
                mdh::Node::Constant(value) => self.builder.constant(value),
                mdh::Node::Unary(op, a) => self.builder.unary(op, new(a)),
                mdh::Node::Binary(op, a, b) => self.builder.binary(op, new(a), new(b)),
                mdh::Node::Compare(op, a, b) => self.builder.compare(op, new(a), new(b), ty),
                mdh::Node::Select(condition, a, b) => self.builder.select(new(condition), new(a), new(b)),
                mdh::Node::Cast(a) => self.builder.cast(new(a), ty),
            });
        }
        for &(violated, check) in function.checks() {
            self.builder.fail_if(copies[violated.index()], CheckId::new(first_check + check.index()));
        }
        function.results().iter().map(|result| copies[result.index()]).collect()
    }
}
