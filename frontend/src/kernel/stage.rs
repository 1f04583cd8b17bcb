//! One `out_view ∘ md_hom ∘ inp_view` of a file as a [`Stage`], and any stages that go with it.

use mdh::ScalarType::Si64;
use mdh::{Access, Affine, BufferId, Combine, Function, Operand, Role, ScalarType, Stage, StageBuilder};

use super::functions::Functions;
use super::indices::{Miss, Scope, Space};
use super::instance::{Builder, Frame};
use super::parser::MAX_DIMENSIONS;
use super::syntax::{BufferView, CombineOperator, IndexFunction, OperandView, StageDefinition};
use super::triangles::within_limits;
use super::{Argument, collect};
use crate::ast::{Expr, Name};
use crate::{Diagnostic, Parsed};

impl Frame<'_> {
    pub fn scope<'a>(&'a self, function: &'a IndexFunction, space: &'a Space) -> Scope<'a> {
        Scope { arguments: self.arguments, indices: &function.indices, space }
    }

    /// Split wherever that makes a division in an access affine.
    pub fn space(&self, stage: &StageDefinition) -> Parsed<Space> {
        let mut space = Space::new(&stage.extents, self.arguments, |_| true)?;
        for ((_, extent), written) in space.digits.iter().zip(&*stage.extents) {
            self.arguments.positive(extent.clone(), &written.length)?;
        }
        let can_split = |dim: usize| !matches!(stage.combine[dim], CombineOperator::Scan(_));
        while space.digits.len() < MAX_DIMENSIONS && self.compaction(stage).is_none() {
            let cuts = |function: &IndexFunction| {
                Vec::from_iter(function.positions.iter().filter_map(|it| wanted_cut(&self.scope(function, &space), it)))
            };
            let reads = stage.operands.iter().flat_map(|operand| cuts(stage.index_function(operand)));
            let writes = stage.outputs.iter().flat_map(|output| &output.accesses).flat_map(cuts);
            let is_kept = |dim: usize| matches!(stage.combine[dim], CombineOperator::Concat);
            let reads = reads.filter(|&(digit, _)| can_split(space.digits[digit].0));
            let cut = reads.chain(writes.filter(|&(digit, _)| is_kept(space.digits[digit].0))).next();
            let Some((digit, lower)) = cut else { break };
            space.split(digit, lower);
        }
        Ok(space)
    }

    /// The operator `compact`, unless a function has that name.
    fn compaction<'a>(&self, stage: &'a StageDefinition) -> Option<&'a Name> {
        let is_taken = self.definition.functions.iter().any(|function| function.name.text == "compact");
        stage.combine.iter().find_map(|operator| match operator {
            CombineOperator::Reduce(name) if name.text == "compact" && !is_taken => Some(name),
            _ => None,
        })
    }
}

fn wanted_cut(scope: &Scope, position: &Expr) -> Option<(usize, i64)> {
    match scope.affine(position) {
        Err(Miss::Unsplit(digit, lower)) => Some((digit, lower)),
        Err(Miss::Irregular) => position.kind.children().into_iter().find_map(|child| wanted_cut(scope, child)),
        _ => None,
    }
}

