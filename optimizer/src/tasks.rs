//! From a graph that is run many times over, as a model's is, to its kernels in their order.

use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;
use ir::{Graph, Opaque, Span, Type, ValueType};
use mdh::BufferId;
use mdh::graph::Node;

use crate::fusion::{self, Group, Joining};
use crate::kernel::{Pipeline, pipeline};
use crate::placement::Placed;
use crate::{Optimization, Optimizations};

/// Fewer weights are not worth packing.
const BOUND_BYTES: usize = 256;

pub enum Task {
    /// With the origins of its stages.
    Kernel(Box<Pipeline>, Vec<Span>),
    Foreign {
        number: usize,
        inputs: Vec<BufferId>,
        outputs: Vec<BufferId>,
        span: Span,
    },
}

/// Every stage has a dimension.
pub fn tasks(graph: &Graph, outputs: &[BufferId], optimizations: Optimizations) -> Vec<Task> {
    // Each buffer is a result in its own right, and no mere step towards another.
    let results = SecondaryMap::with_default(Some(Type::Scalar(ValueType::F64)));
    let placed = Placed::new(graph, &results, outputs.iter().copied(), None, optimizations);
    let task = |group: Group| {
        let spans = Vec::from_iter(group.stages.iter().map(|&stage| graph.origins[stage].span));
        if let Node::Opaque { operation: Opaque::Foreign(number), inputs, outputs } = &graph.nodes[group.stages[0]] {
            return Task::Foreign { number: *number, inputs: inputs.clone(), outputs: outputs.clone(), span: spans[0] };
        }
        let mut pipeline = pipeline(&placed, &group, &BTreeSet::new(), false);
        let (Pipeline { kernel, inputs, .. }, sizes) = (&pipeline, &pipeline.sizes_at(&graph.sizes));
        // A packed copy of what is read once would only double the memory.
        let is_reused = |id, input: &mdh::Buffer| {
            let reductions = kernel.stages.iter().filter(|stage| !stage.is_elementwise());
            let mut readers = reductions.filter(|stage| stage.reads().any(|read| read.buffer == id));
            readers.any(|stage| stage.points(sizes) > input.cells(sizes) as u64)
        };
        let weights = kernel.inputs().zip(inputs).filter(|&((id, input), &own)| {
            let is_large = input.span().constant().is_some() && input.bytes(sizes) >= BOUND_BYTES;
            graph.is_fixed(own) && is_large && is_reused(id, input)
        });
        pipeline.kernel.bound = weights.map(|((id, _), _)| id).collect();
        Task::Kernel(pipeline.into(), spans)
    };
    let joining = if optimizations.has(Optimization::Fusion) { Joining::All } else { Joining::None };
    fusion::groups(&placed, joining).into_iter().map(task).collect()
}
