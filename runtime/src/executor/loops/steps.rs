//! The plan of a block in a compiled loop. Its kernels go through the lowering as any other, and are inlined.

use std::collections::HashMap;
use std::sync::LazyLock;

use ir::{KernelCall, KernelInput, Layout, MatrixType, Observed, Plan, ScalarCall, Step, Type, ValueId};
use lowering::Space;
use lowering::kir::{self, Element, Memory, Place, Value};
use machine::Machine;
use mdh::Comparison::{Gt, Lt, Ne};
use mdh::{Kernel, Operand, Outside, Role};

use super::emitter::{Emitter, Held, View};
use super::forms::{Form, Header, MatrixForm, is_plain};
use crate::executor::site::{Kept, Site};
use crate::executor::{Planner, Slots};

/// A larger kernel is left to the executor, which has threads and tuned code for it.
const SMALL_POINTS: i64 = 1 << 16;
/// Unless it has no more than this for each cell of its slices, which the executor would copy.
const POINTS_A_COPIED_CELL: i64 = 4;
const MOST_POINTS: i64 = 1 << 18;
/// What an inlined kernel is expected to compute in all, and the least that an open extent is expected to reach.
const EXPECTED_POINTS: f64 = (1 << 28) as f64;
const EXPECTED_EXTENT: i64 = 96;

pub static ONE_CORE: LazyLock<Machine> = LazyLock::new(|| Machine::host(1));

/// The code of each kernel that has been inlined.
pub type Lowered = HashMap<Kernel, kir::Program>;

struct Steps<'a, P> {
    e: &'a Emitter,
    planner: &'a P,
    lowered: &'a mut Lowered,
    /// What stands for each probe of the plan.
    extents: HashMap<usize, Value>,
    /// Each with its type in the plan.
    values: HashMap<ValueId, (Held, Type)>,
}

/// Gives the block's outputs. `inputs` are all of the block's, constants included.
pub fn translate<P: Planner>(
    e: &Emitter,
    site: &Site<P::Kernel>,
    inputs: &[Held],
    slots: &Slots,
    (planner, lowered): (&mut P, &mut Lowered),
) -> Option<Vec<Held>> {
    let is_variable = |value| site.variables.iter().any(|variable| variable.value == value);
    let variables = site.block.inputs.iter().zip(inputs).filter(|(input, _)| is_variable(input.value));
    let forms = Vec::from_iter(variables.map(|(_, held)| held.form()));
    // Types say all that a plan on numbers needs, even where the script has not been yet.
    let of_number = |(form, input): (&Form, &ir::BlockInput)| match *form {
        Form::Scalar(ty) if !input.known => Some(Observed::new(Type::Scalar(ty), None)),
        Form::Cell(ty) if !input.known => Some(Observed::new(Type::Matrix(MatrixType::dense(ty, [1, 1])), None)),
        _ => None,
    };
    let fresh;
    let (assumed, plan, probes) = match forms.iter().zip(&site.variables).map(of_number).collect::<Option<Vec<_>>>() {
        Some(numbers) => {
            let assumed = site.with_constants(&numbers, slots);
            fresh = planner.plan_open(&site.block, &assumed, &[])?;
            (assumed, &fresh, &[][..])
        }
        None => {
            let kept = fittest(site, &forms)?;
            (site.with_constants(&kept.assumed, slots), &kept.plan, kept.open.as_ref().map_or(&[][..], |it| &it.probes))
        }
    };
    let mut steps = Steps { e, planner: &*planner, lowered, extents: HashMap::new(), values: HashMap::new() };
    all_steps(plan).all(|step| steps.may_inline(step)).then_some(())?;
    for ((input, &held), assumed) in site.block.inputs.iter().zip(inputs).zip(assumed) {
        let held = steps.guarded(
            held,
            Observed { value: assumed.value.filter(|_| is_variable(input.value)), ..assumed },
            probes,
        )?;
        steps.values.insert(input.value, (held, assumed.ty));
    }
    all_steps(plan).try_for_each(|step| steps.step(step))?;
    site.block.outputs.iter().map(|output| Some(steps.values.get(output)?.0)).collect()
}

fn all_steps<K>(plan: &Plan<K>) -> impl Iterator<Item = &Step<K>> {
    plan.once.iter().chain(&plan.steps)
}