impl Builder {
    pub(super) fn stage(&mut self, frame: &mut Frame, written: &StageDefinition) -> Parsed<()> {
        let (space, span) = (frame.space(written)?, written.scalar.span);
        written.inputs.iter().try_for_each(|input| self.check_restated(frame, input))?;
        let mut operands = collect(&written.operands, |operand| {
            let function = written.index_function(operand);
            let scope = frame.scope(function, &space);
            let OperandView::Read { input, .. } = operand else {
                return match self.position((frame, &scope), &function.positions[0])? {
                    mdh::Position::Affine(index) => Ok(Operand::Index(index)),
                    mdh::Position::Indirect(table) if self.graph.buffers[table.buffer].ty == Si64 => {
                        Ok(Operand::Read(*table))
                    }
                    mdh::Position::Indirect(_) => Err(Diagnostic::new(function.span, "`index(…)` is always an si64")),
                };
            };
            let BufferView { name, border, .. } = &written.inputs[*input];
            self.read((frame, &scope), name, &function.positions, border.as_ref()).map(Operand::Read)
        })?;
        let targets = collect(&written.outputs, |view| {
            (!view.is_dropped()).then(|| self.declare(frame, view, Role::Temporary)).transpose()
        })?;
        let compaction = frame.compaction(written);
        let combines = compaction.is_none() && written.combine.iter().any(|it| !matches!(it, CombineOperator::Concat));
        let mut wanted = collect(&written.outputs, |output| match output.is_dropped() && output.ty.is_none() {
            true => Ok(None),
            false => frame
                .arguments
                .ty(frame.definition.type_name(output)?)
                .map(|ty| Some(if combines { ty.computed() } else { ty })),
        })?;
        if let (Some(_), Some(condition)) = (compaction, wanted.last_mut()) {
            // It is tested in its own type, not in that of the count.
            *condition = None;
        }
        let (function, combine) = self.functions(frame, written, (&space, &mut operands), &wanted)?;
        let outputs = vec![None; targets.len()];
        let stage = Stage { extents: space.extents(), operands, function, combine, outputs, grouping: None };
        let named = written.outputs.iter().zip(&targets).filter_map(|(view, &target)| Some((view, target?)));
        frame.buffers.extend(named.map(|(view, target)| (view.name.text.clone(), target)));

        let writes = collect(written.outputs.iter().zip(&targets), |(view, target)| {
            target.map(|target| affine_write(frame, &space, view, target)).transpose()
        })?;
        let scatters = writes.iter().any(|write| matches!(write, Some(None)));
        let mut stage = within_limits(stage, &self.graph.buffers, (&space, written), scatters)?;
        if let Some(operator) = compaction {
            return self.compact(stage, &writes, operator);
        }
        if scatters {
            return self.scatter((frame, &space), written, &stage, &targets);
        }
        stage.outputs = writes.into_iter().map(Option::flatten).collect();
        check_kept(&stage, &space, written)?;
        let rounding = self.rounding(&mut stage);
        self.indices.extend(stage.writes().next().map(|write| (write.buffer, index_names(&space, written))));
        let reads = written.operands.iter().map(|operand| written.index_function(operand).span).collect();
        let writes =
            Vec::from_iter(written.outputs.iter().map(|it| it.accesses.first().map_or(span, |write| write.span)));
        self.push(stage, span, [reads, writes.clone()])?;
        rounding.into_iter().try_for_each(|(result, stage)| self.push(stage, writes[result], Default::default()))
    }

    /// A later view may repeat the type and the shape of its buffer.
    fn check_restated(&self, frame: &Frame, view: &BufferView) -> Parsed<()> {
        let (Name { text, span }, buffer) = (&view.name, &self.graph.buffers[frame.buffers[&view.name.text]]);
        let ty = view.ty.as_ref().map(|ty| frame.arguments.ty(ty)).transpose()?;
        let shape =
            view.shape.as_ref().map(|shape| collect(shape, |size| frame.arguments.integer(size))).transpose()?;
        if ty.is_some_and(|ty| ty != buffer.ty) || shape.is_some_and(|shape| shape != buffer.shape) {
            let message = format!("`{text}` is already known, as {}{}", buffer.ty, self.listed(&buffer.shape));
            return Err(Diagnostic::new(*span, message).with_help("to read it, leave out the type and the shape here"));
        }
        Ok(())
    }

