//! The facts about a stage that preferences rest on, with run-time sizes put in.

use machine::Machine;
use mdh::operation::{Code, Formula};
use mdh::{Access, Affine, BinaryOp, Function, Node, Operand, ScalarType, UnaryOp};

use super::attached::{Attached, Work};
use crate::algorithm::dot;
use crate::config::StageConfig;
use crate::counting::div_ceil;
use crate::fold::Fold;
use crate::generate::permuted_entries;
use crate::pipeline::{Pipeline, Window, epilogue};
use crate::product::Product;

pub(super) use super::stream::{CACHE_LINE, Stream};

/// In random order, the best of this many terms changes in few register tiles.
pub(super) const RUN_TO_SKIP: f64 = 2048.0;
/// So many repay the loading of their dictionary into registers.
pub(super) const CODES_TO_PERMUTE: i64 = 384;
/// What MLIR and LLVM take for each instruction that they generate.
const COMPILING_CYCLES: f64 = 200_000.0;

#[derive(Clone, PartialEq)]
pub(super) struct Profile<'a> {
    pub machine: &'a Machine,
    /// Of what is being configured: the stage, and later one task of it.
    pub extents: Vec<i64>,
    /// The dimensions that have loops, in their order.
    looped: Vec<usize>,
    /// Those whose extents are known only at run time.
    pub open: Vec<usize>,
    pub fold: Option<Fold>,
    pub operands: Vec<Stream>,
    pub results: Vec<Stream>,
    /// Lanes that fill a vector register with the widest type in use.
    pub width: i64,
    /// Instructions for one point, the combine operator's included.
    pub operations: f64,
    /// The combine operator's alone.
    pub combine_operations: f64,
    /// Whether the operator keeps a winner's tuple and the run is long, so that most terms need only be compared.
    pub skips: bool,
    /// Whether a product feeds a sum, which makes one instruction and needs no register between them.
    pub is_fused: bool,
    /// If tensor cores could take it.
    pub product: Option<Product>,
    /// The instructions of its epilogue for each result, if it has one.
    pub finishing: Option<f64>,
    /// The producers in its tiles.
    pub attached: Attached,
    /// Whether it runs in the tiles of its reader.
    pub is_attached: bool,
    /// If it is swept, the dimension of the rows. Its extent is then that of a tile.
    pub swept: Option<usize>,
    /// Whether its first dimension runs over groups, which share the members.
    pub grouping: Option<mdh::Grouping>,
    /// The cycles of compiling one instruction, shared out among all points of all calls.
    pub compiling: f64,
}

