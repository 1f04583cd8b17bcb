//! The rules that hold whatever the sizes are: types, arities, and who reads and writes what.

use cranelift_entity::{EntityRef, SecondaryMap};

use super::{Invalid, Place, require};
use crate::{
    Access, Affine, BinaryOp, Buffer, BufferId, Combine, Factor, Function, Grouping, Kernel, Node, Operand, Outside,
    Position, Role, ScalarType, Size, Stage,
};

impl Kernel {
    /// Checks every rule that does not depend on the sizes. [`Kernel::verify_sizes`] checks the others.
    pub fn verify(&self) -> Result<(), Invalid> {
        let mut verifier = Verifier { kernel: self, written: SecondaryMap::new() };
        for (id, buffer) in &self.buffers {
            Place::Buffer(id).blame(verifier.buffer(buffer))?;
        }
        for (number, stage) in self.stages.iter().enumerate() {
            verifier.stage(number, stage)?;
        }
        match self.buffers.iter().find(|&(id, _)| !verifier.is_readable(id)) {
            Some((id, buffer)) => Place::Buffer(id).blame(Err(format!("no stage writes `{}`", buffer.name))),
            None => Ok(()),
        }
    }
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    written: SecondaryMap<BufferId, bool>,
}

impl<'a> Verifier<'a> {
    fn is_readable(&self, id: BufferId) -> bool {
        self.written[id] || matches!(self.kernel.buffers[id].role, Role::Input | Role::Constant(_))
    }

    fn buffer(&self, buffer: &Buffer) -> Result<(), String> {
        let Buffer { name, ty, shape, strides, role } = buffer;
        require!(shape.len() == strides.len(), "`{name}` has {} axes but {} strides", shape.len(), strides.len());
        shape.iter().chain(strides).try_for_each(|size| self.size(size))?;
        if let Role::Constant(values) = role {
            require!(values.iter().all(|value| value.ty() == *ty), "`{name}` holds a value that is not {ty}");
        }
        Ok(())
    }

    fn stage(&mut self, number: usize, stage: &Stage) -> Result<(), Invalid> {
        Place::Stage(number).blame(arities(stage).and_then(|()| function(&stage.function)))?;
        if let Some(grouping) = stage.grouping {
            Place::Stage(number).blame(self.grouping(grouping, stage))?;
        }
        let results = stage.function.result_types();
        for (dim, (extent, combine)) in stage.extents.iter().zip(&stage.combine).enumerate() {
            Place::Dimension { stage: number, dim }
                .blame(self.size(extent).and_then(|()| operator(combine, &results)))?;
        }
        for (index, (operand, &ty)) in stage.operands.iter().zip(stage.function.argument_types()).enumerate() {
            Place::Operand { stage: number, index }.blame(self.operand(operand, ty, stage.dimensions()))?;
        }
        for (index, (output, &ty)) in stage.outputs.iter().zip(&results).enumerate() {
            if let Some(access) = output {
                Place::Output { stage: number, index }.blame(self.write(access, ty, stage))?;
            }
        }
        Ok(())
    }

    fn grouping(&self, grouping: Grouping, stage: &Stage) -> Result<(), String> {
        let ([groups, .., members], [others @ .., Combine::Reduce(operator)]) =
            (&stage.extents[..], &stage.combine[..])
        else {
            return Err("it needs a dimension of groups, and a reduced one of members".into());
        };
        require!(others.iter().all(|combine| *combine == Combine::Concat), "only members may be combined");
        let is_plain =
            |at| matches!(operator.simple_operation(at), Some(BinaryOp::Add | BinaryOp::Min | BinaryOp::Max));
        require!((0..operator.components()).all(is_plain), "a group has sums, minima and maxima");
        require!(operator.components() == 1 || matches!(grouping, Grouping::Keys(_)), "a run has one result");
        require!(stage.outputs.iter().all(Option::is_some), "the results of its groups are dropped");
        require!(!stage.operands.iter().any(|operand| operand.depends_on(0)), "an operand depends on the group");
        let (ty, length) = match grouping {
            Grouping::Runs(_) => (ScalarType::Si64, groups.clone() + 1),
            Grouping::Keys(_) => (ScalarType::Ui32, members.clone()),
        };
        let fits = |buffer: BufferId| {
            let Some(given) = self.kernel.buffers.get(buffer) else { return false };
            let whole = Operand::Read(Access::of_dims(buffer, stage.dimensions(), &[others.len()]));
            *given == Buffer::dense(&given.name, ty, vec![length.clone()], given.role.clone())
                && match grouping {
                    Grouping::Runs(_) => given.role == Role::Input,
                    Grouping::Keys(operand) => stage.operands[operand] == whole,
                }
        };
        require!(stage.group_buffer().is_some_and(fits), "its groups need a buffer of {length} {ty} cells");
        Ok(())
    }

    fn operand(&self, operand: &Operand, wanted: ScalarType, dimensions: usize) -> Result<(), String> {
        match operand {
            Operand::Read(access) => self.read(access, dimensions)?,
            Operand::Index(index) => self.affine(index, dimensions)?,
        }
        let ty = self.kernel.operand_type(operand);
        require!(ty == wanted, "it is {ty}, but the function takes {wanted}");
        Ok(())
    }

