//! Turning a definition and its arguments into a verified [`Kernel`].

use std::collections::HashMap;

use cranelift_entity::{PrimaryMap, SecondaryMap};
use mdh::graph::{Graph, Node};
use mdh::{Buffer, BufferId, Invalid, Kernel, Place, Repeat, Role, Size, Stage};

use super::functions::{Checks, Functions};
use super::syntax::{BufferView, Definition, Step, Values};
use super::{Arguments, KernelFile, Open, collect};
use crate::c::CFunction;
use crate::{Diagnostic, Diagnostics, Parsed, Span};

/// With all calls and repetitions written out.
pub(super) const MAX_STAGES: usize = 4096;

/// A verified kernel. Its size arguments are the parameters that are left open.
#[derive(Clone, Debug)]
pub struct Instance {
    pub kernel: Kernel,
    pub checks: Checks,
    pub open: Vec<Open>,
    pub written: Option<Written>,
    pub origins: Origins,
}

/// Where the parts of a kernel are written.
#[derive(Clone, Debug)]
pub struct Origins {
    pub kernel: Span,
    /// For each stage: where it is, and where its operands and its outputs are, as far as they are written.
    pub stages: Vec<(Span, [Vec<Span>; 2])>,
}

impl Origins {
    pub fn span(&self, place: Place) -> Span {
        let (stage, part) = match place {
            Place::Kernel | Place::Buffer(_) => return self.kernel,
            Place::Stage(stage) | Place::Dimension { stage, .. } => (stage, None),
            Place::Operand { stage, index } => (stage, Some((0, index))),
            Place::Output { stage, index } => (stage, Some((1, index))),
        };
        let Some((whole, parts)) = self.stages.get(stage) else { return self.kernel };
        *part.and_then(|(side, index): (usize, _)| parts[side].get(index)).unwrap_or(whole)
    }
}

/// The C function that a kernel stands for, at these values of its sizes.
#[derive(Clone, Debug)]
pub struct Written {
    pub function: CFunction,
    pub sizes: Vec<(String, Size)>,
}

impl KernelFile {
    /// Every parameter must have a value or a range by now.
    pub fn instantiate(&self, arguments: &Arguments) -> Result<Instance, Diagnostics> {
        let builder = Builder { open: arguments.open.clone(), ..Builder::default() };
        let mut instance = builder.build(&self.definition, arguments).map_err(|mistake| self.located(mistake))?;
        if let Some(function) = self.c_function() {
            instance.checks.values_mut().for_each(|check| *check = self.as_written(check.clone()));
            let Origins { kernel, stages } = &mut instance.origins;
            let spans = stages.iter_mut().flat_map(|(whole, parts)| parts.iter_mut().flatten().chain([whole]));
            spans.chain([kernel]).for_each(|span| *span = self.as_written(Diagnostic::new(*span, "")).span);
            let outputs = instance.kernel.buffers.values_mut().filter(|buffer| buffer.role == Role::Output);
            outputs.zip(&function.outputs).for_each(|(buffer, name)| buffer.name.clone_from(name));
            let sizes = self
                .definition
                .size_parameters
                .iter()
                .filter_map(|it| Some((it.text.clone(), arguments.size(&it.text)?.clone())));
            instance.written = Some(Written { function: function.clone(), sizes: sizes.collect() });
        }
        Ok(instance)
    }
}

#[derive(Default)]
pub(super) struct Builder {
    pub graph: Graph,
    pub checks: Checks,
    pub open: Vec<Open>,
    pub repeats: Vec<Repeat>,
    pub indices: Vec<(BufferId, Vec<String>)>,
    pub compactions: Vec<[BufferId; 2]>,
    /// Where each buffer is declared, unless it is made for a stage.
    declarations: SecondaryMap<BufferId, Option<Span>>,
    /// See [`Origins::stages`].
    origins: Vec<(Span, [Vec<Span>; 2])>,
}