impl<'a> Profile<'a> {
    pub fn new(pipeline: &Pipeline, index: usize, sizes: &[i64], machine: &'a Machine) -> Self {
        let (stage, epilogue) = &epilogue::parts(pipeline.stage(index));
        let fold = Fold::of(stage);
        let stream = |access: &Access| Stream::new(access, &pipeline.buffers[access.buffer], stage.dimensions(), sizes);
        let operand = |operand: &Operand| match operand.access() {
            Some(read) if stage.writes().any(|write| write.buffer == read.buffer) => {
                Stream::of_index(&Operand::Index(Affine::constant(stage.dimensions(), 0)), stage.dimensions())
            }
            Some(read) => Stream {
                can_prepare: machine.gpu.is_none() && pipeline.can_prepare(index, operand),
                codes: read.codes(&pipeline.buffers).map(|codes| stream(codes).into()),
                permuted_along: (0..stage.dimensions())
                    .filter(|&dim| machine.permutes_bytes && permuted_entries(read, &pipeline.buffers, dim).is_some())
                    .collect(),
                ..stream(read)
            },
            None => Stream::of_index(operand, stage.dimensions()),
        };
        let is_dot = dot::instruction(&stage.function, machine).is_some();
        let is_fused = is_dot
            || machine.has_fma
                && fold.as_ref().is_some_and(|fold| fold.operator.simple_operation(0) == Some(BinaryOp::Add))
                && stage.function.results().first().is_some_and(|&result| {
                    stage.function.ty(result).is_float()
                        && matches!(stage.function.node(result), Node::Binary(BinaryOp::Mul, ..))
                });
        let extents: Vec<_> = stage.extents_at(sizes).into_iter().map(|extent| extent.max(1)).collect();
        let skips = fold
            .as_ref()
            .filter(|fold| machine.gpu.is_none() && fold.can_skip())
            .is_some_and(|fold| fold.dims.iter().map(|&dim| extents[dim] as f64).product::<f64>() >= RUN_TO_SKIP);
        let combine_operations =
            fold.as_ref().map_or(0.0, |fold| if skips { 2.0 } else { instructions(&fold.operator.0) });
        let read =
            stage.operands.iter().enumerate().filter(|&(number, _)| epilogue.is_none() || stage.function.uses(number));
        let read = read.filter_map(|(_, operand)| operand.access()).flat_map(Access::with_nested);
        // Positions that the lanes share need no vector.
        let is_spread = |access: &&Access| {
            let mut lists =
                stage.reads().flat_map(|it| it.with_nested().split_off(1).into_iter().map(move |list| (it, list)));
            !lists.any(|(rows, list)| {
                list == *access && rows.positions.last().is_some_and(|last| last.affine().is_some())
            })
        };
        let in_memory =
            read.filter(is_spread).chain(stage.writes()).map(|access| pipeline.buffers[access.buffer].ty.computed());
        Self {
            machine,
            extents,
            skips,
            looped: (0..stage.dimensions()).filter(|&dim| stage.extents[dim].constant() != Some(1)).collect(),
            open: (0..stage.dimensions()).filter(|&dim| stage.extents[dim].constant().is_none()).collect(),
            operands: Stream::related(stage.operands.iter().map(operand).collect()),
            results: stage.writes().map(stream).collect(),
            width: (machine.vector_bytes / in_memory.map(ScalarType::bytes).max().unwrap_or(8)) as i64,
            operations: if is_dot { 1.0 } else { instructions(&stage.function) } + combine_operations
                - f64::from(is_fused),
            combine_operations,
            is_fused,
            product: Product::of(stage),
            fold,
            finishing: epilogue.as_ref().map(|epilogue| instructions(&epilogue.function)),
            attached: Attached::default(),
            is_attached: false,
            swept: None,
            grouping: stage.grouping,
            compiling: 0.0,
        }
    }

    /// All threads wait while it is compiled.
    pub fn for_calls(self, calls: f64) -> Self {
        Self { compiling: COMPILING_CYCLES * self.machine.threads as f64 / (calls * self.points()), ..self }
    }

    /// Notes that `producer` runs in its tiles.
    pub fn attach(&mut self, producer: &Self, windows: &[Option<Window>]) {
        let row = producer.results.first().and_then(|result| result.nearest_first.first());
        let work = Work {
            cycles_a_point: (producer.operations + f64::from(producer.fold.is_none())) / producer.width as f64 / 2.0,
            row: row.map(|&dim| (dim, producer.width as f64)),
            operands: producer.operands.iter().filter(|it| it.is_leading && !it.is_attached).cloned().collect(),
            results: producer.results.clone(),
        };
        self.attached.add(work, &producer.extents, &producer.attached, windows);
    }

    /// Whether each member does little but update one cell at its key, so that its time goes to waiting for memory.
    pub fn is_light_scatter(&self) -> bool {
        let is_keyed = matches!(self.grouping, Some(mdh::Grouping::Keys(_)));
        is_keyed
            && self.results.len() == 1
            && self.operations <= 4.0
            && self.extents.last() == Some(&(self.points() as i64))
    }

    /// If it is a map that had best look a dictionary up in registers, the dimension of the codes. That is then walked whole.
    pub fn permuted(&self) -> Option<usize> {
        let dim = *self.operands.iter().flat_map(|operand| &operand.permuted_along).next()?;
        let needs_no_tiles = |operand: &Stream| {
            self.dims().all(|dim| operand.moves_with(dim))
                || operand.footprint(&self.extents) < self.machine.l1_bytes as f64
        };
        let is_plain = self.fold.is_none() && self.attached == Attached::default() && self.operations <= 8.0;
        let is_in_order = self.results.iter().all(|it| it.contiguous[dim]) && self.operands.iter().all(needs_no_tiles);
        (is_plain && is_in_order && self.extents[dim] >= CODES_TO_PERMUTE).then_some(dim)
    }

