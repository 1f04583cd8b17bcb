//! Which md_homs get loops of their own, and which are computed inside their readers.
//!
//! Readers are decided first. One that works cell by cell goes inside if that repeats no work, or if repeating it moves
//! fewer bytes than storing its result would.

use cranelift_entity::SecondaryMap;
use ir::{Graph, Hom, HomOperand, Node, NodeId, Term};
use mdh::{BinaryOp, Combine, UnaryOp};

use crate::cells::{Cells, Point, Source, own_point};
use crate::expression::Origin;
use crate::{Optimization, Optimizations};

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
    /// An input or a constant.
    Given,
    /// Within its readers' scalar functions.
    Inline,
    /// In the kernel of each reader, which may need it only at the entries of a sparse matrix.
    Sampled,
    Stage,
}

#[derive(Clone, Debug)]
pub struct Read {
    /// The node whose loops it runs in.
    pub stage: NodeId,
    pub cells: Cells,
    /// Whether it goes by row and column, and not through an [`ir::View`] or another shape.
    is_direct: bool,
    /// Whether each cell is multiplied by that of a sparse matrix, and used for nothing else.
    is_masked: bool,
    /// Whether the cells are positions in another matrix, or keys.
    pub is_list: bool,
}

/// A block's md_homs, and what is decided about them.
pub struct Placed<'a> {
    pub graph: &'a Graph,
    pub origins: &'a SecondaryMap<NodeId, Origin>,
    pub placements: SecondaryMap<NodeId, Placement>,
    /// Of each node that is not inline.
    pub reads: SecondaryMap<NodeId, Vec<Read>>,
    /// The outputs, and what operations on strings need.
    pub is_exported: SecondaryMap<NodeId, bool>,
    /// Whether it is computed in the first iteration of its loop only.
    pub is_once: SecondaryMap<NodeId, bool>,
    optimizations: Optimizations,
    operations: SecondaryMap<NodeId, usize>,
    /// A product that a stage samples. A second one could be meant as the mask of the first.
    sampled_by: SecondaryMap<NodeId, Option<NodeId>>,
}

impl<'a> Placed<'a> {
    /// `invariants` are the inputs that stay the same in the loop around the block, if there is one.
    pub fn new(
        graph: &'a Graph,
        origins: &'a SecondaryMap<NodeId, Origin>,
        outputs: &[Term],
        invariants: Option<&[NodeId]>,
        optimizations: Optimizations,
    ) -> Self {
        let (placements, reads, is_exported, is_once, operations, sampled_by) = Default::default();
        let mut placed =
            Self { graph, origins, placements, reads, is_exported, is_once, optimizations, operations, sampled_by };
        outputs.iter().for_each(|output| placed.is_exported[output.node] = true);
        let is_invariant = invariance(graph, invariants);
        for (id, node) in graph.nodes.iter().rev() {
            if !placed.is_exported[id] && placed.reads[id].is_empty() {
                continue;
            }
            placed.placements[id] = match node {
                Node::Input | Node::Constant(_) => Placement::Given,
                Node::Text(_, operands) => {
                    operands.iter().map(|term| term.node).chain([id]).for_each(|node| placed.is_exported[node] = true);
                    Placement::Stage
                }
                Node::Hom(hom) => placed.place(id, hom, is_invariant[id]),
            };
        }
        placed
    }

