//! A loop on numbers that has run for a while, as one piece of code whose values stay in registers.
//!
//! Each value keeps the type that it has when the code is made. At any instruction that needs more, or that would
//! fail, the code puts its values back and leaves that instruction to the executor.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use ir::{ValueId, ValueType};
use values::Value;
use values::word::Word;

use super::arithmetic::{Arithmetic, Code, Flow, Link, Operation, Register, Registers};
use super::routine::{Instruction, Routine};
use super::{Slots, arithmetic};

/// Iterations before the code is made. Each time that it proves useless, the wait grows fourfold.
const FIRST_WAIT: u64 = 64;
/// How often in a row the code may be left within its first iteration.
const MAX_MISSES: u32 = 8;
/// Iterations after which the executor gets to ask whether to go on.
const FUEL: u32 = 1 << 16;

#[derive(Clone)]
pub struct LoopProfile {
    countdown: u64,
    wait: u64,
    misses: u32,
    code: Option<Box<HotLoop>>,
}

#[derive(Clone)]
struct HotLoop {
    registers: Registers,
    links: Vec<Link>,
    steps: Vec<Step>,
}

#[derive(Clone, Copy)]
struct Step {
    operation: Operation,
    /// Gets the result as well, which saves the copy that would follow.
    also: Register,
    /// Where it jumps: while the code is made an instruction, and afterwards a step.
    to: usize,
    /// At which the executor goes on, if the code is left here.
    instruction: usize,
}

impl Step {
    fn compute(operation: Operation) -> Self {
        Self { operation, also: operation.result, to: 0, instruction: 0 }
    }

    fn copy(from: Register, to: Register) -> Self {
        Self::compute(Operation { code: Code::Copy, result: to, operands: [from; 3] })
    }

    /// `register` is the condition or the counter, if there is one.
    fn control(code: Code, register: Register, to: usize) -> Self {
        Self { to, instruction: to, ..Self::compute(Operation { code, result: register, operands: [register; 3] }) }
    }

    fn leave(instruction: usize) -> Self {
        Self::control(Code::Leave, 0, instruction)
    }

    fn jumps(&self) -> bool {
        matches!(self.operation.code, Code::JumpIf(..) | Code::Jump | Code::Repeat)
    }

    /// One step that does the work of this one and then of `next`.
    fn joined(mut self, next: &Self) -> Option<Self> {
        let Operation { code, result, .. } = self.operation;
        let only_computes = !self.jumps()
            && !matches!(
                code,
                Code::Count
                    | Code::Leave
                    | Code::UnlessEqual
                    | Code::UnlessNotEqual
                    | Code::UnlessLess
                    | Code::UnlessLessEqual
            );
        (only_computes && self.also == result && next.operation.operands[0] == result).then_some(())?;
        self.operation.code = match (code, next.operation.code) {
            (_, Code::Copy) => return Some(Self { also: next.operation.result, ..self }),
            (Code::Equal, Code::JumpIf(_, false)) => Code::UnlessEqual,
            (Code::NotEqual, Code::JumpIf(_, false)) => Code::UnlessNotEqual,
            (Code::Less, Code::JumpIf(_, false)) => Code::UnlessLess,
            (Code::LessEqual, Code::JumpIf(_, false)) => Code::UnlessLessEqual,
            _ => return None,
        };
        Some(Self { to: next.to, ..self })
    }
}

/// Joins neighbours, unless something jumps between them.
fn shortened(steps: &[Step]) -> Vec<Step> {
    let targets: HashSet<_> = steps.iter().filter(|step| step.jumps()).map(|step| step.to).collect();
    let (mut short, mut places) = (Vec::<Step>::new(), Vec::new());
    for (place, step) in steps.iter().enumerate() {
        let joined = short.last().filter(|_| !targets.contains(&place)).and_then(|last| last.joined(step));
        joined.inspect(|_| _ = short.pop());
        places.push(short.len());
        short.push(joined.unwrap_or(*step));
    }
    let has_target = |step: &&mut Step| !matches!(step.operation.code, Code::Leave);
    short.iter_mut().filter(has_target).for_each(|step| step.to = places[step.to]);
    short
}

