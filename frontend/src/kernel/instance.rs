//! Turning a definition and its arguments into a [`Kernel`] of constant sizes.

use cranelift_entity::{EntityRef, PrimaryMap};
use mdh::graph::{Graph, Node};
use mdh::{Access, Buffer, BufferId, CheckId, Combine, Invalid, Kernel, Operand, Place, Role, Size, Stage};

use super::functions::Functions;
use super::syntax::{BufferView, CombineOperator, Definition, IndexFunction, OperandView, Values};
use super::{Arguments, KernelFile};
use crate::{Diagnostic, Diagnostics, Parsed};

/// A verified kernel with no size arguments.
#[derive(Clone, Debug)]
pub struct Instance {
    pub kernel: Kernel,
    /// What to report when the kernel fails each check.
    pub checks: PrimaryMap<CheckId, Diagnostic>,
}

impl KernelFile {
    /// Every parameter must have a value by now.
    pub fn instantiate(&self, arguments: &Arguments) -> Result<Instance, Diagnostics> {
        let definition = &self.definition;
        let (graph, functions) = (Graph::default(), Functions::new(definition, arguments));
        let builder = Builder { definition, arguments, functions, graph, views: PrimaryMap::new() };
        builder.build().map_err(|mistake| mistake.in_source(&self.source))
    }
}

struct Builder<'a> {
    definition: &'a Definition,
    arguments: &'a Arguments,
    functions: Functions<'a>,
    graph: Graph,
    views: PrimaryMap<BufferId, &'a BufferView>,
}

impl<'a> Builder<'a> {
    fn build(mut self) -> Parsed<Instance> {
        let Self { definition, arguments, .. } = self;
        definition.require_all(arguments)?;
        let extents = collect(&definition.extents, |extent| arguments.positive(extent).map(Size::from))?;
        for input in &definition.inputs {
            self.declare(input, Role::Input)?;
        }
        let operands = collect(&definition.operands, |operand| self.operand(operand))?;
        let outputs = collect(&definition.outputs, |output| self.output(output))?;
        let wanted = collect(&definition.outputs, |output| match output.is_dropped() && output.ty.is_none() {
            true => Ok(None),
            false => arguments.ty(definition.type_name(output)?).map(Some),
        })?;
        let operand_types: Vec<_> = operands.iter().map(|operand| operand.ty(&self.graph.buffers)).collect();
        let function = self.functions.scalar(&operand_types, &wanted)?;
        let combine = collect(&definition.combine, |operator| match operator {
            CombineOperator::Concat => Ok(Combine::Concat),
            CombineOperator::Reduce(name) => self.functions.operator(name, &function, &operands).map(Combine::Reduce),
            CombineOperator::Scan(name) => self.functions.operator(name, &function, &operands).map(Combine::Scan),
        })?;
        self.graph.push(Node::Stage(Stage { extents, operands, function, combine, outputs, grouping: None }));
        let kernel = std::mem::take(&mut self.graph).into_kernel(&definition.name.text, 0);
        kernel.verify().and_then(|()| kernel.verify_sizes(&[])).map_err(|invalid| self.locate(invalid))?;
        Ok(Instance { kernel, checks: self.functions.checks })
    }

    fn declare(&mut self, view: &'a BufferView, mut role: Role) -> Parsed<BufferId> {
        let ty = self.arguments.ty(self.definition.type_name(view)?)?;
        let mut shape = match &view.shape {
            Some(stated) => collect(stated, |size| self.arguments.positive(size))?,
            // An axis that is accessed below zero only is reported at its access, by the verifier.
            None => collect(0..view.rank(), |axis| Ok(self.definition.axis_size(view, axis, self.arguments)?.max(1)))?,
        };
        if let Some(values) = &view.values {
            shape = constant_shape(view, values, shape)?;
            role = Role::Constant(collect(&values.cells, |cell| self.functions.constant(cell, ty))?);
        }
        self.views.push(view);
        Ok(self.graph.add(Buffer::dense(&view.name.text, ty, shape.into_iter().map(Size::from).collect(), role)))
    }

    fn operand(&self, operand: &OperandView) -> Parsed<Operand> {
        let mut positions = self.arguments.positions(self.definition.index_function(operand))?;
        Ok(match operand {
            OperandView::Read { input, .. } => Operand::Read(Access::affine(BufferId::new(*input), positions)),
            OperandView::Index(_) => Operand::Index(positions.remove(0)),
        })
    }

    fn output(&mut self, view: &'a BufferView) -> Parsed<Option<Access>> {
        if view.is_dropped() {
            return Ok(None);
        }
        let function @ IndexFunction { indices, .. } = &view.accesses[0];
        let positions = self.arguments.positions(function)?;
        for (dim, operator) in self.definition.combine.iter().enumerate() {
            let axis = positions.iter().position(|position| position.depends_on(dim));
            if let (CombineOperator::Reduce(operator), Some(axis)) = (operator, axis) {
                let (index, operator) = (&indices[dim].text, &operator.text);
                let message = format!("an output cannot use `{index}`, whose dimension is reduced by `{operator}`");
                return Err(Diagnostic::new(function.positions[axis].span, message)
                    .with_help(format!("`++` keeps every value, and `scan({operator})` every prefix")));
            }
        }
        Ok(Some(Access::affine(self.declare(view, Role::Output)?, positions)))
    }

    fn locate(&self, Invalid { place, problem }: Invalid) -> Diagnostic {
        let definition = self.definition;
        let span = match place {
            Place::Kernel | Place::Stage(_) => definition.name.span,
            Place::Buffer(id) => self.views[id].name.span,
            Place::Dimension { dim, .. } => definition.extents[dim].span,
            Place::Operand { index, .. } => definition.index_function(&definition.operands[index]).span,
            Place::Output { index, .. } => definition.outputs[index].accesses[0].span,
        };
        let mistake = Diagnostic::new(span, problem);
        if self.arguments.0.is_empty() {
            mistake
        } else {
            mistake.with_help(format!("the parameters are {}", self.arguments))
        }
    }
}

/// Lists that are nested as deep as the buffer has axes give the shape. A flat one fills the `expected` shape.
fn constant_shape(view: &BufferView, values: &Values, expected: Vec<i64>) -> Parsed<Vec<i64>> {
    let cells = expected.iter().copied().fold(1, i64::saturating_mul);
    if view.shape.is_none() && values.shape.len() == expected.len() {
        Ok(values.shape.clone())
    } else if values.shape == expected || values.shape == [cells] {
        Ok(expected)
    } else {
        let (name, written) = (&view.name.text, &values.shape);
        Err(Diagnostic::new(
            values.span,
            format!("these values have the shape {written:?}, but `{name}` has {expected:?}"),
        ))
    }
}

fn collect<T, U>(items: impl IntoIterator<Item = T>, convert: impl FnMut(T) -> Parsed<U>) -> Parsed<Vec<U>> {
    items.into_iter().map(convert).collect()
}
