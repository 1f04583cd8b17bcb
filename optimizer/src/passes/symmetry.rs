//! `t(X)` is `X` where that is known to be symmetric.

use ir::Program;
use ir::infer::Inference;

use super::{Renames, each_body};

pub fn run(program: &mut Program, inference: &Inference) {
    each_body(program, |_, body, _| {
        Renames::default().rewrite(body, &mut |operation, renames| {
            let is_symmetric =
                matches!(operation.operands[..], [only] if inference.fact(only).properties().is_symmetric);
            if !(is_symmetric && operation.builtin().is_some_and(|builtin| builtin.is_transpose(operation.span))) {
                return vec![operation];
            }
            renames.add(&operation.results, &operation.operands);
            Vec::new()
        });
    });
}
