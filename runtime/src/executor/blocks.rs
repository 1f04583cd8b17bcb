//! Where blocks begin and end, and what their plans may assume about their inputs.

use std::collections::HashSet;

use ir::{Jump, Kind, Operation, OperationKind, Program, Region, ValueId};

/// A plan computes these as it is made, if it knows their operands. None turns a string into a number.
const ARITHMETIC: &[&str] = &["+", "-", "*", "/", "%", "unary -", "min", "max", "floor", "ceil"];
/// The same for an operand that is sure to be no string.
const CASTS: &[&str] = &["as.f64", "as.f32", "as.si64", "as.ui64", "as.si32"];
/// Whether a sparse matrix stays so does not depend on their scalar.
const LINEAR: &[&str] = &["+", "-", "*", "/"];

/// Splits into blocks and single other operations. A block ends before a call whose shape depends on cells that it computes,
/// or whose sparsity may, as that of `S > mean(S)` does.
/// Each of the `appends` is a block of its own.
pub fn units<'a>(program: &Program, operations: &'a [Operation], appends: &HashSet<ValueId>) -> Vec<&'a [Operation]> {
    let (mut unknown, mut numbers) = (HashSet::new(), HashSet::new());
    let mut from_cells = HashSet::new();
    let is_matrix = |value: &ValueId| program.values[*value].kind != Kind::Scalar;
    let joins = |previous: &Operation, next: &Operation| {
        if !previous.is_measure()
            && previous.operands.iter().any(|value| is_matrix(value) || from_cells.contains(value))
        {
            from_cells.extend(previous.results.iter().copied().filter(|result| !is_matrix(result)));
        }
        let has_threshold = next.operands.iter().any(is_matrix)
            && next.operands.iter().any(|value| from_cells.contains(value))
            && !next.calls(LINEAR);
        let is_known = |operand: &ValueId| program.values[*operand].kind == Kind::Scalar && !unknown.contains(operand);
        let is_cast = previous.calls(CASTS) && numbers.contains(&previous.operands[0]);
        if !(previous.is_measure() || (is_cast || previous.calls(ARITHMETIC)) && previous.operands.iter().all(is_known))
        {
            unknown.extend(previous.results.iter().copied());
        } else if !previous.calls(&["+"]) {
            numbers.extend(previous.results.iter().copied());
        }
        let joins = previous.is_planned()
            && next.is_planned()
            && !has_threshold
            && ![previous, next].iter().flat_map(|it| &it.results).any(|result| appends.contains(result))
            && !shaping(next).any(|value| unknown.contains(&value));
        if !joins {
            (unknown, from_cells) = Default::default();
        }
        joins
    };
    operations.chunk_by(joins).collect()
}

/// The results of the calls of `rbind` and `cbind` whose first matrix a loop or a function may have been growing.
pub fn appends(program: &Program) -> HashSet<ValueId> {
    fn collect(region: &Region, carried: &mut HashSet<ValueId>, appends: &mut HashSet<ValueId>) {
        carried.extend(&region.parameters);
        for operation in &region.operations {
            operation.regions().into_iter().for_each(|inner| collect(inner, carried, appends));
            let is_carried = operation.operands.first().is_some_and(|first| carried.contains(first));
            let is_append = is_carried && operation.is_planned() && operation.calls(&["rbind", "cbind"]);
            appends.extend(operation.results.iter().filter(|_| is_append));
            if is_append || operation.builtin().is_none() || is_carried && operation.calls(&["[]="]) {
                carried.extend(&operation.results);
            }
        }
    }
    let (mut carried, mut appends) = Default::default();
    let bodies = program.functions.values().map(|function| &function.body).chain([&program.body]);
    bodies.for_each(|body| collect(body, &mut carried, &mut appends));
    appends
}

/// The values that decide a shape within a block.
pub fn shaping_inputs(operations: &[Operation]) -> HashSet<ValueId> {
    let mut values = HashSet::new();
    for operation in operations.iter().rev() {
        if !operation.is_measure() && operation.results.iter().any(|result| values.contains(result)) {
            values.extend(&operation.operands);
        }
        values.extend(shaping(operation));
    }
    values
}

/// The calls of `nrow` and `ncol` that decide no shape, on inputs of the block that it does not otherwise read.
pub fn lone_measures<'a>(operations: &'a [Operation], shaping: &HashSet<ValueId>) -> Vec<&'a Operation> {
    let (measures, others): (Vec<_>, Vec<_>) =
        operations.iter().partition(|it| it.calls(&["nrow", "ncol"]) && !shaping.contains(&it.results[0]));
    let touched: HashSet<_> = others.iter().flat_map(|it| it.operands.iter().chain(&it.results)).collect();
    measures.into_iter().filter(|measure| !touched.contains(&measure.operands[0])).collect()
}

/// The operands whose values decide the result's shape.
fn shaping(operation: &Operation) -> impl Iterator<Item = ValueId> {
    let is_shaping = |&position: &usize| operation.builtin().is_some_and(|builtin| builtin.is_shaping(position));
    (0..operation.operands.len()).filter(is_shaping).map(|position| operation.operands[position])
}

/// The values that may differ between the iterations of a loop. `None` if it has nothing to keep or must not:
/// it may be timing its work, or be left without passing its end.
pub fn varying(program: &Program, repetition: &Operation) -> Option<HashSet<ValueId>> {
    fn collect(regions: Vec<&Region>, varying: &mut HashSet<ValueId>) {
        varying.extend(regions.iter().flat_map(|region| &region.parameters));
        for operation in regions.iter().flat_map(|region| &region.operations) {
            collect(operation.regions(), varying);
            if !operation.is_planned() || operation.operands.iter().any(|operand| varying.contains(operand)) {
                varying.extend(&operation.results);
            }
        }
    }
    let (mut varying, inside) =
        (HashSet::new(), repetition.regions().into_iter().flat_map(Region::walk).collect::<Vec<_>>());
    collect(repetition.regions(), &mut varying);
    let is_candidate = |operation: &&Operation| {
        let is_matrix = |&value: &ValueId| program.values[value].kind == Kind::Matrix;
        // An operand of a reduction may be packed or compressed once.
        let may_reduce = operation.builtin().is_some_and(|builtin| !builtin.is_cellwise());
        let matrices: Vec<_> = operation.operands.iter().filter(|operand| is_matrix(operand)).collect();
        operation.is_planned()
            && matrices.iter().any(|matrix| !varying.contains(matrix))
            && (may_reduce && matrices.len() > 1 || !varying.contains(&operation.results[0]))
    };
    let returns = inside.iter().any(|operation| matches!(operation.kind, OperationKind::Jump(Jump::Return)));
    (inside.iter().any(is_candidate) && !returns && !repetition.may_read_clock()).then_some(varying)
}