/// One call of a kernel.
pub(super) struct Frame<'a> {
    pub definition: &'a Definition,
    pub arguments: &'a Arguments,
    pub buffers: HashMap<String, BufferId>,
}

impl Builder {
    fn build(mut self, definition: &Definition, arguments: &Arguments) -> Parsed<Instance> {
        let outputs = self.run(definition, arguments, None)?;
        outputs.iter().for_each(|&output| self.graph.buffers[output].role = Role::Output);
        let kernel = std::mem::take(&mut self.graph).into_kernel(&definition.name.text, self.open.len());
        let corner = |number: usize| {
            let end = |(at, open): (usize, &Open)| *[open.range.start(), open.range.end()][number >> at & 1];
            Vec::from_iter(self.open.iter().enumerate().map(end))
        };
        let verified = kernel.verify().and_then(|()| {
            (0..1 << self.open.len()).map(corner).try_for_each(|sizes| {
                let empty = kernel.stages.iter().position(|stage| stage.points(&sizes) == 0);
                let problem = "it has no points at an end of the range".into();
                kernel
                    .verify_sizes(&sizes)
                    .and(empty.map_or(Ok(()), |it| Err(Invalid { place: Place::Stage(it), problem })))
            })
        });
        let origins = Origins { kernel: definition.name.span, stages: std::mem::take(&mut self.origins) };
        verified.map_err(|invalid| self.locate(invalid, &origins, arguments))?;
        let kernel = Kernel { repeats: self.repeats, indices: self.indices, compactions: self.compactions, ..kernel };
        Ok(Instance {
            kernel: with_outputs_in_order(kernel, &outputs),
            checks: self.checks,
            open: self.open,
            written: None,
            origins,
        })
    }

    /// Adds the stages of a kernel, on `supplied` buffers or else on new inputs. Returns its outputs.
    pub fn run(
        &mut self,
        definition: &Definition,
        arguments: &Arguments,
        supplied: Option<&[BufferId]>,
    ) -> Parsed<Vec<BufferId>> {
        definition.require_all(arguments)?;
        let mut frame = Frame { definition, arguments, buffers: HashMap::new() };
        for step in &definition.steps {
            // Shapes follow from extents, so a mistake in those comes first.
            if let Step::Stage(stage) = step {
                frame.space(stage)?;
            }
        }
        let mut supplied = supplied.map(<[_]>::iter);
        for input in &definition.inputs {
            let buffer = match supplied.as_mut().filter(|_| input.values.is_none()).and_then(Iterator::next) {
                Some(&given) => given,
                None => self.declare(&frame, input, Role::Input)?,
            };
            frame.buffers.insert(input.name.text.clone(), buffer);
        }
        for step in &definition.steps {
            match step {
                Step::Stage(stage) => self.stage(&mut frame, stage)?,
                Step::Call(call) => self.call(&mut frame, call)?,
            }
        }
        Ok(definition.outputs.iter().map(|(name, _)| frame.buffers[&name.text]).collect())
    }

    pub fn declare(&mut self, frame: &Frame, view: &BufferView, role: Role) -> Parsed<BufferId> {
        let buffer = self.described(frame, view, role)?;
        let id = self.graph.add(buffer);
        self.declarations[id] = Some(view.name.span);
        Ok(id)
    }

    pub fn described(&mut self, frame: &Frame, view: &BufferView, mut role: Role) -> Parsed<Buffer> {
        let Frame { definition, arguments, .. } = *frame;
        let ty = arguments.ty(definition.type_name(view)?)?;
        let mut shape = match &view.shape {
            Some(stated) => collect(stated, |size| arguments.positive(arguments.integer(size)?, size))?,
            // An axis that is accessed below zero only is reported at its access, by the verifier.
            None => collect(0..view.rank(), |axis| {
                let size = definition.axis_size(view, axis, arguments)?;
                Ok(size.constant().map_or(size, |size| size.max(1).into()))
            })?,
        };
        if let Some(values) = &view.values {
            shape = constant_shape(view, values, shape)?;
            let mut functions = Functions::new(definition, arguments, &mut self.checks);
            role = Role::Constant(collect(&values.cells, |cell| functions.constant(cell, ty))?);
        }
        Ok(Buffer::dense(&view.name.text, ty, shape, role))
    }

