//! How the properties of a matrix's cells follow from the md_homs that compute them.

mod symmetry;
mod zeros;

use cranelift_entity::SecondaryMap;
use mdh::{Access, Affine, BufferId, Scalar, Stage};

use super::fact::{Origin, Properties, Source};
use super::{Fact, Sparsity};
use crate::{Graph, MatrixType, Term};

/// The properties of all buffers of one call's graph.
pub(super) struct Derived<'a> {
    pub graph: &'a Graph,
    pub values: &'a SecondaryMap<BufferId, Option<Scalar>>,
    buffers: SecondaryMap<BufferId, Properties>,
}

impl<'a> Derived<'a> {
    /// `inputs` stand for `operands`.
    pub fn new(
        graph: &'a Graph,
        inputs: &[Term],
        operands: &[&Fact],
        values: &'a SecondaryMap<BufferId, Option<Scalar>>,
    ) -> Self {
        let mut derived = Self { graph, values, buffers: SecondaryMap::new() };
        for (input, fact) in inputs.iter().zip(operands) {
            derived.buffers[input.buffer] = fact.properties();
        }
        for stage in graph.nodes.keys().filter_map(|node| graph.stage(node)).filter(|stage| stage.dimensions() > 0) {
            // Only the first result is followed.
            let Some(write) = stage.outputs[0].as_ref().filter(|it| graph.is_written_whole(it.buffer)) else {
                continue;
            };
            let (sparsity, is_symmetric) = (zeros::sparsity(stage, &derived), symmetry::holds(stage, write, &derived));
            derived.buffers[write.buffer] = Properties { sparsity, is_symmetric, ..Properties::default() };
        }
        derived
    }

    pub fn of(&self, term: Term) -> Properties {
        let own = &self.buffers[term.buffer];
        let sparsity = self.values[term.buffer].map_or(own.sparsity, Sparsity::of_value);
        match self.is_transposed(term) {
            Some(false) => Properties { sparsity, ..own.clone() },
            Some(true) => {
                let origin = own.origin.map(|origin| Origin { is_transposed: !origin.is_transposed, ..origin });
                Properties { sparsity, is_symmetric: own.is_symmetric, literal: None, origin }
            }
            None => sparsity.into(),
        }
    }

    /// Whose cell an unguarded access reads, and at which row and column of theirs.
    pub fn cell(&self, stage: &Stage, access: &Access) -> Option<(Source, [Affine; 2])> {
        let term = self.graph.term(access.buffer);
        let [row, column] = self.graph.row_and_column(term, access, &stage.extents)?;
        Some(match self.buffers[term.buffer].origin {
            Some(Origin { matrix, is_transposed: true }) => (Source::Value(matrix), [column, row]),
            Some(Origin { matrix, .. }) => (Source::Value(matrix), [row, column]),
            None => (Source::Buffer(term.buffer), [row, column]),
        })
    }

    fn is_transposed(&self, term: Term) -> Option<bool> {
        let own = MatrixType::dense(term.element(), self.graph.term(term.buffer).shape());
        [own, own.transposed()].iter().position(|&ty| ty == term.ty.as_matrix()).map(|position| position == 1)
    }
}
