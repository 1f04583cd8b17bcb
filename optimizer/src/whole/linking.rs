//! From a graph with views to a kernel, in which each buffer has one shape.

use std::collections::{HashMap, HashSet};

use ir::{Fault, Graph, Span, Term, Type, ValueType};
use mdh::graph::NodeId;
use mdh::{Access, Buffer, BufferId, Grouping, Kernel, Outside, Producer, Role, Size, Stage};

use super::Port;

/// As for a kernel file.
const MOST_STAGES: usize = 4096;

struct Linker<'a> {
    graph: &'a Graph,
    kernel: Kernel,
    /// For each buffer or view of the graph, one of the kernel with the same cells in the same order.
    own: HashMap<BufferId, BufferId>,
}

/// `span` is blamed for what no operation is.
pub(crate) fn link(
    graph: &mut Graph,
    inputs: &[(&Port, Term)],
    outputs: &[(&str, Term)],
    span: Span,
) -> Result<Kernel, Fault> {
    let sizes = |shape: &[usize]| Vec::from_iter(shape.iter().map(|&extent| Size::from(extent as i64)));
    let views = Vec::from_iter(outputs.iter().map(|(_, it)| graph.view(it.buffer, sizes(&it.as_stored(it.shape())))));
    let mut linker = Linker { graph, kernel: Kernel::new(""), own: HashMap::new() };
    for (Port { name, shape }, term) in inputs {
        let buffer = Buffer::dense(name, term.element().storage(), sizes(shape), Role::Input);
        linker.own.insert(term.buffer, linker.kernel.buffers.push(buffer));
    }
    let nodes = needed(graph, outputs.iter().map(|(_, term)| term.buffer).collect());
    if nodes.len() > MOST_STAGES {
        return Err(Fault::new(span, format!("this has {} stages, and a kernel may have {MOST_STAGES}", nodes.len())));
    }
    nodes.into_iter().try_for_each(|node| linker.add(node).map_err(|why| Fault::new(graph.origins[node].span, why)))?;
    for (&(name, term), view) in outputs.iter().zip(views) {
        if term.element() == ValueType::Text || term.shape().contains(&0) {
            return Err(Fault::new(span, format!("`{name}` must hold numbers, and at least one")));
        }
        let axes = if matches!(term.ty, Type::Scalar(_)) { 0 } else { 2 };
        let shape = sizes(&term.shape());
        let output = Buffer::dense(name, term.element().storage(), shape[..axes].to_vec(), Role::Output);
        let from = linker.access(Access::of_dims(view, 2, &term.as_stored([0, 1])), &shape);
        let to = Access::of_dims(linker.kernel.buffers.push(output), 2, &[0, 1][..axes]);
        linker.copy(from, to, &shape);
    }
    Ok(linker.kernel)
}

/// Ascending.
fn needed(graph: &Graph, mut open: Vec<BufferId>) -> Vec<NodeId> {
    let mut nodes = HashSet::new();
    while let Some(buffer) = open.pop() {
        if let Some(node) = graph.producer(buffer).filter(|&node| nodes.insert(node)) {
            open.extend(graph.inputs(node).into_iter().chain(graph.stage(node).and_then(Stage::group_buffer)));
        }
    }
    graph.nodes.keys().filter(|node| nodes.contains(node)).collect()
}

impl Linker<'_> {
    fn add(&mut self, node: NodeId) -> Result<(), &'static str> {
        let graph = self.graph;
        let stage = graph.stage(node).ok_or("a kernel cannot hold a string")?;
        if stage.points(&[]) == 0 || stage.reads().any(|read| graph.buffers[read.buffer].cells(&[]) == 0) {
            return Err("a kernel cannot hold an empty matrix");
        }
        if !stage.writes().all(|write| graph.is_written_whole(write.buffer)) {
            return Err("a kernel that skips cells of its output cannot be part of another");
        }
        let known = |read: &Access| graph.scalar_in(read.buffer).filter(|_| read.outside == Outside::Never);
        let mut stage = stage
            .composed(&graph.buffers, &|read| known(read).map_or(Producer::Memory, Producer::Constant))
            .with_a_dimension();
        if let Some(Grouping::Runs(starts)) = &mut stage.grouping {
            *starts = self.shaped(*starts);
        }
        let extents = stage.extents.clone();
        let stage = stage.with_accesses(&mut |access| *access = self.access(access.clone(), &extents));
        self.kernel.stages.push(stage);
        Ok(())
    }

    /// That of a buffer which is no view.
    fn stored(&mut self, base: BufferId) -> BufferId {
        let Self { graph, kernel, own } = self;
        let name = format!("temp{}", kernel.buffers.len());
        *own.entry(base).or_insert_with(|| kernel.buffers.push(Buffer { name, ..graph.buffers[base].clone() }))
    }

    /// The lists in `access` are the kernel's already.
    fn access(&mut self, access: Access, extents: &[Size]) -> Access {
        let buffer = self.stored(self.graph.base(access.buffer));
        match self.graph.positions_in(&access, &self.kernel.buffers[buffer].shape, extents) {
            Some(positions) => Access::affine(buffer, positions),
            None => Access { buffer: self.shaped(access.buffer), ..access },
        }
    }

    /// One that has the very shape of `view`. It is a copy if the stored one has another.
    fn shaped(&mut self, view: BufferId) -> BufferId {
        let (graph, stored) = (self.graph, self.stored(self.graph.base(view)));
        let (shape, own) = (&graph.buffers[view].shape, self.kernel.buffers[stored].clone());
        let known = [Some(&stored), self.own.get(&view)].into_iter().flatten();
        if let Some(&known) = known.into_iter().find(|&&known| self.kernel.buffers[known].shape == *shape) {
            return known;
        }
        let whole = |buffer, shape: &[Size]| Access::of_dims(buffer, shape.len(), &Vec::from_iter(0..shape.len()));
        let mut temporary = |shape: Vec<Size>| {
            self.kernel.buffers.push(Buffer::dense(format!("{}.reshaped", own.name), own.ty, shape, Role::Temporary))
        };
        let copy = temporary(shape.clone());
        let from = match graph.positions_in(&whole(view, shape), &own.shape, shape) {
            Some(positions) => Access::affine(stored, positions),
            None => {
                let flat = temporary(vec![own.span()]);
                let [to, from] = [whole(stored, &own.shape), whole(copy, shape)]
                    .map(|it| Access::affine(flat, self.kernel.address(&it, it.positions.len())));
                self.copy(whole(stored, &own.shape), to, &own.shape);
                from
            }
        };
        self.copy(from, whole(copy, shape), shape);
        if view != graph.base(view) {
            self.own.insert(view, copy);
        }
        copy
    }

    fn copy(&mut self, from: Access, to: Access, extents: &[Size]) {
        self.kernel.stages.push(Stage::copy(extents, &self.kernel.buffers, [[from, to]]));
    }
}
