//! The first tier: runs any verified kernel without compiling it, a tile of points at a time.
//!
//! ```
//! use mdh::{Access, Affine, BinaryOp, Buffer, Combine, Function, Kernel, Operand, Operator, Role, ScalarType, Stage};
//!
//! let (mut kernel, types) = (Kernel::new("sum of indices"), [ScalarType::Si64]);
//! let total = kernel.buffers.push(Buffer::dense("total", types[0], Vec::new(), Role::Output));
//! kernel.stages.push(Stage {
//!     extents: vec![101.into()],
//!     operands: vec![Operand::Index(Affine::index(1, 0))],
//!     function: Function::identity(&types),
//!     combine: vec![Combine::Reduce(Operator::componentwise(BinaryOp::Add, &types))],
//!     outputs: vec![Some(Access::of_dims(total, 1, &[]))],
//!     grouping: None,
//! });
//! let mut bytes = [0; 8];
//! evaluator::Evaluator::new(&kernel, &[]).call(1, &[], &mut [&mut bytes]).unwrap();
//! assert_eq!(i64::from_le_bytes(bytes), 5050);
//! ```

mod body;
mod contraction;
mod function;
mod groups;
mod loops;
mod nested;
mod parts;
mod reduction;
mod scan;
mod space;
mod stage;
mod tiling;
mod view;

use std::borrow::Cow;

use cranelift_entity::{EntityRef, EntitySet};
use mdh::{BufferId, Cells, CheckId, Kernel, Role, Stage};
use values::{Memory, OutOfMemory};

use groups::Groups;
use parts::Parts;
use stage::Walk;

/// Each byte of a larger buffer takes about as long as an operation.
const CACHED_BYTES: usize = 4 << 20;
const LINE_BYTES: u64 = 64;

#[derive(Debug, thiserror::Error)]
pub enum EvaluationError {
    /// The lowest of those that failed.
    #[error("the kernel failed {0}")]
    Failed(CheckId),
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
}

/// A kernel at given sizes, ready to be called many times.
///
/// Extents may be zero. A reduction over nothing gives its operator's identity, or 0 if it has none.
pub struct Evaluator {
    buffers: Vec<Storage>,
    /// Each with the temporaries that no later one needs.
    passes: Vec<(Pass, Vec<BufferId>)>,
    work: u64,
}

enum Pass {
    Stage(Box<Walk>),
    Parts(Parts),
    Groups(Groups),
}

enum Storage {
    Input,
    Output,
    Temporary { bytes: usize },
    Constant(Vec<u8>),
}

/// The contents of a buffer during one call.
enum Contents<'a> {
    Read(&'a [u8]),
    Written(&'a mut [u8]),
    Owned(Memory),
}

/// The buffers as one stage sees them. Each is in one of the lists, and empty in the other.
struct Buffers<'a> {
    read: Vec<&'a [u8]>,
    written: Vec<&'a mut [u8]>,
}

impl Evaluator {
    pub fn new(kernel: &Kernel, sizes: &[i64]) -> Self {
        Self::build(kernel, sizes, true)
    }

    /// What one call costs, in operations on one cell of a long row. A current core does ten in a nanosecond.
    pub fn work(kernel: &Kernel, sizes: &[i64]) -> u64 {
        Self::build(kernel, sizes, false).work
    }

