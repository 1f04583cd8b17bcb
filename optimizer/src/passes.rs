//! The passes over a whole program, which need no shapes. None moves work past an effect or a reading of the clock.

mod dead_code;
mod folding;
mod gathering;
mod inlining;
mod subexpressions;
mod symmetry;
mod views;

use std::collections::HashMap;

use ir::infer::Inference;
use ir::{Operation, Program, Region, ValueId};

use crate::{Optimization, Optimizations};

type Pass = fn(&mut Program, &Inference);

/// In the order in which they run. What was inferred holds of the values that the program had at first.
const PASSES: [(Optimization, Pass); 7] = [
    (Optimization::Rewrites, symmetry::run),
    (Optimization::Inlining, inlining::run),
    (Optimization::Folding, |program, _| folding::run(program)),
    (Optimization::Views, |program, _| views::run(program)),
    (Optimization::Subexpressions, |program, _| subexpressions::run(program)),
    (Optimization::Fusion, |program, _| gathering::run(program)),
    (Optimization::DeadCode, |program, _| dead_code::run(program)),
];

/// Runs the passes that follow `done`, or all. `after` sees the program after each, whether it is turned on or not.
pub fn optimize(
    program: &mut Program,
    inference: &Inference,
    optimizations: Optimizations,
    done: Option<Optimization>,
    mut after: impl FnMut(Optimization, &Program),
) {
    let first = PASSES.iter().position(|&(own, _)| Some(own) == done).map_or(0, |last| last + 1);
    for &(optimization, pass) in &PASSES[first..] {
        if optimizations.has(optimization) {
            pass(program, inference);
            debug_assert_eq!(program.verify(), Ok(()), "after {optimization:?}:\n{program}");
        }
        after(optimization, program);
    }
}

/// What stands for the results of operations that were removed.
#[derive(Default)]
pub struct Renames(HashMap<ValueId, ValueId>);

impl Renames {
    fn add(&mut self, old: &[ValueId], new: &[ValueId]) {
        self.0.extend(old.iter().copied().zip(new.iter().copied()));
    }

    fn apply(&self, values: &mut [ValueId]) {
        for value in values {
            *value = *self.0.get(value).unwrap_or(value);
        }
    }

    fn rewrite(&mut self, region: &mut Region, replace: &mut dyn FnMut(Operation, &mut Self) -> Vec<Operation>) {
        for mut operation in std::mem::take(&mut region.operations) {
            self.apply(&mut operation.operands);
            operation.regions_mut().into_iter().for_each(|inner| self.rewrite(inner, replace));
            region.operations.extend(replace(operation, self));
        }
        self.apply(&mut region.yields);
    }
}

/// Replaces each operation, after those inside it, by what `replace` gives.
pub fn replace_operations(
    program: &mut Program,
    mut replace: impl FnMut(&mut Program, Operation, &mut Renames) -> Vec<Operation>,
) {
    each_body(program, |program, body, _| {
        Renames::default().rewrite(body, &mut |operation, renames| replace(program, operation, renames));
    });
}

/// Gives `change` the body of each function, then that of the script, each taken out of the program for the while.
fn each_body(program: &mut Program, mut change: impl FnMut(&mut Program, &mut Region, bool)) {
    for function in program.functions.keys() {
        let mut body = std::mem::take(&mut program.functions[function].body);
        change(program, &mut body, false);
        program.functions[function].body = body;
    }
    let mut body = std::mem::take(&mut program.body);
    change(program, &mut body, true);
    program.body = body;
}
