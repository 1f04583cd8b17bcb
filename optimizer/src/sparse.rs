//! Runs the stages of a kernel over the stored entries of its sparse inputs, where the other cells can be left out.
//!
//! The two dimensions that cross the matrices become one, over the points of an [`ir::Walk`], and whatever else they
//! index is gathered. No built-in knows of this: `zeros` works it out from the scalar function. A stage that cannot be
//! rewritten is given a dense copy.

mod gather;
mod plane;
mod reading;
mod rewrite;
mod zeros;

use std::collections::HashMap;

use ir::{
    Block, Count, KernelCall, KernelInput, Layout, MatrixType, Observed, ResultPattern, Step, Type, ValueId, Walk,
};
use mdh::{Access, Buffer, BufferId, Kernel, Operand, Position, Role, Size, Stage};

use self::zeros::Known;

/// A sparse value of the script.
#[derive(Clone, Copy, Debug)]
pub struct Sparse {
    /// If it is computed in this block, its count of entries is an estimate.
    pub ty: MatrixType,
    /// A value whose pattern it shares, and whether flipped. Equal ones can be read side by side.
    pub pattern: (ValueId, bool),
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
            .map(|(input, seen)| (input.value, Self { ty: seen.ty.as_matrix(), pattern: (input.value, false) }))
            .collect()
    }

    /// Its lines as they are stored, then the places in each.
    fn shape(&self) -> [usize; 2] {
        let [rows, columns] = self.ty.shape;
        if self.ty.layout == Layout::RowMajor { [rows, columns] } else { [columns, rows] }
    }
}

/// A result that comes out sparse joins `sparse`. With any of those about, kernels must have no size arguments.
pub fn rewrite(steps: &mut [Step], mut sparse: HashMap<ValueId, Sparse>) {
    let mut scalars = HashMap::new();
    for step in steps {
        let reads_sparse = step.reads().iter().any(|value| sparse.contains_key(value));
        match step {
            Step::Scalar(call) if !sparse.is_empty() => {
                let known = |value| scalars.get(value).map_or(Known::Nothing, |&known| Known::Value(known));
                let results = zeros::results(&call.function, &call.arguments.iter().map(known).collect::<Vec<_>>());
                scalars.extend(results.and_then(|results| Some((call.result.0, results[0]?))));
            }
            Step::Kernel(call) if reads_sparse && call.sizes.is_empty() => {
                for input in &mut call.inputs {
                    if let KernelInput::Value(value) = *input {
                        *input = scalars.get(&value).map_or(*input, |&known| KernelInput::Scalar(known));
                    }
                }
                rewrite_call(call, &mut sparse);
            }
            _ => {}
        }
    }
}

fn rewrite_call(call: &mut KernelCall, sparse: &mut HashMap<ValueId, Sparse>) {
    let dense = match call.outputs[..] {
        [(_, Type::Matrix(ty))] if ty.layout == Layout::RowMajor => Some(ty),
        _ => None,
    };
    let Rewritten { kernel, counts, inputs, walks, result } =
        over_entries(&call.kernel, &call.inputs, sparse, dense.map(|ty| ty.shape));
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
    sparse.insert(value, Sparse { ty, pattern: pattern.unwrap_or((value, false)) });
}

/// `result` is the shape of its only output, if that may be sparse.
fn over_entries(
    kernel: &Kernel,
    inputs: &[KernelInput],
    sparse: &HashMap<ValueId, Sparse>,
    result: Option<[usize; 2]>,
) -> Rewritten {
    let (counts, walks) = (Vec::new(), Vec::new());
    let new = Rewritten { kernel: Kernel::new(&kernel.name), counts, inputs: Vec::new(), walks, result: None };
    let given = kernel.inputs().map(|(id, _)| id).zip(inputs.iter().copied()).collect();
    let mut rewriter = Rewriter { old: kernel, given, sparse, result, new, imported: HashMap::new() };
    kernel.outputs().for_each(|(id, _)| _ = rewriter.import(id));
    for stage in &kernel.stages {
        let stage = &rewriter.annihilating(stage.clone());
        if !rewriter.over_pairs(stage) && !rewriter.planes(stage).iter().any(|plane| rewriter.over_plane(plane)) {
            let operands = stage.operands.iter().map(|operand| rewriter.looked_up(stage, operand)).collect();
            let outputs = stage.outputs.iter().map(|output| Some(rewriter.import_access(output.as_ref()?))).collect();
            rewriter.compress(stage);
            rewriter.new.kernel.stages.push(Stage { operands, outputs, ..stage.clone() });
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
    new: Rewritten,
    /// Buffers are taken over only when they are used, since a dense copy that nothing reads may not fit in memory.
    imported: HashMap<BufferId, BufferId>,
}

impl Rewriter<'_> {
    fn import(&mut self, id: BufferId) -> BufferId {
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