    /// The scalar function, and the operator of each digit. Operands are added for the open sizes that the former uses.
    fn functions(
        &mut self,
        frame: &Frame,
        written: &StageDefinition,
        (space, operands): (&Space, &mut Vec<Operand>),
        wanted: &[Option<ScalarType>],
    ) -> Parsed<(Function, Vec<Combine>)> {
        let types = Vec::from_iter(operands.iter().map(|operand| operand.ty(&self.graph.buffers)));
        let mut functions = Functions::new(frame.definition, frame.arguments, &mut self.checks);
        let open = frame.arguments.values.iter().filter_map(|(name, value)| match value {
            Argument::Size(size) if size.constant().is_none() => Some((name.as_str(), size)),
            _ => None,
        });
        let (mut names, mut sizes): (Vec<_>, Vec<_>) = open.unzip();
        let mut function = functions.scalar(&written.scalar, (&types, &names), wanted)?;
        if !names.is_empty() && !(0..names.len()).any(|open| function.uses(types.len() + open)) {
            (names, sizes) = Default::default();
            function = functions.scalar(&written.scalar, (&types, &names), wanted)?;
        }
        operands.extend(sizes.into_iter().map(|size| Operand::Index(Affine::constant(space.digits.len(), size))));
        let combine = collect(&written.combine, |operator| match operator {
            CombineOperator::Reduce(name) if frame.compaction(written).is_none() => {
                functions.operator(name, &function, operands).map(Combine::Reduce)
            }
            CombineOperator::Scan(name) => functions.operator(name, &function, operands).map(Combine::Scan),
            _ => Ok(Combine::Concat),
        })?;
        Ok((function, space.digits.iter().map(|&(dim, _)| combine[dim].clone()).collect()))
    }

    /// Halves are combined as `f32`. Each such result is sent to a temporary, and gets a stage that rounds it.
    fn rounding(&mut self, stage: &mut Stage) -> Vec<(usize, Stage)> {
        let mut stages = Vec::new();
        for (result, computed) in stage.function.result_types().into_iter().enumerate() {
            let Some(write) = stage.outputs[result].take_if(|write| self.graph.buffers[write.buffer].ty != computed)
            else {
                continue;
            };
            let (dims, mut b) = (Vec::from_iter(stage.kept()), StageBuilder::default());
            let (total, n) = (stage.keep(result, &mut self.graph.buffers, "total"), dims.len());
            let total = b.read(Operand::Read(Access::of_dims(total, n, &Vec::from_iter(0..n))), computed);
            let rounded = b.cast(total, self.graph.buffers[write.buffer].ty);
            let rounds = b.finish(dims.iter().map(|&dim| (stage.extents[dim].clone(), Combine::Concat)), &[rounded]);
            let outputs = vec![Some(write.substitute(n, &Affine::onto(stage.dimensions(), 0, &dims)))];
            stages.push((result, Stage { outputs, ..rounds }));
        }
        stages
    }
}

/// `None` for a scatter.
fn affine_write(frame: &Frame, space: &Space, view: &BufferView, target: BufferId) -> Parsed<Option<Access>> {
    let positions = collect(&view.accesses[0].positions, |position| {
        match frame.scope(&view.accesses[0], space).affine(position) {
            Err(Miss::Mistake(mistake)) => Err(mistake),
            other => Ok(other.ok()),
        }
    })?;
    Ok(positions.into_iter().collect::<Option<Vec<_>>>().map(|positions| Access::affine(target, positions)))
}

fn check_kept(stage: &Stage, space: &Space, written: &StageDefinition) -> Parsed<()> {
    for (write, view) in
        stage.outputs.iter().zip(&written.outputs).filter_map(|(write, view)| Some((write.as_ref()?, view)))
    {
        for (digit, &(dim, _)) in space.digits.iter().enumerate() {
            let axis = write.positions.iter().position(|position| position.depends_on(digit));
            if let (CombineOperator::Reduce(operator), Some(axis)) = (&written.combine[dim], axis) {
                let (index, operator) = (&view.accesses[0].indices[dim].text, &operator.text);
                let message = format!("an output cannot use `{index}`, whose dimension is reduced by `{operator}`");
                return Err(Diagnostic::new(view.accesses[0].positions[axis].span, message)
                    .with_help(format!("`++` keeps every value, and `scan({operator})` every prefix")));
            }
        }
    }
    Ok(())
}

/// The first name that each index has. The digits of one are `k`, `k'` and so on.
fn index_names(space: &Space, written: &StageDefinition) -> Vec<String> {
    let name = |(digit, &(dim, _)): (usize, &(usize, _))| {
        let named = written.index_functions().map(|function| &function.indices[dim].text).find(|name| *name != "_");
        let higher = space.digits[..digit].iter().filter(|(own, _)| *own == dim).count();
        named.map_or(format!("d{digit}"), |name| name.clone() + &"'".repeat(higher))
    };
    space.digits.iter().enumerate().map(name).collect()
}