    pub fn hom(&self, node: NodeId) -> &'a Hom {
        let Node::Hom(hom) = &self.graph.nodes[node] else { panic!("{node} is given, not computed") };
        hom
    }

    pub fn extents(&self, node: NodeId) -> Vec<usize> {
        self.hom(node).dimensions.iter().map(|&(extent, _)| extent).collect()
    }

    pub fn points(&self, node: NodeId) -> usize {
        let hom = self.hom(node);
        hom.dimensions[hom.is_keyed.into()..].iter().map(|&(extent, _)| extent).fold(1, usize::saturating_mul)
    }

    /// Whether its loops may come to run over entries, which only some accesses allow.
    pub fn meets_sparse(&self, node: NodeId) -> bool {
        self.placements[node] == Placement::Sampled
            || self.terms(self.hom(node)).any(|term| self.graph.is_from_sparse(term))
    }

    fn terms(&self, hom: &'a Hom) -> impl Iterator<Item = Term> {
        hom.operands.iter().flat_map(|&operand| self.graph.terms(operand))
    }

    fn place(&mut self, id: NodeId, hom: &'a Hom, is_invariant: bool) -> Placement {
        let is_for_once = |read: &Read| self.is_once[read.stage];
        let is_kept = is_invariant
            && !self.reads[id].iter().all(is_for_once) | self.is_exported[id]
            && self.is_worth_keeping(id, hom);
        let size = operations(hom);
        if let Some(instances) = self.instances(id, hom).filter(|all| !is_kept && self.should_inline(id, hom, all)) {
            self.reads[id].clear();
            for (stage, point) in instances {
                self.operations[stage] += size;
                self.note_reads(hom, stage, &point);
            }
            return Placement::Inline;
        }
        self.is_once[id] = is_kept || self.reads[id].iter().any(is_for_once);
        self.operations[id] = size;
        self.note_reads(hom, id, &own_point(hom));
        if !self.can_sample(id, hom) {
            return Placement::Stage;
        }
        self.reads[id].iter().for_each(|read| self.sampled_by[read.stage] = Some(id));
        Placement::Sampled
    }

    /// The distinct places at which its readers would compute it, if all can.
    fn instances(&self, id: NodeId, hom: &Hom) -> Option<Vec<(NodeId, Point)>> {
        let is_cellwise = hom.dimensions.iter().all(|(extent, combine)| *extent == 1 || *combine == Combine::Concat);
        let may_fuse = self.optimizations.has(Optimization::Fusion) || self.origins[id].result.is_none();
        if self.is_exported[id] || hom.is_packing || !is_cellwise || !may_fuse || self.points(id) == 0 {
            return None;
        }
        let mut instances = Vec::new();
        for read in &self.reads[id] {
            let dimensions = self.hom(read.stage).dimensions.len();
            // Scalar work stays out of kernels, where it would be repeated for each cell and be part of the key.
            let suits = hom.dimensions.is_empty() == (dimensions == 0)
                && !read.is_list
                && (read.is_direct && hom.is_plain() && self.points(read.stage) == self.points(id)
                    || !self.meets_sparse(read.stage));
            let instance = (read.stage, read.cells.point_of(hom, dimensions).filter(|_| suits)?);
            if !instances.contains(&instance) {
                instances.push(instance);
            }
        }
        Some(instances)
    }

    fn should_inline(&self, id: NodeId, hom: &'a Hom, instances: &[(NodeId, Point)]) -> bool {
        let copies_in = |stage: NodeId| instances.iter().filter(|(own, _)| *own == stage).count();
        let fits = |&(stage, _): &(NodeId, Point)| {
            self.operations[stage] + copies_in(stage) * operations(hom) <= MAX_OPERATIONS
        };
        if instances.len() > MAX_OPERATIONS || !instances.iter().all(fits) {
            return false;
        }
        let (cells, large) = (self.points(id), self.large_operands(id, hom));
        let computed = instances.iter().map(|&(stage, _)| self.points(stage)).fold(0, usize::saturating_add);
        let repeats = computed.div_ceil(cells);
        let is_guarded = |operand: &HomOperand| matches!(*operand, HomOperand::View(view) if self.graph.views[view].outside != ir::Outside::Never);
        let is_direct = !hom.dimensions.is_empty() && !self.meets_sparse(id) && !hom.operands.iter().any(is_guarded);
        // A stored result is written, with a read for ownership, and then read each time.
        let is_cheaper = repeats <= MOST_REPEATS.min(instances.len())
            && weight(hom) <= CHEAP
            && repeats * large <= large + 2 + repeats;
        let is_avoided = cells >= CELLS_TO_AVOID && instances.iter().all(|&(stage, _)| self.meets_sparse(stage));
        repeats <= 1 || is_direct && (weight(hom) == 0 || is_cheaper || is_avoided)
    }

    fn can_sample(&self, id: NodeId, hom: &Hom) -> bool {
        let ([rows, columns], reads) = (hom.shape(), &self.reads[id]);
        let is_at_entries = |read: &Read| {
            read.is_direct
                && self.meets_sparse(read.stage)
                && self.placements[read.stage] == Placement::Stage
                && self.points(read.stage) == rows * columns
        };
        let has_one_reader = reads.iter().all(|read| read.stage == reads[0].stage);
        self.optimizations.has(Optimization::Sampling)
            && !self.is_exported[id]
            && hom.is_plain()
            && hom.dimensions.len() > 2
            && rows.min(columns) > 1
            && (!self.meets_sparse(id) || self.is_masked_product(id, hom))
            && reads.iter().all(is_at_entries)
            && (has_one_reader || rows * columns >= CELLS_TO_AVOID)
    }

    /// Of two sparse matrices, where a third says which cells count.
    fn is_masked_product(&self, id: NodeId, hom: &'a Hom) -> bool {
        let is_given = |term: Term| term.ty.as_matrix().entries.is_some();
        let masks_it = |read: &Read| read.is_masked && self.sampled_by[read.stage].is_none();
        self.terms(hom).all(is_given) && self.reads[id].iter().all(masks_it)
    }

    /// It must save more than reading it costs, and take no more memory than what it is made of.
    fn is_worth_keeping(&self, id: NodeId, hom: &'a Hom) -> bool {
        let (points, cells) = (self.points(id), hom.shape()[0] * hom.shape()[1]);
        let stored = |term: Term| term.ty.as_matrix().entries.unwrap_or(term.shape()[0] * term.shape()[1]);
        let is_no_larger =
            self.terms(hom).any(|term| cells <= stored(term) || self.graph.may_be_sparse(term) && cells == points);
        let is_costly = points > cells || weight(hom) > CHEAP || self.large_operands(id, hom) > 1;
        hom.is_packing || points >= POINTS_TO_KEEP && (is_no_larger || cells <= POINTS_TO_KEEP * 256) && is_costly
    }

    /// Those with as many cells as it has points.
    fn large_operands(&self, id: NodeId, hom: &'a Hom) -> usize {
        let mut large: Vec<_> =
            self.terms(hom).filter(|term| term.shape()[0] * term.shape()[1] >= self.points(id)).collect();
        large.dedup();
        large.len()
    }

    fn note_reads(&mut self, hom: &Hom, stage: NodeId, point: &Point) {
        let factors: Vec<_> =
            self.terms(hom).filter(|&term| self.graph.may_be_sparse(term) && term.shape() == hom.shape()).collect();
        let is_product = matches!(hom.function.node(hom.function.results()[0]), mdh::Node::Binary(BinaryOp::Mul, ..));
        let is_masked = is_product && hom.dimensions.len() == 2 && matches!(factors[..], [a, b] if a.node != b.node);
        for (number, &operand) in hom.operands.iter().enumerate() {
            let Source::Cells(cells) = Source::of(self.graph, operand, point, self.hom(stage).dimensions.len()) else {
                continue;
            };
            let is_direct = match (operand, &self.graph.nodes[cells.node]) {
                (HomOperand::Read(term, _), Node::Hom(producer)) => producer.axes_under(term.ty.as_matrix()).is_some(),
                _ => false,
            };
            for cells in cells.lists() {
                self.reads[cells.node].push(Read { stage, cells, is_direct: false, is_masked: false, is_list: true });
            }
            let is_list = hom.is_keyed && number + 1 == hom.operands.len();
            self.reads[cells.node].push(Read { stage, cells, is_direct, is_masked, is_list });
        }
    }
}