impl Default for LoopProfile {
    fn default() -> Self {
        Self { countdown: FIRST_WAIT, wait: FIRST_WAIT, misses: 0, code: None }
    }
}

impl LoopProfile {
    /// Counts an iteration.
    #[inline(always)]
    pub fn is_due(&mut self) -> bool {
        self.countdown -= 1;
        self.countdown == 0
    }

    /// Runs the loop from the start of `body` for as long as it can, and gives the instruction that comes next.
    pub fn run<K>(
        &mut self,
        routine: &Routine<K>,
        body: Range<usize>,
        slots: &mut Slots,
        counter: Option<&mut Counter>,
    ) -> usize {
        if self.code.is_none() {
            self.code = Maker::make(routine, body.clone(), slots).map(Box::new);
        }
        let outcome = self.code.as_mut().and_then(|code| code.run(body.start, slots, counter));
        (self.countdown, self.misses) = match outcome {
            Some((_, true)) => (1, 0),
            Some((_, false)) if self.misses < MAX_MISSES => (1, self.misses + 1),
            _ => {
                (self.code, self.wait) = (None, self.wait.saturating_mul(4));
                (self.wait, 0)
            }
        };
        outcome.map_or(body.start, |(next, _)| next)
    }
}

impl HotLoop {
    /// The next instruction, and whether an iteration was finished. `None` if a value has changed its type.
    fn run(&mut self, start: usize, slots: &mut Slots, mut counter: Option<&mut Counter>) -> Option<(usize, bool)> {
        let (registers, steps) = (&mut self.registers, &self.steps[..]);
        arithmetic::load(&self.links, slots, registers).then_some(())?;
        let (mut next, mut fuel) = (0, FUEL);
        let instruction = loop {
            let step = &steps[next];
            next += 1;
            match step.operation.run(registers) {
                Flow::Next(result) => registers[usize::from(step.also)] = result,
                Flow::Jump => next = step.to,
                Flow::Repeat => {
                    (next, fuel) = (step.to, fuel - 1);
                    if fuel == 0 {
                        break step.instruction;
                    }
                }
                Flow::Count => {
                    if let Some(value) = counter.as_mut().and_then(|counter| counter.advance()) {
                        (registers[usize::from(step.also)], next, fuel) = (value as Word, 0, fuel - 1);
                        if fuel == 0 {
                            break start;
                        }
                    }
                }
                Flow::Leave => break step.instruction,
            }
        };
        arithmetic::store(&self.links, registers, slots);
        Some((instruction, fuel < FUEL))
    }
}

struct Maker<'a> {
    slots: &'a Slots,
    code: HotLoop,
    registers_used: usize,
    links: HashMap<ValueId, Link>,
}

impl<'a> Maker<'a> {
    fn make<K>(routine: &Routine<K>, body: Range<usize>, slots: &'a Slots) -> Option<HotLoop> {
        let code = HotLoop { registers: [0; 256], links: Vec::new(), steps: Vec::new() };
        let (mut maker, mut places) = (Self { slots, code, registers_used: 0, links: HashMap::new() }, Vec::new());
        for place in body.clone() {
            let first = maker.code.steps.len();
            places.push(first);
            if maker.instruction(routine, place, place + 1 == body.end).is_none() {
                maker.code.steps.truncate(first);
                maker.code.steps.push(Step::leave(place));
            }
        }
        let mut code = maker.code;
        code.steps.push(Step::leave(body.end));
        let (end, mut exits) = (code.steps.len(), Vec::new());
        for step in code.steps.iter_mut().filter(|step| step.jumps()) {
            let is_failure = matches!(step.operation.code, Code::JumpIf(_, true));
            step.to = if body.contains(&step.to) && !is_failure {
                places[step.to - body.start]
            } else {
                exits.push(Step::leave(step.to));
                end + exits.len() - 1
            };
        }
        code.steps = shortened(&[code.steps, exits].concat());
        (code.steps[0].operation.code != Code::Leave).then_some(code)
    }

