//! The first tier: runs any verified kernel without compiling it, a tile of points at a time.

mod function;
mod loops;
mod nested;
mod product;
mod reduction;
mod scan;
mod space;
mod stage;
mod tiling;
mod view;

use cranelift_entity::EntityRef;
use mdh::{BufferId, Cells, CheckId, Kernel, Role};

pub(crate) use function::Registers;

use crate::{Memory, OutOfMemory};
use stage::Walk;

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
    stages: Vec<Walk>,
    work: u64,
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
        let storage = |buffer: &mdh::Buffer| match &buffer.role {
            Role::Input => Storage::Input,
            Role::Output => Storage::Output,
            Role::Temporary => Storage::Temporary { bytes: buffer.cells(sizes).saturating_mul(buffer.ty.bytes()) },
            Role::Constant(values) => Storage::Constant(Cells::encode(values.iter().copied())),
        };
        let stages: Vec<_> = kernel.stages.iter().map(|stage| Walk::new(kernel, stage, sizes)).collect();
        let work = stages.iter().zip(&kernel.stages).map(|(walk, stage)| walk.work(stage, sizes));
        Self {
            buffers: kernel.buffers.values().map(storage).collect(),
            work: work.fold(0, u64::saturating_add),
            stages,
        }
    }

    /// What one call costs, in operations on one cell of a long row. A current core does ten in a nanosecond.
    pub fn work(&self) -> u64 {
        self.work
    }

    /// Panics if a buffer is missing or too short.
    pub fn call(&self, inputs: &[Cells], outputs: &mut [&mut [u8]]) -> Result<(), EvaluationError> {
        let (mut inputs, mut outputs) = (inputs.iter(), outputs.iter_mut());
        let mut contents = Vec::with_capacity(self.buffers.len());
        for storage in &self.buffers {
            contents.push(match storage {
                Storage::Input => Contents::Read(inputs.next().expect("an input is missing").bytes),
                Storage::Output => Contents::Written(outputs.next().expect("an output is missing")),
                Storage::Temporary { bytes } => Contents::Owned(Memory::zeroed(*bytes)?),
                Storage::Constant(bytes) => Contents::Read(bytes),
            });
        }
        let failure = self.stages.iter().filter_map(|stage| stage.run(Buffers::of(stage, &mut contents))).min();
        failure.map_or(Ok(()), |check| Err(EvaluationError::Failed(check)))
    }
}

impl<'a> Buffers<'a> {
    fn of(stage: &Walk, contents: &'a mut [Contents]) -> Self {
        let sides = |(index, contents): (usize, &'a mut Contents)| -> (&'a [u8], &'a mut [u8]) {
            let bytes = match contents {
                Contents::Read(bytes) => return (bytes, &mut []),
                Contents::Written(bytes) => &mut **bytes,
                Contents::Owned(memory) => &mut **memory,
            };
            if stage.writes(BufferId::new(index)) { (&[], bytes) } else { (bytes, &mut []) }
        };
        let (read, written) = contents.iter_mut().enumerate().map(sides).unzip();
        Self { read, written }
    }
}
