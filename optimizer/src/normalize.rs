//! From a block and the types of its inputs to the steps that compute its outputs.

use std::collections::{BTreeSet, HashMap, HashSet};

use cranelift_entity::SecondaryMap;
use ir::{
    Block, Fault, Graph, HomOperand, KernelCall, KernelInput, Node, NodeId, Observed, Plan, ScalarCall, Span, Step,
    Term, TextCall, Type, ValueId,
};
use mdh::{FunctionBuilder, Scalar};

use crate::ShapeHistory;
use crate::kernel::{Pipeline, pipeline};
use crate::nest::Placed;
use crate::placement::{Placement, place};
use crate::sparse::{self, Sparse};

/// `observed` describes the block's inputs, and `history` belongs to this block. Shapes that do not fit are a fault.
/// What no output needs is not computed.
pub fn normalize(block: &Block, observed: &[Observed], history: &mut ShapeHistory) -> Result<Plan, Fault> {
    let Expansion { graph, terms, mut homes, spans } = expand(block, observed)?;
    house_lists(&graph, &mut homes);
    let outputs: Vec<_> = block.outputs.iter().map(|value| terms[value]).collect();
    let placements = place(&graph, &outputs, |node| homes.contains_key(&node));
    let sparse = Sparse::among(block, observed);
    let mut varying = history.varying(terms.values().flat_map(|term| term.shape()).chain(extents(&graph)).collect());
    varying.retain(|_| sparse.is_empty());
    let planner = Planner { placed: Placed { graph: &graph, placements, spans }, homes: &homes, varying };

    let is_computed = |node| {
        matches!(graph.nodes[node], Node::Hom(_) | Node::Text(..))
            && planner.placed.placements[node] == Placement::Memory
    };
    let mut steps: Vec<_> =
        graph.nodes.keys().filter(|&node| is_computed(node)).map(|node| planner.step(node)).collect();
    sparse::rewrite(&mut steps, sparse);
    for (&result, &term) in block.outputs.iter().zip(&outputs) {
        let source = match graph.known(term) {
            Some(value) => {
                steps.push(constant(value, result, term));
                (result, term.as_scalar().ty)
            }
            None => (homes[&term.node].value, homes[&term.node].ty),
        };
        if source != (result, term.ty) {
            steps.push(Step::View { source: source.0, result, ty: term.ty });
        }
    }
    Ok(Plan { steps: with_releases(steps, block, &terms) })
}

/// Of all md_homs, and of the axes of their views.
fn extents(graph: &Graph) -> impl Iterator<Item = usize> {
    let dimensions = graph.nodes.values().flat_map(|node| match node {
        Node::Hom(hom) => hom.dimensions.as_slice(),
        _ => &[],
    });
    let axes = graph.views.values().flat_map(ir::View::all_axes);
    dimensions.map(|&(extent, _)| extent).chain(axes.map(|axis| axis.extent))
}

/// A block with each call replaced by its definition.
#[derive(Default)]
struct Expansion {
    graph: Graph,
    terms: HashMap<ValueId, Term>,
    homes: HashMap<NodeId, Home>,
    spans: SecondaryMap<NodeId, Span>,
}

/// The first value that is a view of a node. It holds the node's cells, if they are in memory.
struct Home {
    value: ValueId,
    ty: Type,
    label: &'static str,
}

fn expand(block: &Block, observed: &[Observed]) -> Result<Expansion, Fault> {
    let mut expansion = Expansion::default();
    let Expansion { graph, terms, homes, spans } = &mut expansion;
    for (input, &Observed { ty, value }) in block.inputs.iter().zip(observed) {
        let term = match value {
            Some(value) => graph.constant(ty.as_matrix().element, value),
            None => graph.input(ty),
        };
        terms.insert(input.value, term);
        homes.insert(term.node, Home { value: input.value, ty, label: "input" });
    }
    for operation in block.operations {
        let builtin = operation.builtin().expect("a block is made of calls");
        let operands: Vec<_> = operation.operands.iter().map(|operand| terms[operand]).collect();
        let known_nodes = graph.nodes.len();
        let results = graph.apply_all(builtin, &operands, operation.span)?;
        graph.nodes.keys().rev().take(graph.nodes.len() - known_nodes).for_each(|node| spans[node] = operation.span);
        for (&value, term) in operation.results.iter().zip(results) {
            terms.insert(value, term);
            homes.entry(term.node).or_insert(Home { value, ty: term.ty, label: &builtin.label });
        }
    }
    Ok(expansion)
}

