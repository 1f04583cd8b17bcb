//! The instruction loop, with the state of the loops and calls that are under way. None of it is on the native stack.

use ir::{Fault, Operation, Overloads, Program, Span, ValueId, ValueType};
use values::word::{self, Word};
use values::{Matrix, Strings, Value};

use super::counter::Counter;
use super::loops::{Loops, Running};
use super::routine::{Instruction, Label, Routine, Use};
use super::site::{Kept, Site};
use super::{Code, Executor, Planner, Stop, overhead, set_scalar};

/// How deep the calls of functions may nest.
const MAX_CALL_DEPTH: usize = 100_000;
/// How often loops and calls without kernels ask whether to go on.
const ITERATIONS_PER_POLL: u32 = 1024;

#[derive(Default)]
pub struct Control {
    calls: Vec<Call>,
    /// What the callers need when they resume.
    saved: Vec<Value>,
    /// Arguments and results on their way.
    passed: Vec<Value>,
    pub counters: Vec<Counter>,
    maps: Vec<Mapping>,
    iterations: u32,
    /// Until an outermost loop has ended.
    pub leaves_loops: bool,
}

struct Call {
    resume: usize,
    span: Span,
    /// How many `for` loops were under way.
    counters: usize,
}

struct Mapping {
    matrix: Matrix,
    results: Vec<(ValueType, Word)>,
    strings: Strings,
}

impl Control {
    /// The innermost is first.
    pub fn call_chain(&self) -> Vec<Span> {
        self.calls.iter().rev().map(|call| call.span).collect()
    }
}

