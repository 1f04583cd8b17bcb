//! Computes the scalars that follow from constants, and keeps only the branch that a constant condition takes.

use ir::{Constant, Graph, Kind, Operation, OperationKind, Program};

use super::replace_operations;

pub fn run(program: &mut Program) {
    replace_operations(program, |program, mut operation, renames| {
        if let Some(constant) = folded(program, &operation) {
            renames.add(&operation.results, &[program.constant(constant)]);
            return Vec::new();
        }
        let condition = operation.operands.first().and_then(|&first| program.number(first));
        let (OperationKind::If { then, otherwise }, Some((_, condition))) = (&mut operation.kind, condition) else {
            return vec![operation];
        };
        let taken = if condition.is_true() { then } else { otherwise };
        if taken.diverges {
            return vec![operation];
        }
        renames.add(&operation.results, &taken.yields);
        std::mem::take(&mut taken.operations)
    });
}

/// An operation that fails is left for the run, which may never get there.
fn folded(program: &Program, operation: &Operation) -> Option<Constant> {
    let builtin = operation
        .builtin()
        .filter(|_| operation.is_planned() && program.kinds(&operation.results) == [Kind::Scalar])?;
    let numbers: Vec<_> = operation.operands.iter().map(|&operand| program.number(operand)).collect::<Option<_>>()?;
    let mut graph = Graph::default();
    let operands: Vec<_> = numbers.into_iter().map(|(ty, number)| graph.constant(ty, number)).collect();
    let result = builtin.apply(&mut graph, &operands, operation.span).ok()?[0];
    let computed = || match graph.fold(graph.stage(graph.producer(result.buffer)?)?, |buffer| graph.scalar_in(buffer)) {
        (value, None) => value,
        _ => None,
    };
    Some(Constant::Scalar(result.element(), graph.known(result).or_else(computed)?))
}
