//! Which stages share a kernel.
//!
//! Stages join if they can walk common rows together, each needing only its own row of the others' results. The lowering
//! then runs them a tile of rows at a time, so what passes between them, or what several read, crosses the memory bus
//! once or never. The joins that save most bytes are made first.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use ir::{Node, NodeId};
use mdh::Combine;

use crate::cells::Cells;
use crate::placement::{Placed, Placement, Read};

/// Less stays in a cache anyway, and separate kernels are shared by more places.
const BYTES_TO_SAVE: usize = 256 << 10;
/// With more points than this for each byte saved, the saving would not show.
const MOST_POINTS_A_BYTE: usize = 256;
/// It bounds the time to compile a kernel, and the decisions in tuning it.
const MAX_STAGES: usize = 16;
/// How many earlier readers of a matrix each is tried with.
const SIBLINGS: usize = 4;
const MAX_SEARCH_STEPS: usize = 1000;

pub struct Group {
    /// Ascending.
    pub stages: Vec<NodeId>,
    /// If they walk common rows, the dimension of each along which those lie.
    pub rows: Option<Vec<usize>>,
}

struct Fusion<'a> {
    placed: &'a Placed<'a>,
    /// Of each stage.
    groups: SecondaryMap<NodeId, Option<Rc<Group>>>,
    /// What each stage reads, and the stages among that.
    reads: SecondaryMap<NodeId, Vec<&'a Read>>,
    producers: SecondaryMap<NodeId, Vec<NodeId>>,
    readers: SecondaryMap<NodeId, Vec<NodeId>>,
}

/// Each comes after those that it reads.
pub fn groups(placed: &Placed, joins_rows: bool) -> Vec<Group> {
    let (groups, reads, producers, readers) = Default::default();
    let mut fusion = Fusion { placed, groups, reads, producers, readers };
    let stages: Vec<_> =
        placed.graph.nodes.keys().filter(|&node| placed.placements[node] == Placement::Stage).collect();
    fusion.connect(&stages);
    if joins_rows {
        fusion.savings().into_iter().for_each(|pair| fusion.join(pair));
    }
    stages.iter().rev().for_each(|&stage| fusion.attach(stage));
    fusion.in_order(&stages)
}

impl<'a> Fusion<'a> {
    fn connect(&mut self, stages: &[NodeId]) {
        let placed = self.placed;
        let mut edges = Vec::new();
        for (node, read) in placed.reads.iter().flat_map(|(node, reads)| reads.iter().map(move |read| (node, read))) {
            self.reads[read.stage].push(read);
            match placed.placements[read.stage] {
                Placement::Sampled => {
                    edges.extend(placed.reads[read.stage].iter().map(|sampler| (node, sampler.stage)))
                }
                _ => edges.push((node, read.stage)),
            }
        }
        for &stage in stages {
            self.set(Group { stages: vec![stage], rows: None });
            if let Node::Text(_, operands) = &placed.graph.nodes[stage] {
                edges.extend(operands.iter().map(|operand| (operand.node, stage)));
            }
        }
        for (producer, reader) in
            edges.into_iter().filter(|&(producer, _)| placed.placements[producer] == Placement::Stage)
        {
            self.producers[reader].push(producer);
            self.readers[producer].push(reader);
        }
    }

    fn set(&mut self, group: Group) {
        let group = Rc::new(group);
        group.stages.iter().for_each(|&stage| self.groups[stage] = Some(group.clone()));
    }

    fn of(&self, stage: NodeId) -> &Group {
        self.groups[stage].as_ref().expect("it is a stage")
    }

