//! Turns ranges of rows and columns into views, which are fused with their readers.
//!
//! A view's bounds are part of its plan. So bounds that may change from one iteration or call to the next stay with the
//! library, which copies.

use std::collections::HashSet;

use ir::{Kind, OperationKind, Program, Region, ValueId};

use super::each_body;

pub fn run(program: &mut Program) {
    each_body(program, |program, body, is_script| convert(program, body, is_script, &mut HashSet::new()));
}

fn convert(program: &Program, region: &mut Region, runs_once: bool, steady: &mut HashSet<ValueId>) {
    for operation in &mut region.operations {
        let is_steady = |value: &ValueId| program.number(*value).is_some() || steady.contains(value);
        if let Some(view) =
            operation.builtin().and_then(|copy| ir::builtins::view_for(copy, &program.kinds(&operation.operands)))
            && operation.operands[1..].iter().all(is_steady)
        {
            operation.kind = OperationKind::Call(view);
        }
        let follows = operation.is_planned() && operation.operands.iter().all(is_steady);
        if runs_once || follows || operation.is_measure() {
            steady.extend(operation.results.iter().filter(|&&result| program.values[result].kind == Kind::Scalar));
        }
        let runs_once = runs_once && matches!(operation.kind, OperationKind::If { .. });
        operation.regions_mut().into_iter().for_each(|inner| convert(program, inner, runs_once, steady));
    }
}
