//! A program made ready to run: one list of instructions with jumps, in which md_homs are grouped into blocks.
//!
//! It is built from the end, so that what is live is always known. A value is moved at its last use, and is
//! released at the start of each path that has no use for it.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};
use ir::{
    Block, BlockId, BlockInput, FunctionId, Jump, Kind, Operation, OperationKind, Overloads, Program, Region, Span,
    ValueId,
};

use super::awaited::{awaited, only_registered};
use super::blocks;
use super::site::Site;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Label(u32);
entity_impl!(Label);

pub struct Routine<'a, K> {
    /// The script's own come first.
    pub instructions: Vec<Instruction<'a, K>>,
    pub places: PrimaryMap<Label, usize>,
    pub entries: SecondaryMap<FunctionId, Label>,
    /// Where each loop stands in the script, by the label of its body.
    pub loop_spans: SecondaryMap<Label, Span>,
    /// How many instructions come before the copies that errands start in.
    pub originals: usize,
    pub parallels: Vec<Parallel<'a>>,
}

/// An operation that other threads may do parts of.
pub struct Parallel<'a> {
    pub operation: &'a Operation,
    /// What its regions use of the code around it, without constants.
    pub captured: Vec<ValueId>,
    /// For each region, where a copy that ends after it starts. That of a loop expects its counter and its state.
    pub entries: Vec<Label>,
    pub runs: u64,
    /// Of an iteration, when they last ran side by side.
    pub effort: Option<u64>,
    /// Whether its latest run kept to one thread, and whether it had to.
    pub ran_in_order: bool,
    pub was_refused: bool,
}

#[derive(Clone, Copy)]
pub struct Use {
    pub value: ValueId,
    /// Then it is moved out of its slot, and whoever gets it may change it in place.
    pub is_last: bool,
}

