//! Runs a program: walks its control flow, and asks a [`Planner`] how to compute each straight-line block.

mod arithmetic;
mod awaited;
mod blocks;
mod control;
mod counter;
mod crew;
mod errands;
mod independence;
mod loops;
mod open;
mod paramserv;
mod parfor;
mod representations;
mod routine;
mod site;
mod walks;

use std::collections::HashMap;
use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap};
use ir::{
    Block, Count, Fault, KernelCall, KernelInput, Observed, Operation, Plan, Program, ResultPattern, ScalarCall, Step,
    TextCall, ValueId, ValueType,
};
use lowering::kir;
use mdh::Kernel;
use query::{LaunchError, Queries};
use values::{Array, Matrix, Value, remarked, share_strings, single_cell};

use crate::compression::Compressed;
use crate::{Resources, World, library};
use control::Control;
use loops::Loops;
use routine::{Instruction, Routine, Use};
use walks::Visit;

pub use crew::{Briefing, Crew, Errand, Report, Shard};
pub use loops::{LoopTier, MachineCode};

/// About the nanoseconds that the executor spends on what a compiled loop does without.
mod overhead {
    pub const LIBRARY_CALL: u64 = 150;
    pub const ITERATION: u64 = 20;
    pub const BLOCK: u64 = 150;
    pub const PLAN: u64 = 30_000;
    pub const LAUNCH: u64 = 800;
    /// Of a slice that is copied, or that a small kernel reads.
    pub const BYTES_A_NANOSECOND: u64 = 8;
    pub const SMALL_BYTES: usize = 1 << 19;
}

/// Turns blocks into plans and runs their kernels, so that this crate needs neither the optimizer nor a compiler.
pub trait Planner: Resources + Queries {
    /// A kernel as its plan holds it.
    type Kernel: PartialEq;

    /// Asked only when no kept plan of the block fits `observed`.
    fn plan(&mut self, block: &Block, observed: &[Observed]) -> Result<Plan<Self::Kernel>, Fault>;

    /// One that may never run, whose kernels take the `open` extents as size arguments.
    fn plan_open(&mut self, block: &Block, observed: &[Observed], open: &[usize]) -> Option<Plan<Self::Kernel>>;

    fn kernel<'a>(&'a self, held: &'a Self::Kernel) -> &'a Kernel;

    /// Whether a dry run is to leave the loops that it is in. It is asked when `keep_going` is.
    fn cuts_loop(&mut self) -> bool {
        false
    }

    /// Whether a matrix that a loop keeps reading may be given codes as well.
    fn compresses(&self) -> bool {
        false
    }

    fn loop_tier(&self) -> LoopTier;

    /// Without one, parallel operations keep to this thread.
    fn crew(&mut self) -> Option<&mut dyn Crew> {
        None
    }

    /// For this CPU. `span` is the loop's.
    fn compile_loop(&mut self, program: &kir::Program, span: ir::Span) -> Result<MachineCode, String>;

    /// `sizes` may differ from the plan's. The arrays may be on a device, and may be left there. The outputs are [`Array::blank`],
    /// or are on the host with any contents.
    fn launch(
        &mut self,
        kernel: &Self::Kernel,
        sizes: &[i64],
        inputs: &[Arc<Array>],
        outputs: &mut [Array],
    ) -> Result<(), LaunchError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    CutShort,
}

/// A program that is ready to run. It keeps its plans and its compiled loops from run to run, which must all have one planner.
pub struct Executable<'a, K> {
    program: &'a Program,
    routine: Routine<'a, K>,
    loops: Loops,
}

impl<'a, K> Executable<'a, K> {
    /// `program` must be verified.
    pub fn new(program: &'a Program) -> Self {
        let routine = Routine::of_program(program);
        Self { program, loops: Loops::of(&routine), routine }
    }

