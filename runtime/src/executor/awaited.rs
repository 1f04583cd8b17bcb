//! Finds the frames that need never be made, because a chain of relational built-ins can run as one query.

use std::collections::{BTreeSet, HashSet};

use ir::{Operation, ValueId};

use crate::library::builds_query;

/// The results that one later relational built-in reads, and nothing else, with no effect in between. `live` are those
/// that are needed after the operations.
pub fn awaited(operations: &[Operation], live: &BTreeSet<ValueId>) -> HashSet<ValueId> {
    let (mut used, mut wanted, mut awaited) = (HashSet::new(), HashSet::new(), HashSet::new());
    if !operations.iter().filter_map(Operation::builtin).any(builds_query) {
        return awaited;
    }
    for operation in operations.iter().rev() {
        let builds = operation.builtin().is_some_and(builds_query);
        if let [result] = operation.results[..]
            && builds
            && wanted.contains(&result)
        {
            awaited.insert(result);
        }
        if !operation.is_planned() && !operation.builtin().is_some_and(|builtin| builtin.is_pure) {
            wanted = HashSet::new();
        }
        for value in operation.operands.iter().copied().chain(operation.captured()) {
            if used.insert(value) && builds && !live.contains(&value) {
                wanted.insert(value);
            } else {
                wanted.remove(&value);
            }
        }
    }
    awaited
}

/// The frames that are read from files only to be registered as views, and so may stay in those files.
pub fn only_registered(operations: &[Operation], live: &BTreeSet<ValueId>) -> Vec<ValueId> {
    let read =
        operations.iter().filter(|operation| operation.calls(&["readFrame"])).flat_map(|read| read.results.first());
    let is_other_use = |operation: &Operation, frame: &ValueId| {
        operation.operands.contains(frame) && !operation.calls(&["registerView"])
            || operation.captured().contains(frame)
    };
    let is_registered = |frame: &ValueId| operations.iter().any(|operation| operation.operands.contains(frame));
    read.filter(|frame| {
        !live.contains(frame) && is_registered(frame) && !operations.iter().any(|it| is_other_use(it, frame))
    })
    .copied()
    .collect()
}
