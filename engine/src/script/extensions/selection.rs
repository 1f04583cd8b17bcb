//! Puts the implementations that have a priority, a cost or a data type in the place of the calls that they fit.
//!
//! Where inference cannot tell whether one fits, the call becomes a branch that asks as the script runs.

use std::cmp::Reverse;
use std::collections::HashSet;

use ir::infer::{Fact, Inference};
use ir::{Builtin, Contest, Cost, External, Kind, Operation, OperationKind, Program, Region, ValueId};

use super::signature::data_type_in;
use super::{Extension, external_builtin};

/// Until `tune` has measured it: about that of a kernel which streams through memory.
pub const BUILTIN_COST: Cost = Cost { call: 1_000_000, point: 250 };

struct Candidate<'a> {
    stands_for: &'a str,
    builtin: &'static Builtin,
    test: &'static Builtin,
    /// The positions of the operands that must have a data type.
    instances: Vec<usize>,
}

/// The functions of data types come first. Of equal priorities, the first that was registered wins. `program` must be verified.
pub fn select(program: &mut Program, extensions: &[Extension]) -> Result<(), String> {
    let mut candidates = Vec::new();
    for extension @ Extension { implementation, priority, cost, .. } in extensions {
        let instances = Vec::from_iter(
            (0..implementation.operands.len()).filter(|&at| data_type_in(&implementation.operands[at]).is_some()),
        );
        let test = match cost {
            _ if *priority < 0 => continue,
            Some(_) => contest(extension, extensions),
            None if *priority > 0 || !instances.is_empty() => External::Fits(implementation.clone()),
            None => continue,
        };
        let (builtin, test) = (extension.builtin()?, external_builtin(&test)?);
        candidates.push((
            Reverse((!instances.is_empty(), priority)),
            Candidate { stands_for: &implementation.builtin, builtin, test, instances },
        ));
    }
    if candidates.is_empty() {
        return Ok(());
    }
    candidates.sort_by_key(|(rank, _)| *rank);
    let (candidates, plain) =
        (Vec::from_iter(candidates.into_iter().map(|(_, candidate)| candidate)), &without_data_type(program));
    let inference = ir::infer::infer(program, runtime::foresee);
    optimizer::replace_operations(program, |program, operation, _| {
        Selector { program, inference: &inference, plain }.replace(operation, &candidates)
    });
    Ok(())
}

/// Among the entries that have a cost, and its built-in and priority.
fn contest(own: &Extension, all: &[Extension]) -> External {
    let is_rival = |other: &&Extension| {
        other.cost.is_some()
            && (&other.implementation.builtin, other.priority) == (&own.implementation.builtin, own.priority)
    };
    let rivals = Vec::from_iter(all.iter().filter(is_rival));
    let builtin =
        (own.priority == 0).then(|| rivals.iter().find_map(|rival| rival.builtin_cost).unwrap_or(BUILTIN_COST));
    let entries = rivals.iter().filter_map(|rival| Some((rival.implementation.clone(), rival.cost?))).collect();
    let number = rivals.iter().position(|rival| rival.implementation == own.implementation);
    External::Wins(Contest { entries, builtin }, number.expect("it is one of them"))
}

/// The values that cannot have come from a constructor. Their calls need no branch, and so stay fused.
fn without_data_type(program: &Program) -> HashSet<ValueId> {
    let constructs =
        |it: &Operation| it.builtin().is_some_and(|own| matches!(own.external, Some(External::DataType(_))));
    if !program.operations().any(constructs) {
        return program.values.keys().collect();
    }
    let computed = program.operations().filter(|it| it.builtin().is_some() && !constructs(it));
    computed.flat_map(|operation| &operation.results).copied().collect()
}

struct Selector<'a> {
    plain: &'a HashSet<ValueId>,
    program: &'a mut Program,
    inference: &'a Inference,
}

impl Selector<'_> {
    fn replace(&mut self, call: Operation, candidates: &[Candidate]) -> Vec<Operation> {
        let Some((candidate, others)) = candidates.split_first() else { return vec![call] };
        match self.fits(&call, candidate) {
            Some(true) => vec![Operation { kind: OperationKind::Call(candidate.builtin), ..call }],
            Some(false) => self.replace(call, others),
            None => {
                let base = call.builtin().expect("only a call may fit");
                let (then, otherwise) = (self.arm(&call, candidate.builtin, &[]), self.arm(&call, base, others));
                let (Operation { operands, results, span, .. }, fits) = (call, self.program.new_value(Kind::Scalar));
                vec![
                    Operation { kind: OperationKind::Call(candidate.test), operands, results: vec![fits], span },
                    Operation { kind: OperationKind::If { then, otherwise }, operands: vec![fits], results, span },
                ]
            }
        }
    }

    /// `None` if only the run can tell.
    fn fits(&self, call: &Operation, Candidate { stands_for, builtin, test, instances }: &Candidate) -> Option<bool> {
        let kinds = self.program.kinds(&call.operands);
        let facts: Vec<_> = call.operands.iter().map(|&operand| self.inference.fact(operand)).collect();
        let has_form = call.calls(&[stands_for])
            && builtin.accepts(&kinds)
            && instances.iter().all(|&position| !self.plain.contains(&call.operands[position]))
            && builtin.result_kinds(&kinds) == self.program.kinds(&call.results);
        match has_form.then(|| ir::infer::results_of(test, &facts, runtime::foresee)) {
            Some(Ok(verdict)) => verdict.first().and_then(Fact::number).map(mdh::Scalar::is_true),
            Some(Err(_)) | None => Some(false),
        }
    }

    /// Makes the call with `builtin`, or with one of `candidates` in its place.
    fn arm(&mut self, call: &Operation, builtin: &'static Builtin, candidates: &[Candidate]) -> Region {
        let kinds = self.program.kinds(&call.results);
        let yields: Vec<_> = kinds.into_iter().map(|kind| self.program.new_value(kind)).collect();
        let (kind, operands) = (OperationKind::Call(builtin), call.operands.clone());
        let own = Operation { kind, operands, results: yields.clone(), span: call.span };
        Region { operations: self.replace(own, candidates), yields, ..Region::default() }
    }
}
