//! The part of a stage's tuples that one output needs.

use cranelift_entity::EntityRef;
use mdh::{Combine, FunctionBuilder, Node, Operator, Stage};

/// `component`, then those that the operators compute it from.
pub(super) fn needed_for(component: usize, stage: &Stage) -> Vec<usize> {
    let (mut needed, mut done) = (vec![component], 0);
    while let Some(&next) = needed.get(done) {
        for operator in stage.combine.iter().filter_map(Combine::operator) {
            for source in sources(operator, next) {
                needed.extend((!needed.contains(&source)).then_some(source));
            }
        }
        done += 1;
    }
    needed
}

/// The components that this one, or any check, is computed from.
fn sources(operator: &Operator, component: usize) -> Vec<usize> {
    let function = &operator.0;
    let (mut sources, mut is_seen) = (Vec::new(), vec![false; function.nodes().len()]);
    let mut open: Vec<_> = function.checks().iter().map(|&(violated, _)| violated).collect();
    open.push(function.results()[component]);
    while let Some(id) = open.pop() {
        match function.node(id) {
            _ if std::mem::replace(&mut is_seen[id.index()], true) => {}
            Node::Argument(position) => sources.push(position % operator.components()),
            node => open.extend(node.operands()),
        }
    }
    sources
}

/// The same on tuples of just these components, in their order.
pub(super) fn restrict(combine: &Combine, needed: &[usize]) -> Combine {
    let restricted = |operator: &Operator| {
        let (mut builder, types) = (FunctionBuilder::default(), operator.0.argument_types());
        let mut arguments = vec![None; types.len()];
        for position in [0, operator.components()].iter().flat_map(|side| needed.iter().map(move |own| side + own)) {
            arguments[position] = Some(builder.argument(types[position]));
        }
        let arguments = arguments.into_iter().zip(types);
        let arguments: Vec<_> = arguments.map(|(own, ty)| own.unwrap_or_else(|| builder.constant(ty.of(0)))).collect();
        let results = builder.call(&operator.0, &arguments);
        Operator(builder.finish(&needed.iter().map(|&component| results[component]).collect::<Vec<_>>()))
    };
    match combine {
        Combine::Concat => Combine::Concat,
        Combine::Reduce(operator) => Combine::Reduce(restricted(operator)),
        Combine::Scan(operator) => Combine::Scan(restricted(operator)),
    }
}