    /// `keep_going` is asked after each kernel, and now and then in loops.
    pub fn run<P: Planner<Kernel = K>>(
        &mut self,
        planner: &mut P,
        world: World,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<Ending, Fault> {
        let Self { program, routine, loops } = self;
        let destinations = destinations(program, &planner.exchange().out);
        let mut executor = Executor { destinations, ..Executor::new(program, planner, world, keep_going) };
        let outcome = executor.run(program, routine, loops, 0).map_err(|stop| executor.with_calls(stop));
        routine.forget(0..routine.instructions.len());
        match outcome {
            Ok(()) => Ok(Ending::Finished),
            Err(Stop::CutShort) => Ok(Ending::CutShort),
            Err(Stop::Fault(fault)) => {
                let places = [fault.span].into_iter().chain(fault.calls);
                Err(Fault { calls: places.flat_map(|span| program.with_callers(span)).skip(1).collect(), ..*fault })
            }
        }
    }
}

/// A program, at one of its parallel operations.
struct Code<'a, 'p, K> {
    program: &'a Program,
    routine: &'a mut Routine<'p, K>,
    loops: &'a mut Loops,
    parallel: usize,
}

fn new_slots(program: &Program) -> Slots {
    program.values.values().map(|it| it.constant.as_ref().map_or(Value::Unset, Value::from)).collect()
}

/// The values that the script's own statements send under the names in `out`.
fn destinations<'a>(program: &'a Program, out: &HashMap<String, Array>) -> HashMap<ValueId, &'a str> {
    let sent = |operation: &Operation| match &program.values[operation.operands[0]].constant {
        Some(ir::Constant::Text(name)) if out.contains_key(&**name) => Some((operation.operands[1], &**name)),
        _ => None,
    };
    program.body.operations.iter().filter(|it| !out.is_empty() && it.calls(&["send"])).filter_map(sent).collect()
}

/// Those that an [`Executable`] may ask plans for.
pub fn blocks(program: &Program) -> Vec<Block<'_>> {
    let block = |instruction| if let Instruction::<()>::Block(site) = instruction { Some(site.block) } else { None };
    let Routine { instructions, originals, .. } = Routine::of_program(program);
    instructions.into_iter().take(originals).filter_map(block).collect()
}

type Slots = PrimaryMap<ValueId, Value>;

/// Most slots hold a number already, and then there is nothing to drop.
#[inline(always)]
fn set_scalar(slot: &mut Value, ty: ir::ValueType, word: values::word::Word) {
    match slot {
        Value::Scalar(old_ty, old_word) => (*old_ty, *old_word) = (ty, word),
        _ => *slot = Value::Scalar(ty, word),
    }
}

enum Stop {
    CutShort,
    Fault(Box<Fault>),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault.into())
    }
}

struct Executor<'a, 'w, P> {
    planner: &'a mut P,
    world: World<'w>,
    keep_going: &'a mut dyn FnMut() -> bool,
    views: library::Views,
    slots: Slots,
    control: Control,
    /// The values that are sent under names for which the caller has arrays.
    destinations: HashMap<ValueId, &'a str>,
    /// Since an iteration last began; see [`overhead`].
    overhead: u64,
    /// About the nanoseconds of all its work.
    effort: u64,
    /// How many calls of `paramserv` are under way.
    servers: usize,
}

impl<'a, 'w, P: Planner> Executor<'a, 'w, P> {
    fn new(program: &Program, planner: &'a mut P, world: World<'w>, keep_going: &'a mut dyn FnMut() -> bool) -> Self {
        let (control, destinations, overhead, effort, servers) = Default::default();
        let (slots, views) = (new_slots(program), library::Views::for_program(program));
        Self { planner, world, keep_going, views, slots, control, destinations, overhead, effort, servers }
    }

    /// Adds the calls that are under way to those that led to a fault.
    fn with_calls(&self, mut stop: Stop) -> Stop {
        if let Stop::Fault(fault) = &mut stop {
            fault.calls.extend(self.control.call_chain());
        }
        stop
    }

    fn poll(&mut self) -> Result<(), Stop> {
        self.control.leaves_loops |= self.planner.cuts_loop();
        if (self.keep_going)() { Ok(()) } else { Err(Stop::CutShort) }
    }

