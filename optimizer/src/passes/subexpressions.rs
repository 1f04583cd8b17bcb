//! Reuses an aggregate that an earlier operation has computed from equal operands, even in another block.
//!
//! Larger results are shared only within a block, when it is planned. Here that could force them into memory.

use std::collections::HashMap;

use ir::{Constant, Kind, Operation, Program, Region, ValueId, ValueType};

use super::{Renames, each_body};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Operand {
    Number(ValueType, u64),
    /// The first value that is known to be equal.
    Value(ValueId),
}

type Key = (usize, Vec<Operand>);

struct Numbering<'a> {
    program: &'a Program,
    equals: Renames,
    renames: Renames,
    /// The results of the calls that every path has made.
    available: HashMap<Key, Vec<ValueId>>,
}

pub fn run(program: &mut Program) {
    each_body(program, |program, body, _| {
        let (equals, renames, available) = Default::default();
        Numbering { program, equals, renames, available }.region(body);
    });
}

impl Numbering<'_> {
    fn region(&mut self, region: &mut Region) {
        let mut added = Vec::new();
        region.operations.retain_mut(|operation| {
            self.renames.apply(&mut operation.operands);
            if operation.may_read_clock() {
                self.available.clear();
            }
            operation.regions_mut().into_iter().for_each(|inner| self.region(inner));
            let Some(key) = self.key(operation) else { return true };
            let Some(earlier) = self.available.get(&key) else {
                self.available.insert(key.clone(), operation.results.clone());
                added.push(key);
                return true;
            };
            let is_reused = self.is_aggregate(operation);
            (if is_reused { &mut self.renames } else { &mut self.equals }).add(&operation.results, earlier);
            !is_reused
        });
        self.renames.apply(&mut region.yields);
        added.iter().for_each(|key| _ = self.available.remove(key));
    }

    fn key(&self, operation: &Operation) -> Option<Key> {
        let mut operands = operation.operands.clone();
        self.equals.apply(&mut operands);
        let operand = |value: ValueId| match self.program.values[value].constant {
            Some(Constant::Scalar(ty, number)) => Operand::Number(ty, number.bits()),
            _ => Operand::Value(value),
        };
        let builtin = operation.builtin().filter(|_| operation.is_planned())?;
        Some((std::ptr::from_ref(builtin).addr(), operands.into_iter().map(operand).collect()))
    }

    fn is_aggregate(&self, operation: &Operation) -> bool {
        let has_axis = operation
            .builtin()
            .is_some_and(|builtin| builtin.parameters.iter().any(|parameter| parameter.name == "axis"));
        let kinds = [&operation.operands, &operation.results].map(|values| self.program.kinds(values));
        has_axis || kinds == [[Kind::Matrix], [Kind::Scalar]] && !operation.is_measure()
    }
}
