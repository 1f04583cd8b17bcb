//! Copies small functions into their callers, so that their operations can be fused with the caller's.

use std::collections::HashMap;

use ir::infer::Inference;
use ir::{FunctionId, Jump, Operation, OperationKind, Program, Region, Span, ValueId};

use super::{Renames, replace_operations};

/// In operations: of one function, and of all copies.
const LARGEST_FUNCTION: usize = 200;
const MOST_COPIED: usize = 20_000;
/// Each round inlines the functions that no longer call any.
const ROUNDS: usize = 4;

pub fn run(program: &mut Program, inference: &Inference) {
    let mut copied = 0;
    for _ in 0..ROUNDS {
        let sizes: HashMap<_, _> =
            program.functions.iter().filter_map(|(id, function)| Some((id, size(&function.body)?))).collect();
        let before = copied;
        replace_operations(program, |program, call, renames| {
            let found = callee(program, inference, &call).and_then(|function| Some((function, sizes.get(&function)?)));
            let Some((function, size)) = found.filter(|_| copied < MOST_COPIED) else { return vec![call] };
            copied += size;
            let Region { parameters, mut operations, .. } = program.functions[function].body.clone();
            let site = program.inlined_at(call.span);
            let mut copier = Copier { program, values: Renames::default(), site, sites: HashMap::new() };
            copier.values.add(&parameters, &call.operands);
            operations.iter_mut().for_each(|operation| copier.operation(operation));
            renames.add(&call.results, &operations.pop().expect("it ends by returning").operands);
            operations
        });
        if copied == before {
            break;
        }
    }
}

/// If it calls no function, and returns only at its end.
fn size(body: &Region) -> Option<usize> {
    let leaves =
        |operation: &&Operation| matches!(operation.kind, OperationKind::Invoke(_) | OperationKind::Jump(Jump::Return));
    let (all, returns) = (body.walk(), matches!(body.operations.last()?.kind, OperationKind::Jump(Jump::Return)));
    (returns && all.iter().copied().filter(leaves).count() == 1 && all.len() <= LARGEST_FUNCTION).then_some(all.len())
}

/// Unless the types of the arguments must be checked, or choose among overloads, as the script runs.
fn callee(program: &Program, inference: &Inference, call: &Operation) -> Option<FunctionId> {
    let OperationKind::Invoke(overloads) = &call.kind else { return None };
    let &[function] = &overloads.candidates[..] else { return None };
    let given = |position: usize| Some(inference.fact(call.operands[position]).ty()?.as_matrix().element);
    let mut declared = program.functions[function].declared.iter().enumerate().filter(|(_, ty)| ty.is_some());
    declared
        .all(|(position, _)| given(position).is_some())
        .then(|| overloads.choose(program, |position| given(position).expect("it is known")).ok())?
}

/// Gives a clone of a function's operations values and spans of its own.
struct Copier<'a> {
    program: &'a mut Program,
    values: Renames,
    /// The number of the call that is being inlined, and the new numbers of those that were inlined into the function.
    site: u32,
    sites: HashMap<u32, u32>,
}

impl Copier<'_> {
    fn operation(&mut self, operation: &mut Operation) {
        // The test sees the parameters of the body.
        if let OperationKind::While { test, body, .. } = &mut operation.kind {
            [body, test].into_iter().for_each(|region| self.region(region));
        } else {
            operation.regions_mut().into_iter().for_each(|region| self.region(region));
        }
        self.values.apply(&mut operation.operands);
        operation.results = self.defined(&operation.results);
        operation.span = self.span(operation.span);
    }

    fn region(&mut self, region: &mut Region) {
        region.parameters = self.defined(&region.parameters);
        region.operations.iter_mut().for_each(|operation| self.operation(operation));
        self.values.apply(&mut region.yields);
    }

    fn defined(&mut self, values: &[ValueId]) -> Vec<ValueId> {
        let copies: Vec<_> = self.program.kinds(values).into_iter().map(|kind| self.program.new_value(kind)).collect();
        self.values.add(values, &copies);
        copies
    }

    fn span(&mut self, span: Span) -> Span {
        let Some(inner) = self.program.caller_of(span) else { return Span { inlined: self.site, ..span } };
        if !self.sites.contains_key(&span.inlined) {
            let copy = self.span(inner);
            self.sites.insert(span.inlined, self.program.inlined_at(copy));
        }
        Span { inlined: self.sites[&span.inlined], ..span }
    }
}