/// The executor needs the positions at which a sparse matrix is read, so they wait where the result will go.
fn house_lists(graph: &Graph, homes: &mut HashMap<NodeId, Home>) {
    for (reader, node) in &graph.nodes {
        let (Node::Hom(hom), Some(&Home { value, label, .. })) = (node, homes.get(&reader)) else { continue };
        let [HomOperand::View(view)] = hom.operands[..] else { continue };
        if let [matrix, list] = graph.views[view].terms().collect::<Vec<_>>()[..]
            && graph.may_be_sparse(matrix)
        {
            homes.entry(list.node).or_insert(Home { value, ty: list.ty, label });
        }
    }
}

struct Planner<'a> {
    placed: Placed<'a>,
    homes: &'a HashMap<NodeId, Home>,
    varying: BTreeSet<usize>,
}

impl Planner<'_> {
    fn step(&self, node: NodeId) -> Step {
        if let Node::Text(op, operands) = &self.placed.graph.nodes[node] {
            let operands = operands.iter().map(|term| (self.input(term.node), term.ty)).collect();
            let (Home { value, ty, .. }, span) = (&self.homes[&node], self.placed.spans[node]);
            return Step::Text(TextCall { op: *op, operands, result: (*value, *ty), span });
        }
        self.scalar_call(node).map_or_else(|| Step::Kernel(self.kernel_call(node)), Step::Scalar)
    }

    fn input(&self, node: NodeId) -> KernelInput {
        match self.placed.graph.nodes[node] {
            Node::Constant(value) => KernelInput::Scalar(value),
            _ => KernelInput::Value(self.homes[&node].value),
        }
    }

    /// Nothing if the node has loops, or needs an earlier stage.
    fn scalar_call(&self, node: NodeId) -> Option<ScalarCall> {
        let Home { value, ty: Type::Scalar(ty), .. } = self.homes[&node] else { return None };
        if !self.placed.hom(node).dimensions.is_empty() {
            return None;
        }
        let mut checks = Vec::new();
        let nest = self.placed.nest(node, true, &mut checks);
        let argument = |operand: &HomOperand| match operand {
            HomOperand::Read(term, _) => self.homes.get(&term.node).map(|home| home.value),
            HomOperand::Index(_) | HomOperand::View(_) => None,
        };
        let arguments = nest.operands.iter().map(argument).collect::<Option<_>>()?;
        Some(ScalarCall { function: nest.function, arguments, result: (value, ty), checks })
    }

    fn kernel_call(&self, node: NodeId) -> KernelCall {
        let home = &self.homes[&node];
        let Pipeline { kernel, sizes, inputs, checks } = pipeline(&self.placed, node, home.label, &self.varying);
        let (inputs, outputs) =
            (inputs.into_iter().map(|node| self.input(node)).collect(), vec![(home.value, home.ty)]);
        KernelCall {
            kernel,
            sizes,
            inputs,
            outputs,
            walks: Vec::new(),
            counts: Vec::new(),
            pattern: None,
            checks,
            span: self.placed.spans[node],
        }
    }
}

fn constant(value: Scalar, result: ValueId, term: Term) -> Step {
    let mut builder = FunctionBuilder::default();
    let node = builder.constant(value);
    let function = builder.finish(&[node]);
    Step::Scalar(ScalarCall { function, arguments: Vec::new(), result: (result, term.element()), checks: Vec::new() })
}

/// Releases each matrix that does not outlive the block, right after the last step that reads it.
fn with_releases(steps: Vec<Step>, block: &Block, terms: &HashMap<ValueId, Term>) -> Vec<Step> {
    let survivors = block.inputs.iter().filter(|input| !input.last_use).map(|input| input.value);
    let mut needed: HashSet<_> = survivors.chain(block.outputs.iter().copied()).collect();
    let mut release = |value: ValueId| {
        (needed.insert(value) && matches!(terms[&value].ty, Type::Matrix(_))).then_some(Step::Release(value))
    };
    let mut reversed = Vec::new();
    for step in steps.into_iter().rev() {
        reversed.extend(step.reads().into_iter().filter_map(&mut release));
        reversed.push(step);
    }
    reversed.extend(block.inputs.iter().filter_map(|input| release(input.value)));
    reversed.reverse();
    reversed
}