    /// Only the loop's own `Count`, which `is_last`, is sure to be for the counter that the code is given.
    fn instruction<K>(&mut self, routine: &Routine<K>, place: usize, is_last: bool) -> Option<()> {
        let step = match routine.instructions[place] {
            Instruction::Block(ref site) => return self.block(site.latest_arithmetic()?, place),
            Instruction::Assign(target, source) => {
                let from = self.link(source.value)?;
                Step::copy(from.register, self.typed(target, from.ty)?)
            }
            Instruction::AssignAll(ref targets, ref sources) => {
                let mut second = Vec::new();
                for (&target, source) in targets.iter().zip(sources) {
                    let (from, aside) = (self.link(source.value)?, self.register(0)?);
                    self.code.steps.push(Step::copy(from.register, aside));
                    second.push(Step::copy(aside, self.typed(target, from.ty)?));
                }
                self.code.steps.extend(second);
                return Some(());
            }
            Instruction::Goto(to) => Step::control(Code::Jump, 0, routine.places[to]),
            Instruction::Repeat(to) => Step::control(Code::Repeat, 0, routine.places[to]),
            Instruction::Unless { condition, to, .. } => {
                let Link { register, ty, .. } = self.link(condition)?;
                Step::control(Code::JumpIf(ty.storage(), false), register, routine.places[to])
            }
            Instruction::Count { counter, .. } if is_last => {
                Step::control(Code::Count, self.typed(counter, ValueType::SI64)?, 0)
            }
            _ => return None,
        };
        self.code.steps.push(step);
        Some(())
    }

    /// A block writes none of its inputs, so the executor can run it again to report a failure.
    fn block(&mut self, block: &Arithmetic, place: usize) -> Option<()> {
        let (mut renamed, mut copies) = (HashMap::new(), Vec::new());
        for input in &block.inputs {
            renamed.insert(input.register, self.typed(input.value, input.ty)?);
        }
        for output in &block.outputs {
            let to = self.typed(output.value, output.ty)?;
            let is_computed = block.operations.iter().any(|operation| operation.result == output.register);
            if !is_computed || *renamed.entry(output.register).or_insert(to) != to {
                copies.push((output.register, to));
            }
        }
        let mut rename = |this: &mut Self, old: Register| match renamed.get(&old).copied() {
            None => this.register(block.registers[usize::from(old)]).inspect(|&new| _ = renamed.insert(old, new)),
            known => known,
        };
        for mut operation in block.operations.iter().copied() {
            for register in operation.operands.iter_mut().chain([&mut operation.result]) {
                *register = rename(self, *register)?;
            }
            self.code.steps.push(Step::compute(operation));
        }
        for &(violated, ty, _) in &block.checks {
            let violated = rename(self, violated)?;
            self.code.steps.push(Step::control(Code::JumpIf(ty, true), violated, place));
        }
        for (from, to) in copies {
            let from = rename(self, from)?;
            self.code.steps.push(Step::copy(from, to));
        }
        Some(())
    }

    fn typed(&mut self, value: ValueId, ty: ValueType) -> Option<Register> {
        self.link(value).filter(|link| link.ty == ty).map(|link| link.register)
    }

    /// For a value that is a number now.
    fn link(&mut self, value: ValueId) -> Option<Link> {
        if let Some(&link) = self.links.get(&value) {
            return Some(link);
        }
        let Value::Scalar(ty, word) = self.slots[value] else { return None };
        let link = Link { value, ty, register: self.register(word)? };
        self.links.insert(value, link);
        self.code.links.push(link);
        Some(link)
    }

    fn register(&mut self, initial: Word) -> Option<Register> {
        let register = Register::try_from(self.registers_used).ok()?;
        self.code.registers[self.registers_used] = initial;
        self.registers_used += 1;
        Some(register)
    }
}

pub struct Counter {
    pub(crate) next: i64,
    pub(crate) step: i64,
    pub(crate) remaining: u64,
}

impl Counter {
    #[inline(always)]
    pub fn advance(&mut self) -> Option<i64> {
        self.remaining = self.remaining.checked_sub(1)?;
        let value = self.next;
        self.next = value.wrapping_add(self.step);
        Some(value)
    }
}