    /// `parts` has the places of its first operands, and of its outputs.
    pub fn push(&mut self, stage: Stage, span: Span, parts: [Vec<Span>; 2]) -> Parsed<()> {
        if self.origins.len() == MAX_STAGES {
            let message =
                format!("with its calls and repetitions written out, a kernel may have at most {MAX_STAGES} stages");
            return Err(Diagnostic::new(span, message));
        }
        self.origins.push((span, parts));
        self.graph.push(Node::Stage(stage));
        Ok(())
    }

    /// Writes each result of a stage that the file does not spell out to a new temporary.
    pub fn keep(&mut self, mut stage: Stage, name: &str, span: Span) -> Parsed<Vec<BufferId>> {
        let kept = (0..stage.outputs.len()).map(|result| stage.keep(result, &mut self.graph.buffers, name)).collect();
        self.push(stage, span, Default::default()).map(|()| kept)
    }

    /// With the names of the open parameters.
    pub fn listed(&self, shape: &[Size]) -> String {
        format!(
            "[{}]",
            Vec::from_iter(shape.iter().map(|size| size.spelt(&|open| self.open[open].name.clone()))).join(", ")
        )
    }

    fn locate(&self, Invalid { place, problem }: Invalid, origins: &Origins, arguments: &Arguments) -> Diagnostic {
        let declared = if let Place::Buffer(id) = place { self.declarations[id] } else { None };
        let span = declared.unwrap_or_else(|| origins.span(place));
        let mistake = Diagnostic::new(span, problem);
        if arguments.values.is_empty() { mistake } else { mistake.with_help(format!("the parameters are {arguments}")) }
    }
}

/// A kernel takes its outputs in the order of its buffers, so they swap places.
fn with_outputs_in_order(mut kernel: Kernel, outputs: &[BufferId]) -> Kernel {
    let places = Vec::from_iter(kernel.outputs().map(|(id, _)| id));
    let moved =
        |buffer: &mut BufferId| *buffer = outputs.iter().position(|it| it == buffer).map_or(*buffer, |at| places[at]);
    let old: PrimaryMap<BufferId, _> = kernel.buffers.clone();
    places.iter().zip(outputs).for_each(|(&place, &output)| kernel.buffers[place] = old[output].clone());
    kernel.repeats.iter_mut().flat_map(|repeat| repeat.carried.iter_mut().flatten()).for_each(moved);
    kernel.indices.iter_mut().for_each(|(buffer, _)| moved(buffer));
    kernel.stages =
        kernel.stages.into_iter().map(|stage| stage.with_accesses(&mut |it| moved(&mut it.buffer))).collect();
    kernel
}

/// Lists that are nested as deep as the buffer has axes give the shape. A flat one fills the `expected` shape.
fn constant_shape(view: &BufferView, values: &Values, expected: Vec<Size>) -> Parsed<Vec<Size>> {
    let written = Vec::from_iter(values.shape.iter().copied().map(Size::from));
    if view.shape.is_none() && written.len() == expected.len() {
        Ok(written)
    } else if written == expected || written == [expected.iter().product()] {
        Ok(expected)
    } else {
        let (name, written, expected) = (&view.name.text, &values.shape, listed(&expected));
        Err(Diagnostic::new(
            values.span,
            format!("these values have the shape {written:?}, but `{name}` has {expected}"),
        ))
    }
}

pub(super) fn listed(shape: &[Size]) -> String {
    format!("[{}]", Vec::from_iter(shape.iter().map(Size::to_string)).join(", "))
}