    fn library(&mut self, operation: &Operation, operands: &[Use], is_awaited: bool) -> Result<(), Fault> {
        let operands: Vec<_> = operands.iter().map(|&operand| self.operand(operand)).collect();
        let remarks: Vec<_> = operands.iter().flat_map(Value::remarks).collect();
        let is_indexing = operation.calls(&["[rows]", "[columns]", "[cell]", "[]="]);
        let bytes = |value: &Value| if let Value::Matrix(it) = value { it.storage.bytes() as u64 } else { 0 };
        self.effort += overhead::LIBRARY_CALL + operands.iter().skip(is_indexing.into()).map(bytes).sum::<u64>();
        let results = library::call(operation, operands, is_awaited, (&mut self.world, &mut self.views), self.planner)
            .map_err(|why| {
                let quote = why.downcast_ref().map(|library::QueryError(_, quote)| quote.clone().into());
                Fault { quote, ..Fault::new(operation.span, remarked(why.to_string(), remarks)) }
            })?;
        self.overhead += overhead::LIBRARY_CALL;
        self.planner.attribute_gathers(operation.span, &operation.builtin().expect("it is a call").name);
        if let [Value::Matrix(slice)] = &results[..]
            && operation.calls(&["[rows]", "[columns]"])
        {
            self.overhead += slice.storage.bytes() as u64 / overhead::BYTES_A_NANOSECOND;
        }
        operation.results.iter().zip(results).for_each(|(&result, value)| self.slots[result] = value);
        Ok(())
    }

    fn text(
        &mut self,
        TextCall { op, operands, result: (result, ty), consumes, span }: &TextCall,
    ) -> Result<(), Fault> {
        let spent = if let (KernelInput::Value(first), true) = (operands[0].0, consumes) { Some(first) } else { None };
        let operand = |&(input, ty): &(KernelInput, ir::Type)| match input {
            KernelInput::Value(value) => self.slots[value].seen_as(ty),
            KernelInput::Stored(_) | KernelInput::Part(..) | KernelInput::Walk(..) => {
                unreachable!("only kernels read those")
            }
            KernelInput::Scalar(value) => Value::number(ty.as_matrix().element, value).seen_as(ty),
        };
        let operands =
            operands.iter().map(operand).collect::<Result<Vec<_>, _>>().map_err(|why| Fault::new(*span, why))?;
        spent.into_iter().for_each(|first| self.slots[first] = Value::Unset);
        let remarks: Vec<_> = operands.iter().flat_map(Value::remarks).collect();
        let fault = |why: String| Fault::new(*span, remarked(why, remarks));
        self.slots[*result] = library::apply_text(*op, operands, *ty).map_err(|why| fault(why.to_string()))?;
        self.planner.attribute_gathers(*span, "this operation on strings");
        Ok(())
    }

    fn step(&mut self, step: &Step<P::Kernel>) -> Result<(), Stop> {
        match step {
            Step::Scalar(call) => self.scalar(call)?,
            Step::Kernel(call) => {
                self.kernel(call)?;
                self.poll()?;
            }
            Step::Text(call) => self.text(call)?,
            Step::View { source, result, ty } => {
                let view = self.slots[*source].seen_as(*ty);
                self.slots[*result] = view.map_err(|error| Fault::new(ir::Span::default(), error))?;
            }
            Step::Compress { source, result } => {
                let twin = self.slots[*source].matrix().compressed();
                self.slots[*result] = twin.map_err(|error| Fault::new(ir::Span::default(), error))?.into();
            }
            &Step::Encoded { source, result, ty, encoding } => {
                let codes = self.slots[source].storage().map_err(|error| Fault::new(ir::Span::default(), error))?;
                self.slots[result] = Value::view(Compressed::around(codes, encoding, ty.as_matrix()).into(), ty);
            }
            Step::Release(value) => self.slots[*value] = Value::Unset,
        }
        Ok(())
    }

    fn scalar(
        &mut self,
        ScalarCall { function, arguments, result: (result, ty), checks }: &ScalarCall,
    ) -> Result<(), Stop> {
        // Strings are only chosen among here, so each stands for its position, from 1.
        let is_text = |argument: usize| self.slots[arguments[argument]].ty().as_matrix().element == ValueType::Text;
        let word = |argument: usize| {
            if is_text(argument) { argument as u64 + 1 } else { self.slots[arguments[argument]].word() }
        };
        let (value, failure) =
            function.fold(|at| Some(values::word::to_scalar(function.argument_types()[at], word(at))));
        if let Some(check) = failure {
            return Err(Fault::from(checks[check.index()]).into());
        }
        self.slots[*result] = match (*ty, values::word::from_scalar(value.expect("all arguments are known"))) {
            (ValueType::Text, position @ 1..) => match &self.slots[arguments[position as usize - 1]] {
                Value::Matrix(matrix) => matrix.cell(0, 0),
                text => text.clone(),
            },
            (ty, word) => Value::from_word(ty, word),
        };
        Ok(())
    }