    pub fn points(&self) -> f64 {
        self.extents[self.grouping.is_some().into()..].iter().map(|&extent| extent as f64).product()
    }

    /// Whether a stream is read at listed positions of a table that is in no near cache.
    pub fn is_far(&self, stream: &Stream) -> bool {
        stream.listed_along.is_some() && stream.buffer_bytes > self.machine.l2_bytes as f64
    }

    /// Roughly, for all its points.
    pub fn instructions(&self) -> f64 {
        self.points() * (self.operations + 1.0) / self.width as f64
    }

    /// Of the longest of that many parts, which are whole register tiles.
    pub fn part_length(&self, config: &StageConfig, dim: usize, parts: i64) -> i64 {
        let tile = config.register_size(dim);
        self.extents[dim].min(div_ceil(self.extents[dim], tile * parts) * tile)
    }

    pub fn dims(&self) -> impl DoubleEndedIterator<Item = usize> + Clone + '_ {
        self.looped.iter().copied()
    }

    /// Its operands, then its results.
    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.operands.iter().chain(&self.results)
    }

    pub fn combines(&self, dim: usize) -> bool {
        self.fold.as_ref().is_some_and(|fold| fold.dims.contains(&dim))
    }

    pub fn kept(&self) -> impl DoubleEndedIterator<Item = usize> + Clone + '_ {
        self.dims().filter(|&dim| !self.combines(dim))
    }

    pub fn combined(&self) -> &[usize] {
        self.fold.as_ref().map_or(&[], |fold| &fold.dims)
    }

    /// See [`Fold::interleaves`].
    pub fn interleaves(&self) -> bool {
        self.fold.as_ref().is_some_and(Fold::interleaves)
    }

    pub fn keeps_order(&self) -> bool {
        self.fold.as_ref().is_some_and(|fold| !fold.commutes)
    }

    /// Whether the scalar function takes the index of `dim`, which is so short that it is best made a constant.
    pub fn decides(&self, dim: usize) -> bool {
        self.extents[dim] <= 4
            && self.operands.iter().any(|operand| operand.buffer.is_none() && operand.moves_with(dim))
    }

    /// Whether `dim` may be unrolled or put in lanes.
    pub fn fits_registers(&self, dim: usize) -> bool {
        !(self.keeps_order() && self.combines(dim)) || self.combined().last() == Some(&dim)
    }

    /// Whether `dim` may be cut into tasks.
    pub fn can_share(&self, dim: usize) -> bool {
        self.can_cut(dim) && !(self.finishing.is_some() && self.combines(dim))
    }

    /// Whether `dim` may be cut into cache tiles.
    pub fn can_cut(&self, dim: usize) -> bool {
        !(self.keeps_order() && self.combines(dim)) || self.combined().first() == Some(&dim)
    }
}

/// Roughly how many vector instructions a function takes.
pub(super) fn instructions(function: &Function) -> f64 {
    let cost = |(_, node, ty): (_, Node, ScalarType)| match node {
        Node::Argument(_) | Node::Constant(_) | Node::Bitcast(_) => 0.0,
        Node::Cast(a) if [ty, function.ty(a)].contains(&ScalarType::F16) => 10.0,
        Node::Unary(op, _) if let Code::Expansion(expand) = op.definition().code => {
            instructions(&Formula::function(expand, 1, ty))
        }
        Node::Binary(op, ..) if let Code::Expansion(expand) = op.definition().code => {
            instructions(&Formula::function(expand, 2, ty))
        }
        Node::Unary(UnaryOp::Exp | UnaryOp::Ln, _) => 17.0,
        Node::Unary(op, _) if op.is_approximate() => 30.0,
        Node::Binary(BinaryOp::Pow | BinaryOp::Rem, ..) => 80.0,
        Node::Unary(UnaryOp::Sqrt, _) | Node::Binary(BinaryOp::Div, ..) => 8.0,
        Node::Binary(BinaryOp::Min | BinaryOp::Max, ..) if ty.is_float() => 2.0,
        _ => 1.0,
    };
    function.nodes().map(cost).sum()
}