    fn build(kernel: &Kernel, sizes: &[i64], has_parts: bool) -> Self {
        let storage = |buffer: &mdh::Buffer| match &buffer.role {
            Role::Input => Storage::Input,
            Role::Output => Storage::Output,
            Role::Temporary => Storage::Temporary { bytes: buffer.bytes(sizes) },
            Role::Constant(values) => Storage::Constant(Cells::encode(values.iter().copied())),
            Role::View(_) => unreachable!("a kernel has no views"),
        };
        let (mut kernel, mut passes, mut work) = (Cow::Borrowed(kernel), Vec::new(), 0_u64);
        for number in 0..kernel.stages.len() {
            let mut push = |kernel: &Kernel, stage: &Stage, passes: &mut Vec<_>| {
                let walk = Walk::new(kernel, stage, sizes);
                let own = walk.work(stage, sizes);
                work = work.saturating_add(own);
                let used = stage.reads().chain(stage.writes()).map(|access| access.buffer);
                let parts = has_parts.then(|| Parts::of(kernel, stage, sizes, own)).flatten();
                let pass = parts.map_or_else(|| Pass::Stage(walk.into()), Pass::Parts);
                passes.push((pass, used.collect::<Vec<_>>()));
            };
            if kernel.stages[number].grouping.is_none() {
                push(&kernel, &kernel.stages[number], &mut passes);
                continue;
            }
            let (terms, groups, copy) = Groups::split(kernel.to_mut(), number, sizes);
            push(&kernel, &terms, &mut passes);
            let totalling = groups.iter().map(Groups::work).fold(0, u64::saturating_add);
            for groups in groups {
                let used = vec![groups.terms, groups.given];
                passes.push((Pass::Groups(groups), used));
            }
            push(&kernel, &copy, &mut passes);
            work = work.saturating_add(totalling);
        }
        // A few points read at most a cache line each, however large a buffer is.
        let reach = kernel.stages.iter().map(|stage| stage.points(sizes).saturating_mul(LINE_BYTES)).max().unwrap_or(0);
        let uncached = kernel.buffers.values().map(|buffer| buffer.bytes(sizes)).filter(|&bytes| bytes > CACHED_BYTES);
        let work = uncached.fold(work, |work, bytes| work.saturating_add(reach.min(bytes as u64)));
        let mut is_needed = EntitySet::new();
        for (_, used) in passes.iter_mut().rev() {
            used.retain(|&buffer| kernel.buffers[buffer].role == Role::Temporary && is_needed.insert(buffer));
        }
        Self { buffers: kernel.buffers.values().map(storage).collect(), passes, work }
    }

    /// On at most so many threads. Panics if a buffer is missing or too short.
    pub fn call(&self, threads: usize, inputs: &[Cells], outputs: &mut [&mut [u8]]) -> Result<(), EvaluationError> {
        let (mut inputs, mut outputs) = (inputs.iter(), outputs.iter_mut());
        let mut contents = Vec::with_capacity(self.buffers.len());
        for storage in &self.buffers {
            contents.push(match storage {
                Storage::Input => Contents::Read(inputs.next().expect("an input is missing").bytes),
                Storage::Output => Contents::Written(outputs.next().expect("an output is missing")),
                Storage::Temporary { bytes } => Contents::Owned(Memory::stale(*bytes)?),
                Storage::Constant(bytes) => Contents::Read(bytes),
            });
        }
        let mut failure = None;
        for (pass, spent) in &self.passes {
            let failed = match pass {
                Pass::Stage(stage) => stage.run(Buffers::of(&mut contents, |buffer| stage.writes(buffer))),
                Pass::Parts(parts) => parts.run(Buffers::of(&mut contents, |buffer| parts.writes(buffer)), threads),
                Pass::Groups(groups) => {
                    groups.run(Buffers::of(&mut contents, |buffer| buffer == groups.totals));
                    None
                }
            };
            failure = failure.into_iter().chain(failed).min();
            spent.iter().for_each(|buffer| contents[buffer.index()] = Contents::Read(&[]));
        }
        failure.map_or(Ok(()), |check| Err(EvaluationError::Failed(check)))
    }
}

impl<'a> Buffers<'a> {
    fn of(contents: &'a mut [Contents], is_written: impl Fn(BufferId) -> bool) -> Self {
        let sides = |(index, contents): (usize, &'a mut Contents)| -> (&'a [u8], &'a mut [u8]) {
            let bytes = match contents {
                Contents::Read(bytes) => return (bytes, &mut []),
                Contents::Written(bytes) => &mut **bytes,
                Contents::Owned(memory) => &mut **memory,
            };
            if is_written(BufferId::new(index)) { (&[], bytes) } else { (bytes, &mut []) }
        };
        let (read, written) = contents.iter_mut().enumerate().map(sides).unzip();
        Self { read, written }
    }
}
