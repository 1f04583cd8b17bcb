//! Deals a beat's operations to the stages of a pipeline, each as early as the logic before it allows.

use cranelift_entity::{EntityRef, SecondaryMap};

use super::ranges::range_of;
use super::{Circuit, Net, Register};
use crate::kir::{Arithmetic, Op, Statement, Value};

/// Roughly, in levels of look-up tables. An adder's carry chain counts as one more.
fn delay(op: &Op, is_constant: impl Fn(Value) -> bool) -> u32 {
    use Arithmetic::{Add, Div, Max, Min, Mul, Rem, ShiftLeft, ShiftRight, Sub};
    match *op {
        Op::Binary(ShiftLeft | ShiftRight, _, count) if is_constant(count) => 0,
        Op::Select(condition, ..) if is_constant(condition) => 0,
        Op::Binary(Add | Sub, ..) | Op::Compare(..) => 2,
        Op::Binary(Min | Max | ShiftLeft | ShiftRight, ..) => 3,
        Op::Binary(Mul, ..) => 4,
        Op::Binary(Div | Rem, ..) => 32,
        Op::Binary(..) | Op::Select(..) => 1,
        _ => 0,
    }
}

pub(super) fn place(circuit: &mut Circuit) {
    let Circuit { config, beats, inputs, beat, nets, registers, last_stage, .. } = circuit;
    // How much logic lies between the start of each value's cycle and it.
    let mut depths = SecondaryMap::<Value, u32>::new();
    let runs = beat.body.statements.split(|statement| matches!(statement, Statement::Barrier));
    for (number, run) in runs.enumerate() {
        let operands = |statement: &Statement| match statement {
            Statement::Let(_, op) => op.operands(),
            Statement::Store { value, .. } => vec![*value],
            _ => unreachable!("a beat has no control flow"),
        };
        // Its own values have no stage yet.
        let ready = |value: Value| Some(nets[value].stage? + u32::from(depths[value] > 0));
        let own_cycle = (number % 2 == 1).then(|| run.iter().flat_map(operands).filter_map(ready).max().unwrap_or(0));
        for statement in run {
            let (value, op) = match *statement {
                Statement::Let(value, ref op) => (value, op),
                Statement::Store { to, value: next, .. } => {
                    let stage = own_cycle.expect("registers are written between barriers");
                    registers.push(Register { memory: to.memory, next, stage });
                    continue;
                }
                _ => continue,
            };
            let range = match op {
                Op::Task => mdh::Interval { low: 0, high: (*beats - 1).into() },
                _ => range_of(op, beat.types[value].element, |operand| nets[operand].range),
            };
            let latest = op.operands().into_iter().filter_map(|it| Some((nets[it].stage?, depths[it]))).max();
            let own = delay(op, |operand| nets[operand].range.constant().is_some());
            let placed = match (op, own_cycle) {
                _ if range.constant().is_some() => None,
                (Op::Task, _) => Some((0, 0)),
                (Op::Load { from, .. }, _) => match inputs.get(from.memory.index()) {
                    Some(port) => port.is_stream.then_some((0, 0)),
                    None => own_cycle.map(|stage| (stage, 0)),
                },
                (_, Some(stage)) => latest.map(|_| (stage, config.logic_depth)),
                (_, None) => latest.map(|(stage, depth)| match depth.saturating_add(own) {
                    sum if sum <= config.logic_depth || depth == 0 || own == 0 => (stage, sum),
                    _ => (stage + 1, own),
                }),
            };
            (nets[value], depths[value]) = (Net { range, stage: placed.map(|it| it.0) }, placed.map_or(0, |it| it.1));
        }
    }
    let stages = beat.body.yields.iter().filter_map(|&value| nets[value].stage);
    *last_stage = stages.chain(registers.iter().map(|register| register.stage)).max().unwrap_or(0);
}
