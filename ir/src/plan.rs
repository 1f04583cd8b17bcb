//! The contract between the executor and the optimizer: straight-line blocks, and the plans that run them.

use cranelift_entity::entity_impl;
use mdh::{Function, Kernel, Scalar};

use crate::{Check, Count, Encoding, Operation, ResultPattern, Span, TextOp, Type, ValueId, ValueType, Walk, WalkPart};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BlockId(u32);
entity_impl!(BlockId, "block");

/// Consecutive calls of built-ins that are defined by md_homs. None has an effect, and the shapes of all
/// their results follow from what is [`Observed`] of the inputs.
#[derive(Debug)]
pub struct Block<'a> {
    pub id: BlockId,
    pub operations: &'a [Operation],
    /// What it uses and does not define, constants included. A call whose result is among them has been made already.
    pub inputs: Vec<BlockInput>,
    /// What it defines and is used after it.
    pub outputs: Vec<ValueId>,
    /// From here on, slots are free for results that are no values of the script.
    pub first_spare: ValueId,
    /// Whether its plan may use rules that hold only for finite results, and fail on others.
    pub may_speculate: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct BlockInput {
    pub value: ValueId,
    /// Whether a plan may depend on its value: it is a constant, or decides a shape.
    pub known: bool,
    /// Whether nothing uses it after the block.
    pub last_use: bool,
    /// Whether it stays the same until the loop around the block ends.
    pub is_invariant: bool,
}

/// All that a plan may assume about one input of its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Observed {
    pub ty: Type,
    /// Of a scalar. A sparse matrix has one only if that is 1 in all its entries.
    pub value: Option<Scalar>,
    /// Of a dense matrix that is read many times over: about how many cells are not 0, if those are few.
    pub non_zeros: Option<usize>,
    /// Of a dense matrix whose codes had better be read than its cells.
    pub encoding: Option<Encoding>,
}

impl Observed {
    pub fn new(ty: Type, value: Option<Scalar>) -> Self {
        Self { ty, value, non_zeros: None, encoding: None }
    }
}

/// Computes a block's outputs. `K` is how its kernels are held.
#[derive(Debug, PartialEq)]
pub struct Plan<K = Kernel> {
    /// They come first, but only in the first iteration of the loop around the block. Later ones get the `kept` values back.
    pub once: Vec<Step<K>>,
    pub kept: Vec<ValueId>,
    pub steps: Vec<Step<K>>,
    /// How many it needs, the spare ones included.
    pub slots: usize,
    /// If it then fails, the inputs are still there, and the block must run again under a plan that does not.
    pub speculates: bool,
}

/// A scalar and a 1x1 matrix can stand for each other wherever a step reads one.
#[derive(Debug, PartialEq)]
pub enum Step<K = Kernel> {
    Scalar(ScalarCall),
    Kernel(KernelCall<K>),
    Text(TextCall),
    /// The cells of `source`, seen as another type. Nothing is copied.
    View {
        source: ValueId,
        result: ValueId,
        ty: Type,
    },
    /// A sparse copy of a dense matrix, in the same layout.
    Compress {
        source: ValueId,
        result: ValueId,
    },
    /// The matrix or the tensor of the type `ty` whose codes `source` holds, cell by cell.
    Encoded {
        source: ValueId,
        result: ValueId,
        ty: Type,
        encoding: Encoding,
    },
    /// The matrix is not needed again.
    Release(ValueId),
}

#[derive(Debug, PartialEq)]
pub struct ScalarCall {
    pub function: Function,
    pub arguments: Vec<ValueId>,
    pub result: (ValueId, ValueType),
    /// What each [`mdh::CheckId`] of the function means.
    pub checks: Vec<Check>,
}

#[derive(Debug, PartialEq)]
pub struct KernelCall<K = Kernel> {
    pub kernel: K,
    pub sizes: Vec<i64>,
    /// One for each input buffer.
    pub inputs: Vec<KernelInput>,
    /// One for each output buffer.
    pub outputs: Vec<(ValueId, Type)>,
    pub walks: Vec<Walk>,
    /// If there are any, they give the sizes of each call, and `sizes` are estimates.
    pub counts: Vec<Count>,
    /// If its one output is sparse.
    pub pattern: Option<ResultPattern>,
    /// What each [`mdh::CheckId`] of the kernel means.
    pub checks: Vec<Check>,
    /// Of the operation behind each stage.
    pub spans: Vec<Span>,
}