/// A tag of its own is quicker to dispatch on than one that is hidden in a field.
#[repr(u8)]
pub enum Instruction<'a, K> {
    Block(Box<Site<'a, K>>),
    Library {
        operation: &'a Operation,
        operands: Vec<Use>,
        /// Whether its result only goes on into another query.
        is_awaited: bool,
        /// Whether it has been given a position that counts from the end.
        has_had_negatives: bool,
    },
    /// The number of rows or columns. Taken out of a block in a loop, it leaves a plan that serves all shapes.
    Measure {
        matrix: Use,
        axis: usize,
        result: ValueId,
    },
    Assign(ValueId, Use),
    /// Reads all sources before it writes a target.
    AssignAll(Vec<ValueId>, Vec<Use>),
    Release(ValueId),
    /// Drops the values that the blocks of a loop have kept. It follows the loop, which starts at the label.
    Forget(Label),
    Goto(Label),
    /// A jump back to the start of a loop.
    Repeat(Label),
    /// Jumps unless the condition holds.
    Unless {
        condition: ValueId,
        to: Label,
        span: Span,
    },
    StartCounting(&'a Operation),
    /// Jumps if the innermost `for` loop has another iteration.
    Count {
        counter: ValueId,
        to: Label,
    },
    StopCounting,
    /// May run the iterations of the innermost `for` loop on other threads, and then leaves none. It has the number of its [`Parallel`].
    Fork(usize),
    Serve {
        parallel: usize,
        operands: Vec<Use>,
        captured: Vec<ValueId>,
        result: ValueId,
    },
    StartMap(Use, Span),
    /// Jumps if the innermost `map` has another cell.
    NextCell {
        cell: ValueId,
        to: Label,
    },
    KeepCell(ValueId, Span),
    FinishMap(&'a Operation),
    /// A function has one set of slots, so `saved` are set aside in case the call leads back to the caller.
    Invoke {
        overloads: &'a Overloads,
        arguments: Vec<Use>,
        saved: Vec<ValueId>,
        span: Span,
    },
    /// Follows each `Invoke`.
    Resume {
        results: &'a [ValueId],
        saved: Vec<ValueId>,
    },
    Return(Vec<Use>),
    End,
}

impl<'a, K> Routine<'a, K> {
    pub fn of_program(program: &'a Program) -> Self {
        let mut builder = Builder {
            program,
            reversed: Vec::new(),
            places: PrimaryMap::new(),
            loop_spans: SecondaryMap::new(),
            live: Live::new(),
            loops: Vec::new(),
            varying: Vec::new(),
            awaited: HashSet::new(),
            appends: blocks::appends(program),
            in_function: true,
            parallels: program.operations().filter(|operation| operation.is_parallel()).collect(),
        };
        let parallels = builder.parallels.clone().into_iter().map(|operation| builder.copy(operation)).collect();
        let copies = builder.reversed.len();
        let mut entries = SecondaryMap::new();
        for (id, function) in &program.functions {
            // Only a dry run gets here, by leaving a loop that never ends otherwise than by `return`.
            builder.reversed.push(Instruction::End);
            builder.operations(&function.body);
            builder.enter(function.body.parameters.iter().copied());
            entries[id] = builder.label_here();
        }
        builder.in_function = false;
        builder.live.clear();
        builder.reversed.push(Instruction::End);
        builder.operations(&program.body);
        let Builder { reversed: mut instructions, mut places, loop_spans, .. } = builder;
        instructions.reverse();
        places.values_mut().for_each(|place| *place = instructions.len() - *place);
        Self { originals: instructions.len() - copies, instructions, places, entries, loop_spans, parallels }
    }

    /// The instructions that may follow this one in its function.
    pub fn successors(&self, place: usize) -> Vec<usize> {
        use Instruction::{Count, End, Goto, NextCell, Repeat, Return, Unless};
        match self.instructions[place] {
            Goto(to) | Repeat(to) => vec![self.places[to]],
            Unless { to, .. } | Count { to, .. } | NextCell { to, .. } => vec![place + 1, self.places[to]],
            Return(_) | End => Vec::new(),
            _ => vec![place + 1],
        }
    }

    /// Drops what the blocks among these instructions have kept for their loops.
    pub fn forget(&mut self, places: Range<usize>) {
        for instruction in &mut self.instructions[places] {
            if let Instruction::Block(site) = instruction {
                site.leave_loop();
            }
        }
    }
}

impl<K> Instruction<'_, K> {
    /// The values that it needs, constants included.
    pub fn reads(&self) -> Vec<ValueId> {
        match self {
            Self::Block(site) => site.block.inputs.iter().map(|input| input.value).collect(),
            Self::Library { operands: uses, .. }
            | Self::AssignAll(_, uses)
            | Self::Invoke { arguments: uses, .. }
            | Self::Return(uses) => uses.iter().map(|it| it.value).collect(),
            Self::Measure { matrix: it, .. } | Self::Assign(_, it) | Self::StartMap(it, _) => vec![it.value],
            Self::Unless { condition: value, .. } | Self::KeepCell(value, _) => vec![*value],
            Self::Serve { operands, captured, .. } => {
                operands.iter().map(|it| it.value).chain(captured.clone()).collect()
            }
            Self::StartCounting(operation) => operation.bounds_and_state().0.to_vec(),
            _ => Vec::new(),
        }
    }

    pub fn writes(&self) -> &[ValueId] {
        match self {
            Self::Block(site) => &site.block.outputs,
            Self::Library { operation, .. } | Self::FinishMap(operation) => &operation.results,
            Self::AssignAll(targets, _) => targets,
            Self::Resume { results, .. } => results,
            Self::Measure { result: value, .. }
            | Self::Assign(value, _)
            | Self::Serve { result: value, .. }
            | Self::Count { counter: value, .. }
            | Self::NextCell { cell: value, .. } => std::slice::from_ref(value),
            _ => &[],
        }
    }
}

/// Never holds a constant.
type Live = BTreeSet<ValueId>;

/// Where a jump may go, the values that it sets, and what is live there.
#[derive(Clone)]
struct Destination<'a> {
    label: Label,
    targets: &'a [ValueId],
    live: Live,
}

struct Builder<'a, K> {
    program: &'a Program,
    reversed: Vec<Instruction<'a, K>>,
    /// How many instructions follow each label.
    places: PrimaryMap<Label, usize>,
    loop_spans: SecondaryMap<Label, Span>,
    /// Before the instruction that was added last.
    live: Live,
    /// Where `break` and `continue` go.
    loops: Vec<[Destination<'a>; 2]>,
    /// For each loop around it, what changes from one iteration to the next, unless the loop keeps nothing.
    varying: Vec<Option<HashSet<ValueId>>>,
    awaited: HashSet<ValueId>,
    appends: HashSet<ValueId>,
    in_function: bool,
    parallels: Vec<&'a Operation>,
}