/// The plan for these forms that leaves most extents open, or else the one that was used most.
fn fittest<'a, K>(site: &'a Site<K>, forms: &[Form]) -> Option<&'a Kept<K>> {
    let fits = |(assumed, form): (&Observed, &Form)| match (assumed.ty, *form) {
        (Type::Scalar(own), Form::Scalar(ty)) => own == ty,
        (Type::Matrix(own), Form::Cell(ty)) => own == MatrixType::dense(ty, [1, 1]),
        (Type::Matrix(own), Form::Matrix(form)) => {
            own.element == form.element && own.entries.is_none() && !own.shape.contains(&0)
        }
        _ => false,
    };
    let fitting = site.plans.iter().filter(|kept| !site.has_tensors && kept.assumed.iter().zip(forms).all(fits));
    fitting.max_by_key(|kept| (kept.open.as_ref().map(|open| open.probes.len()), kept.uses))
}

impl<P: Planner> Steps<'_, P> {
    fn may_inline(&self, step: &Step<P::Kernel>) -> bool {
        match step {
            Step::Scalar(call) => is_plain(call.result.1),
            Step::Kernel(call) => {
                let kernel = self.planner.kernel(&call.kernel);
                call.walks.is_empty()
                    && !call.inputs.iter().any(|input| matches!(input, KernelInput::Part(..)))
                    && call.counts.is_empty()
                    && call.pattern.is_none()
                    && call.outputs.iter().all(|(_, ty)| is_plain(ty.as_matrix().element))
                    && kernel.stages.iter().all(|stage| stage.points(&call.sizes) > 0 && stage.grouping.is_none())
                    && kernel.inputs().all(|(_, input)| input.cells(&call.sizes) > 0 && !input.ty.is_half())
                    && kernel.writes_all_cells(&call.sizes)
            }
            Step::View { ty, .. } => is_plain(ty.as_matrix().element) && ty.as_matrix().entries.is_none(),
            Step::Release(_) => true,
            Step::Text(_) | Step::Encoded { .. } | Step::Compress { .. } => false,
        }
    }

    /// `held` as the plan sees it. The code is left unless it is what the plan has assumed.
    fn guarded(&mut self, held: Held, assumed: Observed, probes: &[usize]) -> Option<Held> {
        let (e, b) = (self.e, &self.e.b);
        let held = match (held, assumed.ty.as_matrix().shape) {
            (Held::Matrix(view), [1, 1]) => Held::Cell(view.form.element, e.number(held)?.1),
            (Held::Matrix(mut view), shape) => {
                for (actual, extent) in view.shape.iter_mut().zip(shape) {
                    if probes.contains(&extent) && !self.extents.contains_key(&extent) {
                        e.leave_if(b.compare(Lt, *actual, b.index(1)));
                        self.extents.insert(extent, *actual);
                    }
                    e.leave_if(b.compare(Ne, *actual, self.extent(extent)));
                    *actual = self.extent(extent);
                }
                let MatrixForm { element, layout, is_slice, .. } = view.form;
                Held::Matrix(if is_slice { view } else { view.reshaped(element, view.shape, layout) })
            }
            (Held::Other, _) => return None,
            _ => held,
        };
        if let Some(value) = assumed.value {
            e.leave_if(b.compare(Ne, e.number(held)?.1, b.number(value)));
        }
        Some(held)
    }

    fn extent(&self, planned: usize) -> Value {
        self.extents.get(&planned).copied().unwrap_or_else(|| self.e.b.index(planned as i64))
    }

    fn step(&mut self, step: &Step<P::Kernel>) -> Option<()> {
        match step {
            Step::Scalar(ScalarCall { function, arguments, result: (result, ty), .. }) => {
                let argument = |value| Some(self.e.number(self.values.get(value)?.0)?.1);
                let arguments = arguments.iter().map(argument).collect::<Option<Vec<_>>>()?;
                let (results, fails) = lowering::apply_to_scalars(&self.e.b, function, &arguments);
                self.e.leave_if(fails);
                self.values.insert(*result, (Held::Scalar(*ty, results[0]), Type::Scalar(*ty)));
            }
            Step::View { source, result, ty } => _ = self.values.insert(*result, (self.view(*source, *ty)?, *ty)),
            Step::Kernel(call) if is_on_cells(self.planner.kernel(&call.kernel)) => self.cells(call)?,
            Step::Kernel(call) => self.kernel(call)?,
            _ => {}
        }
        Some(())
    }

    fn view(&self, source: ValueId, ty: Type) -> Option<Held> {
        let (&(held, old), new) = (self.values.get(&source)?, ty.as_matrix());
        let old = MatrixType {
            element: new.element,
            ..Some(old.as_matrix()).filter(|it| it.element.storage() == new.element.storage())?
        };
        let Held::Matrix(view) = held else { return Some(number_as(ty, self.e.number(held)?.1)) };
        let form = MatrixForm { element: new.element, ..view.form };
        Some(Held::Matrix(if view.form.is_slice && new == old {
            View { form, ..view }
        } else if view.form.is_slice && new == old.transposed() {
            let layout = if form.layout == Layout::RowMajor { Layout::ColumnMajor } else { Layout::RowMajor };
            View { form: MatrixForm { layout, ..form }, shape: [view.shape[1], view.shape[0]], ..view }
        } else {
            self.e.dense(view, old.layout)?.reshaped(new.element, new.shape.map(|it| self.extent(it)), new.layout)
        }))
    }

    /// Such a kernel is its scalar functions.
    fn cells(&mut self, call: &KernelCall<P::Kernel>) -> Option<()> {
        let (e, kernel, mut cells) = (self.e, self.planner.kernel(&call.kernel), HashMap::new());
        for ((id, _), input) in kernel.inputs().zip(&call.inputs) {
            let cell = match *input {
                KernelInput::Value(value) => e.number(self.values.get(&value)?.0)?.1,
                KernelInput::Scalar(value) => e.b.number(value),
                _ => return None,
            };
            cells.insert(id, cell);
        }
        for stage in &kernel.stages {
            let (results, fails) = lowering::apply_to_scalars(
                &e.b,
                &stage.function,
                &Vec::from_iter(stage.reads().map(|read| cells[&read.buffer])),
            );
            e.leave_if(fails);
            cells.extend(
                stage.outputs.iter().zip(results).filter_map(|(write, result)| Some((write.as_ref()?.buffer, result))),
            );
        }
        let outputs = kernel.outputs().zip(&call.outputs);
        self.values.extend(outputs.map(|((id, _), &(result, ty))| (result, (number_as(ty, cells[&id]), ty))));
        Some(())
    }

    fn kernel(&mut self, call: &KernelCall<P::Kernel>) -> Option<()> {
        let (e, b) = (self.e, &self.e.b);
        let mut kernel = Kernel { name: String::new(), bound: Vec::new(), ..self.planner.kernel(&call.kernel).clone() };
        let mut sizes = Vec::from_iter(call.sizes.iter().map(|&size| self.extent(size as usize)));
        let expected =
            |&size: &i64| if self.extents.contains_key(&(size as usize)) { size.max(EXPECTED_EXTENT) } else { size };
        let mut expected = Vec::from_iter(call.sizes.iter().map(expected));
        self.keep_small(call, &kernel, &sizes)?;

        let mut arguments = Vec::new();
        for ((id, buffer), input) in self.planner.kernel(&call.kernel).inputs().zip(&call.inputs) {
            let number = match *input {
                KernelInput::Scalar(value) => b.number(value),
                KernelInput::Value(value) => match *self.values.get(&value)? {
                    (Held::Matrix(view), Type::Matrix(ty))
                        if view.form.is_slice
                            && view.form.layout == ty.layout
                            && kernel.open_pitch(id, &call.sizes, ty.as_stored(ty.shape)) =>
                    {
                        expected.push(buffer.strides[0].evaluate(&expected) + 1);
                        sizes.push(view.pitch);
                        arguments.push(view.start);
                        continue;
                    }
                    (Held::Matrix(view), ty) => {
                        arguments.push(e.dense(view, ty.as_matrix().layout)?.start);
                        continue;
                    }
                    (held, _) => e.number(held)?.1,
                },
                KernelInput::Stored(_) | KernelInput::Part(..) | KernelInput::Walk(..) => return None,
            };
            arguments.push(e.cell(buffer.ty)?);
            e.store(buffer.ty, arguments[arguments.len() - 1], number);
        }
        let mut results = Vec::new();
        for (_, ty) in &call.outputs {
            let MatrixType { element, shape, layout, .. } = ty.as_matrix();
            let view = if shape == [1, 1] {
                None
            } else {
                Some(e.allocate(element, shape.map(|it| self.extent(it)), layout)?)
            };
            arguments.push(view.map_or_else(|| e.cell(element.storage()), |view| Some(view.start))?);
            results.push((view, arguments[arguments.len() - 1]));
        }
        self.inline(kernel, &expected, &sizes, &arguments)?;
        for (&(result, ty), (view, start)) in call.outputs.iter().zip(results) {
            let held =
                view.map_or_else(|| number_as(ty, e.load(ty.as_matrix().element.storage(), start)), Held::Matrix);
            self.values.insert(result, (held, ty));
        }
        Some(())
    }

    fn keep_small(&self, call: &KernelCall<P::Kernel>, kernel: &Kernel, sizes: &[Value]) -> Option<()> {
        let b = &self.e.b;
        let slice = |input: &KernelInput| match *input {
            KernelInput::Value(value) => match self.values.get(&value)? {
                (Held::Matrix(view), ty) if view.form.is_slice => Some((view.shape, ty.as_matrix().shape)),
                _ => None,
            },
            _ => None,
        };
        let slices = || call.inputs.iter().filter_map(slice);
        let planned_cells: usize = slices().map(|(_, [rows, columns])| rows * columns).sum();
        let limit = (POINTS_A_COPIED_CELL * planned_cells as i64).clamp(SMALL_POINTS, MOST_POINTS);
        (kernel.points(&call.sizes) < limit as u64 || !self.extents.is_empty() && planned_cells > 0).then_some(())?;
        let cells = b.sum(slices().map(|([rows, columns], _)| b.mul(rows, columns)));
        let points = b.sum(kernel.stages.iter().map(|stage| b.size_from(&stage.extents.iter().product(), sizes)));
        if b.known(points).is_none_or(|points| points >= limit) {
            let limit =
                b.clamp(b.mul(cells, b.index(POINTS_A_COPIED_CELL)), b.index(SMALL_POINTS), b.index(MOST_POINTS));
            self.e.leave_if(b.compare(Gt, points, limit));
        }
        self.e.count_cells(points);
        Some(())
    }

    /// `arguments` are the indices of its inputs and outputs.
    fn inline(&mut self, kernel: Kernel, expected: &[i64], sizes: &[Value], arguments: &[Value]) -> Option<()> {
        let (e, b) = (self.e, &self.e.b);
        if !self.lowered.contains_key(&kernel) {
            let calls = (EXPECTED_POINTS / kernel.points(expected) as f64).max(1.0);
            let config = Space::new(&kernel, expected, &ONE_CORE).for_calls(calls).default_config();
            let program = lowering::lower(&kernel, &config, &ONE_CORE).ok().filter(|it| it.loops.is_empty())?;
            self.lowered.insert(kernel.clone(), program);
        }
        let program = &self.lowered[&kernel];
        let bytes = program.scratch_bytes.clone() + &program.kept_bytes;
        let scratch = if bytes.is_zero() { b.index(0) } else { e.block(b.size_from(&bytes, sizes))?.0 };
        let within = |ty, offset: &_| (e.memory(ty), e.in_cells(b.add(scratch, b.size_from(offset, sizes)), ty));
        let place = |memory: &Memory| match &memory.place {
            Place::Argument(number) => (e.memory(memory.ty), arguments[*number]),
            Place::Scratch { offset, .. } => within(memory.ty, offset),
            Place::Kept(offset) => within(memory.ty, &(program.scratch_bytes.clone() + offset)),
            _ => (e.memories.borrow_mut().push(memory.clone()), b.index(0)),
        };
        let memories = Vec::from_iter(program.memories.values().map(place));
        b.inline(program, &memories, sizes, &|| e.write_word(Header::HasFailed as usize, b.index(1)));
        if kernel.stages.iter().any(mdh::Stage::can_fail) {
            e.leave_if(b.compare(Ne, e.read_word(Header::HasFailed as usize, Element::Index), b.index(0)));
        }
        Some(())
    }
}

fn number_as(ty: Type, value: Value) -> Held {
    match ty {
        Type::Scalar(ty) => Held::Scalar(ty, value),
        other => Held::Cell(other.as_matrix().element, value),
    }
}

/// Whether it has single points and single cells, which it reads plainly.
fn is_on_cells(kernel: &Kernel) -> bool {
    let is_plain = |operand: &Operand| operand.access().is_some_and(|read| read.outside == Outside::Never);
    let is_cell = |buffer: &mdh::Buffer| buffer.span() == 1.into() && !matches!(buffer.role, Role::Constant(_));
    kernel.buffers.values().all(is_cell)
        && kernel
            .stages
            .iter()
            .all(|stage| stage.extents.iter().all(|it| *it == 1.into()) && stage.operands.iter().all(is_plain))
}
