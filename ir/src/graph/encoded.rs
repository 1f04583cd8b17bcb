//! The inputs and results of a block that are stored as codes.

use mdh::graph::{Node, NodeId};
use mdh::{
    Access, Affine, Buffer, BufferId, Combine, Grouping, Operand, Outside, Position, Role, ScalarType, Stage,
    StageBuilder,
};

use super::{Graph, sizes};
use crate::{CellFormat, Encoding, MatrixType, Term, Type, ValueType};

/// An input stays one buffer for the planner. Only the kernels that are built read its parts.
#[derive(Debug)]
pub struct EncodedInput {
    pub encoding: Encoding,
    pub parts: Vec<BufferId>,
    /// Its cells column by column, for a kernel that decodes them once for several stages.
    pub decoded: BufferId,
}

impl Graph {
    pub fn encode_input(&mut self, input: Term, encoding: Encoding) {
        let (element, shape @ [rows, columns]) = (input.element().storage(), input.as_stored(input.shape()));
        let mut add = |(ty, shape): (_, Vec<_>), role| self.stages.add(Buffer::dense("", ty, sizes(shape), role));
        let parts = encoding.parts(element, shape).into_iter().map(|part| add(part, Role::Input)).collect();
        let decoded = add((element, vec![columns, rows]), Role::Temporary);
        self.encoded_inputs.insert(input.buffer, EncodedInput { encoding, parts, decoded });
    }

    pub fn encoded_input(&self, buffer: BufferId) -> Option<&EncodedInput> {
        self.encoded_inputs.get(&self.base(buffer))
    }

    /// The input of which it is a part, and its number among those.
    pub fn part_of(&self, buffer: BufferId) -> Option<(BufferId, usize)> {
        self.encoded_inputs
            .iter()
            .find_map(|(&input, own)| Some((input, own.parts.iter().position(|&it| it == buffer)?)))
    }

    /// The codes that a result had better be kept as.
    pub fn codes_of(&self, result: BufferId) -> Option<(BufferId, Encoding)> {
        self.encoded_results.get(&result).copied()
    }

    /// `stage` with each read of an encoded input made one of its parts, or of its `decoded` buffer if that is among `ready`.
    /// A read that is reshaped or padded stays, and gets a dense copy.
    pub fn decoding(&self, stage: &Stage, ready: &[BufferId]) -> Stage {
        let mut b = StageBuilder::default();
        let argument = |(number, (operand, &ty)): (usize, (&Operand, &ScalarType))| {
            let read = operand.access().filter(|_| stage.grouping != Some(Grouping::Keys(number)));
            match read.and_then(|read| {
                Some((read.outside, self.encoded_input(read.buffer)?, self.place_in_input(read, stage)?))
            }) {
                Some((Outside::Never, input, [row, column])) if ready.contains(&input.decoded) => b.read(
                    Operand::Read(Access {
                        buffer: input.decoded,
                        positions: vec![column, row],
                        outside: Outside::Never,
                    }),
                    ty,
                ),
                Some((outside, input, at)) => input.encoding.decode(&mut b, &input.parts, ty, at, outside),
                None => b.read(operand.clone(), ty),
            }
        };
        let arguments =
            Vec::from_iter(stage.operands.iter().zip(stage.function.argument_types()).enumerate().map(argument));
        let results = b.call(&stage.function, &arguments);
        let grouping = stage.grouping.map(|grouping| match grouping {
            Grouping::Keys(keys) => Grouping::Keys(b.position(&stage.operands[keys]).expect("keys stay as they are")),
            runs @ Grouping::Runs(_) => runs,
        });
        b.finish_like(Stage { grouping, ..stage.clone() }, &results)
    }

    fn place_in_input(&self, read: &Access, stage: &Stage) -> Option<[Position; 2]> {
        let (input, shape) = (self.encoded_input(read.buffer)?, &self.buffers[self.base(read.buffer)].shape);
        input.encoding.can_guard(read.outside, shape[0].constant()? as usize).then_some(())?;
        let positions = match self.buffers[read.buffer].shape == *shape {
            true => read.positions.clone(),
            false => self.positions_in(read, shape, &stage.extents)?.into_iter().map(Position::Affine).collect(),
        };
        positions.try_into().ok()
    }

    /// Writes all of [`EncodedInput::decoded`]. Its second dimension runs along the rows.
    pub fn decoder(&self, EncodedInput { encoding, parts, decoded }: &EncodedInput) -> Stage {
        let (mut b, Buffer { ty, shape, .. }) = (StageBuilder::default(), &self.buffers[*decoded]);
        let cell = encoding.decode(
            &mut b,
            parts,
            *ty,
            [1, 0].map(|dim| Position::Affine(Affine::index(2, dim))),
            Outside::Never,
        );
        let stage = b.finish(shape.iter().map(|extent| (extent.clone(), Combine::Concat)), &[cell]);
        Stage { outputs: vec![Some(Access::of_dims(*decoded, 2, &[0, 1]))], ..stage }
    }

    /// Makes a stage that only compares write a byte for each cell, which its readers must then convert. Gives the type of those.
    pub fn compare_into_bytes(&mut self, node: NodeId) -> Option<Type> {
        let stage = self.stage(node).filter(|stage| stage.is_elementwise() && stage.function.checks().is_empty())?;
        let ([Some(write)], mut b) = (&stage.outputs[..], StageBuilder::default()) else { return None };
        let mdh::Node::Compare(op, left, right) = stage.function.node(stage.function.results()[0]) else { return None };
        let (result, [left, right]) = (write.buffer, [left, right].map(|side| b.copy(stage, side, None)));
        let holds = b.compare(op, left, right, ScalarType::Ui8);
        let ty = Type::Matrix(MatrixType::dense(ValueType::Number(ScalarType::Ui8), self.term(result).shape()));
        self.stages.nodes[node] = Node::Stage(b.finish_like(stage.clone(), &[holds]));
        for buffer in Vec::from_iter(self.buffers.keys().filter(|&buffer| self.base(buffer) == result)) {
            self.stages.buffers[buffer].ty = ScalarType::Ui8;
        }
        self.encoded_results.insert(result, (result, Encoding::Cells(ScalarType::Ui8, None)));
        Some(self.typed(result, ty).ty)
    }

    /// The values nearest to those of `term` that a user's value type has.
    pub(crate) fn rounded_to(&mut self, format: &'static CellFormat, term: Term) -> Result<Term, String> {
        let codes = self.cellwise(&[term], |f, x| f.call(&format.encode, x[0]))?;
        let values = self.cellwise(&[codes], |f, x| f.call(&format.decode, x[0]))?;
        if values.shape().iter().product::<usize>() > 1 && !self.is_from_sparse(values.buffer) {
            self.encoded_results
                .insert(values.buffer, (codes.buffer, Encoding::Cells(codes.element().storage(), Some(format))));
        }
        Ok(values)
    }
}
