//! A stage at known sizes, and its scalar function on a tile of points.

use cranelift_entity::EntityRef;
use mdh::{BinaryOp, CheckId, Combine, Function, Kernel, Node, NodeId, Operator, Stage};
use values::word::Word;

use crate::function::{Rows, note_failure};
use crate::space::{Mask, SHAPE, Side, Space, Tile, bit};
use crate::view::{Direct, View};

/// A stage at known sizes. Dimensions of extent 1 are left out.
pub struct Body {
    pub space: Space,
    pub function: Function,
    pub operands: Vec<View>,
    /// For each node, the dimensions along which it varies.
    pub dependences: Vec<Mask>,
    /// The operands that `function` ignores, but whose reads may still fail.
    pub unused_guarded: Vec<usize>,
    /// For each result that is kept: its component, and where it goes.
    pub outputs: Vec<(usize, Direct)>,
    pub concatenated: Vec<usize>,
    /// The outermost first.
    pub levels: Vec<Level>,
}

impl Body {
    pub fn new(kernel: &Kernel, stage: &Stage, sizes: &[i64]) -> Self {
        let (mut space, function) = (Space::new(stage, sizes), stage.function.clone());
        let operands: Vec<_> =
            stage.operands.iter().map(|operand| View::new(&mut space, kernel, operand, sizes)).collect();
        let outputs = stage.outputs.iter().enumerate().filter_map(|(component, access)| {
            let output = Direct::new(&mut space, kernel, access.as_ref()?, sizes);
            Some((component, output.expect("a verified output is affine and unguarded")))
        });
        let outputs = outputs.collect();
        space.merge(&stage.combine);

        let is_used = |argument| function.nodes().any(|(_, node, _)| node == Node::Argument(argument));
        let unused_guarded =
            (0..operands.len()).filter(|&at| matches!(operands[at], View::Guarded { .. }) && !is_used(at)).collect();
        let mut dependences: Vec<Mask> = Vec::with_capacity(function.nodes().len());
        for (_, node, _) in function.nodes() {
            dependences.push(match node {
                Node::Argument(index) => SHAPE | operands[index].dependence(&space),
                _ => node.operands().into_iter().fold(SHAPE, |mask, operand| mask | dependences[operand.index()]),
            });
        }
        let (mut concatenated, mut levels) = (Vec::new(), Vec::new());
        for (dimension, combine) in stage.combine.iter().enumerate().filter(|&(at, _)| space.extents[at] != 1) {
            let scans = matches!(combine, Combine::Scan(_));
            match combine.operator() {
                None => concatenated.push(dimension),
                Some(operator) => levels.push(Level { dimension, operator: operator.clone(), scans }),
            }
        }
        Self { space, function, operands, dependences, unused_guarded, outputs, concatenated, levels }
    }

    /// The function's only result and the operation that gives it, if nothing else reads that.
    pub fn last_operation(&self) -> Option<(NodeId, BinaryOp, [NodeId; 2])> {
        let &[result] = self.function.results() else { return None };
        let Node::Binary(op, a, b) = self.function.node(result) else { return None };
        let is_checked = self.function.checks().iter().any(|&(violated, _)| violated >= result);
        (!is_checked).then_some((result, op, [a, b]))
    }

    /// Writes the words of each component to the cells of a tile.
    pub fn store<'a>(&self, buffers: &mut [&mut [u8]], tile: &Tile, words: impl Fn(usize) -> &'a [Word]) {
        for (component, output) in &self.outputs {
            output.store(buffers, self.space.grid(output.address, tile), words(*component));
        }
    }
}

/// A dimension that is reduced or scanned.
pub struct Level {
    pub dimension: usize,
    pub operator: Operator,
    pub scans: bool,
}

/// The scalar function on a tile that moves. What the move leaves as it was is not computed again.
pub struct Points<'a> {
    pub body: &'a Body,
    buffers: &'a [&'a [u8]],
    pub tile: Tile,
    pub rows: Rows<'a>,
    /// The lowest check that has failed on any tile.
    pub failure: Option<CheckId>,
    computed_indices: Vec<usize>,
    computed_shape: [usize; 2],
}

impl<'a> Points<'a> {
    pub fn new(body: &'a Body, buffers: &'a [&'a [u8]], rows: Side, columns: Side) -> Self {
        let tile = Tile { indices: vec![0; body.space.extents.len()], rows, columns };
        let (computed_indices, rows) = (tile.indices.clone(), Rows::new(&body.function));
        Self { body, buffers, tile, rows, failure: None, computed_indices, computed_shape: [0; 2] }
    }

    /// The rows and the width of the tile where it is now.
    pub fn shape(&self) -> [usize; 2] {
        [self.tile.rows, self.tile.columns].map(|side| self.body.space.length(&self.tile, side))
    }

    pub fn advance(&mut self, loops: &[Side]) -> bool {
        self.body.space.advance(&mut self.tile.indices, loops)
    }

    /// Brings the rows of the `wanted` nodes up to date. They must be the same on every call.
    pub fn compute(&mut self, wanted: impl Fn(NodeId) -> bool) {
        let (Body { space, operands, dependences, unused_guarded, .. }, shape) = (self.body, self.shape());
        let mut moved = if std::mem::replace(&mut self.computed_shape, shape) == shape { 0 } else { SHAPE };
        for (dimension, (computed, &index)) in self.computed_indices.iter_mut().zip(&self.tile.indices).enumerate() {
            moved |= if std::mem::replace(computed, index) == index { 0 } else { bit(dimension) };
        }
        let mut load =
            |at: usize, out: &mut [Word]| operands[at].load(self.buffers, (space, &self.tile), out, &mut self.failure);
        let lanes = shape[0] * shape[1];
        for &unused in unused_guarded {
            load(unused, &mut vec![0; lanes]);
        }
        let failed = self.rows.run(lanes, |node| dependences[node.index()] & moved != 0 && wanted(node), load);
        failed.into_iter().for_each(|check| note_failure(&mut self.failure, check));
    }

    /// Computes all nodes, and copies the results.
    pub fn compute_into(&mut self, results: &mut [Vec<Word>]) {
        self.compute(|_| true);
        for (component, words) in results.iter_mut().enumerate() {
            self.rows.result(component).clone_into(words);
        }
    }
}
