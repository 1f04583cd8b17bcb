//! Runs the stages of a kernel over the stored entries of its sparse inputs, where the other cells can be left out.
//!
//! The two dimensions that cross the matrices become one, over the points of an [`ir::Walk`], and whatever else they
//! index is gathered. No built-in knows of this: `zeros` works it out from the scalar function. A stage that cannot be
//! rewritten is given a dense copy.

mod gather;
mod groups;
mod plane;
mod reading;
mod rewrite;
mod zeros;

use std::collections::HashMap;

use ir::{
    Block, Count, KernelCall, KernelInput, Layout, MatrixType, Observed, ResultPattern, Step, Type, ValueId, Walk,
};
use mdh::{Access, Buffer, BufferId, Kernel, Operand, Position, Role, Size, Stage};

use crate::Options;

/// A sparse value of the script.
#[derive(Clone, Copy, Debug)]
pub struct Sparse {
    /// If it is computed in this block, its count of entries is an estimate.
    pub ty: MatrixType,
    /// A value whose pattern it shares, and whether flipped. Equal ones can be read side by side.
    pub pattern: (ValueId, bool),
    pub holds_ones: bool,
}

struct Rewritten {
    kernel: Kernel,
    /// One for each size argument, with an estimate.
    counts: Vec<(Count, usize)>,
    inputs: Vec<KernelInput>,
    walks: Vec<Walk>,
    /// If the one output is sparse: what gives its pattern, and an estimate of its entries.
    result: Option<(ResultPattern, usize)>,
}

impl Sparse {
    pub fn among(block: &Block, observed: &[Observed]) -> HashMap<ValueId, Self> {
        let sparse = block.inputs.iter().zip(observed).filter(|(_, seen)| seen.ty.as_matrix().entries.is_some());
        sparse
            .map(|(input, seen)| {
                (
                    input.value,
                    Self { ty: seen.ty.as_matrix(), pattern: (input.value, false), holds_ones: seen.value.is_some() },
                )
            })
            .collect()
    }

    /// Its lines as they are stored, then the places in each.
    fn shape(&self) -> [usize; 2] {
        self.ty.as_stored(self.ty.shape)
    }
}

/// A result that comes out sparse joins `sparse`. With any of those about, kernels must have no size arguments.
pub fn rewrite(steps: &mut [Step], mut sparse: HashMap<ValueId, Sparse>, options: Options) {
    for step in steps {
        let reads_sparse = step.reads().iter().any(|value| sparse.contains_key(value));
        if let Step::Kernel(call) = step
            && reads_sparse
        {
            rewrite_call(call, &mut sparse, options);
        }
    }
}

fn rewrite_call(call: &mut KernelCall, sparse: &mut HashMap<ValueId, Sparse>, options: Options) {
    let dense = match call.outputs[..] {
        [(_, Type::Matrix(ty))] if ty.layout == Layout::RowMajor && call.kernel.writes_all_cells(&[]) => Some(ty),
        _ => None,
    };
    let Rewritten { kernel, counts, inputs, walks, result } =
        over_entries(&call.kernel, &call.inputs, sparse, dense.map(|ty| ty.shape), options);
    (call.counts, call.sizes) = counts.into_iter().map(|(count, estimate)| (count, estimate as i64)).unzip();
    (call.kernel, call.inputs, call.walks) = (kernel, inputs, walks);
    let Some(((source, entries), dense)) = result.zip(dense) else { return };
    let (value, ty) = (call.outputs[0].0, MatrixType { entries: Some(entries), ..dense });
    let shared = |walk: &Walk| {
        let flips = walk.flips_one_pattern().filter(|_| walk.shape == ty.shape)?;
        let (origin, is_flipped) = sparse[&walk.readings[0].value].pattern;
        Some((origin, is_flipped != flips))
    };
    let pattern = if let ResultPattern::Walked(walk) = source { shared(&call.walks[walk]) } else { None };
    (call.outputs[0].1, call.pattern) = (Type::Matrix(ty), Some(source));
    sparse.insert(value, Sparse { ty, pattern: pattern.unwrap_or((value, false)), holds_ones: false });
}

