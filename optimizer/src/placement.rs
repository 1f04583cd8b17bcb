//! Which stages get loops of their own, and which are computed inside their readers.
//!
//! Readers are decided first. An elementwise stage goes inside if that repeats no work, or if repeating it moves fewer bytes
//! than storing its result would.

use cranelift_entity::{EntitySet, SecondaryMap};
use ir::Graph;
use mdh::graph::{Node, NodeId};
use mdh::{Access, Affine, BinaryOp, BufferId, Combine, Grouping, Outside, Position, Producer, Stage, UnaryOp};

use crate::expression::Results;
use crate::layers::layers;
use crate::options::{Optimization, Optimizations};

/// The most operations that are composed into one scalar function. It bounds compile time and recursion.
const MAX_OPERATIONS: usize = 128;
/// What may be computed again, in additions, and how often.
const CHEAP: usize = 3;
const MOST_REPEATS: usize = 9;
/// A loop keeps no result that has fewer points behind it.
const POINTS_TO_KEEP: usize = 1 << 12;
/// A dense result of this many cells is not stored for readers that may each need only a few.
const CELLS_TO_AVOID: usize = 1 << 22;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    #[default]
    Unused,
    /// Within its readers' scalar functions.
    Inline,
    /// In the kernel of each reader, which may need it only at the entries of a sparse matrix.
    Sampled,
    Stage,
}

#[derive(Clone, Debug)]
pub struct Read {
    /// The node whose loops it runs in. The access is in terms of those.
    pub stage: NodeId,
    pub access: Access,
    /// Whether it walks the axes of the buffer as they are, and is neither shifted nor reshaped.
    is_direct: bool,
    /// Whether each cell is multiplied by that of a sparse matrix, and used for nothing else.
    is_masked: bool,
    /// Whether the cells are positions in another buffer, or keys.
    pub is_list: bool,
}

/// A node at a point of the stage that computes it.
type Instance = (NodeId, Vec<Affine>);

/// A block's graph, and what is decided about its nodes.
pub struct Placed<'a> {
    pub graph: &'a Graph,
    results: &'a Results,
    pub placements: SecondaryMap<NodeId, Placement>,
    /// Of each buffer that is in memory.
    pub reads: SecondaryMap<BufferId, Vec<Read>>,
    /// The outputs, and what opaque nodes need.
    pub exported: EntitySet<BufferId>,
    /// Whether it is computed in the first iteration of its loop only.
    pub is_once: SecondaryMap<NodeId, bool>,
    /// See [`layers`].
    pub layers: SecondaryMap<NodeId, Option<NodeId>>,
    /// Each that has loops of its own, with its inline producers.
    composed: SecondaryMap<NodeId, Option<Stage>>,
    optimizations: Optimizations,
    operations: SecondaryMap<NodeId, usize>,
    /// A product that a stage samples. A second one could be meant as the mask of the first.
    sampled_by: SecondaryMap<NodeId, Option<NodeId>>,
}

impl<'a> Placed<'a> {
    /// `invariants` are the inputs that stay the same in the loop around the block, if there is one.
    pub fn new(
        graph: &'a Graph,
        results: &'a Results,
        outputs: impl IntoIterator<Item = BufferId>,
        invariants: Option<&[BufferId]>,
        optimizations: Optimizations,
    ) -> Self {
        let (placements, reads, exported, is_once, composed, operations, sampled_by) = Default::default();
        let mut placed = Self {
            graph,
            results,
            placements,
            reads,
            exported,
            is_once,
            layers: layers(graph),
            composed,
            optimizations,
            operations,
            sampled_by,
        };
        outputs.into_iter().for_each(|output| _ = placed.exported.insert(output));
        let is_invariant = invariance(graph, invariants);
        for (id, node) in graph.nodes.iter().rev() {
            if !graph.outputs(id).into_iter().any(|output| placed.is_needed(output)) {
                continue;
            }
            placed.placements[id] = match node {
                Node::Opaque { inputs, outputs, .. } => {
                    inputs.iter().chain(outputs).for_each(|&buffer| _ = placed.exported.insert(buffer));
                    Placement::Stage
                }
                Node::Stage(stage) => placed.place(id, stage, is_invariant[id]),
            };
        }
        for id in graph.nodes.keys() {
            let has_loops = matches!(placed.placements[id], Placement::Stage | Placement::Sampled);
            placed.composed[id] = graph.stage(id).filter(|_| has_loops).map(|stage| placed.compose(stage));
        }
        placed
    }

