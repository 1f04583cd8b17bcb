//! Scalar functions, applied to many points at once: each node is decoded once and then runs as one loop.

use cranelift_entity::EntityRef;
use mdh::{CheckId, Function, Node, NodeId, Operator};
use values::word::{self, Word};

use super::loops;
use super::loops::vectorized;

const LINE_WORDS: usize = 8;

/// A row of words for each node of one function. Rows last from run to run, and an argument's may lie in its buffer.
pub struct Rows<'a> {
    function: &'a Function,
    words: Vec<Word>,
    /// Where the first row starts, so that all start on cache lines.
    start: usize,
    stride: usize,
    lanes: usize,
    borrowed: Vec<Option<&'a [Word]>>,
}

impl<'a> Rows<'a> {
    pub fn new(function: &'a Function) -> Self {
        Self {
            function,
            words: Vec::new(),
            start: 0,
            stride: 0,
            lanes: 0,
            borrowed: vec![None; function.nodes().len()],
        }
    }

    /// Computes the nodes that are `stale`, which must be all that are needed if `lanes` is new. `argument` fills the row
    /// of the argument with the given index, or returns one. Gives the lowest check that failed.
    pub fn run(
        &mut self,
        lanes: usize,
        stale: impl Fn(NodeId) -> bool,
        mut argument: impl FnMut(usize, &mut [Word]) -> Option<&'a [Word]>,
    ) -> Option<CheckId> {
        let function = self.function;
        if lanes > self.stride {
            // With an odd number of lines, the rows do not all compete for the same sets of the cache.
            self.stride = (lanes.div_ceil(LINE_WORDS) | 1) * LINE_WORDS;
            self.words = vec![0; function.nodes().len() * self.stride + LINE_WORDS];
            self.start = self.words.as_ptr().align_offset(LINE_WORDS * size_of::<Word>());
        }
        self.lanes = lanes;
        for (id, node, _) in function.nodes().filter(|&(id, ..)| stale(id)) {
            match node {
                Node::Argument(index) => {
                    let out = &mut self.words[self.start + id.index() * self.stride..][..lanes];
                    self.borrowed[id.index()] = argument(index, out);
                }
                _ => self.compute(id),
            }
        }
        let failed = function.checks().iter().filter(|&&(violated, _)| stale(violated) && self.is_any_true(violated));
        failed.map(|&(_, check)| check).min()
    }

    pub fn compute(&mut self, id: NodeId) {
        let Self { function, stride, lanes, .. } = *self;
        let (earlier, rest) = self.words[self.start..].split_at_mut(id.index() * stride);
        let row =
            |node: NodeId| self.borrowed[node.index()].unwrap_or_else(|| &earlier[node.index() * stride..][..lanes]);
        vectorized!(compute(function, id, row, &mut rest[..lanes]));
    }

    fn is_any_true(&self, node: NodeId) -> bool {
        self.row(node).iter().fold(0, |any, word| any | word) & loops::truth_bits(self.function.ty(node)) != 0
    }

    pub fn row(&self, node: NodeId) -> &[Word] {
        self.borrowed[node.index()]
            .unwrap_or_else(|| &self.words[self.start + node.index() * self.stride..][..self.lanes])
    }

    pub fn result(&self, component: usize) -> &[Word] {
        self.row(self.function.results()[component])
    }
}

/// For each component of an operator, rows of equal width.
pub type Tuples = Vec<Vec<Word>>;

/// Applies any operator to rows of tuples. Only neighbours meet, so it needs neither an identity nor commutativity.
pub struct Combiner<'a> {
    rows: Rows<'a>,
    pub failure: Option<CheckId>,
}

impl<'a> Combiner<'a> {
    pub fn new(operator: &'a Operator) -> Self {
        Self { rows: Rows::new(&operator.0), failure: None }
    }

    /// `argument` fills the row of a component of the left (0) or the right (1) side.
    pub fn run(&mut self, lanes: usize, argument: impl Fn(usize, usize, &mut [Word])) -> &Rows<'a> {
        let components = self.rows.function.results().len();
        let fill = |index, out: &mut [Word]| {
            argument(index / components, index % components, out);
            None
        };
        self.rows.run(lanes, |_| true, fill).into_iter().for_each(|check| note_failure(&mut self.failure, check));
        &self.rows
    }

    /// Combines `left` into the start of `right`.
    pub fn prepend(&mut self, left: &Tuples, right: &mut Tuples) {
        let lanes = left[0].len();
        let rows =
            self.run(lanes, |side, component, out| out.copy_from_slice(&[left, right][side][component][..lanes]));
        for (component, words) in right.iter_mut().enumerate() {
            words[..lanes].copy_from_slice(rows.result(component));
        }
    }

    /// Each even row combined with the next. An odd one at the end is left out.
    pub fn pairs(&mut self, tuples: &Tuples, width: usize) -> &Rows<'a> {
        let lanes = tuples[0].len() / (2 * width) * width;
        self.run(lanes, |side, component, out| every_other_row(&tuples[component][side * width..], width, out))
    }
}

/// Fills `out` with the first, third and so on of the rows.
pub fn every_other_row(rows: &[Word], width: usize, out: &mut [Word]) {
    if width > 1 {
        out.chunks_exact_mut(width)
            .zip(rows.chunks(2 * width))
            .for_each(|(out, pair)| out.copy_from_slice(&pair[..width]));
    } else if let Some((last, out)) = out.split_last_mut() {
        *last = rows[2 * out.len()];
        out.iter_mut().zip(rows.as_chunks::<2>().0).for_each(|(out, pair)| *out = pair[0]);
    }
}

pub fn note_failure(lowest: &mut Option<CheckId>, check: CheckId) {
    *lowest = Some(lowest.map_or(check, |earlier| earlier.min(check)));
}

#[inline(always)]
fn compute<'a>(function: &Function, id: NodeId, row: impl Fn(NodeId) -> &'a [Word], out: &mut [Word]) {
    let ty = function.ty(id);
    match function.node(id) {
        Node::Argument(_) => unreachable!("arguments are loaded"),
        Node::Constant(value) => out.fill(word::from_scalar(value)),
        Node::Unary(op, a) => loops::unary(op, ty, row(a), out),
        Node::Binary(op, a, b) => loops::binary(op, ty, row(a), row(b), out),
        Node::Compare(op, a, b) => loops::compare(op, [function.ty(a), ty], row(a), row(b), out),
        Node::Select(condition, a, b) => loops::select(function.ty(condition), row(condition), row(a), row(b), out),
        Node::Cast(a) => loops::cast([function.ty(a), ty], row(a), out),
        Node::Bitcast(a) => {
            let same_bits = |word| mdh::Scalar::from_bits(ty, word::to_scalar(function.ty(a), word).bits());
            out.iter_mut().zip(row(a)).for_each(|(cell, &word)| *cell = word::from_scalar(same_bits(word)));
        }
    }
}