/// `result` is the shape of its only output, if that may be sparse.
fn over_entries(
    kernel: &Kernel,
    inputs: &[KernelInput],
    sparse: &HashMap<ValueId, Sparse>,
    result: Option<[usize; 2]>,
    options: Options,
) -> Rewritten {
    let (counts, walks) = (Vec::new(), Vec::new());
    let new = Rewritten { kernel: Kernel::new(&kernel.name), counts, inputs: Vec::new(), walks, result: None };
    let given = kernel.inputs().map(|(id, _)| id).zip(inputs.iter().copied()).collect();
    let mut rewriter =
        Rewriter { old: kernel, given, sparse, result, options, new, imported: HashMap::new(), held: HashMap::new() };
    kernel.outputs().for_each(|(id, _)| _ = rewriter.import(id));
    for stage in &kernel.stages {
        if rewriter.can_sample(stage) {
            rewriter.held.extend(stage.writes().map(|write| (write.buffer, stage)));
            continue;
        }
        let stage = &rewriter.annihilating(stage.clone());
        if rewriter.over_pairs(stage).is_none()
            && !rewriter.planes(stage).iter().any(|plane| rewriter.over_plane(plane))
        {
            rewriter.over_all_points(stage);
        }
    }
    rewriter.new.kernel.size_arguments = rewriter.new.counts.len();
    rewriter.new
}

struct Rewriter<'a> {
    old: &'a Kernel,
    given: HashMap<BufferId, KernelInput>,
    sparse: &'a HashMap<ValueId, Sparse>,
    result: Option<[usize; 2]>,
    options: Options<'a>,
    new: Rewritten,
    /// By their results, the stages that are added only once it is known at which points those are read.
    held: HashMap<BufferId, &'a Stage>,
    /// Buffers are taken over only when they are used, since a dense copy that nothing reads may not fit in memory.
    imported: HashMap<BufferId, BufferId>,
}

impl Rewriter<'_> {
    fn over_all_points(&mut self, stage: &Stage) {
        let operands = stage.operands.iter().map(|operand| self.looked_up(stage, operand)).collect();
        let outputs = stage.outputs.iter().map(|output| Some(self.import_access(output.as_ref()?))).collect();
        self.compress(stage);
        self.new.kernel.stages.push(Stage { operands, outputs, ..stage.clone() });
    }

    fn import(&mut self, id: BufferId) -> BufferId {
        self.held.remove(&id).into_iter().for_each(|stage| self.over_all_points(&self.annihilating(stage.clone())));
        *self.imported.entry(id).or_insert_with(|| {
            self.new.inputs.extend(self.given.get(&id));
            self.new.kernel.buffers.push(self.old.buffers[id].clone())
        })
    }

    fn import_access(&mut self, access: &Access) -> Access {
        let position = |position: &Position| match position {
            Position::Indirect(source) => Position::Indirect(self.import_access(source).into()),
            affine => affine.clone(),
        };
        let positions = access.positions.iter().map(position).collect();
        Access { buffer: self.import(access.buffer), positions, outside: access.outside }
    }

    fn import_operand(&mut self, operand: &Operand) -> Operand {
        operand.access().map_or_else(|| operand.clone(), |access| Operand::Read(self.import_access(access)))
    }

    /// A further input, unless there is an equal one.
    fn input(&mut self, source: KernelInput, buffer: Buffer) -> BufferId {
        let Rewritten { kernel, inputs, .. } = &mut self.new;
        let is_same = |other: &Buffer| (&other.shape, &other.strides) == (&buffer.shape, &buffer.strides);
        let known = kernel.inputs().zip(&*inputs).find(|((_, other), input)| **input == source && is_same(other));
        known.map(|((id, _), _)| id).unwrap_or_else(|| {
            inputs.push(source);
            kernel.buffers.push(Buffer { name: format!("in{}", inputs.len() - 1), role: Role::Input, ..buffer })
        })
    }

    fn count(&mut self, count: Count, estimate: usize) -> Size {
        let counts = &mut self.new.counts;
        Size::argument(counts.iter().position(|&(known, _)| known == count).unwrap_or_else(|| {
            counts.push((count, estimate));
            counts.len() - 1
        }))
    }

    /// Its number among the kernel's walks.
    fn walk(&mut self, walk: Walk) -> usize {
        let walks = &mut self.new.walks;
        walks.iter().position(|known| *known == walk).unwrap_or_else(|| {
            walks.push(walk);
            walks.len() - 1
        })
    }
}

fn extent(stage: &Stage, dim: usize) -> usize {
    stage.extents[dim].evaluate(&[]) as usize
}