    /// Pairs of stages of which one reads the other, or which read the same matrix. The most gainful come first.
    fn savings(&self) -> Vec<[NodeId; 2]> {
        let (placed, mut savings) = (self.placed, Vec::new());
        for (node, reads) in placed.reads.iter() {
            let Some(bytes) = reads.first().map(|read| read.cells.bytes()).filter(|&bytes| bytes >= BYTES_TO_SAVE)
            else {
                continue;
            };
            let gains =
                |&stage: &NodeId| self.can_walk_rows(stage) && placed.points(stage) / MOST_POINTS_A_BYTE <= bytes;
            let readers: Vec<_> =
                BTreeSet::from_iter(reads.iter().map(|read| read.stage)).into_iter().filter(gains).collect();
            for (number, &reader) in readers.iter().enumerate() {
                savings.extend(gains(&node).then_some((bytes.saturating_mul(3), [node, reader])));
                savings.extend(
                    readers[number.saturating_sub(SIBLINGS)..number].iter().map(|&earlier| (bytes, [earlier, reader])),
                );
            }
        }
        savings.sort_by_key(|&(bytes, _)| Reverse(bytes));
        savings.into_iter().map(|(_, pair)| pair).collect()
    }

    fn can_walk_rows(&self, node: NodeId) -> bool {
        self.placed.placements[node] == Placement::Stage
            && matches!(&self.placed.graph.nodes[node], Node::Hom(hom) if !hom.dimensions.is_empty())
            && self.placed.points(node) > 0
            && !self.placed.meets_sparse(node)
    }

    /// Joins their groups, and all those that lie between them, if these have common rows.
    fn join(&mut self, pair: [NodeId; 2]) {
        let [first, second] = pair.map(|stage| &self.of(stage).stages);
        if first == second || first.len() + second.len() > MAX_STAGES {
            return;
        }
        let [later, earlier] = [&self.readers, &self.producers].map(|edges| self.reached(pair, edges));
        let stages: Vec<_> = later.intersection(&earlier).copied().collect();
        let is_fit =
            |&stage: &NodeId| self.can_walk_rows(stage) && self.placed.is_once[stage] == self.placed.is_once[pair[0]];
        let mut rows = Vec::new();
        if stages.len() <= MAX_STAGES
            && stages.iter().all(is_fit)
            && self.can_share_buffers(&stages)
            && self.find_rows(&stages, &mut rows, &mut 0)
        {
            self.set(Group { stages, rows: Some(rows) });
        }
    }

    /// A group runs as one, so whatever reaches a stage reaches its group.
    fn reached(&self, from: [NodeId; 2], edges: &SecondaryMap<NodeId, Vec<NodeId>>) -> BTreeSet<NodeId> {
        let (mut reached, mut open) = (BTreeSet::new(), from.to_vec());
        while let Some(next) = open.pop() {
            for &stage in self.of(next).stages.iter().filter(|&&stage| reached.insert(stage)) {
                open.extend(&edges[stage]);
            }
        }
        reached
    }

    /// Extends `rows`, which has a dimension for each of the first stages, to all.
    fn find_rows(&self, stages: &[NodeId], rows: &mut Vec<usize>, steps: &mut usize) -> bool {
        let Some(&stage) = stages.get(rows.len()) else { return true };
        let (placed, extents) = (self.placed, self.placed.extents(stage));
        for dim in (0..extents.len()).filter(|&dim| extents[dim] > 1 && self.can_be_rows(stage, dim)) {
            let is_met = |read: &&Read| {
                let Some(producer) = stages.iter().position(|&stage| stage == read.cells.node) else { return true };
                placed.hom(read.cells.node).dimensions[rows[producer]].1 == Combine::Concat
                    && read.cells.keeps_to_its_row(dim, &extents)
            };
            let is_as_long = rows.first().is_none_or(|&first| placed.extents(stages[0])[first] == extents[dim]);
            *steps += 1;
            if is_as_long && *steps < MAX_SEARCH_STEPS && self.reads[stage].iter().all(is_met) {
                rows.push(dim);
                if self.find_rows(stages, rows, steps) {
                    return true;
                }
                rows.pop();
            }
        }
        false
    }