fn invariance(graph: &Graph, inputs: Option<&[NodeId]>) -> SecondaryMap<NodeId, bool> {
    let mut is_invariant = SecondaryMap::new();
    inputs.into_iter().flatten().for_each(|&input| is_invariant[input] = true);
    for (id, node) in graph.nodes.iter().filter(|_| inputs.is_some()) {
        is_invariant[id] = match node {
            Node::Input => is_invariant[id],
            // A plan is made for the values that it knows.
            Node::Constant(_) => true,
            Node::Text(..) => false,
            Node::Hom(hom) => {
                hom.operands.iter().flat_map(|&operand| graph.terms(operand)).all(|term| is_invariant[term.node])
            }
        };
    }
    is_invariant
}

fn operations(hom: &Hom) -> usize {
    hom.function.nodes().filter(|(_, node, _)| !node.operands().is_empty()).count().max(1)
}

/// Roughly, in additions.
fn weight(hom: &Hom) -> usize {
    let of = |(_, node, _)| match node {
        mdh::Node::Argument(_) | mdh::Node::Constant(_) => 0,
        mdh::Node::Unary(op, _) if op.is_approximate() || op == UnaryOp::Sqrt => 16,
        mdh::Node::Binary(BinaryOp::Div | BinaryOp::Rem | BinaryOp::Pow, ..) => 8,
        _ => 1,
    };
    hom.function.nodes().map(of).sum()
}
