//! `t(X)` is `X` where that is known to be symmetric.

use ir::Program;
use ir::infer::Inference;

use super::replace_operations;

pub fn run(program: &mut Program, inference: &Inference) {
    replace_operations(program, |_, operation, renames| {
        let is_symmetric = matches!(operation.operands[..], [only] if inference.fact(only).properties().is_symmetric);
        if !(is_symmetric && operation.builtin().is_some_and(|builtin| builtin.is_transpose(operation.span))) {
            return vec![operation];
        }
        renames.add(&operation.results, &operation.operands);
        Vec::new()
    });
}