    /// A tile of rows must be contiguous in the result, and in whatever is too large for a cache.
    fn can_be_rows(&self, stage: NodeId, dim: usize) -> bool {
        let hom = self.placed.hom(stage);
        let is_slowest = |cells: &Cells| cells.long_axes().skip(1).all(|axis| axis.at.steps[dim] == 0);
        let is_first_combined = hom.dimensions[..dim].iter().all(|(_, combine)| *combine == Combine::Concat);
        let can_cut = match &hom.dimensions[dim].1 {
            Combine::Concat => !hom.is_keyed && is_slowest(&Cells::written(stage, hom)),
            Combine::Reduce(operator) => is_first_combined || operator.is_commutative(),
            Combine::Scan(_) => false,
        };
        can_cut && self.reads[stage].iter().all(|read| read.cells.bytes() < BYTES_TO_SAVE || is_slowest(&read.cells))
    }

    /// A result is one buffer within its kernel, and a guard compares positions with that buffer's own axes.
    fn can_share_buffers(&self, stages: &[NodeId]) -> bool {
        stages.iter().all(|&stage| shape_within(self.placed, stage, stages).is_some())
    }

    /// A step towards a built-in's result goes into the kernel that reads it, which spares a launch.
    fn attach(&mut self, stage: NodeId) {
        let (placed, Some(&reader)) = (self.placed, self.readers[stage].first()) else { return };
        let (own, group) = (self.of(stage), self.of(reader));
        // The executor needs the positions at which a sparse matrix is read.
        let is_inside =
            |read: &Read| group.stages.contains(&read.stage) && !(read.is_list && placed.meets_sparse(read.stage));
        let is_step = !placed.is_exported[stage] && placed.origins[stage].result.is_none();
        if is_step
            && own.rows.is_none()
            && group.rows.is_none()
            && placed.is_once[stage] == placed.is_once[reader]
            && placed.reads[stage].iter().all(is_inside)
        {
            let mut stages = [own.stages.as_slice(), &group.stages].concat();
            stages.sort_unstable();
            if shape_within(placed, stage, &stages).is_some() {
                self.set(Group { stages, rows: None });
            }
        }
    }

    /// As the script has them, where that is possible, so that its first mistake is met first.
    fn in_order(&self, stages: &[NodeId]) -> Vec<Group> {
        let (mut ordered, mut is_done) = (Vec::new(), SecondaryMap::<NodeId, bool>::new());
        let mut open: Vec<_> =
            stages.iter().rev().copied().filter(|&stage| self.of(stage).stages.last() == Some(&stage)).collect();
        while let Some(next) = open.pop() {
            let Group { stages, rows } = self.of(next);
            let needed = stages.iter().flat_map(|&stage| &self.producers[stage]);
            match needed.copied().find(|&producer| !is_done[producer] && !stages.contains(&producer)) {
                Some(producer) => open.extend([next, producer]),
                None if is_done[next] => {}
                None => {
                    stages.iter().for_each(|&stage| is_done[stage] = true);
                    ordered.push(Group { stages: stages.clone(), rows: rows.clone() });
                }
            }
        }
        ordered
    }
}

/// The axes of a result's buffer in a kernel of these stages: those that a guarded read has, else those that all accesses
/// have, else `Some(None)` for a flat one. `None` if there are no such axes.
pub fn shape_within(placed: &Placed, node: NodeId, stages: &[NodeId]) -> Option<Option<Vec<usize>>> {
    let reads = || placed.reads[node].iter().filter(|read| stages.contains(&read.stage)).map(|read| &read.cells);
    let long = |cells: &Cells| cells.long_axes().map(|axis| axis.extent).collect::<Vec<_>>();
    let own = long(&Cells::written(node, placed.hom(node)));
    let agree = reads().all(|cells| long(cells) == own);
    let mut guarded = reads()
        .filter(|cells| cells.is_guarded())
        .map(|cells| cells.axes.iter().map(|axis| axis.extent).collect::<Vec<_>>());
    match guarded.next() {
        None => Some(agree.then_some(own)),
        Some(axes) => (agree && guarded.all(|other| other == axes)).then_some(Some(axes)),
    }
}