    fn kernel(&mut self, call: &KernelCall<P::Kernel>) -> Result<(), Fault> {
        let fault = |error: LaunchError| match error {
            LaunchError::Failed(check) => call.checks[check.index()].into(),
            LaunchError::Other(message) => Fault::new(call.spans[0], message),
        };
        let mut visits = Vec::new();
        for walk in &call.walks {
            visits.push(Visit::of(walk, &visits, &self.slots).map_err(fault)?);
        }
        let stored = |value| &self.slots[value].matrix().storage;
        let inputs = call.inputs.iter().map(|input| match *input {
            KernelInput::Value(value) => self.slots[value].storage()?.decoded(),
            KernelInput::Part(value, number) => {
                Ok(stored(value).encoded::<Compressed>().expect("the plan has observed that").parts[number].clone())
            }
            KernelInput::Scalar(value) => Ok(single_cell(value)?),
            KernelInput::Stored(value) => Ok(stored(value).clone()),
            KernelInput::Walk(walk, part) => Ok(visits[walk].part(part)?),
        });
        let mut inputs = inputs.collect::<Result<Vec<_>, _>>().map_err(|error| fault(error.into()))?;
        let strings = share_strings(&mut inputs).map_err(|error| fault(error.into()))?;
        let count = |count: &Count| match *count {
            Count::Points(walk) => visits[walk].points.entries(),
            Count::Lines(walk) => visits[walk].points.shape()[0],
            Count::Stored(value) => stored(value).shape().iter().product(),
        } as i64;
        let counted: Vec<_> = call.counts.iter().map(count).collect();
        let sizes = if counted.is_empty() { &call.sizes } else { &counted };
        let pattern = match call.pattern {
            Some(ResultPattern::Walked(walk)) => Some(&visits[walk].result),
            Some(ResultPattern::Compressed) | None => None,
        };
        let blank = |matrix: ir::MatrixType| {
            let shape = pattern.map_or(matrix.shape.to_vec(), |pattern| vec![pattern.entries()]);
            Array::blank(matrix.element.storage(), shape)
        };
        let mut outputs: Vec<_> = call.outputs.iter().map(|(_, ty)| blank(ty.as_matrix())).collect();
        for (output, (result, ty)) in outputs.iter_mut().zip(&call.outputs).filter(|_| call.pattern.is_none()) {
            let suits = ty.as_matrix().layout == ir::Layout::RowMajor && ty.as_matrix().element != ValueType::Text;
            let name = self.destinations.get(result).filter(|_| suits);
            let offered = name.and_then(|&name| self.planner.exchange().out.remove(name));
            if let Some(array) = offered.filter(|array| (array.ty(), array.shape()) == (output.ty(), output.shape())) {
                *output = array;
            }
        }
        let bytes: usize = inputs.iter().map(|input| input.bytes()).sum();
        let reading = if bytes < overhead::SMALL_BYTES { bytes as u64 / overhead::BYTES_A_NANOSECOND } else { 0 };
        self.overhead += overhead::LAUNCH + reading;
        let written: usize = outputs.iter().map(Array::bytes).sum();
        self.effort += overhead::LAUNCH + (bytes + written) as u64 / overhead::BYTES_A_NANOSECOND;
        self.planner.launch(&call.kernel, sizes, &inputs, &mut outputs).map_err(fault)?;
        for (mut array, &(result, ty)) in outputs.into_iter().zip(&call.outputs) {
            if ty.as_matrix().element == ValueType::Text {
                array = array.coded_by(strings.clone().unwrap_or_default()).trimmed();
            }
            // A single cell can stand for a scalar anywhere, so it is always on the host.
            if array.shape() == [1, 1] {
                array.fetch().map_err(|error| Fault::new(call.spans[0], error))?;
            }
            let value = match (pattern, call.pattern) {
                (Some(pattern), _) => Matrix::sparse(ty.as_matrix().element, pattern.clone(), array)
                    .seen_as(ty.as_matrix())
                    .map(Value::from),
                (None, Some(_)) => {
                    Matrix::dense(ty.as_matrix().element, ty.as_matrix().shape, array).compressed().map(Value::from)
                }
                (None, None) => Ok(Value::view(array.into(), ty)),
            };
            self.slots[result] = value.map_err(|error| fault(error.into()))?;
        }
        self.planner.attribute_gathers(call.spans[0], "this pipeline");
        Ok(())
    }
}