impl<P: Planner> Executor<'_, '_, P> {
    pub(super) fn run(
        &mut self,
        program: &Program,
        routine: &mut Routine<P::Kernel>,
        loops: &mut Loops,
        mut next: usize,
    ) -> Result<(), Stop> {
        loop {
            next += 1;
            let Routine { instructions, places, entries, parallels, .. } = &mut *routine;
            match &mut instructions[next - 1] {
                Instruction::Block(site) => match site.arithmetic(&self.slots) {
                    Some(arithmetic) => arithmetic.run(&mut self.slots).map_err(|&check| Fault::from(check))?,
                    None => self.block(site)?,
                },
                Instruction::Library { operation, operands, is_awaited, has_had_negatives } => {
                    let is_negative =
                        |it: &Use| matches!(self.slots[it.value], Value::Scalar(_, word) if (word as i64) < 0);
                    let positions = if operands.len() > 3 { &operands[2..] } else { &operands[..] };
                    *has_had_negatives |= positions.iter().any(is_negative);
                    self.library(operation, operands, *is_awaited)?
                }
                &mut Instruction::Measure { matrix, axis, result } => {
                    let extent = self.operand(matrix).matrix().ty.shape[axis];
                    set_scalar(&mut self.slots[result], ValueType::Size, extent as Word);
                }
                Instruction::Assign(target, source) => match self.slots[source.value] {
                    Value::Scalar(ty, word) => set_scalar(&mut self.slots[*target], ty, word),
                    _ => self.slots[*target] = self.operand(*source),
                },
                Instruction::AssignAll(targets, sources) => {
                    self.pass(sources);
                    self.receive(targets);
                }
                Instruction::Release(value) => self.slots[*value] = Value::Unset,
                &mut Instruction::Forget(start) => routine.forget(routine.places[start]..next),
                Instruction::Goto(to) => next = places[*to],
                &mut (Instruction::Repeat(to) | Instruction::Count { to, .. })
                    if self.control.leaves_loops && loops.has_run(to) =>
                {
                    self.control.leaves_loops = !loops.is_outermost(to, next);
                }
                &mut Instruction::Repeat(to) => next = self.iterate(program, routine, loops, to)?,
                Instruction::Unless { condition, to, span } => {
                    if !self.holds(*condition, *span)? {
                        next = places[*to];
                    }
                }
                Instruction::StartCounting(operation) => self.start_counting(operation)?,
                &mut Instruction::Count { counter, to } => {
                    if let Some(value) = self.control.counters.last_mut().and_then(Counter::advance) {
                        set_scalar(&mut self.slots[counter], ValueType::SI64, value as Word);
                        next = self.iterate(program, routine, loops, to)?;
                    }
                }
                Instruction::StopCounting => _ = self.control.counters.pop(),
                &mut Instruction::Fork(parallel) => self.fork(program, parallel, &mut parallels[parallel])?,
                &mut Instruction::Serve { parallel, ref operands, result, .. } => {
                    let operands = operands.iter().map(|&operand| self.operand(operand)).collect();
                    self.slots[result] = self.serve(&mut Code { program, routine, loops, parallel }, operands)?;
                }
                Instruction::StartMap(matrix, span) => {
                    let value = self.operand(*matrix);
                    value.fetch().map_err(|error| Fault::new(*span, error))?;
                    let (mut results, [rows, columns]) = (Vec::new(), value.matrix().ty.shape);
                    values::memory::reserve(&mut results, rows * columns).map_err(|error| Fault::new(*span, error))?;
                    self.control.maps.push(Mapping {
                        matrix: value.matrix().clone(),
                        results,
                        strings: Strings::default(),
                    });
                }
                Instruction::NextCell { cell, to } => {
                    if let Some(value) = self.control.maps.last().and_then(Mapping::next_cell) {
                        self.slots[*cell] = value;
                        next = places[*to];
                    }
                }
                Instruction::KeepCell(cell, span) => {
                    let (value, mapping) = (&self.slots[*cell], self.control.maps.last_mut().expect("it was started"));
                    let mut code = |text: &str| mapping.strings.intern(text).map_err(|why| Fault::new(*span, why));
                    let word = match value {
                        Value::Text(text) => code(text)?.into(),
                        Value::Matrix(cell) if let Value::Text(text) = cell.cell(0, 0) => code(&text)?.into(),
                        number => number.word(),
                    };
                    mapping.results.push((value.ty().as_matrix().element, word));
                }
                Instruction::FinishMap(operation) => {
                    let matrix = self.control.maps.pop().expect("it was started").finish();
                    self.slots[operation.results[0]] = matrix.map_err(|why| Fault::new(operation.span, why))?.into();
                }
                Instruction::Invoke { overloads, arguments, saved, span } => {
                    let function = self.callee(program, overloads, arguments, *span)?;
                    self.pass(arguments);
                    self.control.saved.extend(saved.iter().map(|&value| std::mem::take(&mut self.slots[value])));
                    self.receive(&program.functions[function].body.parameters);
                    self.control.calls.push(Call { resume: next, span: *span, counters: self.control.counters.len() });
                    self.count_iteration()?;
                    next = places[entries[function]];
                }
                Instruction::Return(results) => {
                    self.pass(results);
                    let call = self.control.calls.pop().expect("only functions return");
                    self.control.counters.truncate(call.counters);
                    next = call.resume;
                }
                Instruction::Resume { results, saved } => {
                    self.receive(results);
                    for &value in saved.iter().rev() {
                        self.slots[value] = self.control.saved.pop().expect("the call saved it");
                    }
                }
                Instruction::End if !self.control.calls.is_empty() => return Err(Stop::CutShort),
                Instruction::End => return Ok(()),
            }
        }
    }

    pub(super) fn operand(&mut self, Use { value, is_last }: Use) -> Value {
        if is_last { std::mem::take(&mut self.slots[value]) } else { self.slots[value].clone() }
    }

    /// Starts an iteration of the loop whose body has this label, and gives the instruction to go on with.
    #[inline(always)]
    fn iterate(
        &mut self,
        program: &Program,
        routine: &mut Routine<P::Kernel>,
        loops: &mut Loops,
        body: Label,
    ) -> Result<usize, Stop> {
        let mut next = routine.places[body];
        if loops.count(body, std::mem::take(&mut self.overhead)) {
            let running = Running { slots: &mut self.slots, counters: &mut self.control.counters };
            let outcome = loops.run(body, (program, routine), running, self.planner)?;
            next = outcome.next;
            self.effort += outcome.iterations;
            if outcome.has_run_long {
                self.poll()?;
            }
        }
        self.count_iteration().map(|()| next)
    }

    #[inline(never)]
    fn block(&mut self, site: &mut Site<P::Kernel>) -> Result<(), Stop> {
        if site.append_in_place(&mut self.slots)? {
            return Ok(());
        }
        let kept = site.plan(&self.slots, self.control.counters.last().map_or(0, |it| it.remaining), self.planner)?;
        self.overhead += if kept.uses == 1 { overhead::PLAN } else { overhead::BLOCK };
        match self.follow(kept) {
            Err(Stop::Fault(_)) if kept.plan.speculates => {
                site.stop_speculating();
                self.block(site)
            }
            outcome => outcome,
        }
    }