    fn read(&self, access: &Access, dimensions: usize) -> Result<(), String> {
        let Buffer { name, ty, .. } = self.accessed(access, dimensions)?;
        require!(self.is_readable(access.buffer), "`{name}` is read, but no earlier stage writes it");
        if let Outside::Fill(value) = access.outside {
            require!(value.ty() == *ty, "`{name}` is {ty}, but is padded with {}", value.ty());
        }
        for position in &access.positions {
            let Position::Indirect(inner) = position else { continue };
            require!(access.outside != Outside::Never, "an indirect access to `{name}` must be guarded");
            self.read(inner, dimensions)?;
            let source = &self.kernel.buffers[inner.buffer];
            require!(
                !source.ty.is_float(),
                "positions in `{name}` come from `{}`, which is {}",
                source.name,
                source.ty
            );
        }
        Ok(())
    }

    fn write(&mut self, access: &Access, result: ScalarType, stage: &Stage) -> Result<(), String> {
        let Buffer { name, ty, role, .. } = self.accessed(access, stage.dimensions())?;
        require!(matches!(role, Role::Output | Role::Temporary), "`{name}` is neither an output nor a temporary");
        require!(!self.written[access.buffer], "`{name}` has more than one writer");
        require!(*ty == result, "`{name}` is {ty}, but receives {result}");
        require!(access.affine_positions().is_some(), "a write to `{name}` is indirect");
        require!(access.outside == Outside::Never, "a write to `{name}` is guarded");
        for (dim, combine) in stage.combine.iter().enumerate() {
            require!(!(combine.collapses() && access.depends_on(dim)), "`{name}` depends on a reduced dimension");
        }
        self.written[access.buffer] = true;
        Ok(())
    }

    fn accessed(&self, access: &Access, dimensions: usize) -> Result<&'a Buffer, String> {
        let buffer = self.kernel.buffers.get(access.buffer).ok_or_else(|| format!("there is no {}", access.buffer))?;
        let (axes, positions) = (buffer.shape.len(), access.positions.len());
        require!(axes == positions, "`{}` has {axes} axes, but is accessed with {positions}", buffer.name);
        access.positions.iter().filter_map(Position::affine).try_for_each(|affine| self.affine(affine, dimensions))?;
        Ok(buffer)
    }

    fn affine(&self, affine: &Affine, dimensions: usize) -> Result<(), String> {
        require!(
            affine.steps.len() == dimensions,
            "an index has {} steps in {dimensions} dimensions",
            affine.steps.len()
        );
        affine.steps.iter().chain([&affine.offset]).try_for_each(|size| self.size(size))
    }

    fn size(&self, size: &Size) -> Result<(), String> {
        let count = self.kernel.size_arguments;
        for factor in size.terms().flat_map(|(factors, _)| factors) {
            match factor {
                Factor::Argument(index) => require!(*index < count, "n{index} is not among the {count} size arguments"),
                Factor::Tiles(a, b) | Factor::Least(a, b) => self.size(a).and_then(|()| self.size(b))?,
            }
        }
        Ok(())
    }
}

fn arities(stage: &Stage) -> Result<(), String> {
    let (dimensions, operators) = (stage.dimensions(), stage.combine.len());
    require!(dimensions == operators, "it has {dimensions} dimensions but {operators} combine operators");
    let (arguments, operands) = (stage.function.argument_types().len(), stage.operands.len());
    require!(arguments == operands, "its function takes {arguments} arguments, but it has {operands} operands");
    let (results, outputs) = (stage.function.results().len(), stage.outputs.len());
    require!(results == outputs, "its function has {results} results, but it has {outputs} outputs");
    Ok(())
}

fn operator(combine: &Combine, values: &[ScalarType]) -> Result<(), String> {
    let Some(operator) = combine.operator() else { return Ok(()) };
    function(&operator.0)?;
    let (arguments, results) = (operator.0.argument_types(), operator.0.result_types());
    require!(
        arguments == values.repeat(2) && results == values,
        "its operator maps {arguments:?} to {results:?}, but the values to combine are {values:?}"
    );
    Ok(())
}

/// A [`crate::FunctionBuilder`] ensures all this, but a function may also have been deserialised.
fn function(function: &Function) -> Result<(), String> {
    for (id, node, ty) in function.nodes() {
        require!(node.operands().iter().all(|&operand| operand < id), "node {id} comes before an operand");
        let type_of = |operand| function.ty(operand);
        let well_typed = match node {
            Node::Argument(index) => function.argument_types().get(index) == Some(&ty),
            Node::Constant(value) => value.ty() == ty,
            Node::Unary(op, a) => type_of(a) == ty && op.definition().operands.admit(ty),
            Node::Binary(op, a, b) => type_of(a) == ty && type_of(b) == ty && op.definition().operands.admit(ty),
            Node::Select(_, a, b) => type_of(a) == ty && type_of(b) == ty,
            Node::Compare(_, a, b) => type_of(a) == type_of(b),
            Node::Cast(_) => true,
            Node::Bitcast(a) => type_of(a).bytes() == ty.bytes(),
        };
        require!(well_typed, "the types of {id} = {node:?} do not agree");
    }
    for root in function.results().iter().chain(function.checks().iter().map(|(node, _)| node)) {
        require!(root.index() < function.nodes().len(), "there is no node {root}");
    }
    Ok(())
}