impl<'a, K> Builder<'a, K> {
    /// Adds the instructions that the errands of a parallel operation run.
    fn copy(&mut self, operation: &'a Operation) -> Parallel<'a> {
        let captured = self.captured(operation);
        let entry = |region: &'a Region| {
            self.reversed.push(Instruction::End);
            self.live = captured.iter().copied().collect();
            if let OperationKind::For { .. } = operation.kind {
                self.live.extend(&operation.results);
                return self.for_loop(operation, region, true);
            }
            self.read_all(&region.yields);
            self.operations(region);
            self.label_here()
        };
        let entries = operation.regions().into_iter().map(entry).collect();
        self.live.clear();
        Parallel { operation, captured, entries, runs: 0, effort: None, ran_in_order: false, was_refused: false }
    }

    fn captured(&self, operation: &Operation) -> Vec<ValueId> {
        operation.captured().into_iter().filter(|&value| self.program.values[value].constant.is_none()).collect()
    }

    fn parallel(&self, operation: &Operation) -> Option<usize> {
        self.parallels.iter().position(|&known| std::ptr::eq(known, operation))
    }

    fn operations(&mut self, region: &'a Region) {
        if region.diverges {
            self.live.clear();
        }
        self.awaited.extend(awaited(&region.operations, &self.live));
        self.awaited.extend(only_registered(&region.operations, &self.live));
        for unit in blocks::units(self.program, &region.operations, &self.appends).into_iter().rev() {
            match &unit[0] {
                first if first.is_planned() => self.block(unit),
                first if self.is_closed(first) => self.closed(first),
                first => self.single(first),
            }
        }
    }

    /// Whether it has regions, and nothing in them depends on the values that they do not use.
    fn is_closed(&self, operation: &Operation) -> bool {
        let is_branch = matches!(operation.kind, OperationKind::If { .. });
        let needs_all = |inner: &Operation| match inner.kind {
            OperationKind::Jump(jump) => is_branch || jump == Jump::Return,
            OperationKind::Invoke(_) => self.in_function,
            _ => false,
        };
        !operation.regions().is_empty() && !operation.regions().into_iter().flat_map(Region::walk).any(needs_all)
    }

    /// Sets aside what only lives past it, so that its cost does not grow with the number of variables.
    fn closed(&mut self, operation: &'a Operation) {
        let touched =
            operation.captured().into_iter().chain(operation.operands.iter().chain(&operation.results).copied());
        let own = touched.filter(|value| self.live.remove(value)).collect();
        let (others, loops) = (std::mem::replace(&mut self.live, own), std::mem::take(&mut self.loops));
        self.single(operation);
        let own = std::mem::replace(&mut self.live, others);
        self.live.extend(own);
        self.loops = loops;
    }

    fn block(&mut self, operations: &'a [Operation]) {
        let shaping = blocks::shaping_inputs(operations);
        let measures = if self.varying.is_empty() { Vec::new() } else { blocks::lone_measures(operations, &shaping) };
        let measured: Live = measures.iter().map(|measure| measure.results[0]).collect();
        let others = Vec::from_iter(operations.iter().filter(|it| !it.results.iter().any(|it| measured.contains(it))));
        if !others.is_empty() {
            let used = others.iter().flat_map(|operation| &operation.operands).chain(&measured).copied().collect();
            let defined = others.iter().flat_map(|operation| &operation.results).copied().collect();
            self.site(operations, [used, defined], &shaping);
        }
        for measure in measures {
            self.define(&measure.results);
            let (matrix, axis) = (self.read(measure.operands[0]), measure.calls(&["ncol"]).into());
            self.reversed.push(Instruction::Measure { matrix, axis, result: measure.results[0] });
        }
    }

    fn site(&mut self, operations: &'a [Operation], [used, defined]: [Live; 2], shaping: &HashSet<ValueId>) {
        let outputs = defined.iter().copied().filter(|value| self.live.remove(value)).collect();
        let input = |&value: &ValueId| BlockInput {
            value,
            known: matches!(self.program.values[value].constant, Some(ir::Constant::Scalar(..)))
                || shaping.contains(&value),
            last_use: self.read(value).is_last,
            is_invariant: matches!(self.varying.last(), Some(Some(varying)) if !varying.contains(&value)),
        };
        let inputs = used.difference(&defined).map(input).collect();
        let (id, first_spare) = (BlockId::new(self.reversed.len()), self.program.values.next_key());
        let block = Block { id, operations, inputs, outputs, first_spare, may_speculate: true };
        let is_append = operations[0].results.iter().any(|result| self.appends.contains(result));
        self.reversed.push(Instruction::Block(Site::new(block, self.program, is_append).into()));
    }