    fn follow(&mut self, Kept { plan, values, .. }: &mut Kept<P::Kernel>) -> Result<(), Stop> {
        while self.slots.len() < plan.slots {
            self.slots.push(Value::Unset);
        }
        if values.is_empty() {
            plan.once.iter().try_for_each(|step| self.step(step))?;
            values.extend(plan.kept.iter().map(|&value| self.slots[value].clone()));
        } else {
            plan.kept.iter().zip(values).for_each(|(&slot, value)| self.slots[slot] = value.clone());
        }
        plan.steps.iter().try_for_each(|step| self.step(step))
    }

    fn pass(&mut self, sources: &[Use]) {
        for &source in sources {
            let value = self.operand(source);
            self.control.passed.push(value);
        }
    }

    /// Drops what has no target.
    fn receive(&mut self, targets: &[ValueId]) {
        self.control.passed.drain(..).zip(targets).for_each(|(value, &target)| self.slots[target] = value);
    }

    #[inline(always)]
    fn holds(&self, condition: ValueId, span: Span) -> Result<bool, Stop> {
        match self.slots[condition] {
            Value::Scalar(ValueType::Number(ty), word) => Ok(word::is_true(ty, word)),
            Value::Scalar(_, word) => Ok(word != 0),
            Value::Text(_) => Err(Fault::new(span, ir::STRING_AS_CONDITION).into()),
            ref other => Ok(other.is_true()),
        }
    }

    fn start_counting(&mut self, operation: &Operation) -> Result<(), Fault> {
        let bound = |&bound: &ValueId| match &self.slots[bound] {
            Value::Text(_) => Err(Fault::new(operation.span, ir::STRING_AS_BOUND)),
            number => Ok(number.scalar()),
        };
        let (bounds, mut numbers) = (operation.bounds_and_state().0, [mdh::Scalar::Si64(0); 3]);
        for (number, value) in numbers.iter_mut().zip(bounds) {
            *number = bound(value)?;
        }
        let (from, step, remaining) =
            ir::iterations(&numbers[..bounds.len()]).map_err(|why| Fault::new(operation.span, why))?;
        self.control.counters.push(Counter { next: from, step, remaining });
        Ok(())
    }

    fn callee(
        &self,
        program: &Program,
        overloads: &Overloads,
        arguments: &[Use],
        span: Span,
    ) -> Result<ir::FunctionId, Fault> {
        if self.control.calls.len() == MAX_CALL_DEPTH {
            let message =
                format!("calls are nested deeper than the limit of {MAX_CALL_DEPTH}; does a recursion not end?");
            return Err(Fault::new(span, message));
        }
        let given = |position: usize| self.slots[arguments[position].value].ty().as_matrix().element;
        overloads.choose(program, given).map_err(|why| Fault::new(span, why))
    }

    #[inline(always)]
    fn count_iteration(&mut self) -> Result<(), Stop> {
        self.control.iterations = self.control.iterations.wrapping_add(1);
        self.effort += overhead::ITERATION;
        if self.control.iterations.is_multiple_of(ITERATIONS_PER_POLL) { self.poll() } else { Ok(()) }
    }
}

impl Mapping {
    fn next_cell(&self) -> Option<Value> {
        let ([rows, columns], done) = (self.matrix.ty.shape, self.results.len());
        (done < rows * columns).then(|| self.matrix.cell(done / columns, done % columns))
    }

    /// The results get the type that holds them all.
    fn finish(self) -> Result<Matrix, String> {
        let types = || self.results.iter().map(|&(ty, _)| ty);
        let element = types().reduce(ValueType::promote).unwrap_or(self.matrix.ty.element);
        if element == ValueType::Text && types().any(|ty| ty != element) {
            return Err("the function of this `map` gives strings for some cells and numbers for others".into());
        }
        let cell = |&(ty, word): &(ValueType, Word)| word::to_scalar(ty.storage(), word).cast(element.storage());
        let matrix = match element {
            ValueType::Text => Matrix::of_strings(
                self.matrix.ty.shape,
                self.results.iter().map(|&(_, code)| self.strings.get(code as u32)),
            ),
            _ => Matrix::collect(element, self.matrix.ty.shape, self.results.iter().map(cell)),
        };
        matrix.map_err(|error| error.to_string())
    }
}
