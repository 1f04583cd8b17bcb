//! The facts about a call's results, from the same rule that defines the built-in.

use std::sync::Arc;

use cranelift_entity::{EntityRef, SecondaryMap};
use mdh::Scalar;

use super::Fact;
use super::properties::Derived;
use crate::{Accepts, Builtin, Constant, Fault, Graph, HomOperand, Node, NodeId, Span, Term, TextOp, Type};

/// Longer strings are no names of files or columns.
const MAX_TEXT_BYTES: usize = 4096;

/// Refuses a string where a number is wanted, and the reverse.
pub fn check_scalars(builtin: &Builtin, operands: &[&Fact]) -> Result<(), String> {
    let scalars = operands.iter().enumerate().filter(|(_, fact)| matches!(fact.ty(), Some(Type::Scalar(_))));
    scalars.into_iter().try_for_each(|(position, fact)| builtin.check_scalar(position, fact.is_text()))
}

/// `doom` gives the fault for a check that fails whatever the cells are, if that is worth keeping.
pub fn apply(builtin: &Builtin, operands: &[&Fact], doom: impl Fn(&str) -> Option<Fault>) -> Result<Vec<Fact>, String> {
    check_scalars(builtin, operands)?;
    let (mut graph, mut facts) = (Graph::default(), SecondaryMap::<NodeId, Fact>::new());
    let term = |(position, &fact): (usize, &&Fact)| {
        let term = match fact {
            Fact::Constant(Constant::Scalar(crate::ValueType::Literal, value)) => {
                let types = operands.iter().map(|fact| fact.ty()).collect::<Option<Vec<_>>>()?;
                let value = builtin.settle_literal(*value, types);
                graph.constant(crate::ValueType::Number(value.ty()), value)
            }
            Fact::Constant(Constant::Scalar(ty, value)) => graph.constant(*ty, *value),
            _ if builtin.parameter(position)?.accepts == Accepts::Shaping => return None,
            _ => graph.input(fact.ty()?),
        };
        facts[term.node] = fact.clone();
        Some(term)
    };
    let Some(terms) = operands.iter().enumerate().map(term).collect::<Option<Vec<_>>>() else {
        let has_text = |fact: &&Fact| fact.ty().is_some_and(|ty| ty.as_matrix().element == crate::ValueType::Text);
        return builtin.check_cells(operands.iter().any(has_text)).map(|()| Vec::new());
    };
    let given = graph.nodes.len();
    let results = graph.define(builtin, &terms, Span::default()).map_err(|fault| fault.message)?;
    let mut values = SecondaryMap::<NodeId, Option<Scalar>>::new();
    let mut dooms = SecondaryMap::<NodeId, Option<Arc<Fault>>>::new();
    for (id, node) in &graph.nodes {
        (values[id], dooms[id]) = match (node, &facts[id]) {
            (Node::Constant(value), _) => (Some(*value), None),
            (_, Fact::Doomed(_, fault)) if id.index() < given => (None, Some(fault.clone())),
            (Node::Hom(hom), _) if hom.dimensions.iter().all(|&(extent, _)| extent > 0) => {
                let (value, failure) = hom.fold(|term| values[term.node]);
                let inherited = hom.operands.iter().find_map(|operand| dooms[read(operand)?.node].clone());
                let doom = inherited.or_else(|| doom(failure?).map(Arc::new));
                (value.filter(|_| hom.dimensions.is_empty() && failure.is_none()), doom)
            }
            (Node::Text(_, terms), _) => (None, terms.iter().find_map(|term| dooms[term.node].clone())),
            _ => (None, None),
        };
    }
    let derived = Derived::new(&graph, &terms, operands, &values);
    let fact = |term: Term| {
        let plain = match (term.ty, values[term.node], &graph.nodes[term.node]) {
            (Type::Matrix(matrix), ..) => Fact::matrix(matrix.element, matrix.shape).with(derived.of(term)),
            (Type::Scalar(ty), Some(value), _) => Fact::Constant(Constant::Scalar(ty, value)),
            (ty, _, Node::Text(TextOp::Join, parts)) => joined(parts, &facts).unwrap_or(Fact::typed(ty)),
            _ if facts[term.node].text().is_some() => facts[term.node].clone(),
            (ty, ..) => Fact::typed(ty),
        };
        dooms[term.node].clone().zip(plain.ty()).map_or(plain, |(fault, ty)| Fact::Doomed(ty, fault))
    };
    Ok(results.into_iter().map(fact).collect())
}

fn read(operand: &HomOperand) -> Option<Term> {
    if let HomOperand::Read(term, _) = operand { Some(*term) } else { None }
}

fn joined(parts: &[Term], facts: &SecondaryMap<NodeId, Fact>) -> Option<Fact> {
    let text = parts.iter().map(|part| facts[part.node].text().map(|text| &**text)).collect::<Option<String>>()?;
    (text.len() <= MAX_TEXT_BYTES).then(|| Fact::Constant(Constant::Text(text.into())))
}