    fn single(&mut self, operation: &'a Operation) {
        let Operation { kind, operands, results, span } = operation;
        self.enter(results.iter().copied());
        match kind {
            OperationKind::Call(_) => {
                self.define(results);
                let operands = self.read_all(operands);
                let is_awaited = results.iter().any(|result| self.awaited.contains(result));
                self.reversed.push(Instruction::Library { operation, operands, is_awaited, has_had_negatives: false });
            }
            OperationKind::If { then, otherwise } => self.branch(operation, then, otherwise),
            OperationKind::For { body, .. } => _ = self.for_loop(operation, body, false),
            OperationKind::Paramserv { .. } => {
                self.define(results);
                let (parallel, captured) =
                    (self.parallel(operation).expect("all were listed"), self.captured(operation));
                self.enter(captured.iter().copied());
                let operands = self.read_all(operands);
                self.reversed.push(Instruction::Serve { parallel, operands, captured, result: results[0] });
            }
            OperationKind::While { test, body, tests_first } => self.while_loop(operation, test, body, *tests_first),
            OperationKind::Map { body } => self.map(operation, body),
            OperationKind::Invoke(overloads) => {
                self.define(results);
                let saved = if self.in_function { self.live.iter().copied().collect() } else { Vec::new() };
                self.reversed.push(Instruction::Resume { results, saved: saved.clone() });
                let arguments = self.read_all(operands);
                self.reversed.push(Instruction::Invoke { overloads, arguments, saved, span: *span });
            }
            OperationKind::Jump(Jump::Return) => {
                let results = self.read_all(operands);
                self.reversed.push(Instruction::Return(results));
            }
            OperationKind::Jump(jump) => {
                let destinations = self.loops.last().expect("`break` and `continue` are inside loops");
                self.go_to(&destinations[usize::from(*jump == Jump::Continue)].clone(), operands);
            }
        }
    }

    fn branch(&mut self, operation: &'a Operation, then: &'a Region, otherwise: &'a Region) {
        let end = self.here(&operation.results);
        let mut before = operation.captured();
        for destination in self.loops.last().into_iter().flatten().chain([&end]) {
            before.extend(destination.live.iter().filter(|value| !destination.targets.contains(value)));
        }
        before.retain(|&value| self.program.values[value].constant.is_none());
        self.region(otherwise, &end, &before);
        let to = self.label_here();
        self.region(then, &end, &before);
        let condition = self.read(operation.operands[0]).value;
        self.reversed.push(Instruction::Unless { condition, to, span: operation.span });
    }

    /// The test stands after the body, so that an iteration takes a single jump.
    /// Gives the place at which it has its counter and its state. A copy keeps what its blocks have kept, for its next errand.
    fn for_loop(&mut self, operation: &'a Operation, body: &'a Region, is_copy: bool) -> Label {
        let ((bounds, initial), start) = (operation.bounds_and_state(), self.places.push(0));
        let (&counter, state) = body.parameters.split_first().expect("the body takes the counter");
        self.enter_loop(operation, start, is_copy);
        self.reversed.push(Instruction::StopCounting);
        let end = self.loop_end(operation, state);
        self.reversed.push(Instruction::Count { counter, to: start });
        let next = self.here(state);
        self.loop_body(body, end, &next, start);
        self.jump_to(&next);
        let ready = self.label_here();
        self.reversed.extend(self.parallel(operation).map(Instruction::Fork));
        self.assign(state, initial);
        self.read_all(bounds);
        self.reversed.push(Instruction::StartCounting(operation));
        ready
    }

    fn while_loop(&mut self, operation: &'a Operation, test: &'a Region, body: &'a Region, tests_first: bool) {
        let start = self.places.push(0);
        self.enter_loop(operation, start, false);
        let end = self.loop_end(operation, &body.parameters);
        let (condition, span) = (self.read(test.yields[0]).value, operation.span);
        let exit = self.label_here();
        self.reversed.push(Instruction::Repeat(start));
        self.reversed.push(Instruction::Unless { condition, to: exit, span });
        self.operations(test);
        let next = self.here(&body.parameters);
        self.loop_body(body, end, &next, start);
        self.go_to(&if tests_first { next } else { Destination { label: start, ..next } }, &operation.operands);
    }