    /// With its inline producers, unless it is opaque or has no loops of its own.
    pub fn stage(&self, node: NodeId) -> Option<&Stage> {
        self.composed[node].as_ref()
    }

    pub fn points(&self, node: NodeId) -> usize {
        let stage = self.own(node);
        let extents = stage.extents_at(&self.graph.sizes).into_iter().skip(stage.grouping.is_some().into());
        extents.map(|extent| extent as usize).fold(1, usize::saturating_mul)
    }

    pub fn cells(&self, buffer: BufferId) -> usize {
        self.graph.buffers[buffer].cells(&self.graph.sizes)
    }

    /// Whether its loops may come to run over entries, which only some accesses allow.
    pub fn meets_sparse(&self, node: NodeId) -> bool {
        self.placements[node] == Placement::Sampled
            || self.own(node).reads().any(|read| self.graph.is_from_sparse(read.buffer))
    }

    /// Of all its results.
    pub fn reads_of(&self, node: NodeId) -> impl Iterator<Item = &Read> {
        self.graph.outputs(node).into_iter().flat_map(|output| &self.reads[output])
    }

    pub fn is_exported(&self, node: NodeId) -> bool {
        self.graph.outputs(node).into_iter().any(|output| self.exported.contains(output))
    }

    /// Whether it is only a step towards the result of a call.
    pub fn is_step(&self, node: NodeId) -> bool {
        self.graph.outputs(node).into_iter().all(|output| self.results[output].is_none())
    }

