//! What the host does to run a kernel on a GPU. It is the same for OpenCL and CUDA.

use mdh::{ScalarType, Size};
use serde::{Deserialize, Serialize};

use crate::kir::{Element, Launch, Memory, Place, Program, Statement};

/// Every entry point takes the same arguments: a pointer to each input, to each output, to the scratch space
/// and to the status, then each size argument as a 64-bit integer. Pointers are aligned to 16 bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostPlan {
    /// It needs no initial value.
    pub scratch_bytes: Size,
    /// The status is a `u32` that the host sets to `u32::MAX`, and that ends as the lowest check that failed.
    /// Unless this is set, it is never touched.
    pub can_fail: bool,
    /// Whether the code has a `double` in it.
    pub uses_f64: bool,
    /// Of the tables that are written into the code.
    pub constant_bytes: usize,
    /// That each entry point takes.
    pub arguments: usize,
    /// Each ends before the next starts.
    pub grids: Vec<Grid>,
}

/// One launch. The grid and its blocks have one dimension.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    pub entry: String,
    pub blocks: Size,
    /// In each block.
    pub threads: usize,
    pub shared_bytes: usize,
}

impl Grid {
    /// What a launch under CUDA must ask for. Less than that is declared in the code.
    pub fn dynamic_shared_bytes(&self) -> usize {
        if self.shared_bytes > machine::Gpu::NVIDIA.shared_bytes { self.shared_bytes } else { 0 }
    }
}

impl Program {
    pub fn host_plan(&self) -> HostPlan {
        let fails = |launch: &Launch| launch.body.walk().iter().any(|step| matches!(step, Statement::Fail { .. }));
        let values = self.launches.iter().flat_map(|launch| launch.types.values().map(|ty| ty.element));
        let mut elements = values.chain(self.memories.values().map(|memory| Element::Number(memory.ty)));
        let grid = |(number, launch): (usize, &Launch)| Grid {
            entry: format!("launch{number}"),
            blocks: launch.tasks.clone(),
            threads: launch.threads,
            shared_bytes: (self.shared(number))
                .map(|(memory, cells)| (cells * self.memories[memory].ty.bytes()).next_multiple_of(16))
                .sum(),
        };
        let constant_bytes = |memory: &Memory| match &memory.place {
            Place::Constant(values) => (values.len() * memory.ty.bytes()).next_multiple_of(16),
            _ => 0,
        };
        let pointers = 2 + self.memories.values().filter(|memory| matches!(memory.place, Place::Argument(_))).count();
        HostPlan {
            scratch_bytes: self.scratch_bytes.clone(),
            can_fail: self.launches.iter().any(fails),
            uses_f64: elements.any(|element| element == Element::Number(ScalarType::F64)),
            constant_bytes: self.memories.values().map(constant_bytes).sum(),
            arguments: pointers + self.size_arguments,
            grids: self.launches.iter().enumerate().map(grid).collect(),
        }
    }
}
