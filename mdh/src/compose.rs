//! Composing producers into their consumer, which then computes their cells where it would have read them.

use crate::{Access, Affine, Buffers, Grouping, NodeId, Operand, Scalar, Stage, StageBuilder};

/// Where the cell behind an access comes from.
pub enum Producer<'a> {
    Memory,
    Constant(Scalar),
    /// A stage that only concatenates, at a point that is a function of the consumer's indices.
    Stage {
        stage: &'a Stage,
        result: usize,
        point: Vec<Affine>,
    },
}

struct Composer<'a, 'b> {
    buffers: &'b Buffers,
    producer_of: &'b dyn Fn(&Access) -> Producer<'a>,
    dimensions: usize,
    builder: StageBuilder,
    /// The results of each producer at each of its points.
    computed: Vec<(&'a Stage, Vec<Affine>, Vec<NodeId>)>,
}

impl Stage {
    /// The producers' own reads are put to `producer_of` too, in this stage's indices. A buffer of another type than its
    /// argument is converted.
    #[must_use]
    pub fn composed<'a>(&self, buffers: &Buffers, producer_of: &dyn Fn(&Access) -> Producer<'a>) -> Self {
        let (builder, computed) = Default::default();
        let mut composer = Composer { buffers, producer_of, dimensions: self.dimensions(), builder, computed };
        let results = composer.call(self, self.operands.iter().cloned());
        let grouping = self.grouping.map(|grouping| match grouping {
            Grouping::Keys(keys) => {
                Grouping::Keys(composer.builder.position(&self.operands[keys]).expect("keys stay in memory"))
            }
            runs @ Grouping::Runs(_) => runs,
        });
        composer.builder.finish_like(Self { grouping, ..self.clone() }, &results)
    }

    /// The dimension along each axis of a write, if every axis is one whole dimension or the constant 0.
    pub fn axis_dims(&self, write: &Access) -> Option<Vec<Option<usize>>> {
        let along = |position: &Affine| match position.dimension() {
            None if *position == Affine::constant(self.dimensions(), 0) => Some(None),
            dim => dim.map(Some),
        };
        write.affine_positions()?.into_iter().map(along).collect()
    }

    /// The point that writes `result` at `positions`, which are functions of a consumer's `dimensions`.
    pub fn point_behind(&self, result: usize, positions: &[&Affine], dimensions: usize) -> Option<Vec<Affine>> {
        let mut point = vec![Affine::constant(dimensions, 0); self.dimensions()];
        for (dim, &position) in self.axis_dims(self.outputs[result].as_ref()?)?.into_iter().zip(positions) {
            dim.inspect(|&dim| point[dim] = position.clone());
        }
        Some(point)
    }
}

impl<'a> Composer<'a, '_> {
    fn call(&mut self, stage: &Stage, operands: impl Iterator<Item = Operand>) -> Vec<NodeId> {
        let arguments: Vec<_> = operands.map(|operand| self.value(operand)).collect();
        self.builder.call(&stage.function, &arguments)
    }

    fn value(&mut self, operand: Operand) -> NodeId {
        match operand.access().map_or(Producer::Memory, self.producer_of) {
            Producer::Memory => self.builder.read(operand.clone(), operand.ty(self.buffers)),
            Producer::Constant(value) => self.builder.constant(value),
            Producer::Stage { stage, result, point } => self.results(stage, point)[result],
        }
    }

    fn results(&mut self, stage: &'a Stage, point: Vec<Affine>) -> &[NodeId] {
        let known = self.computed.iter().position(|(own, at, _)| std::ptr::eq(*own, stage) && *at == point);
        let number = known.unwrap_or_else(|| {
            let dimensions = self.dimensions;
            let results = self.call(stage, stage.operands.iter().map(|operand| operand.substitute(dimensions, &point)));
            self.computed.push((stage, point, results));
            self.computed.len() - 1
        });
        &self.computed[number].2
    }
}