#[derive(Debug, PartialEq)]
pub struct TextCall {
    pub op: TextOp,
    /// Each with the type that it is seen as.
    pub operands: Vec<(KernelInput, Type)>,
    pub result: (ValueId, Type),
    /// Whether nothing needs its first operand afterwards, so that a string can grow in place.
    pub consumes: bool,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KernelInput {
    /// All its cells. A sparse matrix gives a dense copy, in the same layout.
    Value(ValueId),
    /// The cells that it stores, in their order.
    Stored(ValueId),
    /// The one of its [`Encoding::parts`] with this number.
    Part(ValueId, usize),
    /// An array that describes the walk with this number.
    Walk(usize, WalkPart),
    /// Known when planning, yet passed at run time, so that it stays out of the kernel's key.
    Scalar(Scalar),
}

impl<K> Step<K> {
    pub fn results(&self) -> Vec<ValueId> {
        match self {
            Self::Scalar(ScalarCall { result: (result, _), .. })
            | Self::Text(TextCall { result: (result, _), .. })
            | Self::View { result, .. }
            | Self::Encoded { result, .. }
            | Self::Compress { result, .. } => vec![*result],
            Self::Kernel(call) => call.outputs.iter().map(|&(result, _)| result).collect(),
            Self::Release(_) => Vec::new(),
        }
    }

    pub fn reads(&self) -> Vec<ValueId> {
        let value = |input: &KernelInput| match *input {
            KernelInput::Value(value) | KernelInput::Stored(value) | KernelInput::Part(value, _) => Some(value),
            KernelInput::Scalar(_) | KernelInput::Walk(..) => None,
        };
        match self {
            Self::Scalar(call) => call.arguments.clone(),
            Self::Kernel(call) => {
                call.inputs.iter().filter_map(value).chain(call.walks.iter().flat_map(Walk::values)).collect()
            }
            Self::Text(call) => call.operands.iter().filter_map(|(input, _)| value(input)).collect(),
            Self::View { source, .. } | Self::Encoded { source, .. } | Self::Compress { source, .. } => vec![*source],
            Self::Release(_) => Vec::new(),
        }
    }
}

impl<K> Plan<K> {
    /// Replaces each size argument of its kernels, and each extent of its results. The order is always the same.
    pub fn change_extents(&mut self, mut change: impl FnMut(usize) -> usize) {
        let reshape = |ty: &mut Type, change: &mut dyn FnMut(usize) -> usize| {
            if let Type::Matrix(matrix) = ty {
                matrix.shape = matrix.shape.map(change);
            }
        };
        for step in self.once.iter_mut().chain(&mut self.steps) {
            match step {
                Step::Kernel(call) => {
                    call.sizes.iter_mut().for_each(|size| *size = change(*size as usize) as i64);
                    call.outputs.iter_mut().for_each(|(_, ty)| reshape(ty, &mut change));
                }
                Step::View { ty, .. } | Step::Encoded { ty, .. } => reshape(ty, &mut change),
                _ => {}
            }
        }
    }

    pub fn map_kernels<L>(self, mut convert: impl FnMut(K, &[i64], &[Span]) -> L) -> Plan<L> {
        let mut map = |step| match step {
            Step::Scalar(call) => Step::Scalar(call),
            Step::Text(call) => Step::Text(call),
            Step::Kernel(KernelCall { kernel, sizes, inputs, outputs, walks, counts, pattern, checks, spans }) => {
                let kernel = convert(kernel, &sizes, &spans);
                Step::Kernel(KernelCall { kernel, sizes, inputs, outputs, walks, counts, pattern, checks, spans })
            }
            Step::View { source, result, ty } => Step::View { source, result, ty },
            Step::Compress { source, result } => Step::Compress { source, result },
            Step::Encoded { source, result, ty, encoding } => Step::Encoded { source, result, ty, encoding },
            Step::Release(value) => Step::Release(value),
        };
        let [once, steps] = [self.once, self.steps].map(|steps| steps.into_iter().map(&mut map).collect());
        Plan { once, steps, kept: self.kept, slots: self.slots, speculates: self.speculates }
    }
}