    fn own(&self, node: NodeId) -> &'a Stage {
        self.graph.stage(node).expect("it is no opaque node")
    }

    fn is_needed(&self, buffer: BufferId) -> bool {
        self.exported.contains(buffer) || !self.reads[buffer].is_empty()
    }

    fn compose(&self, stage: &Stage) -> Stage {
        let producer_of = |read: &Access| match self.graph.producer(read.buffer) {
            Some(node) if self.placements[node] == Placement::Inline => {
                self.graph.inlined(read, &stage.extents).expect("it was placed inline")
            }
            _ => Producer::Memory,
        };
        let mut stage = stage.composed(&self.graph.buffers, &producer_of);
        stage.outputs.iter_mut().for_each(|output| _ = output.take_if(|write| !self.is_needed(write.buffer)));
        stage
    }

    fn place(&mut self, id: NodeId, stage: &'a Stage, is_invariant: bool) -> Placement {
        let is_for_once = |read: &Read| self.is_once[read.stage];
        let is_kept = is_invariant
            && (!self.reads_of(id).all(is_for_once) || self.is_exported(id))
            && self.is_worth_keeping(id, stage);
        let is_stored = is_kept || stage.writes().any(|write| self.graph.is_densified(write.buffer));
        if let Some(instances) =
            self.instances(id, stage).filter(|all| !is_stored && self.should_inline(id, stage, all))
        {
            stage.writes().for_each(|write| self.reads[write.buffer].clear());
            for (reader, point) in instances {
                self.operations[reader] += operations(stage);
                self.note_reads(id, reader, &point);
            }
            return Placement::Inline;
        }
        let is_once = is_kept || self.reads_of(id).any(is_for_once);
        (self.is_once[id], self.operations[id]) = (is_once, operations(stage));
        self.note_reads(id, id, &Affine::onto(stage.dimensions(), 0, &Vec::from_iter(0..stage.dimensions())));
        if !self.can_sample(id, stage) {
            return Placement::Stage;
        }
        Vec::from_iter(self.reads_of(id).map(|read| read.stage))
            .into_iter()
            .for_each(|it| self.sampled_by[it] = Some(id));
        Placement::Sampled
    }

    /// The distinct places at which its readers would compute it, if all can.
    fn instances(&self, id: NodeId, stage: &Stage) -> Option<Vec<Instance>> {
        let may_fuse = self.optimizations.has(Optimization::Fusion) || self.is_step(id);
        if self.is_exported(id) || self.is_packing(stage) || !may_fuse || self.points(id) == 0 {
            return None;
        }
        let mut instances = Vec::new();
        for read in self.reads_of(id) {
            let reader = self.own(read.stage);
            // Scalar work stays out of kernels, where it would be repeated for each cell and be part of the key.
            let suits = (stage.dimensions() == 0) == (reader.dimensions() == 0)
                && !read.is_list
                && (read.is_direct && self.is_plain(stage) && self.points(read.stage) == self.points(id)
                    || !self.meets_sparse(read.stage));
            let Producer::Stage { point, .. } = self.graph.inlined(&read.access, &reader.extents).filter(|_| suits)?
            else {
                return None;
            };
            let instance = (read.stage, point);
            if !instances.contains(&instance) {
                instances.push(instance);
            }
        }
        Some(instances)
    }

    fn should_inline(&self, id: NodeId, stage: &Stage, instances: &[Instance]) -> bool {
        let copies_in = |reader: NodeId| instances.iter().filter(|(own, _)| *own == reader).count();
        let fits =
            |&(reader, _): &Instance| self.operations[reader] + copies_in(reader) * operations(stage) <= MAX_OPERATIONS;
        let leaves_layer =
            self.layers[id].is_some() && !matches!(instances, [(it, _)] if self.layers[*it] == self.layers[id]);
        if instances.len() > MAX_OPERATIONS || leaves_layer || !instances.iter().all(fits) {
            return false;
        }
        let (cells, large) = (self.points(id), self.large_operands(id));
        let computed = instances.iter().map(|&(reader, _)| self.points(reader)).fold(0, usize::saturating_add);
        let repeats = computed.div_ceil(cells);
        let is_guarded = stage.reads().any(|read| read.outside != Outside::Never);
        let is_direct = stage.dimensions() > 0 && !self.meets_sparse(id) && !is_guarded;
        // A stored result is written, with a read for ownership, and then read each time.
        let is_cheaper = repeats <= MOST_REPEATS.min(instances.len())
            && weight(stage) <= CHEAP
            && repeats * large <= large + 2 + repeats;
        let is_avoided = cells >= CELLS_TO_AVOID && instances.iter().all(|&(reader, _)| self.meets_sparse(reader));
        repeats <= 1 || is_direct && (weight(stage) == 0 || is_cheaper || is_avoided)
    }

    fn can_sample(&self, id: NodeId, stage: &Stage) -> bool {
        let [Some(write)] = &stage.outputs[..] else { return false };
        let (cells, reads) = (self.cells(write.buffer), &self.reads[write.buffer]);
        let is_at_entries = |read: &Read| {
            read.is_direct
                && self.meets_sparse(read.stage)
                && self.placements[read.stage] == Placement::Stage
                && self.points(read.stage) == cells
        };
        let has_one_reader = reads.iter().all(|read| read.stage == reads[0].stage);
        self.optimizations.has(Optimization::Sampling)
            && !self.is_exported(id)
            && !self.graph.is_densified(write.buffer)
            && self.is_plain(stage)
            && stage.dimensions() > 2
            && self.long_axes(write.buffer).count() == 2
            && (!self.meets_sparse(id) || self.is_masked_product(id, stage))
            && reads.iter().all(is_at_entries)
            && (has_one_reader || cells >= CELLS_TO_AVOID)
    }

    /// Of two sparse matrices, where a third says which cells count.
    fn is_masked_product(&self, id: NodeId, stage: &Stage) -> bool {
        let masks_it = |read: &Read| read.is_masked && self.sampled_by[read.stage].is_none();
        let is_given =
            |read: &Access| read.buffer == self.graph.base(read.buffer) && self.entries(read.buffer).is_some();
        stage.reads().all(is_given) && self.reads_of(id).all(masks_it)
    }

    /// It must save more than reading it costs, and take no more memory than what it is made of.
    fn is_worth_keeping(&self, id: NodeId, stage: &Stage) -> bool {
        let (points, cells) = (self.points(id), stage.results().evaluate(&self.graph.sizes) as usize);
        let is_no_larger = stage.reads().any(|&Access { buffer, .. }| {
            cells <= self.entries(buffer).unwrap_or(self.cells(buffer))
                || self.graph.may_be_sparse(buffer) && cells == points
        });
        let is_costly = points > cells || weight(stage) > CHEAP || self.large_operands(id) > 1;
        self.is_packing(stage)
            || points >= POINTS_TO_KEEP && (is_no_larger || cells <= POINTS_TO_KEEP * 256) && is_costly
    }

    fn is_packing(&self, stage: &Stage) -> bool {
        stage.writes().any(|write| self.graph.is_packed(write.buffer))
    }

    /// Of a sparse input.
    fn entries(&self, buffer: BufferId) -> Option<usize> {
        self.graph.term(buffer).ty.as_matrix().entries
    }

    /// Those with as many cells as it has points.
    fn large_operands(&self, id: NodeId) -> usize {
        let mut large = self.graph.inputs(id);
        large.retain(|&buffer| self.cells(buffer) >= self.points(id));
        large.dedup();
        large.len()
    }

    pub fn long_axes(&self, buffer: BufferId) -> impl Iterator<Item = &mdh::Size> {
        self.graph.buffers[buffer].shape.iter().filter(|size| size.constant() != Some(1))
    }

    /// Whether each long axis, of at most two, is walked whole by a dimension of its own.
    fn walks_a_matrix(&self, stage: &Stage, access: &Access) -> bool {
        let (shape, mut is_free) = (&self.graph.buffers[access.buffer].shape, vec![true; stage.dimensions()]);
        let is_walked = |(position, size): (&Position, &mdh::Size)| match position {
            Position::Affine(at) => {
                *size == 1.into()
                    || at
                        .dimension()
                        .is_some_and(|dim| stage.extents[dim] == *size && std::mem::take(&mut is_free[dim]))
            }
            Position::Indirect(_) => false,
        };
        access.outside == Outside::Never && shape.len() <= 2 && access.positions.iter().zip(shape).all(is_walked)
    }

    /// Whether it reads and writes matrices only by row and column, and scans nothing.
    fn is_plain(&self, stage: &Stage) -> bool {
        stage.grouping.is_none()
            && stage.reads().chain(stage.writes()).all(|access| self.walks_a_matrix(stage, access))
            && !stage.combine.iter().any(|combine| matches!(combine, Combine::Scan(_)))
    }

    /// Those that `node` makes when `reader` computes it at `point`.
    fn note_reads(&mut self, node: NodeId, reader: NodeId, point: &[Affine]) {
        let (graph, stage) = (self.graph, self.own(node));
        let mut factors = graph.inputs(node);
        factors.retain(|&buffer| graph.may_be_sparse(buffer) && self.cells(buffer) == self.points(node));
        let is_product =
            matches!(stage.function.node(stage.function.results()[0]), mdh::Node::Binary(BinaryOp::Mul, ..));
        let is_masked = is_product && stage.dimensions() == 2 && matches!(factors[..], [a, b] if a != b);
        for (number, own) in stage.operands.iter().enumerate().filter_map(|(number, it)| Some((number, it.access()?))) {
            let (base, access) = (graph.base(own.buffer), own.substitute(self.own(reader).dimensions(), point));
            for &list in &access.with_nested()[1..] {
                let read =
                    Read { stage: reader, access: list.clone(), is_direct: false, is_masked: false, is_list: true };
                self.reads[graph.base(list.buffer)].push(read);
            }
            let is_direct = self.walks_a_matrix(stage, own) && self.long_axes(own.buffer).eq(self.long_axes(base));
            let is_list = stage.grouping == Some(Grouping::Keys(number));
            self.reads[base].push(Read { stage: reader, access, is_direct, is_masked, is_list });
        }
    }
}

