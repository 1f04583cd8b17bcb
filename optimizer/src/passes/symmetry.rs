//! `t(X)` is `X` where that is known to be symmetric.

use ir::Program;
use ir::infer::Inference;

use super::{Renames, each_body};

pub fn run(program: &mut Program, inference: &Inference) {
    each_body(program, |_, body, _| {
        Renames::default().rewrite(body, &mut |operation, renames| {
            if !(operation.calls(&["t", "transpose"])
                && inference.fact(operation.operands[0]).properties().is_symmetric)
            {
                return vec![operation];
            }
            renames.add(&operation.results, &operation.operands);
            Vec::new()
        });
    });
}
