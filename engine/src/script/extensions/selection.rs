//! Puts the implementations that have a priority in the place of the calls that they fit.
//!
//! Where inference cannot tell whether one fits, the call becomes a branch that asks as the script runs.

use std::cmp::Reverse;

use ir::infer::{Fact, Inference};
use ir::{Builtin, External, Kind, Operation, OperationKind, Program, Region};

use super::{Extension, external_builtin};

struct Candidate<'a> {
    stands_for: &'a str,
    builtin: &'static Builtin,
    test: &'static Builtin,
}

/// Of equal priorities, the first that was registered wins. `program` must be verified.
pub fn select(program: &mut Program, extensions: &[Extension]) -> Result<(), String> {
    let mut preferred: Vec<_> = extensions.iter().filter(|extension| extension.priority > 0).collect();
    if preferred.is_empty() {
        return Ok(());
    }
    preferred.sort_by_key(|extension| Reverse(extension.priority));
    let mut candidates = Vec::new();
    for extension @ Extension { implementation, .. } in preferred {
        let test = external_builtin(&External::Fits(implementation.clone()))?;
        candidates.push(Candidate { stands_for: &implementation.builtin, builtin: extension.builtin()?, test });
    }
    let inference = ir::infer::infer(program, runtime::foresee);
    for function in program.functions.keys() {
        let body = std::mem::take(&mut program.functions[function].body);
        program.functions[function].body = Selector { program, inference: &inference }.region(body, &candidates);
    }
    let body = std::mem::take(&mut program.body);
    program.body = Selector { program, inference: &inference }.region(body, &candidates);
    Ok(())
}

struct Selector<'a> {
    program: &'a mut Program,
    inference: &'a Inference,
}

impl Selector<'_> {
    fn region(&mut self, mut region: Region, candidates: &[Candidate]) -> Region {
        for mut operation in std::mem::take(&mut region.operations) {
            for inner in operation.regions_mut() {
                *inner = self.region(std::mem::take(inner), candidates);
            }
            region.operations.extend(self.replace(operation, candidates));
        }
        region
    }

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
    fn fits(&self, call: &Operation, Candidate { stands_for, builtin, test }: &Candidate) -> Option<bool> {
        let kinds = self.program.kinds(&call.operands);
        let facts: Vec<_> = call.operands.iter().map(|&operand| self.inference.fact(operand)).collect();
        let has_form = call.calls(&[stands_for])
            && builtin.accepts(&kinds)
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