fn invariance(graph: &Graph, inputs: Option<&[BufferId]>) -> SecondaryMap<NodeId, bool> {
    let mut is_invariant = SecondaryMap::new();
    let Some(inputs) = inputs else { return is_invariant };
    for node in graph.nodes.keys().filter(|&node| graph.stage(node).is_some()) {
        // A plan is made for the constants that it knows.
        let is_given = |buffer| graph.buffers[buffer].role != mdh::Role::Input || inputs.contains(&buffer);
        let stays = |buffer| graph.producer(buffer).map_or_else(|| is_given(buffer), |producer| is_invariant[producer]);
        is_invariant[node] = graph.inputs(node).into_iter().all(stays);
    }
    is_invariant
}

fn operations(stage: &Stage) -> usize {
    stage.function.nodes().filter(|(_, node, _)| !node.operands().is_empty()).count().max(1)
}

/// Roughly, in additions.
fn weight(stage: &Stage) -> usize {
    let of = |(_, node, _)| match node {
        mdh::Node::Argument(_) | mdh::Node::Constant(_) => 0,
        mdh::Node::Unary(op, _) if op.is_approximate() || op == UnaryOp::Sqrt => 16,
        mdh::Node::Binary(op, ..) if op.definition().is_approximate => 8,
        mdh::Node::Binary(BinaryOp::Div | BinaryOp::Rem, ..) => 8,
        _ => 1,
    };
    stage.function.nodes().map(of).sum()
}
