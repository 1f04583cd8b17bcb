//! Lets md_homs run on past an operation that would end their block, by doing that one first.
//!
//! Those are library operations without effects, and the scalars that decide a shape.

use std::collections::HashSet;

use ir::{Kind, Operation, Program, Region, ValueId};

use super::each_body;

pub fn run(program: &mut Program) {
    each_body(program, |program, body, _| gather(program, body));
}

fn gather(program: &Program, region: &mut Region) {
    let shaping = shaping_values(&region.operations);
    // The md_homs since the last operation that stayed in its place, and their results.
    let (mut block, mut defined) = (Vec::new(), HashSet::new());
    for mut operation in std::mem::take(&mut region.operations) {
        operation.regions_mut().into_iter().for_each(|inner| gather(program, inner));
        let is_free = operation.operands.iter().all(|operand| !defined.contains(operand));
        let is_scalar = |value: &ValueId| program.values[*value].kind == Kind::Scalar;
        let is_cheap = operation.is_measure() || operation.operands.iter().all(is_scalar);
        let comes_first = match operation.builtin() {
            Some(_) if operation.is_planned() => {
                is_cheap && operation.results.iter().all(|result| is_scalar(result) && shaping.contains(result))
            }
            builtin => builtin.is_some_and(|builtin| builtin.is_pure),
        };
        if operation.is_planned() && !(is_free && comes_first) {
            defined.extend(operation.results.iter().copied());
            block.push(operation);
            continue;
        }
        if !(is_free && comes_first) {
            region.operations.append(&mut block);
            defined = HashSet::new();
        }
        region.operations.push(operation);
    }
    region.operations.append(&mut block);
}

/// What shapes and the operands of library operations are computed from.
fn shaping_values(operations: &[Operation]) -> HashSet<ValueId> {
    let mut values = HashSet::new();
    for operation in operations.iter().rev() {
        let Some(builtin) = operation.builtin().filter(|_| !operation.is_measure()) else { continue };
        let needs_all = builtin.is_pure || operation.results.iter().any(|result| values.contains(result));
        let needed = (0..operation.operands.len()).filter(|&position| needs_all || builtin.is_shaping(position));
        values.extend(needed.map(|position| operation.operands[position]));
    }
    values
}