    fn enter_loop(&mut self, operation: &Operation, start: Label, keeps_values: bool) {
        self.loop_spans[start] = operation.span;
        let varying = blocks::varying(self.program, operation);
        self.reversed.extend((varying.is_some() && !keeps_values).then_some(Instruction::Forget(start)));
        self.varying.push(varying);
    }

    /// Adds what follows the last test, and leaves all live that an iteration needs. Gives where `break` goes.
    fn loop_end(&mut self, operation: &'a Operation, state: &'a [ValueId]) -> Destination<'a> {
        let end = self.here(&operation.results);
        self.assign(&operation.results, state);
        self.enter(operation.captured());
        end
    }

    fn loop_body(&mut self, body: &'a Region, end: Destination<'a>, next: &Destination<'a>, start: Label) {
        self.loops.push([end, next.clone()]);
        self.region(body, next, &next.live);
        self.loops.pop();
        self.varying.pop();
        self.places[start] = self.reversed.len();
    }

    fn map(&mut self, operation: &'a Operation, body: &'a Region) {
        let start = self.places.push(0);
        self.define(&operation.results);
        self.reversed.push(Instruction::FinishMap(operation));
        self.enter(operation.captured());
        self.reversed.push(Instruction::NextCell { cell: body.parameters[0], to: start });
        let next = self.label_here();
        let cell = self.read(body.yields[0]).value;
        self.reversed.push(Instruction::KeepCell(cell, operation.span));
        self.varying.push(None);
        self.operations(body);
        self.varying.pop();
        self.define(&body.parameters);
        self.places[start] = self.reversed.len();
        self.reversed.push(Instruction::Goto(next));
        let matrix = self.read(operation.operands[0]);
        self.reversed.push(Instruction::StartMap(matrix, operation.span));
    }

    /// A region that is entered with `before` live, and hands its yields to `end`.
    fn region(&mut self, region: &'a Region, end: &Destination<'a>, before: &Live) {
        if !region.diverges {
            self.go_to(end, &region.yields);
        }
        self.operations(region);
        self.enter(before.iter().copied());
    }

    fn go_to(&mut self, destination: &Destination, sources: &[ValueId]) {
        self.jump_to(destination);
        self.assign(destination.targets, sources);
    }

    fn jump_to(&mut self, destination: &Destination) {
        if self.places[destination.label] != self.reversed.len() {
            self.reversed.push(Instruction::Goto(destination.label));
        }
        self.live.clone_from(&destination.live);
    }

    fn assign(&mut self, targets: &[ValueId], sources: &[ValueId]) {
        let changed = targets.iter().zip(sources).filter(|(target, source)| target != source);
        let (targets, sources): (Vec<ValueId>, Vec<ValueId>) = changed.unzip();
        self.define(&targets);
        let uses = self.read_all(&sources);
        if sources.iter().collect::<HashSet<_>>().is_disjoint(&targets.iter().collect()) {
            let single = |(target, source)| Instruction::Assign(target, source);
            self.reversed.extend(targets.into_iter().zip(uses).rev().map(single));
        } else {
            self.reversed.push(Instruction::AssignAll(targets, uses));
        }
    }

    /// The values are there at this point, so those that nothing needs are released. Scalars hold little memory.
    fn enter(&mut self, values: impl IntoIterator<Item = ValueId>) {
        for value in values {
            if self.read(value).is_last && self.program.values[value].kind != Kind::Scalar {
                self.reversed.push(Instruction::Release(value));
            }
        }
    }

    fn define(&mut self, values: &[ValueId]) {
        values.iter().for_each(|value| _ = self.live.remove(value));
    }

    fn read(&mut self, value: ValueId) -> Use {
        Use { value, is_last: self.program.values[value].constant.is_none() && self.live.insert(value) }
    }

    fn read_all(&mut self, values: &[ValueId]) -> Vec<Use> {
        let mut uses: Vec<_> = values.iter().rev().map(|&value| self.read(value)).collect();
        uses.reverse();
        uses
    }

    fn label_here(&mut self) -> Label {
        self.places.push(self.reversed.len())
    }

    fn here(&mut self, targets: &'a [ValueId]) -> Destination<'a> {
        Destination { label: self.label_here(), targets, live: self.live.clone() }
    }
}
